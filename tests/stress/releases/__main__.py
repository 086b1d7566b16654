"""Takes real applications through a release's whole life on Kubernetes, and again with each step killed."""

import argparse
import itertools
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.stress.releases.applications import chart, published
from tests.stress.releases.cluster import reference_with_nodes
from tests.stress.releases.life import live_through

PUBLISHED = {"cert-manager": "cert-manager", "kube-prometheus": "monitoring"}
# The chart's lives have a namespace each, and spend most of their time waiting.
AT_ONCE = 6


def one_life(kubeconfig, name, kill_at):
    """Returns the steps that were killed, or None if the life went wrong."""
    application = published(name, PUBLISHED[name]) if name in PUBLISHED else chart(f"shop-{kill_at}".lower())
    heading = name if kill_at is None else f"{name}, killed at write {kill_at + 1}"
    try:
        killed = live_through(kubeconfig, application, kill_at)
    except AssertionError:
        print(f"{heading}: FAILED\n{traceback.format_exc()}", flush=True)
        return None
    print(f"{heading}: passed", *killed, sep=", ", flush=True)
    return killed


def passes(kubeconfig, name, every):
    """Kills later and later, until every step ends before it is killed."""
    life, points = partial(one_life, kubeconfig, name), itertools.count(every // 2, every)
    if life(None) is None:
        return False
    with ThreadPoolExecutor(at_once := 1 if name in PUBLISHED else AT_ONCE) as pool:
        while every:
            outcomes = list(pool.map(life, itertools.islice(points, at_once)))
            if not all(outcomes):
                return None not in outcomes
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress.releases", description=__doc__)
    parser.add_argument("applications", nargs="*", default=["chart", *PUBLISHED], help="by default, all three")
    parser.add_argument(
        "--every", type=int, help="kill at every Nth write, or with 0 at none: by default 1 for the chart, and else 20"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.applications) - {"chart", *PUBLISHED}:
        parser.error(f"there is no application {min(unknown)}")
    with reference_with_nodes() as kubeconfig:
        for name in arguments.applications:
            usual = 20 if name in PUBLISHED else 1
            if not passes(kubeconfig, name, usual if arguments.every is None else arguments.every):
                raise SystemExit(1)


if __name__ == "__main__":
    main()
