"""Which volume suits a claim, and the marks that record a binding on both."""

from __future__ import annotations

from collections.abc import Iterable

from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    controller_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.selectors import Selector
from kubeling._helpers.node_affinity import matches_node_selector
from kubeling._helpers.pods import phase_of
from kubeling._helpers.storage_class import storage_class_of

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
# The binder chose the other side, so it may also take the choice back.
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
NO_PROVISIONER = "kubernetes.io/no-provisioner"


def waits_for_consumer(claim: Obj, storage_class: Obj | None) -> bool:
    is_delayed = dig(storage_class, "volumeBindingMode") == "WaitForFirstConsumer"
    return is_delayed and SELECTED_NODE not in annotations_of(claim)


def capacity_of(volume: Obj) -> Quantity:
    return Quantity.parse(volume["spec"]["capacity"]["storage"])


def request_of(claim: Obj) -> Quantity:
    return Quantity.parse(claim["spec"]["resources"]["requests"]["storage"])


def is_reserved_for(volume: Obj, claim: Obj) -> bool:
    """A user may reserve a volume by the claim's name alone."""
    reference = volume["spec"].get("claimRef", {})
    is_named = (reference.get("namespace"), reference.get("name")) == (namespace_of(claim), name_of(claim))
    return is_named and reference.get("uid", uid_of(claim)) == uid_of(claim)


def mismatch(volume: Obj, claim: Obj, *, any_class: bool = False) -> str:
    """Why the volume will not do, or nothing."""
    has, wants = volume["spec"], claim["spec"]
    attributes = "volumeAttributesClassName"
    problems = (
        (is_terminating(volume), f'the volume is marked for deletion "{name_of(volume)}"'),
        (capacity_of(volume) < request_of(claim), "requested PV is too small"),
        (not any_class and storage_class_of(volume) != storage_class_of(claim), "storageClassName does not match"),
        (has.get(attributes, "") != wants.get(attributes, ""), "volumeAttributesClassName does not match"),
        (has["volumeMode"] != wants["volumeMode"], "incompatible volumeMode"),
        (not set(wants["accessModes"]) <= set(has["accessModes"]), "incompatible accessMode"),
    )
    return next((problem for applies, problem in problems if applies), "")


def foreign_claim(claim: Obj, pod: Obj) -> str:
    """Why the pod may not have it as an ephemeral volume, or nothing."""
    if dig(controller_of(claim), "uid") == uid_of(pod):
        return ""
    namespace = namespace_of(pod)
    return f"PVC {namespace}/{name_of(claim)} was not created for pod {namespace}/{name_of(pod)} (pod is not owner)"


def suitable(claim: Obj, volumes: Iterable[Obj]) -> list[Obj]:
    """The available volumes that suit it: those with the fewest access modes first, and of those the smallest."""
    selector = Selector.of(claim["spec"].get("selector", {}))
    found = (
        volume
        for volume in volumes
        if phase_of(volume) == "Available" and not mismatch(volume, claim) and selector.matches(labels_of(volume))
    )
    return sorted(found, key=lambda each: (len(each["spec"]["accessModes"]), capacity_of(each), name_of(each)))


def reaches(volume: Obj, node: Obj | None) -> bool:
    required = dig(volume, "spec", "nodeAffinity", "required")
    return not node or not required or matches_node_selector(required, node)
