"""Garbage collection beyond the plain path: owners that are elsewhere, replaced or unknown, and changes of mind."""

from tests.parity.scenarios.ownership import HOLD, OTHER_UID, RELEASE, at, family, make, ref
from tests.support.cache_sync import caches_catch_up
from tests.support.events import events

FOREGROUND, ORPHAN = {"propagationPolicy": "Foreground"}, {"propagationPolicy": "Orphan"}


def scenario_owner_in_another_namespace(c):
    elsewhere = f"/api/v1/namespaces/{c.ns}-x"
    c.later_delete(elsewhere)
    c.create("/api/v1/namespaces", {"metadata": {"name": f"{c.ns}-x"}})
    owner = c.create(f"{elsewhere}/configmaps", {"metadata": {"name": "owner"}})
    caches_catch_up(c, "configmaps")
    make(c, "child", ref(owner))
    c.gone(at(c, "child"))
    c.see("events", events(c, "ConfigMap", "OwnerRefInvalidNamespace"))


def scenario_owner_of_an_unknown_kind(c):
    unknown = {"apiVersion": f"{c.ns}.example.com/v1", "kind": "Hive", "name": "hive", "uid": OTHER_UID}
    make(c, "child", unknown)
    caches_catch_up(c, "configmaps")
    c.see("it is kept", family(c))


def scenario_a_blocker_stops_blocking(c):
    owner = make(c, "owner")
    for name in ("unblocked", "disowned"):
        make(c, name, ref(owner, blockOwnerDeletion=True), finalizers=HOLD)
    caches_catch_up(c, "configmaps")
    c.delete(at(c, "owner"), FOREGROUND)
    c.until(lambda: all(member["deleting"] for member in family(c).values()))
    c.patch(at(c, "unblocked"), {"metadata": {"ownerReferences": [ref(owner, blockOwnerDeletion=False)]}})
    caches_catch_up(c, "configmaps")
    c.see("one still blocks", family(c))
    c.patch(at(c, "disowned"), {"metadata": {"ownerReferences": None}})
    c.gone(at(c, "owner"))
    c.see("none does", family(c))
    for name in ("unblocked", "disowned"):
        c.patch(at(c, name), RELEASE)


def scenario_a_dependents_own_policy(c):
    owner = make(c, "owner")
    make(c, "spared", ref(make(c, "orphaning", ref(owner), finalizers=["orphan"])))
    waiting = make(c, "waiting", ref(owner), finalizers=["foregroundDeletion"])
    make(c, "held", ref(waiting, blockOwnerDeletion=True), finalizers=HOLD)
    caches_catch_up(c, "configmaps")
    c.delete(at(c, "owner"))
    c.gone(at(c, "orphaning"))
    c.until(lambda: family(c)["held"]["deleting"])
    c.see("family", family(c))
    c.patch(at(c, "held"), RELEASE)
    c.gone(at(c, "waiting"))


def scenario_from_foreground_to_orphan(c):
    make(c, "child", ref(make(c, "owner"), blockOwnerDeletion=True), finalizers=HOLD)
    caches_catch_up(c, "configmaps")
    c.delete(at(c, "owner"), FOREGROUND)
    c.until(lambda: family(c)["child"]["deleting"])
    c.see("finalizers", c.delete(at(c, "owner"), ORPHAN).body["metadata"]["finalizers"])
    c.gone(at(c, "owner"))
    c.see("family", family(c))
    c.patch(at(c, "child"), RELEASE)


def scenario_a_held_owner(c):
    """Its dependents stay while it does, unless it is deleted in the foreground."""
    for name in ("background", "foreground"):
        make(c, f"child-of-{name}", ref(make(c, name, finalizers=HOLD), blockOwnerDeletion=True))
    caches_catch_up(c, "configmaps")
    c.delete(at(c, "background"))
    c.delete(at(c, "foreground"), FOREGROUND)
    c.until(lambda: family(c)["foreground"]["finalizers"] == HOLD)
    c.see("held", family(c))
    for name in ("background", "foreground"):
        c.patch(at(c, name), RELEASE)
    c.until(lambda: not family(c))


def scenario_its_own_owner(c):
    c.patch(at(c, "self"), {"metadata": {"ownerReferences": [ref(make(c, "self"), blockOwnerDeletion=True)]}})
    caches_catch_up(c, "configmaps")
    c.delete(at(c, "self"), FOREGROUND)
    caches_catch_up(c, "configmaps")
    c.see("it waits for itself", family(c))
    c.delete(at(c, "self"), {"propagationPolicy": "Background"})
    c.gone(at(c, "self"))
