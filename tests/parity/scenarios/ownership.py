"""Garbage collection: what happens to dependents when their owners go."""

from tests.support.cache_sync import caches_catch_up

OTHER_UID = "00000000-0000-0000-0000-000000000000"
HOLD = ["example.com/hold"]
RELEASE = {"metadata": {"finalizers": None}}


def at(c, name):
    return c.path("v1", "configmaps", name)


def ref(owner, **more):
    meta = owner["metadata"]
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": meta["name"], "uid": meta["uid"], **more}


def make(c, name, *owners, **metadata):
    metadata = {"name": name, "labels": {"family": "yes"}, "ownerReferences": list(owners), **metadata}
    return c.create(c.path("v1", "configmaps"), {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})


def family(c):
    items = c.get(c.path("v1", "configmaps"), labelSelector="family").body["items"]
    return {
        meta["name"]: {
            "owners": [owner["name"] for owner in meta.get("ownerReferences", [])],
            "finalizers": meta.get("finalizers", []),
            "deleting": "deletionTimestamp" in meta,
        }
        for meta in (obj["metadata"] for obj in items)
    }


def scenario_background(c):
    child = make(c, "child", ref(make(c, "owner"), blockOwnerDeletion=True), finalizers=HOLD)
    make(c, "grandchild", ref(child))
    make(c, "stranger")
    c.see("reply", c.delete(at(c, "owner")))
    c.until(lambda: family(c)["child"]["deleting"])
    caches_catch_up(c, "configmaps")
    c.see("while the child is held", family(c))
    c.patch(at(c, "child"), RELEASE)
    c.gone(at(c, "grandchild"))
    c.see("afterwards", family(c))


def scenario_foreground_waits_for_blockers_only(c):
    owner = make(c, "owner")
    make(c, "blocker", ref(owner, blockOwnerDeletion=True), finalizers=HOLD)
    make(c, "bystander", ref(owner), finalizers=HOLD)
    make(c, "quick", ref(owner, blockOwnerDeletion=True))
    c.see("reply", c.delete(at(c, "owner"), {"propagationPolicy": "Foreground"}))
    c.until(lambda: [member["deleting"] for member in family(c).values()] == [True] * 3)
    caches_catch_up(c, "configmaps")
    c.see("blocked", family(c))
    c.patch(at(c, "blocker"), RELEASE)
    c.gone(at(c, "owner"))
    c.see("afterwards", family(c))


def scenario_foreground_reaches_grandchildren(c):
    child = make(c, "child", ref(make(c, "owner"), blockOwnerDeletion=True))
    make(c, "grandchild", ref(child, blockOwnerDeletion=True), finalizers=HOLD)
    c.delete(at(c, "owner"), {"propagationPolicy": "Foreground"})
    c.until(lambda: family(c)["grandchild"]["deleting"])
    caches_catch_up(c, "configmaps")
    c.see("blocked", family(c))
    c.patch(at(c, "grandchild"), RELEASE)
    c.gone(at(c, "owner"))
    c.see("afterwards", family(c))


def scenario_orphan(c):
    owner, other = make(c, "owner"), make(c, "other")
    make(c, "grandchild", ref(make(c, "child", ref(owner, controller=True, blockOwnerDeletion=True))))
    make(c, "shared", ref(owner), ref(other))
    c.see("reply", c.delete(at(c, "owner"), {"propagationPolicy": "Orphan"}))
    c.gone(at(c, "owner"))
    caches_catch_up(c, "configmaps")
    c.see("afterwards", family(c))
    c.see("child", c.get(at(c, "child")))


def scenario_several_owners(c):
    make(c, "child", ref(make(c, "a")), ref(make(c, "b"), blockOwnerDeletion=True), ref(make(c, "c")))
    c.delete(at(c, "a"))
    c.until(lambda: len(family(c)["child"]["owners"]) == 2)
    c.see("after a, in the background", family(c))
    c.delete(at(c, "b"), {"propagationPolicy": "Foreground"})
    c.gone(at(c, "b"))
    c.see("after b, in the foreground", family(c))
    c.delete(at(c, "c"))
    c.gone(at(c, "child"))
    c.see("after the last", family(c))


def scenario_dangling_owner(c):
    owner = make(c, "owner")
    make(c, "same-name-other-uid", ref(owner, uid=OTHER_UID))
    make(c, "half-dangling", ref(owner), ref(owner, name="nobody", uid=OTHER_UID.replace("0", "1")))
    make(
        c,
        "unknown-kind",
        {"apiVersion": "nowhere.example.com/v1", "kind": "Mystery", "name": "m", "uid": OTHER_UID.replace("0", "2")},
    )
    c.gone(at(c, "same-name-other-uid"))
    c.until(lambda: family(c)["half-dangling"]["owners"] == ["owner"])
    caches_catch_up(c, "configmaps")
    c.see("left", family(c))


def scenario_cycles(c):
    for policy in ("Background", "Foreground"):
        second = make(c, "second", ref(make(c, "first"), blockOwnerDeletion=True))
        c.patch(at(c, "first"), {"metadata": {"ownerReferences": [ref(second, blockOwnerDeletion=True)]}})
        caches_catch_up(c, "configmaps")
        c.see(f"{policy}: a cycle is not garbage", family(c))
        c.delete(at(c, "first"), {"propagationPolicy": policy})
        c.until(lambda: not family(c))
        c.see(f"{policy}: afterwards", family(c))


def scenario_cluster_scoped_owner(c):
    roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
    for name in ("owner", "child"):
        c.later_delete(f"{roles}/{c.ns}-{name}")
    owner = c.create(roles, {"metadata": {"name": f"{c.ns}-owner"}})
    c.create(roles, {"metadata": {"name": f"{c.ns}-child", "ownerReferences": [ref(owner)]}})
    make(c, "child", ref(owner))
    caches_catch_up(c, "configmaps")
    c.see("before", family(c))
    c.delete(f"{roles}/{c.ns}-owner")
    c.gone(at(c, "child"))
    c.gone(f"{roles}/{c.ns}-child")
    c.see("afterwards", family(c))


def scenario_custom_resource_owner(c):
    """Kubernetes' collector looks for new kinds every 30 s, hence the long waits."""
    group, definitions = f"{c.ns}.example.com", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": group, "scope": "Namespaced", "names": {"plural": "hives", "kind": "Hive"}, "versions": [version]}
    c.later_delete(f"{definitions}/hives.{group}")
    c.create(definitions, {"metadata": {"name": f"hives.{group}"}, "spec": spec})
    hives = c.path(f"{group}/v1", "hives")
    c.until(lambda: c.get(hives).code == 200)
    for name in ("dropped", "left"):
        hive = c.create(hives, {"apiVersion": f"{group}/v1", "kind": "Hive", "metadata": {"name": name}})
        make(c, f"bee-of-{name}", ref(hive, controller=True))
    caches_catch_up(c, "configmaps")
    c.see("background", c.delete(f"{hives}/dropped"))
    c.see("orphan", c.delete(f"{hives}/left", {"propagationPolicy": "Orphan"}))
    c.gone(at(c, "bee-of-dropped"), 90)
    c.gone(f"{hives}/left", 90)
    c.see("afterwards", family(c))
