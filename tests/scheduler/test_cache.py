"""What the scheduler keeps up event by event leads to the decisions that a cache built from nothing would."""

import copy
import random

import pytest

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.objects import name_of, with_metadata
from kubeling._apimachinery.resources import NAMESPACES, NODES, PODS, Ref
from kubeling._scheduler import schedule_one
from kubeling._scheduler.cache import SchedulerCache
from kubeling._scheduler.filter import NodeFilter
from kubeling._scheduler.schedule_one import SchedulingCycle, Unschedulable
from tests.controllers.in_loop_cluster import in_loop_cluster, run_repeatably
from tests.controllers.workloads import pod
from tests.support.objects import namespace

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HIGH = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}


def rebuilt(cache):
    fresh = SchedulerCache()
    for name, labels in cache.namespaces.items():
        fresh.set_namespace(name, {"metadata": {"labels": labels}})
    for name, node_info in cache.nodes.items():
        fresh.set_node(name, node_info.node)
    for pod_info in cache.pods.values():
        fresh.add(copy.copy(pod_info))
    for pod_info in cache.nominated_pods.values():
        fresh.nominate(copy.copy(pod_info))
    return fresh


def outcome(state, result):
    statuses = {name: NodeFilter(state).run_filters(node_info) for name, node_info in state.cache.nodes.items()}
    if isinstance(result, Unschedulable):
        return statuses, result.message, bool(result.nominated), result.lacks_room
    return statuses, statuses[result.name]


def like_requests(draw):
    return {"cpu": draw.choice("112")}


def unlike_requests(draw):
    return {"cpu": f"{draw.randint(500, 2200)}m", "memory": f"{draw.randint(1, 600)}Mi"}


def random_pod(name, requests, draw):
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": draw.choice("ab")}}}
    across = {**term, "namespaceSelector": {"matchLabels": {"team": "x"}}}
    in_two_zones = {"key": "zone", "operator": "In", "values": ["b", "c"]}
    constraints = [
        *({}, {}, {}, {"nodeSelector": {"zone": "a"}}),
        {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [in_two_zones]}]}}}},
        {"affinity": {"podAntiAffinity": {REQUIRED: [draw.choice([term, across])]}}},
        {"affinity": {"podAffinity": {REQUIRED: [draw.choice([term, across])]}}},
        {"topologySpreadConstraints": [{**term, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]},
    ]
    container = {"name": "main", "image": "a", "resources": {"requests": requests(draw)}}
    spec = {"containers": [container], "priorityClassName": draw.choice(["", "", "high"]), **draw.choice(constraints)}
    return with_metadata(pod(name, **spec), labels={"app": draw.choice("ab")})


async def change_a_node(cluster, draw):
    ref, labels = Ref(NODES, "", draw.choice("pqrstu")), {"zone": draw.choice("abc")}
    if ref.name not in map(name_of, (await cluster.api.list(NODES)).items):
        status = {"capacity": {"cpu": draw.choice("12"), "memory": "1Gi", "pods": "9"}}
        await cluster.create(NODES.typed(metadata={"name": ref.name}, status=status))
    elif draw.random() < 0.2:
        await cluster.api.delete(ref, Preconditions())
        return
    spec = {"taints": None, "unschedulable": draw.random() < 0.2}
    await cluster.api.patch(ref, {"metadata": {"labels": labels}, "spec": spec})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("requests", [like_requests, unlike_requests])
def test_a_random_history_leaves_no_trace_in_the_decisions(requests, seed, monkeypatch):
    schedule, draw, compared = SchedulingCycle.schedule_pod, random.Random(seed), []

    def twice(cycle, state):
        fresh = state._replace(cache=rebuilt(state.cache))
        with monkeypatch.context() as patch:
            patch.setattr(schedule_one, "pinned_nodes", lambda *_, **__: None)
            expected = outcome(fresh, schedule(SchedulingCycle(), fresh))
        is_remembered = state.cache.full_nodes(state.pod_info) is not None
        compared.append((outcome(state, result := schedule(cycle, state)), expected, is_remembered))
        return result

    monkeypatch.setattr(schedule_one, "_MOST_FULL", 0)
    monkeypatch.setattr(SchedulingCycle, "schedule_pod", twice)

    async def run():
        async with in_loop_cluster(0) as cluster:
            await cluster.create(HIGH)
            await cluster.create(namespace("other"))
            for step in range(120):
                await cluster.settle()
                pods, home = (await cluster.api.list(PODS)).items, draw.choice(["default", "other"])
                if step < 8 or draw.random() < 0.2:
                    await change_a_node(cluster, draw)
                elif draw.random() < 0.1:
                    labels = {"team": draw.choice("xy")}
                    await cluster.api.patch(Ref(NAMESPACES, "", home), {"metadata": {"labels": labels}})
                elif len(pods) > draw.randint(5, 12):
                    await cluster.api.delete(PODS.ref(draw.choice(pods)), Preconditions(), grace_seconds=0)
                else:
                    await cluster.create(random_pod(f"pod-{step}", requests, draw), home)

    run_repeatably(run())
    assert [(found, expected) for found, expected, _ in compared if found != expected] == []
    assert sum(is_remembered for *_, is_remembered in compared) > 20
