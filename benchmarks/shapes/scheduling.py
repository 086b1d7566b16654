"""Pods that wait for a node."""

from benchmarks.shapes.steps import HOSTNAME, delete, expect, manifest, names, needing, node, one_by_one, together
from kubeling._apimachinery.objects import name_of, with_metadata
from kubeling._apimachinery.resources import PODS
from kubeling._helpers.pods import is_ready, node_of
from tests.controllers.workloads import pod, workload
from tests.support.objects import namespace

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


async def run_in_turn(cluster, size):
    """Deletes each pod that gets a node, which makes room for the next."""
    version = (await cluster.api.list(PODS)).version
    (placed,) = filter(node_of, (await cluster.api.list(PODS)).items)
    batches = cluster.api.watch(PODS, since=version)
    for _ in range(size - 1):
        await delete(cluster, PODS, placed, grace_seconds=0)
        gone = name_of(placed)
        while name_of(placed) == gone:
            placed = next((obj for _, obj in await anext(batches) if node_of(obj) and name_of(obj) != gone), placed)
    await batches.aclose()
    await cluster.settle()
    await expect(cluster, 1, PODS)
    await expect(cluster, 1, PODS, is_ready)


async def unlike_pods_in_turn(cluster, size):
    await together(cluster, [node("one", cpu="19")])
    await together(cluster, (pod(name, **needing(f"{10_000 + n}m")) for n, name in enumerate(names(size))))
    await run_in_turn(cluster, size)


async def unlike_pods_that_fit_nowhere(cluster, size):
    """They could preempt a small pod on each node, which would not be enough."""
    urgent = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000)
    await together(cluster, [urgent, *(node(name, cpu="19") for name in names(size))])
    await together(cluster, (pod(f"small-{name}", nodeName=name, **needing("1")) for name in names(size)))
    large = [{**needing(f"{10_000 + n}m"), "priorityClassName": "urgent"} for n in range(size)]
    for name, spec in zip(names(size), large, strict=True):
        await cluster.create(pod(f"large-{name}", nodeName=name, **spec))
    await one_by_one(cluster, (pod(name, **spec) for name, spec in zip(names(size), large, strict=True)))
    await expect(cluster, size, PODS, lambda obj: f"{size} Insufficient cpu." in str(obj["status"]))


def of_devices(kind, name, **spec):
    return manifest("resource.k8s.io/v1", kind, name, spec=spec)


def one_device(node_name):
    pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.example.com", "nodeName": node_name, "pool": pool, "devices": [{"name": "a"}]}
    return of_devices("ResourceSlice", node_name, **spec)


async def ask_for_devices(cluster, pod_names):
    wanted = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    await together(cluster, [of_devices("DeviceClass", "gpu"), of_devices("ResourceClaimTemplate", "gpu", spec=wanted)])
    entries = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    await together(cluster, (pod(name, resourceClaims=entries) for name in pod_names))


async def pods_in_turn_for_a_device(cluster, size):
    """Only one of many nodes has it."""
    await together(cluster, [*map(node, names(size)), one_device("n-0")])
    await ask_for_devices(cluster, names(size))
    await run_in_turn(cluster, size)


async def devices_for_waiting_pods(cluster, size):
    await together(cluster, map(node, names(size)))
    await ask_for_devices(cluster, names(size))
    await one_by_one(cluster, map(one_device, names(size)))
    await expect(cluster, size, PODS, is_ready)


async def nodes_for_waiting_pods(cluster, size):
    await together(cluster, [workload("ReplicaSet", "web", needing("1"), replicas=size)])
    await one_by_one(cluster, (node(name, cpu="1") for name in names(size)))
    await expect(cluster, size, PODS, is_ready)


async def nodes_for_unlike_pods(cluster, size):
    await together(cluster, (pod(name, **needing(f"{10_000 + n}m")) for n, name in enumerate(names(size))))
    await one_by_one(cluster, (node(name, cpu="19") for name in names(size)))
    await expect(cluster, size, PODS, is_ready)


async def pods_with_unlike_tolerations(cluster, size):
    await together(cluster, map(node, names(size)))
    await one_by_one(cluster, (pod(name, tolerations=[{"key": name, "operator": "Exists"}]) for name in names(size)))
    await expect(cluster, size, PODS, is_ready)


async def workloads_with_a_pod_too_many(cluster, size):
    def apart(name):
        term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": name}}}
        return workload("ReplicaSet", name, {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}, replicas=2)

    await one_by_one(cluster, [node("one"), *map(apart, names(size))])
    await expect(cluster, size, PODS, is_ready)


async def preemption_on_every_node(cluster, size):
    urgent = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000)
    await together(cluster, [urgent, *(node(name, cpu="1") for name in names(size))])
    await together(cluster, (pod(name, nodeName=name, **needing("1")) for name in names(size)))
    pod_spec = {**needing("1"), "priorityClassName": "urgent"}
    await together(cluster, [workload("ReplicaSet", "urgent", pod_spec, replicas=size)])
    await expect(cluster, size, PODS, lambda obj: is_ready(obj) and obj["spec"]["priority"])


async def a_node_for_each_new_pod(cluster, size):
    """As with an autoscaler of nodes, each pod first finds the cluster full."""
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
    spread = [{**term, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    spec = {**needing("1"), "topologySpreadConstraints": spread, "affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
    for name in names(size):
        await one_by_one(cluster, [with_metadata(pod(name, **spec), labels={"app": "web"}), node(name, cpu="1")])
    await expect(cluster, size, PODS, is_ready)


async def pods_pinned_to_nodes(cluster, size):
    """Half of them wait for their nodes, and the others come after theirs."""
    pods = [pod(name, nodeSelector={HOSTNAME: name}) for name in names(size)]
    await together(cluster, pods[::2])
    await one_by_one(cluster, [*map(node, names(size)), *pods[1::2]])
    await expect(cluster, size, PODS, is_ready)


async def affinity_in_many_namespaces(cluster, size):
    """Each pod avoids its like in its own namespace, and prefers to be near a cache in any."""
    own = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
    cache = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "cache"}}, "namespaceSelector": {}}
    near = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": cache}]}
    await together(cluster, [node("one")])
    for name in names(size):
        await together(cluster, [namespace(name)])
        await together(
            cluster, [pod("web", affinity={"podAntiAffinity": {REQUIRED: [own]}, "podAffinity": near})], name
        )
    await expect(cluster, size, PODS, is_ready)
