"""python -m tests.stress.controller_scaling [CASE…]

The CPU time of one big workload of each kind, at two sizes. Ten times the size may cost twelve times the time.
"""

import asyncio
import gc
import sys
import time

from kubeling._apimachinery.api import PatchType, Preconditions
from kubeling._apimachinery.resources import NAMESPACES, PODS, Ref
from kubeling._helpers.pods import is_ready, phase_of
from tests.controllers.in_loop_cluster import in_loop_cluster
from tests.controllers.workloads import budget, job, service, with_image, workload
from tests.support.objects import namespace

SMALL, LARGE, MOST = 200, 2000, 12
HOST = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "big"}}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ONE_BY_ONE = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


def replicas(count, **pod_spec):
    return workload("Deployment", "big", pod_spec, replicas=count)


# Each case gives the objects for a size. An "update" case then gets a new image, and a "delete" loses its namespace.
ON_THREE_NODES = {
    "deployment": lambda n: [replicas(n)],
    "deployment-update": lambda n: [replicas(n)],
    "deployment-serial-update": lambda n: [workload("Deployment", "big", replicas=n, strategy=ONE_BY_ONE)],
    "deployment-delete": lambda n: [replicas(n)],
    "service": lambda n: [replicas(n), service("big")],
    "budget": lambda n: [replicas(n), budget("big", maxUnavailable=1)],
    "job": lambda n: [job("big", completions=n, parallelism=n)],
    "job-serial": lambda n: [job("big", completions=n, completionMode="Indexed")],
    "statefulset": lambda n: [workload("StatefulSet", "big", replicas=n, podManagementPolicy="Parallel")],
    "statefulset-serial": lambda n: [workload("StatefulSet", "big", replicas=n)],
    "statefulset-service": lambda n: [workload("StatefulSet", "big", replicas=n), service("big", clusterIP="None")],
}
ON_AS_MANY_NODES = {
    "nodes": lambda n: [replicas(n)],
    "daemonset": lambda n: [workload("DaemonSet", "big")],
    "daemonset-update": lambda n: [workload("DaemonSet", "big")],
    "anti-affinity": lambda n: [replicas(n, affinity={"podAntiAffinity": {REQUIRED: [HOST]}})],
    "affinity": lambda n: [replicas(n, affinity={"podAffinity": {REQUIRED: [HOST]}})],
    "spread": lambda n: [
        replicas(n, topologySpreadConstraints=[{**HOST, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}])
    ],
    "unschedulable": lambda n: [
        replicas(n, containers=[{"name": "main", "image": "a", "resources": {"requests": {"cpu": 999}}}])
    ],
}
CASES = ON_THREE_NODES | ON_AS_MANY_NODES


async def cpu_seconds(case, size):
    async with in_loop_cluster(size if case in ON_AS_MANY_NODES else 3) as cluster:
        await cluster.create(namespace("big"))
        await cluster.settle()
        gc.collect()
        start = time.process_time()
        (resource, first), *_ = [await cluster.create(obj, "big") for obj in CASES[case](size)]
        await cluster.advance(10)
        if case.endswith("update"):
            await cluster.api.patch(resource.ref(first), with_image("app:2"), PatchType.STRATEGIC)
        elif case.endswith("delete"):
            await cluster.api.delete(Ref(NAMESPACES, "", "big"), Preconditions())
        await cluster.advance(10)
        spent, pods = time.process_time() - start, (await cluster.api.list(PODS)).items
        done = [pod for pod in pods if is_ready(pod) or phase_of(pod) == "Succeeded" or case == "unschedulable"]
        assert len(done) == len(pods) == (0 if case.endswith("delete") else size), (case, len(done), len(pods))
        return spent


def main():
    worst = 0
    for case in sys.argv[1:] or CASES:
        # The first run also pays for imports and for compiling schemas.
        small = min(asyncio.run(cpu_seconds(case, SMALL)) for _ in range(2))
        large = asyncio.run(cpu_seconds(case, LARGE))
        print(f"{case:26}{SMALL}: {small:5.2f} s   {LARGE}: {large:6.2f} s   {large / small:4.1f} times", flush=True)
        worst = max(worst, large / small)
    return worst > MOST


if __name__ == "__main__":
    sys.exit(main())
