"""The work that both control planes are given, in order. `measure` notes each row's seconds or megabytes."""

import asyncio
import contextlib
import statistics
import time

from benchmarks.client import Client
from benchmarks.subjects import resident_megabytes

POD_SPEC = {
    "schedulerName": "manual",
    "containers": [
        {
            "name": "web",
            "image": "web:1",
            "ports": [{"containerPort": 8080}],
            "env": [{"name": f"SETTING_{number}", "value": "value"} for number in range(5)],
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
        }
    ],
}
PATIENCE_SECONDS = 300
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
# The project's aim for each row, in times better than Kubernetes.
AIMS = {
    "Cold start, until a Pod can be created": 15,
    "Idle memory": 11,
    "Create 2,000 ConfigMaps of 1 KB": 4,
    "Create 1,000 Pods": 4,
    "Create 1,000 Pods, no two specs alike": 3,
    "Create 1,000 Pods by server-side apply": 6,
    "Patch 1,000 Pods": 5,
    "Get 4,000 Pods": 8,
    "List 1,000 Pods, the first time after a write": 4,
    "List them again": 4,
    "A write seen by 8 watchers, on a quiet server": 1,
    "20 such writes, each after the last is seen": 1,
    "500 writes seen by 50 watchers": 3,
    "A Deployment creates 1,000 Pods": 7,
    "Its deletion removes them": 15,
    "Delete a nearly empty namespace": 100,
    "Delete a namespace of 4,000 objects": 60,
    "Memory after the writes": 10,
}


def pod(name):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": "web"}}, "spec": POD_SPEC}


def unlike_pod(name):
    """Kubeling does some work once for all pods of one spec. This one shares none of it."""
    container = {**POD_SPEC["containers"][0], "image": f"web:{name}"}
    return {**pod(name), "spec": {**POD_SPEC, "containers": [container]}}


def deployment(name, replicas, pod_spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"metadata": {"name": name}, "spec": spec}


def config_maps(client, namespace, count):
    bodies = ({"metadata": {"name": f"map-{number}"}, "data": {"text": "x" * 1000}} for number in range(count))
    return [client.request("POST", f"{namespace}/configmaps", body) for body in bodies]


async def until_status(client, path, code):
    while await client.status(path) != code:  # noqa: ASYNC110
        await asyncio.sleep(0.002)


async def new_namespace(client, name):
    await client.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    await until_status(client, f"/api/v1/namespaces/{name}/serviceaccounts/default", 200)
    return f"/api/v1/namespaces/{name}"


async def measure(subject, start_only):
    figures, seconds = {}, {}

    @contextlib.contextmanager
    def timed(row):
        """A row that is timed several times gets the median."""
        began = time.perf_counter()
        yield
        seconds.setdefault(row, []).append(time.perf_counter() - began)
        figures[row] = statistics.median(seconds[row])

    async with contextlib.AsyncExitStack() as stack, asyncio.timeout(PATIENCE_SECONDS):
        with timed("Cold start, until a Pod can be created"):
            kubeconfig, pids = stack.enter_context(subject())
            client = await stack.enter_async_context(Client(kubeconfig, fills_pool=False))
            await until_status(client, "/api/v1/namespaces/default/serviceaccounts/default", 200)
        await client.fill_pool()
        await asyncio.sleep(3)
        figures["Idle memory"] = resident_megabytes(pids)
        if not start_only:
            await serve_requests(client, timed)
            await serve_watches(client, timed)
            await run_controllers(client, timed)
            figures["Memory after the writes"] = resident_megabytes(pids)
            pods = f"{await new_namespace(client, 'unlike')}/pods"
            requests = [client.request("POST", pods, unlike_pod(f"pod-{number}")) for number in range(1000)]
            with timed("Create 1,000 Pods, no two specs alike"):
                await client.send_all(requests)
    return figures


async def serve_requests(client, timed):
    async def send(row, requests):
        with timed(row):
            await client.send_all(requests)

    await send("Create 2,000 ConfigMaps of 1 KB", config_maps(client, await new_namespace(client, "maps"), 2000))
    pods, applied = [f"{await new_namespace(client, name)}/pods" for name in ("pods", "applied")]
    names = [f"pod-{number}" for number in range(1000)]
    await send("Create 1,000 Pods", [client.request("POST", pods, pod(name)) for name in names])
    applies = [
        client.request("PATCH", f"{applied}/{name}?fieldManager=bench", pod(name), "application/apply-patch+yaml")
        for name in names
    ]
    await send("Create 1,000 Pods by server-side apply", applies)
    await send("Get 4,000 Pods", [client.request("GET", f"{pods}/{name}") for name in names] * 4)
    patches = [
        client.request("PATCH", f"{pods}/{name}", {"metadata": {"labels": {"shard": name}}}, STRATEGIC_PATCH)
        for name in names
    ]
    await send("Patch 1,000 Pods", patches)
    await send("List 1,000 Pods, the first time after a write", [client.request("GET", pods)])
    await send("List them again", [client.request("GET", pods)])


async def watched_namespace(client, name):
    """A namespace in which no controller has a ConfigMap left to write."""
    namespace = await new_namespace(client, name)
    await until_status(client, f"{namespace}/configmaps/kube-root-ca.crt", 200)
    return namespace


async def serve_watches(client, timed):
    quiet = await watched_namespace(client, "quiet")
    writes, seen = config_maps(client, quiet, 40), asyncio.Queue()
    watchers = [await client.watch(f"{quiet}/configmaps", len(writes), seen.put_nowait) for _ in range(8)]

    async def write_until_seen(request):
        answer = client.pool[0].send(request)
        for _ in watchers:
            await seen.get()
        await answer

    for request in writes[:20]:
        await asyncio.sleep(0.1)
        with timed("A write seen by 8 watchers, on a quiet server"):
            await write_until_seen(request)
    with timed("20 such writes, each after the last is seen"):
        for request in writes[20:]:
            await write_until_seen(request)

    watched = await watched_namespace(client, "watched")
    watchers = [await client.watch(f"{watched}/configmaps", 500) for _ in range(50)]
    writes = config_maps(client, watched, 500)
    with timed("500 writes seen by 50 watchers"):
        await asyncio.gather(client.send_all(writes), *watchers)


async def run_controllers(client, timed):
    pods = f"{await new_namespace(client, 'rollout')}/pods"
    deployments = "/apis/apps/v1/namespaces/rollout/deployments"
    all_made = await client.watch(pods, 1000)
    with timed("A Deployment creates 1,000 Pods"):
        await client.call("POST", deployments, deployment("web", 1000, POD_SPEC))
        await all_made
    await asyncio.sleep(1)
    # Each pod is marked, and then removed.
    all_gone = await client.watch(pods, 2000)
    with timed("Its deletion removes them"):
        await client.call("DELETE", f"{deployments}/web")
        await all_gone
    if (await client.call("GET", pods))["items"]:
        raise RuntimeError("the pods were counted gone too soon")

    for row, size in (("Delete a nearly empty namespace", 1), ("Delete a namespace of 4,000 objects", 4000)):
        namespace = await new_namespace(client, f"doomed-{size}")
        await client.send_all(config_maps(client, namespace, size))
        with timed(row):
            await client.call("DELETE", namespace)
            await until_status(client, namespace, 404)
