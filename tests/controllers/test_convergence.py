"""Whatever a user does, and however badly the controllers are connected, the cluster ends up as it was asked to be.

KUBELING_SEEDS sets how many histories are tried, and KUBELING_FIRST_SEED where they start.
"""

import logging
import os

import pytest

import kubeling
from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.objects import (
    controller_of,
    finalizers_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
)
from kubeling._controllers import garbagecollector
from kubeling._helpers.pods import is_finished, is_ready, node_of
from tests.controllers.in_loop_cluster import in_loop_cluster, run_repeatably
from tests.controllers.random_actions import AGENTS, REPLICATED, User, everything

STEPS = 80
FIRST_SEED, SEEDS = int(os.environ.get("KUBELING_FIRST_SEED", "0")), int(os.environ.get("KUBELING_SEEDS", "4"))
# What only a controller makes here.
DERIVED = ("Pod", "ReplicaSet", "Job", "ControllerRevision", "EndpointSlice")


class World:
    def __init__(self, objects):
        self.objects = objects

    def all(self, kind, home=None):
        return [each for each in self.objects.values() if each["kind"] == kind and home in (None, namespace_of(each))]

    def children(self, owner, kind):
        return [each for each in self.all(kind) if (controller_of(each) or {}).get("uid") == uid_of(owner)]

    def pods(self, owner):
        return [pod for each in (owner, *self.children(owner, "ReplicaSet")) for pod in self.children(each, "Pod")]


def image_of(holder):
    return holder["spec"]["containers"][0]["image"]


def check_nothing_is_lost_or_left(world, user):
    made, homes = set(map(uid_of, user.made.values())), {"", *map(name_of, world.all("Namespace"))}
    assert made <= world.objects.keys(), "something of the user's was deleted"
    for uid, obj in world.objects.items():
        home, called = namespace_of(obj), f"{obj['kind']} {namespace_of(obj)}/{name_of(obj)}"
        assert uid not in user.deleted, f"{called} was never removed"
        assert not is_terminating(obj), f"{called} is stuck"
        assert home in homes, f"{called} outlived its namespace"
        assert all(each["uid"] in world.objects for each in owners_of(obj)), f"{called} outlived its owner"
        if obj["kind"] in DERIVED and home != "default" and not owners_of(obj) and uid not in made:
            app = labels_of(obj).get("app", name_of(obj).partition("-")[0])
            assert (home, app) in user.abandoned, f"{called} lost its owner"
        assert obj["kind"] != "Pod" or not finalizers_of(obj), f"{called} was never counted"
        assert obj["kind"] != "PersistentVolume" or obj["spec"]["claimRef"]["uid"] in world.objects, f"{called} leaked"
        assert obj["kind"] != "Endpoints" or name_of(obj) in map(name_of, world.all("Service", home)), (
            f"{called} leaked"
        )


def check_has_its_pods(world, owner):
    kind, spec, status, pods = owner["kind"], owner["spec"], owner["status"], world.pods(owner)
    assert all(is_ready(each) and labels_of(each)["app"] == labels_of(spec["template"])["app"] for each in pods)
    assert status["observedGeneration"] == owner["metadata"]["generation"]
    if kind == "DaemonSet":
        nodes = [name_of(each) for each in world.all("Node") if AGENTS.items() <= labels_of(each).items()]
        assert sorted(map(node_of, pods)) == sorted(nodes)
        assert status.get("numberAvailable", 0) == status.get("updatedNumberScheduled", 0) == len(nodes)
    else:
        assert len(pods) == spec["replicas"] == status.get("replicas", 0) == status.get("availableReplicas", 0)
    if kind in ("Deployment", "StatefulSet", "DaemonSet"):
        assert {image_of(each) for each in pods} <= {image_of(spec["template"])}
    if kind == "StatefulSet":
        assert set(map(name_of, pods)) == {f"{name_of(owner)}-{each}" for each in range(spec["replicas"])}


def check_job(world, job):
    assert condition_is_true(job, "Complete")
    assert job["status"].get("succeeded", 0) == job["spec"]["completions"] if "completions" in job["spec"] else True
    assert all(map(is_finished, world.pods(job)))


def check_cron_job(world, cron_job):
    assert (len(world.children(cron_job, "Job")), cron_job["status"].get("active")) == (1, None)


def check_service(world, service):
    home, app = namespace_of(service), service["spec"]["selector"].get("app")
    wanted = sorted(uid_of(each) for each in world.all("Pod", home) if labels_of(each)["app"] == app)
    sliced = [each for found in world.children(service, "EndpointSlice") for each in found["endpoints"] or ()]
    (endpoints,) = [each for each in world.all("Endpoints", home) if name_of(each) == name_of(service)]
    for listed in (sliced, [each for subset in endpoints.get("subsets", ()) for each in subset["addresses"]]):
        assert sorted(each["targetRef"]["uid"] for each in listed) == wanted


CHECKS = dict.fromkeys((*REPLICATED, "DaemonSet"), check_has_its_pods)
CHECKS |= {"Job": check_job, "CronJob": check_cron_job, "Service": check_service}


async def live_through(seed):
    user = User(seed)
    async with in_loop_cluster([kubeling.Node(labels=AGENTS)] * 3, seed, user.connect) as cluster:
        for _ in range(STEPS):
            await user.act(cluster)
        errors = await cluster.advance(1300, most_turns=50_000)
        world = World(await everything(cluster.api))
    assert not user.wrongs, "\n".join(user.wrongs)
    assert errors == {}
    check_nothing_is_lost_or_left(world, user)
    for obj in world.objects.values():
        if obj["kind"] in CHECKS and namespace_of(obj) != "default":
            CHECKS[obj["kind"]](world, obj)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEEDS))
def test_it_settles_with_the_right_pods_and_nothing_leaked_or_wrongly_deleted(seed, caplog):
    run_repeatably(live_through(seed))
    assert [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING] == []


async def keep_hold_of_orphans(*_):
    pass


async def trust_the_cache(_collector, reference, dependent, ctx):
    cached = ctx.informers.get(garbagecollector._owner_ref(reference, dependent, ctx.informers))
    if cached and uid_of(cached) == reference["uid"]:
        return (
            garbagecollector._Owner.WAITING if garbagecollector._is_waiting(cached) else garbagecollector._Owner.PRESENT
        )
    return garbagecollector._Owner.GONE


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ((garbagecollector, "_orphan_dependents", keep_hold_of_orphans), "it was to be orphaned"),
        ((garbagecollector._Collector, "_state_of", trust_the_cache), "its owner exists"),
    ],
)
def test_it_catches_a_planted_fault(monkeypatch, fault, complaint):
    async def search():
        for seed in range(30):
            await live_through(seed)

    monkeypatch.setattr(*fault)
    with pytest.raises(AssertionError, match=complaint):
        run_repeatably(search())
