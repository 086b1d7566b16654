"""Applies 1,000 objects and then prunes 500 of them on real Kubernetes, with kubectl and with kubeling."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import kubeling
from benchmarks import subjects
from tests.support.programs import KUBELING, program

KINDS = {"ConfigMap": {"data": {"settings": "x" * 1000}}, "ServiceAccount": {}}


def manifests(count):
    objects = (
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": f"item-{number}"}, **fields}
        for number in range(count // len(KINDS))
        for kind, fields in KINDS.items()
    )
    return "\n---\n".join(map(json.dumps, objects))


def measure(command, kubeconfig, namespace, count):
    """The seconds that each step takes, start-up included. Each is checked afterwards."""
    seconds = []
    with kubeling.connect(kubeconfig, namespace=namespace) as client:
        client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        for size in (count, count // 2):
            flags = ["--server-side", "--prune", "--applyset=set", "-n", namespace, "--kubeconfig", kubeconfig]
            text, environment = manifests(size), {**os.environ, "KUBECTL_APPLYSET": "true"}
            started = time.perf_counter()
            subprocess.run(
                [*command, "apply", "-f", "-", *flags],
                input=text,
                env=environment,
                text=True,
                check=True,
                stdout=subprocess.DEVNULL,
            )
            seconds.append(time.perf_counter() - started)
            members = client.list(",".join(KINDS), selector="applyset.kubernetes.io/part-of")
            assert len(members) == size, f"{namespace} left {len(members)} objects, not {size}"
    return [*seconds, sum(seconds)]


def report(count=1000):
    with subjects.reference() as (kubeconfig, _), tempfile.TemporaryDirectory() as cache:
        # Ours goes first, so that it is kubectl that finds the server warm.
        ours = measure(KUBELING, kubeconfig, "kubeling", count)
        theirs = measure([program("kubectl"), "--cache-dir", Path(cache)], kubeconfig, "kubectl", count)
    print("| Work | kubectl | kubeling | Times quicker |\n| --- | ---: | ---: | ---: |")
    rows = (f"Apply {count:,} objects", f"Apply half of them, and prune {count // 2:,}", "Both")
    for row, their, our in zip(rows, theirs, ours, strict=True):
        print(f"| {row} | {their:.1f} s | {our:.1f} s | {their / our:.1f} |")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.toolkit", description=__doc__)
    parser.add_argument("--objects", type=int, default=1000, help="a multiple of 4")
    report(parser.parse_args().objects)


if __name__ == "__main__":
    main()
