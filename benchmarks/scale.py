"""Brings many pods up at once on the memory store, and times single-object calls all the way."""

import argparse
import asyncio
import math
import time

from benchmarks import subjects
from benchmarks.client import Client
from benchmarks.workloads import POD_SPEC, deployment, new_namespace
from kubeling._util.loop_thread import new_event_loop

# Kubernetes' documented ceiling.
NODES, PODS = 5000, 150_000
REPLICAS, DEPLOYMENTS_PER_NAMESPACE = 100, 10
WINDOW_SECONDS = 10


async def start_pods(client, pods):
    """Returns once all the pods are ready. Every Deployment has a template of its own."""
    count = pods // REPLICAS
    namespaces = [f"team-{number}" for number in range(math.ceil(count / DEPLOYMENTS_PER_NAMESPACE))]
    for name in namespaces:
        await new_namespace(client, name)
    requests = []
    for number in range(count):
        spec = {"containers": [{**POD_SPEC["containers"][0], "image": f"web:{number}"}]}
        path = f"/apis/apps/v1/namespaces/{namespaces[number // DEPLOYMENTS_PER_NAMESPACE]}/deployments"
        requests.append(client.request("POST", path, deployment(f"web-{number}", REPLICAS, spec)))
    await client.send_all(requests)
    for name in namespaces:
        while not await _all_ready(client, f"/apis/apps/v1/namespaces/{name}/deployments"):  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def _all_ready(client, path):
    return all(
        deployment["status"].get("readyReplicas") == REPLICAS
        for deployment in (await client.call("GET", path))["items"]
    )


async def probe(client, windows):
    """Creates, reads, patches and deletes one object, again and again."""
    connection, path, began = await client.connect(), "/api/v1/namespaces/default/configmaps", time.perf_counter()
    requests = (
        client.request("POST", path, {"metadata": {"name": "probe"}}),
        client.request("GET", f"{path}/probe"),
        client.request("PATCH", f"{path}/probe", {"data": {"a": "b"}}, "application/merge-patch+json"),
        client.request("DELETE", f"{path}/probe"),
    )
    while True:
        for request in requests:
            sent = time.perf_counter()
            code, body = await connection.send(request)
            if code >= 300:
                raise RuntimeError(body)
            windows.setdefault((sent - began) // WINDOW_SECONDS, []).append(time.perf_counter() - sent)
            await asyncio.sleep(0.02)


def percentile_99(seconds):
    return sorted(seconds)[math.ceil(0.99 * len(seconds)) - 1]


async def measure(nodes, pods):
    with subjects.kubeling("--store", "memory", "--nodes", str(nodes), "--no-system-pods") as (kubeconfig, pids):
        async with Client(kubeconfig) as client, asyncio.TaskGroup() as tasks:
            windows, began = {}, time.perf_counter()
            probing = tasks.create_task(probe(client, windows))
            await start_pods(client, pods)
            seconds = time.perf_counter() - began
            probing.cancel()
            running = 0
            for listed in (await client.call("GET", "/api/v1/namespaces"))["items"]:
                path = f"/api/v1/namespaces/{listed['metadata']['name']}/pods?fieldSelector=status.phase%3DRunning"
                running += len((await client.call("GET", path))["items"])
            if running != pods:
                raise RuntimeError(f"{running} pods are running, not {pods}")
            return seconds, subjects.resident_megabytes(pids), list(windows.values())


def report(nodes=NODES, pods=PODS):
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        seconds, megabytes, windows = runner.run(measure(nodes, pods))
    calls = [latency for window in windows for latency in window]
    print(f"| {pods:,} running pods on {nodes:,} nodes | |\n| --- | ---: |")
    print(f"| Pods brought up a second | {pods / seconds:,.0f} |")
    print(f"| Memory, after listing them all | {megabytes:,.0f} MB |")
    print(f"| 99th percentile of {len(calls):,} single-object calls | {percentile_99(calls):.2f} s |")
    print(f"| The same in the worst {WINDOW_SECONDS} s | {max(map(percentile_99, windows)):.2f} s |")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--pods", type=int, default=PODS, help=f"a multiple of {REPLICAS}")
    report(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
