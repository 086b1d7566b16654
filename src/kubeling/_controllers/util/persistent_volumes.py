"""What the volume controllers and the scheduler share: whether a volume matches a claim, and which pods use it."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    dig,
    is_terminating,
    name_of,
    namespace_of,
    uid_of,
)
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import (
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    PODS,
    STORAGE_CLASSES,
    Ref,
)
from kubeling._controller_runtime.controller import Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controller_ref_manager import is_controlled_by
from kubeling._helpers.node_affinity import matches_node_selector
from kubeling._helpers.pod_resources import claim_names_of
from kubeling._helpers.pods import is_finished, node_of
from kubeling._helpers.storage_class import is_marked_default, storage_class_of

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
# The binder chose this object's counterpart, so it may also undo the choice.
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
# A class that names this as its provisioner has its claims served without waiting for a pod.
SIMULATED_DRIVER = "storage.kubeling.dev"


def binds_late(storage_class: Obj | None) -> bool:
    return bool(dig(storage_class, "volumeBindingMode") == "WaitForFirstConsumer")


def waits_for_consumer(claim: Obj, storage_class: Obj | None) -> bool:
    return binds_late(storage_class) and SELECTED_NODE not in annotations_of(claim)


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


def is_accessible_from(volume: Obj, node: Obj | None) -> bool:
    required = dig(volume, "spec", "nodeAffinity", "required")
    return not node or not required or matches_node_selector(required, node)


def _claims_used_by(pod: Obj) -> Iterator[tuple[str, str]]:
    """The namespace and the name of each claim that the pod uses."""
    return ((namespace_of(pod), name) for name in claim_names_of(pod))


def users_of(claim: Obj, informers: Informers) -> Collection[Obj]:
    return users_by_name(namespace_of(claim), name_of(claim), informers)


def users_by_name(namespace: str, claim_name: str, informers: Informers) -> Collection[Obj]:
    return informers[PODS].find(_claims_used_by, (namespace, claim_name))


def class_of(obj: Obj, informers: Informers) -> Obj | None:
    return informers[STORAGE_CLASSES].get("", storage_class_of(obj))


def claim_named_by(volume: Obj) -> Ref | None:
    if (reference := volume["spec"].get("claimRef")) is None:
        return None
    return Ref(PERSISTENT_VOLUME_CLAIMS, reference.get("namespace", ""), reference.get("name", ""))


def volumes_naming(claim: Ref, informers: Informers) -> Collection[Obj]:
    return informers[PERSISTENT_VOLUMES].find(_by_claim, claim)


def reserved_volume(claim: Obj, informers: Informers) -> Obj | None:
    """The volume whose `claimRef` names the claim. It matches whatever its class and labels are."""
    named = volumes_naming(PERSISTENT_VOLUME_CLAIMS.ref(claim), informers)
    reserved = (volume for volume in named if is_reserved_for(volume, claim))
    return next((volume for volume in reserved if not volume_mismatch(volume, claim, any_class=True)), None)


def _by_claim(volume: Obj) -> tuple[Ref, ...]:
    return (claim,) if (claim := claim_named_by(volume)) else ()


def _by_volume_or_class(claim: Obj) -> tuple[tuple[str, str]]:
    """A claim that names a volume is indexed by that volume, and any other by its class."""
    volume = claim["spec"].get("volumeName")
    return (("volume", volume) if volume else ("class", storage_class_of(claim)),)


def _claims_by_key(informers: Informers, *key: str) -> Iterator[Ref]:
    return map(PERSISTENT_VOLUME_CLAIMS.ref, informers[PERSISTENT_VOLUME_CLAIMS].find(_by_volume_or_class, key))


def _claims_of_volume(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    yield from _claims_by_key(informers, "volume", event.ref.name)
    yield from filter(None, map(claim_named_by, event.sides))


def _claims_of_class(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    yield from _claims_by_key(informers, "class", event.ref.name)
    if any(map(is_marked_default, event.sides)):
        yield from _claims_by_key(informers, "class", "")


def _claims_of_pod(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
    def use(pod: Obj | None) -> object:
        return pod and (node_of(pod), is_finished(pod), dig(pod, "metadata", "deletionGracePeriodSeconds"))

    claims = list(_claims_used_by(event.latest))
    if claims and use(event.old) != use(event.new):
        yield from (Ref(PERSISTENT_VOLUME_CLAIMS, *claim) for claim in claims)


CLAIM_USERS_WATCH = Watch(PODS, _claims_of_pod, skip_if_empty=PERSISTENT_VOLUME_CLAIMS)
# They queue the claims that name the object, or that it names. A free volume queues none.
VOLUME_AND_CLASS_WATCHES = (Watch(PERSISTENT_VOLUMES, _claims_of_volume), Watch(STORAGE_CLASSES, _claims_of_class))
