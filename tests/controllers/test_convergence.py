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
from kubeling._controllers.garbagecollector import controller as garbagecollector
from kubeling._helpers.pods import is_finished, is_ready, node_of
from tests.controllers.in_loop_cluster import in_loop_cluster, run_repeatably
from tests.controllers.random_actions import AGENTS, REPLICATED, User, everything, volumes_in_use

STEPS = 80
FIRST_SEED, SEEDS = int(os.environ.get("KUBELING_FIRST_SEED", "0")), int(os.environ.get("KUBELING_SEEDS", "4"))
# What only a controller makes here.
DERIVED = ("Pod", "ReplicaSet", "Job", "ControllerRevision", "EndpointSlice")


class Snapshot:
    def __init__(self, objects):
        self.objects = objects

    def all(self, kind, namespace=None):
        return [obj for obj in self.objects.values() if obj["kind"] == kind and namespace in (None, namespace_of(obj))]

    def children(self, owner, kind):
        return [obj for obj in self.all(kind) if (controller_of(obj) or {}).get("uid") == uid_of(owner)]

    def pods(self, owner):
        return [pod for parent in (owner, *self.children(owner, "ReplicaSet")) for pod in self.children(parent, "Pod")]


def image_of(pod_or_template):
    return pod_or_template["spec"]["containers"][0]["image"]


def check_nothing_is_lost_or_left(snapshot, user):
    made, namespaces = set(map(uid_of, user.made.values())), {"", *map(name_of, snapshot.all("Namespace"))}
    assert made <= snapshot.objects.keys(), "something of the user's was deleted"
    for uid, obj in snapshot.objects.items():
        namespace, subject = namespace_of(obj), f"{obj['kind']} {namespace_of(obj)}/{name_of(obj)}"
        assert uid not in user.deleted, f"{subject} was never removed"
        assert not is_terminating(obj), f"{subject} is stuck"
        assert namespace in namespaces, f"{subject} outlived its namespace"
        assert all(owner["uid"] in snapshot.objects for owner in owners_of(obj)), f"{subject} outlived its owner"
        if obj["kind"] in DERIVED and namespace != "default" and not owners_of(obj) and uid not in made:
            app = labels_of(obj).get("app", name_of(obj).partition("-")[0])
            assert (namespace, app) in user.abandoned, f"{subject} lost its owner"
        assert obj["kind"] != "Pod" or not finalizers_of(obj), f"{subject} was never counted"
        assert obj["kind"] != "PersistentVolume" or obj["spec"]["claimRef"]["uid"] in snapshot.objects, (
            f"{subject} leaked"
        )
        assert obj["kind"] != "Endpoints" or name_of(obj) in map(name_of, snapshot.all("Service", namespace)), (
            f"{subject} leaked"
        )


def check_has_its_pods(snapshot, owner):
    kind, spec, status, pods = owner["kind"], owner["spec"], owner["status"], snapshot.pods(owner)
    assert all(is_ready(pod) and labels_of(pod)["app"] == labels_of(spec["template"])["app"] for pod in pods)
    assert status["observedGeneration"] == owner["metadata"]["generation"]
    if kind == "DaemonSet":
        nodes = [name_of(node) for node in snapshot.all("Node") if AGENTS.items() <= labels_of(node).items()]
        assert sorted(map(node_of, pods)) == sorted(nodes)
        assert status.get("numberAvailable", 0) == status.get("updatedNumberScheduled", 0) == len(nodes)
    else:
        assert len(pods) == spec["replicas"] == status.get("replicas", 0) == status.get("availableReplicas", 0)
    if kind in ("Deployment", "StatefulSet", "DaemonSet"):
        assert {image_of(pod) for pod in pods} <= {image_of(spec["template"])}
    if kind == "StatefulSet":
        assert set(map(name_of, pods)) == {f"{name_of(owner)}-{ordinal}" for ordinal in range(spec["replicas"])}


def check_job(snapshot, job):
    assert condition_is_true(job, "Complete")
    assert job["status"].get("succeeded", 0) == job["spec"]["completions"] if "completions" in job["spec"] else True
    assert all(map(is_finished, snapshot.pods(job)))


def check_cron_job(snapshot, cron_job):
    assert (len(snapshot.children(cron_job, "Job")), cron_job["status"].get("active")) == (1, None)


def check_service(snapshot, service):
    namespace, app = namespace_of(service), service["spec"]["selector"].get("app")
    wanted = sorted(uid_of(pod) for pod in snapshot.all("Pod", namespace) if labels_of(pod)["app"] == app)
    sliced = [
        endpoint
        for endpoint_slice in snapshot.children(service, "EndpointSlice")
        for endpoint in endpoint_slice["endpoints"] or ()
    ]
    (endpoints,) = [obj for obj in snapshot.all("Endpoints", namespace) if name_of(obj) == name_of(service)]
    for listed in (sliced, [address for subset in endpoints.get("subsets", ()) for address in subset["addresses"]]):
        assert sorted(entry["targetRef"]["uid"] for entry in listed) == wanted


CHECKS = dict.fromkeys((*REPLICATED, "DaemonSet"), check_has_its_pods)
CHECKS |= {"Job": check_job, "CronJob": check_cron_job, "Service": check_service}


async def run_history(seed):
    user = User(seed)
    async with in_loop_cluster([kubeling.Node(labels=AGENTS)] * 3, seed, user.connect) as cluster:
        for _ in range(STEPS):
            await user.act(cluster)
        # A deadlock may form only once a retry is due.
        await cluster.advance(60, most_turns=50_000)
        await user.end_deadlocks(cluster)
        errors = await cluster.advance(1240, most_turns=50_000)
        snapshot = Snapshot(await everything(cluster.api))
    assert not user.violations, "\n".join(user.violations)
    assert errors == {}
    check_nothing_is_lost_or_left(snapshot, user)
    attachments = (attachment["spec"] for attachment in snapshot.all("VolumeAttachment"))
    attached = {(spec["source"]["persistentVolumeName"], spec["nodeName"]) for spec in attachments}
    assert attached == volumes_in_use(snapshot.objects.values())
    for obj in snapshot.objects.values():
        if obj["kind"] in CHECKS and namespace_of(obj) != "default":
            CHECKS[obj["kind"]](snapshot, obj)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEEDS))
def test_it_settles_with_the_right_pods_and_nothing_leaked_or_wrongly_deleted(seed, caplog):
    run_repeatably(run_history(seed))
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING] == []


async def skip_orphaning(*_):
    pass


async def trust_the_cache(_collector, reference, dependent, ctx):
    cached = ctx.informers.get(garbagecollector._owner_ref(reference, dependent, ctx.informers))
    if cached and uid_of(cached) == reference["uid"]:
        return (
            garbagecollector._OwnerState.WAITING
            if garbagecollector._is_waiting(cached)
            else garbagecollector._OwnerState.SOLID
        )
    return garbagecollector._OwnerState.DANGLING


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((garbagecollector.Orphaner, "release_dependents", skip_orphaning), "it was to be orphaned"),
        ((garbagecollector._GarbageCollector, "_classify_owner", trust_the_cache), "its owner exists"),
    ],
)
def test_it_catches_a_planted_fault(monkeypatch, fault, message):
    async def search():
        for seed in range(30):
            await run_history(seed)

    monkeypatch.setattr(*fault)
    with pytest.raises(AssertionError, match=message):
        run_repeatably(search())
