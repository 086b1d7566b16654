"""Asks `kubeling up` and the test kit for a million pods, under a cap on memory, and then takes that back."""

import argparse
import contextlib
import resource
import tempfile
import time

import kubeling
from tests.support.objects import config_map, deployment, workload
from tests.support.processes import up

# It is for address space, of which each thread reserves much more than it uses.
MOST_BYTES = 2 * 2**30
PATIENCE = 600


@contextlib.contextmanager
def served_by(server):
    if server == "kit":
        with kubeling.Cluster() as cluster:
            yield cluster.kubeconfig
    else:
        with tempfile.TemporaryDirectory() as folder, up(folder) as running:
            yield running.kubeconfig


def trial(client, kind, scales_back):
    began, slowest = time.monotonic(), 0
    client.create(workload(kind, "web", 1_000_000, **({"schedulerName": "none"} if kind == "Job" else {})))
    while not client.list("events", field_selector="reason=FailedCreate"):
        assert time.monotonic() - began < PATIENCE, "no pod was refused"
        asked = time.monotonic()
        client.apply(config_map("probe", {"at": str(asked)}))
        slowest = max(slowest, time.monotonic() - asked)
        time.sleep(1)
    refused = time.monotonic()
    client.apply(deployment("small", 2))
    client.wait("deploy/small", lambda small: small["status"].get("replicas") == 2, timeout=PATIENCE)
    if scales_back:
        client.scale(f"{kind}/web", 0, wait=True, timeout=PATIENCE)
    else:
        client.delete(f"{kind}/web", cascade="foreground", timeout=PATIENCE)
    client.wait("deploy/small", timeout=PATIENCE)
    undone = time.monotonic() - refused
    return f"refused after {refused - began:.0f} s, undone in {undone:.0f} s, slowest write {slowest:.1f} s"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress.replica_typo", description=__doc__)
    parser.add_argument("--servers", nargs="+", default=["kit", "up"], choices=["kit", "up"])
    parser.add_argument("--kinds", nargs="+", default=["Deployment", "StatefulSet", "Job"])
    options = parser.parse_args()
    # A server in a child process inherits the cap.
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    for server in options.servers:
        for kind in options.kinds:
            with served_by(server) as kubeconfig, kubeling.connect(kubeconfig) as client:
                print(f"{server}, {kind}: {trial(client, kind, scales_back=server == 'up')}", flush=True)
    peaks = (resource.getrusage(who).ru_maxrss // 1024 for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print("Most memory: {} MB in this process, and {} MB in a child.".format(*peaks))


if __name__ == "__main__":
    main()
