"""Plans the deletion of a namespace of 5,000 objects on real Kubernetes, and then has Kubernetes delete it."""

import argparse
import io
import json
import statistics
import subprocess
import time

import kubeling
from benchmarks import subjects
from benchmarks.toolkit import manifests
from tests.support.programs import KUBELING


def planning_seconds(kubeconfig, namespace, count):
    """Times the whole command, start-up included."""
    command = [*KUBELING, "plan", "delete", f"namespace/{namespace}", "-o", "json", "--kubeconfig", kubeconfig]
    started = time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True)
    seconds = time.perf_counter() - started
    planned = [change for change in json.loads(done.stdout)["changes"] if change["name"].startswith("item-")]
    assert [change["action"] for change in planned] == ["deleted"] * count, f"the plan has {len(planned)} of {count}"
    return seconds


def report(runs, count=5000):
    """The smaller sizes show how the cost grows."""
    print("| Namespace of | Reference deletes it | Planning that | Share |\n| --- | ---: | ---: | ---: |")
    with subjects.reference() as (kubeconfig, _), kubeling.connect(kubeconfig) as client:
        for size in (count // 4, count // 2, count):
            name = f"of-{size}"
            client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
            client.apply(io.StringIO(manifests(size)), namespace=name)
            ours = statistics.median(planning_seconds(kubeconfig, name, size) for _ in range(runs))
            started = time.perf_counter()
            client.delete(f"namespace/{name}", timeout=1800)
            theirs = time.perf_counter() - started
            print(f"| {size:,} objects | {theirs:.1f} s | {ours:.2f} s | {ours / theirs:.0%} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plan", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--objects", type=int, default=5000, help="a multiple of 8")
    args = parser.parse_args()
    report(args.runs, args.objects)


if __name__ == "__main__":
    main()
