"""StatefulSets beyond the plain path: ordinals, OnDelete, retention policies, adoption, and their events."""

from tests.parity.scenarios.statefulsets import (
    at,
    claim_owners,
    claim_templates,
    make_ready,
    named,
    revisions,
    set_image,
    settled,
    stateful_set,
)
from tests.support.cache_sync import caches_catch_up
from tests.support.events import events


def pods_are(c, *names):
    c.until(lambda: sorted(named(c, "v1", "pods")) == list(names))


def owner_kinds(c, **wanted):
    def kinds():
        return {name[-4:].replace("-", ""): [obj["kind"] for obj in owners] for name, owners in claim_owners(c).items()}

    c.until(lambda: kinds() == wanted)
    return claim_owners(c)


def scenario_events(c):
    stateful_set(c, 1, volumeClaimTemplates=claim_templates(c))
    settled(c, "v1")
    c.patch(c.path("v1", "pods", "db-0", "status"), {"status": {"phase": "Failed"}})
    c.see("events", events(c, "StatefulSet", "SuccessfulDelete", count=3))


def scenario_refused_pod(c):
    template = {
        "metadata": {"labels": {"app": "db"}},
        "spec": {"serviceAccountName": "absent", "containers": [{"name": "main", "image": "v1"}]},
    }
    stateful_set(c, 1, template=template)
    c.see("events", events(c, "StatefulSet", "FailedCreate"))
    revisions(c)
    c.see("status", c.get(at(c)).body["status"])


def scenario_start_ordinal(c):
    stateful_set(c, 2, ordinals={"start": 5}, podManagementPolicy="Parallel", serviceName="")
    pods_are(c, "db-5", "db-6")
    c.patch(at(c), {"spec": {"ordinals": {"start": 6}}})
    pods_are(c, "db-6", "db-7")
    revisions(c)
    pod = named(c, "v1", "pods")["db-7"]
    c.see("identity", [pod["metadata"]["labels"], pod["spec"]["hostname"], pod["spec"].get("subdomain")])


def scenario_on_delete(c):
    stateful_set(c, 2, updateStrategy={"type": "OnDelete"})
    make_ready(c, 0, 1)
    settled(c, "v1", "v1")
    set_image(c, "v2")
    c.see("nothing is replaced", settled(c, "v1", "v1"))
    for ordinal, images in enumerate((("v2", "v1"), ("v2", "v2"))):
        c.delete(c.path("v1", "pods", f"db-{ordinal}"))
        make_ready(c, ordinal)
        c.see(f"db-{ordinal} deleted", settled(c, *images))


def scenario_update_waits_for_unready_pods(c):
    stateful_set(c, 2)
    make_ready(c, 0)
    settled(c, "v1", "v1")
    set_image(c, "v2")
    c.see("stuck", settled(c, "v1", "v1"))


def scenario_parallel_update_goes_one_by_one(c):
    stateful_set(c, 2, podManagementPolicy="Parallel")
    settled(c, "v1", "v1")
    set_image(c, "v2")
    c.see("highest first", settled(c, "v1", "v2"))


def scenario_min_ready_seconds(c):
    stateful_set(c, 2, minReadySeconds=3600)
    for label, since, images in (("warming", "2099", ["v1"]), ("available", "2001", ["v1", "v1"])):
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": f"{since}-01-01T00:00:00Z"}
        status = {"phase": "Running", "conditions": [ready]}
        c.until(lambda: c.patch(c.path("v1", "pods", "db-0", "status"), {"status": status}).code == 200)
        c.see(label, settled(c, *images))


def scenario_retention_follows_the_policy(c):
    def retain(when_scaled, when_deleted):
        policy = {"whenScaled": when_scaled, "whenDeleted": when_deleted}
        c.patch(at(c), {"spec": {"persistentVolumeClaimRetentionPolicy": policy}})

    stateful_set(c, 2, podManagementPolicy="Parallel", volumeClaimTemplates=claim_templates(c))
    settled(c, "v1", "v1")
    retain("Retain", "Delete")
    owner_kinds(c, db0=["StatefulSet"], db1=["StatefulSet"])
    retain("Delete", "Retain")
    owner_kinds(c, db0=[], db1=[])
    c.patch(c.path("v1", "pods", "db-1"), {"metadata": {"finalizers": ["example.com/hold"]}})
    c.patch(at(c), {"spec": {"replicas": 1}})
    c.see("owned by the pod that goes", owner_kinds(c, db0=[], db1=["Pod"]))
    c.patch(c.path("v1", "pods", "db-1"), {"metadata": {"finalizers": None}})
    owner_kinds(c, db0=[])


def scenario_adoption_after_orphaning(c):
    stateful_set(c, 1)
    make_ready(c, 0)
    settled(c, "v1")
    uid = named(c, "v1", "pods")["db-0"]["metadata"]["uid"]
    caches_catch_up(c, "controllerrevisions")
    c.delete(at(c), propagationPolicy="Orphan")
    c.gone(at(c))
    caches_catch_up(c, "pods", "controllerrevisions")
    stateful_set(c, 1)
    c.see("adopted", settled(c, "v1"))
    c.see("same pod", named(c, "v1", "pods")["db-0"]["metadata"]["uid"] == uid)
    c.see("revision", revisions(c)["v1"]["metadata"])


def scenario_rollout_history_and_undo(c):
    stateful_set(c, 0)
    settled(c)
    c.patch(at(c), {"metadata": {"annotations": {"kubernetes.io/change-cause": "second"}}})
    set_image(c, "v2")
    settled(c)
    c.see("history", c.kubectl("rollout", "history", "sts/db"))
    c.see("already there", c.kubectl("rollout", "undo", "sts/db", "--to-revision=2"))
    c.see("undo", c.kubectl("rollout", "undo", "sts/db"))
    c.see("status", settled(c))
    c.see("numbers", {image: revision["revision"] for image, revision in revisions(c).items()})
