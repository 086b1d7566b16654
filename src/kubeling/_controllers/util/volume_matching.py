"""Which volumes match a claim, and the annotations that record a binding."""

from __future__ import annotations

from collections.abc import Iterable

from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.selectors import Selector
from kubeling._controllers.util.controller_ref_manager import is_controlled_by
from kubeling._helpers.node_affinity import matches_node_selector
from kubeling._helpers.pods import phase_of
from kubeling._helpers.storage_class import storage_class_of

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
# The binder chose this object's counterpart, so it may also undo the choice.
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


def volume_mismatch(volume: Obj, claim: Obj, *, any_class: bool = False) -> str:
    """Why the volume does not match the claim (checkVolumeSatisfyClaim). It is empty if the volume matches."""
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


def ephemeral_claim_mismatch(claim: Obj, pod: Obj) -> str:
    """Why the pod may not use the claim as its ephemeral volume. It is empty if the pod owns the claim."""
    if is_controlled_by(claim, pod):
        return ""
    namespace = namespace_of(pod)
    return f"PVC {namespace}/{name_of(claim)} was not created for pod {namespace}/{name_of(pod)} (pod is not owner)"


def matching_volumes(claim: Obj, volumes: Iterable[Obj]) -> list[Obj]:
    """The available volumes that match a claim: those with the fewest access modes first, and then the smallest."""
    selector = Selector.of(claim["spec"].get("selector", {}))
    available = (volume for volume in volumes if phase_of(volume) == "Available")
    matching = (pv for pv in available if not volume_mismatch(pv, claim) and selector.matches(labels_of(pv)))
    return sorted(matching, key=lambda pv: (len(pv["spec"]["accessModes"]), capacity_of(pv), name_of(pv)))


def is_accessible_from(volume: Obj, node: Obj | None) -> bool:
    required = dig(volume, "spec", "nodeAffinity", "required")
    return not node or not required or matches_node_selector(required, node)
