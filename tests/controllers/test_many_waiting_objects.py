"""Many pods or claims that wait for the same thing. Guards against quadratic work count operations."""

import asyncio
from collections import Counter

import pytest

import kubeling
from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.objects import name_of
from kubeling._apimachinery.resources import CONFIG_MAPS, NAMESPACES, NODES, PERSISTENT_VOLUME_CLAIMS, PODS, Ref
from kubeling._helpers.pods import node_of
from kubeling._scheduler.schedule_one import SchedulingCycle
from tests.controllers.in_loop_cluster import in_loop_cluster, run_repeatably
from tests.controllers.settled_cluster import condition
from tests.controllers.workloads import claim, job, pod, workload
from tests.support.objects import config_map, namespace

SIZE = 24
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Connection:
    """Counts the pods that are listed, and holds back the watch of pods while `is_current` is clear."""

    def __init__(self):
        self.listed, self.is_current = Counter(), asyncio.Event()
        self.is_current.set()

    def __call__(self, api, _controller):
        self._api = api
        return self

    def __getattr__(self, verb):
        return getattr(self._api, verb)

    async def list(self, resource, *args, **options):
        listing = await self._api.list(resource, *args, **options)
        self.listed[resource] += len(listing.items)
        return listing

    async def watch(self, resource, namespace, **options):
        async for events in self._api.watch(resource, namespace, **options):
            if resource == PODS:
                await self.is_current.wait()
            yield events


def on_node(name, *claims):
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
    return pod(name, nodeName="node-1", volumes=volumes)


def needing(name, cpu, **spec):
    return pod(name, containers=[{"name": "main", "image": "a", "resources": {"requests": {"cpu": cpu}}}], **spec)


def priority_class(name, value, **fields):
    typed = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return {**typed, "metadata": {"name": name}, "value": value, **fields}


async def create(cluster, *objects):
    for obj in objects:
        await cluster.create(obj)
    await cluster.settle()


async def delete(cluster, resource, *names):
    refs = (Ref(resource, "default", name) for name in names)
    await asyncio.gather(*(cluster.api.delete(ref, Preconditions()) for ref in refs))


async def names(cluster, resource, is_wanted=bool):
    return [name_of(obj) for obj in (await cluster.api.list(resource)).items if is_wanted(obj)]


@pytest.mark.parametrize("are_used", [False, True])
def test_deleted_claims_do_not_each_list_the_pods(are_used):
    async def run():
        connection, claims = Connection(), [f"data-{index}" for index in range(SIZE)]
        async with in_loop_cluster(1, connect=connection) as cluster:
            await create(cluster, *map(claim, claims), *(on_node(name, *[name] * are_used) for name in claims))
            await delete(cluster, PERSISTENT_VOLUME_CLAIMS, *claims)
            for name in claims:
                await cluster.settle()
                await delete(cluster, PODS, name)
            await cluster.settle()
            assert await names(cluster, PERSISTENT_VOLUME_CLAIMS) == []
            assert connection.listed[PODS] <= 3 * SIZE

    run_repeatably(run())


def test_a_claim_is_kept_for_a_pod_that_the_cache_has_not_seen():
    async def run():
        connection = Connection()
        async with in_loop_cluster(1, connect=connection) as cluster:
            await create(cluster, *map(claim, ("early", "free", "late", "last")))
            connection.is_current.clear()
            for used, unused in (("early", "free"), ("late", "last")):
                await cluster.create(on_node(used, used))
                await delete(cluster, PERSISTENT_VOLUME_CLAIMS, used, unused)
                for _ in range(100):
                    await asyncio.sleep(0)
            assert await names(cluster, PERSISTENT_VOLUME_CLAIMS) == ["early", "late"]
            connection.is_current.set()
            await delete(cluster, PODS, "early")
            await cluster.settle()
            assert await names(cluster, PERSISTENT_VOLUME_CLAIMS) == ["late"]

    run_repeatably(run())


PENDING_PODS = {
    "replicas": workload("Deployment", "many", replicas=SIZE),
    "indexed": job("many", completions=SIZE, parallelism=SIZE, completionMode="Indexed"),
    "claims": workload(
        "StatefulSet", "many", replicas=SIZE, podManagementPolicy="Parallel", volumeClaimTemplates=[claim("data")]
    ),
}


