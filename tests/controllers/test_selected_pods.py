"""What controllers keep up pod by pod, for a Service or a budget, is what they work out afresh after a restart."""

import contextlib
import random

import pytest
from msgspec.structs import replace

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import name_of, version_of, with_metadata
from kubeling._apimachinery.resources import (
    DISRUPTION_BUDGETS,
    ENDPOINT_SLICES,
    ENDPOINTS,
    NODES,
    PODS,
    REPLICA_SETS,
    SERVICES,
    Ref,
)
from kubeling._controllers import endpoint, endpointslice
from tests.controllers.in_loop_cluster import in_loop_cluster, run_repeatably
from tests.controllers.workloads import budget, pod, service, workload

PORTS = [{"name": "fixed", "port": 80}, {"name": "named", "port": 81, "targetPort": "http"}]


def random_spec(draw):
    """Pods differ in the number of their named port, and some never become ready."""
    ports = draw.choice([[], *([{"name": "http", "containerPort": number}] for number in (8080, 8080, 9090))])
    gates = draw.choice([[], [], [{"conditionType": "example.com/never"}]])
    return {"containers": [{"name": "main", "image": "a", "ports": ports}], "readinessGates": gates}


def replica_set(name, draw):
    obj = workload("ReplicaSet", name, random_spec(draw), replicas=2)
    obj["spec"]["template"]["metadata"]["labels"] = {"app": name, "tier": "web"}
    return obj


async def change_something(cluster, draw, step):
    api, pods = cluster.api, (await cluster.api.list(PODS, "default")).items
    slices = (await api.list(ENDPOINT_SLICES, "default", labels="kubernetes.io/service-name=web")).items
    tier, victim = {"tier": draw.choice(["web", "web", "other"])}, PODS.ref(draw.choice(pods)) if pods else None
    match draw.randrange(12):
        case 0 | 1 if victim:
            await api.delete(victim, Preconditions())
        case 2 if victim:
            await api.patch(victim, {"metadata": {"labels": tier}})
        case 3 if victim:
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": victim.name}}
            await api.create(PODS, with_metadata(eviction, namespace="default"), subresource="eviction")
        case 4 | 5:
            await api.patch(Ref(REPLICA_SETS, "default", draw.choice("ab")), {"spec": {"replicas": draw.randrange(5)}})
        case 6:
            zone = {"topology.kubernetes.io/zone": draw.choice("xy")}
            await api.patch(Ref(NODES, "", f"node-{draw.choice('12')}"), {"metadata": {"labels": zone}})
        case 7 if slices and draw.random() < 0.5:
            await api.delete(ENDPOINT_SLICES.ref(draw.choice(slices)), Preconditions())
        case 7 if slices:
            await api.patch(ENDPOINT_SLICES.ref(draw.choice(slices)), {"endpoints": [{"addresses": ["10.9.9.9"]}]})
        case 8 if draw.random() < 0.5:
            spec = {"selector": tier, "publishNotReadyAddresses": draw.random() < 0.3}
            await api.patch(Ref(SERVICES, "default", "web"), {"spec": spec})
        case 8:
            await api.patch(Ref(DISRUPTION_BUDGETS, "default", "web"), {"spec": {"selector": {"matchLabels": tier}}})
        case _:
            await cluster.create(with_metadata(pod(f"pod-{step}", **random_spec(draw)), labels=tier))


async def derived(api):
    listings = [await api.list(resource, "default") for resource in (ENDPOINTS, ENDPOINT_SLICES, DISRUPTION_BUDGETS)]
    return {(obj["kind"], name_of(obj)): version_of(obj) for listing in listings for obj in listing.items}


@pytest.mark.parametrize("seed", range(4))
def test_a_restart_after_a_random_history_finds_nothing_to_write(seed, monkeypatch):
    monkeypatch.setattr(endpoint, "_CAPACITY", 9)
    monkeypatch.setattr(endpointslice, "_RECONCILER", replace(endpointslice._RECONCILER, slice_size=3))
    draw, web, counts = random.Random(seed), {"tier": "web"}, []

    async def run():
        async with in_loop_cluster(2) as cluster:
            limit = {"maxUnavailable": "50%"} if seed % 2 else {"minAvailable": 2}
            for obj, spec in (
                (service("web"), {"selector": web, "ports": PORTS}),
                (budget("web"), {"selector": {"matchLabels": web}, **limit}),
            ):
                await cluster.create({**obj, "spec": spec})
            for name in "ab":
                await cluster.create(replica_set(name, draw))
            for step in range(100):
                with contextlib.suppress(ApiError):
                    await change_something(cluster, draw, step)
                if draw.random() < 0.7:
                    await cluster.settle()
                if step % 10 == 9:
                    await cluster.advance(60)
                    before = await derived(cluster.api)
                    await cluster.crash_controllers()
                    await cluster.start_controllers()
                    await cluster.settle()
                    assert await derived(cluster.api) == before
                    counts.append(len(before))

    run_repeatably(run())
    # Besides the Endpoints and the budget, there were several slices.
    assert max(counts) > 4
