"""Records the cases from kube-controller-manager's autoscaler, which runs against Kubeling's API server and metrics.

    python -m tests.controllers.autoscaling [CASE…]

The controller has its default settings, so the cases run side by side in real time, for about seven minutes.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kubeling
from tests.controllers.autoscaling.cases import CASES, DEFINITIONS, Case
from tests.support.programs import BIN

RECORDED = Path(__file__).parent / "recorded"
# A case that is later than this may have missed a sync.
MOST_LATE_SECONDS = 3
FLAGS = [
    "--controllers=horizontalpodautoscaling",
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=500",
    "--kube-api-burst=1000",
    "--concurrent-horizontal-pod-autoscaler-syncs=50",
]


def record(cluster, name):
    began = 0

    def wait_until(seconds):
        nonlocal began
        began = began or time.monotonic()
        time.sleep(max(began + seconds - time.monotonic(), 0))
        assert time.monotonic() < began + seconds + MOST_LATE_SECONDS, f"{name}: the machine is too busy"

    case = Case(cluster, cluster.client(), name, wait_until)
    CASES[name](case)
    (RECORDED / f"{name}.json").write_text(json.dumps(case.result(), indent=1) + "\n")
    print("recorded", name, flush=True)


def main(names):
    RECORDED.mkdir(exist_ok=True)
    with kubeling.Cluster(controllers="*,-horizontalpodautoscaling") as cluster:
        cluster.client().apply(DEFINITIONS, wait=True)
        command = [BIN / "kube-controller-manager", "--kubeconfig", cluster.kubeconfig, *FLAGS]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as manager, ThreadPoolExecutor(len(names)) as pool:
            try:
                cluster.wait_until(lambda: cluster.requests.where(verb="watch", resource="hpa"), timeout=120)
                running = []
                for name in names:
                    time.sleep(1)
                    running.append(pool.submit(record, cluster, name))
                for future in running:
                    future.result()
            finally:
                manager.kill()


if __name__ == "__main__":
    if unknown := [name for name in sys.argv[1:] if name not in CASES]:
        sys.exit(f"no case is named {unknown[0]}: choose from {', '.join(CASES)}")
    main(sys.argv[1:] or [*CASES])
