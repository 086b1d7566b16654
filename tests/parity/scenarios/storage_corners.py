"""Binding beyond the plain path: classes, reservations, lost volumes, reclaiming, ephemeral claims, and events."""

from tests.parity.scenarios.storage import claim, claim_at, held, in_phase, volume, volume_at
from tests.support.cache_sync import caches_catch_up
from tests.support.events import events
from tests.support.objects import reference_to

CLAIM = "PersistentVolumeClaim"


def storage_class(c, name, provisioner="disks.example.com", **fields):
    classes = "/apis/storage.k8s.io/v1/storageclasses"
    c.later_delete(f"{classes}/{name}")
    c.create(classes, {"metadata": {"name": name}, "provisioner": provisioner, **fields})
    caches_catch_up(c, "storageclasses")


def pod(c, *volumes):
    spec = {"schedulerName": "manual", "volumes": volumes, "containers": [{"name": "main", "image": "app:1"}]}
    c.create(c.path("v1", "pods"), {"metadata": {"name": "app"}, "spec": spec})


def scenario_why_a_claim_waits(c):
    storage_class(c, f"{c.ns}-now")
    storage_class(c, f"{c.ns}-later", volumeBindingMode="WaitForFirstConsumer")
    storage_class(c, f"{c.ns}-never", "kubernetes.io/no-provisioner")
    for name in ("now", "later", "never", "absent"):
        claim(c, name, storageClassName=f"{c.ns}-{name}")
    claim(c, "none", "1Pi", storageClassName="")
    c.see("events", events(c, CLAIM, "ExternalProvisioning", "WaitForFirstConsumer", "FailedBinding", count=5))
    c.see("handed over", c.get(claim_at(c, "now")).body["metadata"]["annotations"])


def scenario_named_volume_does_not_suit(c):
    volume(c, "disk")
    volume(c, "taken", claimRef={"namespace": c.ns, "name": "other"})
    misfits = {
        "large": {"size": "2Gi"},
        "class": {"storageClassName": "other"},
        "block": {"volumeMode": "Block"},
        "shared": {"accessModes": ["ReadWriteMany"]},
    }
    for name, spec in misfits.items():
        claim(c, name, volumeName=f"{c.ns}-disk", **spec)
    claim(c, "late", volumeName=f"{c.ns}-taken")
    c.see("events", events(c, CLAIM, "VolumeMismatch", "FailedBinding", count=5))


def scenario_reservation_and_selector(c):
    volume(c, "small")
    volume(c, "reserved", "9Gi", storageClassName=f"{c.ns}-other", claimRef={"namespace": c.ns, "name": "vip"})
    volume(c, "gold", "5Gi")
    c.patch(volume_at(c, "gold"), {"metadata": {"labels": {"tier": "gold"}}})
    caches_catch_up(c, "persistentvolumes")
    claim(c, "vip")
    claim(c, "picky", selector={"matchLabels": {"tier": "gold"}})
    c.see("volumes", [in_phase(c, claim_at(c, name), "Bound")["spec"]["volumeName"] for name in ("vip", "picky")])
    c.see("reserved", in_phase(c, volume_at(c, "reserved"), "Bound"))


def scenario_fewest_access_modes_first(c):
    volume(c, "versatile", "1Gi", accessModes=["ReadWriteOnce", "ReadWriteMany"])
    volume(c, "plain", "5Gi")
    caches_catch_up(c, "persistentvolumes")
    claim(c, "data")
    c.see("volume", in_phase(c, claim_at(c, "data"), "Bound")["spec"]["volumeName"])