@pytest.mark.parametrize("case", PENDING_PODS)
def test_freed_capacity_does_not_retry_every_pending_pod(case, monkeypatch):
    decided = []

    def counted(decide):
        return lambda *args: decided.append(args) or decide(*args)

    for method in ("schedule_pod", "schedule_among"):
        monkeypatch.setattr(SchedulingCycle, method, counted(getattr(SchedulingCycle, method)))

    async def run():
        async with in_loop_cluster([kubeling.Node(capacity={"pods": 1})]) as cluster:
            await create(cluster, pod("first"))
            await create(cluster, PENDING_PODS[case])
            decided.clear()
            # A Job's pods make room by themselves, once one has started.
            for _ in range(1 if case == "indexed" else SIZE):
                (running,) = await names(cluster, PODS, node_of)
                await delete(cluster, PODS, running)
                await cluster.settle()
            assert len(await names(cluster, PODS, node_of)) == (SIZE if case == "indexed" else 1)
            assert SIZE <= len(decided) <= 6 * SIZE

    run_repeatably(run())


def test_freed_capacity_goes_to_the_highest_priority_and_then_to_the_oldest():
    async def run():
        async with in_loop_cluster([kubeling.Node(capacity={"cpu": 3})]) as cluster:
            await create(cluster, needing("big", 3), priority_class("high", 9, preemptionPolicy="Never"))
            await create(cluster, *(needing(name, 1) for name in ("low-2", "low-1")))
            await create(cluster, *(needing(name, 1, priorityClassName="high") for name in ("high-1", "high-2")))
            await delete(cluster, PODS, "big")
            await cluster.settle()
            assert await names(cluster, PODS, node_of) == ["high-1", "high-2", "low-2"]

    run_repeatably(run())


def test_a_namespace_counts_many_held_objects_once_in_a_while_and_few_at_once():
    async def run():
        async with in_loop_cluster(0) as cluster:

            async def count_after_release(numbers, seconds=0):
                for number in numbers:
                    await cluster.api.patch(Ref(CONFIG_MAPS, "home", f"n-{number}"), {"metadata": {"finalizers": None}})
                await cluster.advance(seconds)
                home = await cluster.api.get(Ref(NAMESPACES, "", "home"))
                return condition(home, "NamespaceContentRemaining")["message"].partition(" has ")[2]

            await create(cluster, namespace("home"))
            for number in range(SIZE):
                await cluster.create(config_map(f"n-{number}", finalizers=["a.b/c"]), "home")
            await cluster.api.delete(Ref(NAMESPACES, "", "home"), Preconditions())
            assert await count_after_release([]) == "24 resource instances"
            assert await count_after_release(range(2), seconds=5) == "22 resource instances"
            assert await count_after_release(range(2, 20)) == "4 resource instances"

    run_repeatably(run())


def test_a_pod_preempts_where_larger_ones_could_not():
    async def run():
        async with in_loop_cluster([kubeling.Node(capacity={"cpu": 4})] * 12) as cluster:
            await cluster.create(priority_class("high", 9))
            for node in map(name_of, (await cluster.api.list(NODES)).items):
                await cluster.create(needing(f"high-{node}", "2", nodeName=node, priorityClassName="high"))
                await cluster.create(needing(f"low-{node}", "1500m", nodeName=node))
            for name, cpu in (("a", "3"), ("b", "2900m"), ("c", "2001m"), ("d", "2")):
                await cluster.settle()
                await cluster.create(needing(name, cpu, priorityClassName="high"))
            await cluster.settle()
            return [name for name in "abcd" if node_of(await cluster.api.get(Ref(PODS, "default", name)))]

    assert run_repeatably(run()) == ["d"]


def test_every_pending_pod_is_told_a_new_reason():
    async def run():
        async with in_loop_cluster([kubeling.Node(capacity={"cpu": 1})]) as cluster:
            await create(cluster, *(needing(name, 2) for name in "abc"))
            await cluster.api.patch(Ref(NODES, "", "node-1"), {"spec": {"unschedulable": True}})
            await cluster.settle()
            messages = [condition(pod, "PodScheduled")["message"] for pod in (await cluster.api.list(PODS)).items]
            assert ["1 node(s) were unschedulable" in message for message in messages] == [True] * 3

    run_repeatably(run())


def test_a_pod_is_scheduled_when_anti_affinity_no_longer_selects_its_namespace():
    async def run():
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
        term["namespaceSelector"] = {"matchExpressions": [{"key": "welcome", "operator": "DoesNotExist"}]}
        async with in_loop_cluster(1) as cluster:
            await create(cluster, pod("hermit", affinity={"podAntiAffinity": {REQUIRED: [term]}}))
            await create(cluster, pod("guest"))
            assert await names(cluster, PODS, node_of) == ["hermit"]
            await cluster.api.patch(Ref(NAMESPACES, "", "default"), {"metadata": {"labels": {"welcome": "yes"}}})
            await cluster.settle()
            assert await names(cluster, PODS, node_of) == ["guest", "hermit"]

    run_repeatably(run())
