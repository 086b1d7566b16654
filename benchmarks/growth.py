"""What ten times as much of each thing costs in time and memory.

tests/stress/test_growth.py counts calls in the same work.
"""

import argparse
import asyncio
import gc
import statistics
import time

from benchmarks import subjects
from benchmarks.client import Client
from benchmarks.scale import start_pods
from benchmarks.shapes import SHAPES
from benchmarks.workloads import config_maps, new_namespace, until_status
from kubeling.__main__ import GC_THRESHOLDS
from kubeling._util.loop_thread import new_event_loop
from tests.controllers.in_loop_cluster import in_loop_cluster

SHAPE_SIZE = 80


async def namespaces(client, count):
    """Each namespace is made, gets its default objects, and is deleted."""
    paths = [f"/api/v1/namespaces/team-{number}" for number in range(count)]
    names = ({"metadata": {"name": path.rpartition("/")[2]}} for path in paths)
    await client.send_all([client.request("POST", "/api/v1/namespaces", namespace) for namespace in names])
    for path in paths:
        await until_status(client, f"{path}/serviceaccounts/default", 200)
    await client.send_all([client.request("DELETE", path) for path in paths])
    for path in paths:
        await until_status(client, path, 404)


async def nodes(client, count):
    """Each node joins, and runs the pod of a DaemonSet."""
    labels, kubelet = {"app": "agent"}, {"kubeling.dev/kubelet": "running"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "agent:1"}]}}
    agent = {"metadata": {"name": "agent"}, "spec": {"selector": {"matchLabels": labels}, "template": template}}
    room = {"capacity": {"cpu": "8", "memory": "32Gi", "pods": "110"}}
    joining = ({"metadata": {"name": f"extra-{n}", "annotations": kubelet}, "status": room} for n in range(count))
    await client.send_all([client.request("POST", "/api/v1/nodes", node) for node in joining])
    path = "/apis/apps/v1/namespaces/default/daemonsets"
    await client.call("POST", path, agent)
    while (await client.call("GET", f"{path}/agent"))["status"]["numberReady"] < count:  # noqa: ASYNC110
        await asyncio.sleep(0.02)


async def watchers(client, count):
    """Each watcher sees 200 writes."""
    namespace = await new_namespace(client, "watched")
    await until_status(client, f"{namespace}/configmaps/kube-root-ca.crt", 200)
    all_seen = [await client.watch(f"{namespace}/configmaps", 200) for _ in range(count)]
    await asyncio.gather(client.send_all(config_maps(client, namespace, 200)), *all_seen)


async def definitions(client, count):
    """Each CRD is established, and gets an object."""
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": {"type": "string"}}}}
    for number in range(count):
        group, versions = (
            f"group-{number}.example.com",
            [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        )
        spec = {
            "group": group,
            "scope": "Cluster",
            "names": {"plural": "things", "kind": "Thing"},
            "versions": versions,
        }
        definition = {"metadata": {"name": f"things.{group}"}, "spec": spec}
        await client.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        await until_status(client, f"/apis/{group}/v1/things", 200)
        thing = {"apiVersion": f"{group}/v1", "kind": "Thing", "metadata": {"name": "one"}, "spec": "a"}
        await client.call("POST", f"/apis/{group}/v1/things", thing)


# Each workload, with its smaller size, and the nodes that it starts with.
WORK = {
    "Running pods": (start_pods, 1000, 100),
    "Namespaces": (namespaces, 200, 0),
    "Nodes": (nodes, 100, 0),
    "Watchers": (watchers, 100, 0),
    "CRDs": (definitions, 50, 0),
}


async def cost(work, size, node_count):
    """Seconds, and the megabytes of the whole process."""
    with subjects.kubeling("--store", "memory", "--nodes", str(node_count)) as (kubeconfig, pids):
        async with Client(kubeconfig) as client, asyncio.timeout(300):
            began = time.perf_counter()
            await work(client, size)
            return time.perf_counter() - began, subjects.resident_megabytes(pids)


async def cpu_seconds(shape, size):
    async with in_loop_cluster(0) as cluster:
        gc.collect()
        began = time.process_time()
        await shape(cluster, size)
        return time.process_time() - began


def report(runs):
    report_work(runs)
    print()
    report_shapes(runs)


def report_shapes(runs, words=""):
    # As the `kubeling` command does.
    gc.set_threshold(*GC_THRESHOLDS)
    print(f"| Shape | CPU time for {SHAPE_SIZE} and {10 * SHAPE_SIZE} | Times |\n| --- | ---: | ---: |")
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        for row, shape in SHAPES.items():
            if words.lower() in row.lower():
                # The first run also compiles schemas.
                runner.run(cpu_seconds(shape, 2))
                small, large = (
                    statistics.median(runner.run(cpu_seconds(shape, size)) for _ in range(runs))
                    for size in (SHAPE_SIZE, 10 * SHAPE_SIZE)
                )
                print(f"| {row} | {small:.2f} and {large:.2f} s | {large / small:.1f} |", flush=True)


def report_work(runs):
    print("| Growth | Sizes | Time | Times | Memory | Times |\n| --- | ---: | ---: | ---: | ---: | ---: |")
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        for row, (work, size, node_count) in WORK.items():
            (time_1, memory_1), (time_10, memory_10) = (
                map(
                    statistics.median,
                    zip(*(runner.run(cost(work, count, node_count)) for _ in range(runs)), strict=True),
                )
                for count in (size, 10 * size)
            )
            print(
                f"| {row} | {size:,} and {10 * size:,} | {time_1:.2f} and {time_10:.2f} s | {time_10 / time_1:.1f} "
                f"| {memory_1:.0f} and {memory_10:.0f} MB | {memory_10 / memory_1:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--shapes", nargs="?", const="", metavar="WORDS", help="only the shapes, or those so named")
    args = parser.parse_args()
    if args.shapes is None:
        report(args.runs)
    else:
        report_shapes(args.runs, args.shapes)