def scenario_delayed_binding(c):
    storage_class(c, c.ns, "kubernetes.io/no-provisioner", volumeBindingMode="WaitForFirstConsumer")
    volume(c, "disk")
    pod(c, {"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
    caches_catch_up(c, "pods")
    claim(c, "data")
    c.see("events", events(c, CLAIM, "WaitForPodScheduled"))
    c.see("claim", held(c, claim_at(c, "data")))


def scenario_lost_volume(c):
    volume(c, "disk")
    claim(c, "data")
    in_phase(c, claim_at(c, "data"), "Bound")
    c.delete(volume_at(c, "disk"))
    c.patch(volume_at(c, "disk"), {"metadata": {"finalizers": None}})
    c.see("lost", in_phase(c, claim_at(c, "data"), "Lost")["status"])
    c.see("events", events(c, CLAIM, "ClaimLost"))


def scenario_reclaiming_without_a_driver(c):
    share = {"csi": None, "nfs": {"server": "files.example.com", "path": "/"}}
    cases = {
        "driven": ("Delete", {}, "Released"),
        "share": ("Delete", share, "Failed"),
        "used": ("Recycle", {}, "Failed"),
    }
    for name, (policy, source, phase) in cases.items():
        volume(c, name, persistentVolumeReclaimPolicy=policy, **source)
        claim(c, name)
        in_phase(c, claim_at(c, name), "Bound")
        c.delete(claim_at(c, name))
        in_phase(c, volume_at(c, name), phase)
    c.see("statuses", {name: c.get(volume_at(c, name)).body["status"] for name in cases})
    c.see("events", events(c, "PersistentVolume", "VolumeFailedDelete", "VolumeFailedRecycle"))


def scenario_ephemeral_volume(c):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": c.ns, "resources": {"requests": {"storage": "1Gi"}}}
    source = {"volumeClaimTemplate": {"metadata": {"labels": {"a": "b"}}, "spec": spec}}
    claim(c, "app-taken")
    events(c, CLAIM, "ProvisioningFailed")
    pod(c, {"name": "scratch", "ephemeral": source}, {"name": "taken", "ephemeral": source})
    c.see("events", events(c, "Pod", "FailedBinding"))
    c.see("claim", c.get(claim_at(c, "app-scratch")).body)
    c.delete(c.path("v1", "pods", "app"))
    c.gone(claim_at(c, "app-scratch"))


def scenario_attributes_class_is_protected(c):
    classes = "/apis/storage.k8s.io/v1/volumeattributesclasses"
    c.later_delete(f"{classes}/{c.ns}")
    c.create(classes, {"metadata": {"name": c.ns}, "driverName": "disks.example.com", "parameters": {"iops": "9"}})
    volume(c, "disk", volumeAttributesClassName=c.ns)
    claim(c, "data", volumeAttributesClassName=c.ns)
    c.see("bound", in_phase(c, claim_at(c, "data"), "Bound")["status"])
    c.delete(f"{classes}/{c.ns}")
    c.delete(claim_at(c, "data"))
    in_phase(c, volume_at(c, "disk"), "Released")
    c.see("held", c.get(f"{classes}/{c.ns}").body["metadata"]["finalizers"])
    c.delete(volume_at(c, "disk"))
    c.gone(f"{classes}/{c.ns}")


def scenario_a_claim_grows(c):
    storage_class(c, c.ns, allowVolumeExpansion=True)
    volume(c, "disk")
    claim(c, "data")
    in_phase(c, claim_at(c, "data"), "Bound")
    c.patch(claim_at(c, "data"), {"spec": {"resources": {"requests": {"storage": "2Gi"}}}})
    c.see("events", events(c, CLAIM, "ExternalExpanding"))
    c.see("status", c.get(claim_at(c, "data")).body["status"])


def scenario_a_volume_on_its_way_out_is_passed_over(c):
    volume(c, "leaving")
    volume(c, "large", "9Gi")
    c.patch(volume_at(c, "leaving"), {"metadata": {"finalizers": ["example.com/hold"]}}, "strategic")
    c.delete(volume_at(c, "leaving"))
    caches_catch_up(c, "persistentvolumes")
    claim(c, "data")
    c.see("volume", in_phase(c, claim_at(c, "data"), "Bound")["spec"]["volumeName"])
    c.patch(volume_at(c, "leaving"), {"metadata": {"finalizers": None}})


def scenario_a_pod_and_its_own_claim_hold_each_other_in_the_foreground(c):
    """A StatefulSet that scales down gives a pod its claim in this way."""
    node, at = f"{c.ns}-node", c.path("v1", "pods", "app")
    c.later_delete(f"/api/v1/nodes/{node}")
    c.create("/api/v1/nodes", {"metadata": {"name": node}})
    claim(c, "data")
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    spec = {"nodeName": node, "volumes": volumes, "containers": [{"name": "main", "image": "app:1"}]}
    owner = c.create(c.path("v1", "pods"), {"metadata": {"name": "app"}, "spec": spec})
    c.patch(claim_at(c, "data"), {"metadata": {"ownerReferences": [reference_to(owner, blockOwnerDeletion=True)]}})
    caches_catch_up(c, "pods", "persistentvolumeclaims")
    c.delete(at, {"propagationPolicy": "Foreground", "gracePeriodSeconds": 0})
    c.until(lambda: "deletionTimestamp" in c.get(claim_at(c, "data")).body["metadata"])
    caches_catch_up(c, "pods", "persistentvolumeclaims")
    c.see("held", [c.get(path).body["metadata"]["finalizers"] for path in (at, claim_at(c, "data"))])
    c.patch(at, {"metadata": {"finalizers": None}})
    c.gone(claim_at(c, "data"))
