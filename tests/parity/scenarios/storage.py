"""Static binding of claims to volumes, and the finalizers that protect both. The class is the scenario's own."""

import time

from tests.support.cache_sync import caches_catch_up

VOLUMES = "/api/v1/persistentvolumes"


def volume_at(c, name):
    return f"{VOLUMES}/{c.ns}-{name}"


def claim_at(c, name):
    return c.path("v1", "persistentvolumeclaims", name)


def in_phase(c, path, phase):
    return c.until(lambda: (current := c.get(path).body)["status"].get("phase") == phase and current)


def volume(c, name, size="1Gi", **spec):
    source = {"driver": "disks.example.com", "volumeHandle": name}
    spec = {
        "capacity": {"storage": size},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": c.ns,
        "csi": source,
        **spec,
    }
    c.later_delete(volume_at(c, name))
    c.create(VOLUMES, {"metadata": {"name": f"{c.ns}-{name}"}, "spec": spec})
    return in_phase(c, volume_at(c, name), "Available")


def claim(c, name, size="1Gi", **spec):
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": c.ns,
        "resources": {"requests": {"storage": size}},
        **spec,
    }
    return c.create(c.path("v1", "persistentvolumeclaims"), {"metadata": {"name": name}, "spec": spec})


def held(c, path):
    time.sleep(0.5)
    stored = c.get(path).body
    return [stored["status"]["phase"], stored["metadata"].get("finalizers"), "deletionTimestamp" in stored["metadata"]]


def scenario_bind_and_release(c):
    c.see("available", volume(c, "disk", "5Gi"))
    c.see("new claim", claim(c, "data"))
    c.see("bound claim", in_phase(c, claim_at(c, "data"), "Bound"))
    c.see("bound volume", in_phase(c, volume_at(c, "disk"), "Bound"))
    c.delete(claim_at(c, "data"))
    c.see("released", in_phase(c, volume_at(c, "disk"), "Released"))
    c.patch(volume_at(c, "disk"), {"spec": {"claimRef": None}})
    c.see("available again", in_phase(c, volume_at(c, "disk"), "Available")["status"])


def scenario_smallest_that_fits(c):
    volume(c, "tiny", "1Gi")
    volume(c, "huge", "100Gi")
    volume(c, "snug", "3Gi")
    volume(c, "read-only", "2Gi", accessModes=["ReadOnlyMany"])
    volume(c, "other-class", "2Gi", storageClassName=f"{c.ns}-other")
    caches_catch_up(c, "persistentvolumes")
    for name in ("first", "second"):
        claim(c, name, "2Gi")
        bound = in_phase(c, claim_at(c, name), "Bound")
        c.see(name, [bound["spec"]["volumeName"], bound["status"]])
    claim(c, "third", "2Gi")
    c.see("nothing fits", held(c, claim_at(c, "third")))


def scenario_claim_in_use_is_protected(c):
    c.later_delete(f"/api/v1/nodes/{c.ns}")
    c.create("/api/v1/nodes", {"metadata": {"name": c.ns}, "spec": {"taints": [{"key": c.ns, "effect": "NoSchedule"}]}})
    for name, node_name in {"placed": c.ns, "unplaced": ""}.items():
        claim(c, name)
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
        spec = {
            "schedulerName": "manual",
            "nodeName": node_name,
            "volumes": volumes,
            "containers": [{"name": "main", "image": "app:1"}],
        }
        c.create(c.path("v1", "pods"), {"metadata": {"name": name}, "spec": spec})
        c.delete(claim_at(c, name))
    c.gone(claim_at(c, "unplaced"))
    c.see("in use", held(c, claim_at(c, "placed")))
    c.delete(c.path("v1", "pods", "placed"))
    c.see("pod terminating", held(c, claim_at(c, "placed")))
    c.delete(c.path("v1", "pods", "placed"), gracePeriodSeconds=0)
    c.gone(claim_at(c, "placed"))


def scenario_bound_volume_is_protected(c):
    volume(c, "disk")
    claim(c, "data", volumeName=f"{c.ns}-disk")
    c.see("claim by name", in_phase(c, claim_at(c, "data"), "Bound")["metadata"]["annotations"])
    c.delete(volume_at(c, "disk"))
    c.see("volume", held(c, volume_at(c, "disk")))
    c.see("claim", held(c, claim_at(c, "data")))
    c.delete(claim_at(c, "data"))
    c.gone(volume_at(c, "disk"))
