"""Finds the volumes, claims and pods that refer to one another, and queues the claims that an event concerns."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from kubeling._apimachinery.objects import Obj, annotations_of, dig, name_of, namespace_of
from kubeling._apimachinery.resources import (
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    PODS,
    STORAGE_CLASSES,
    Ref,
)
from kubeling._controller_runtime.controller import Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.volume_matching import (
    SELECTED_NODE,
    is_accessible_from,
    is_reserved_for,
    matching_volumes,
    volume_mismatch,
    waits_for_consumer,
)
from kubeling._helpers.pod_resources import claim_names_of
from kubeling._helpers.pods import is_finished, node_of
from kubeling._helpers.storage_class import storage_class_of


def _claims_used_by(pod: Obj) -> Iterator[tuple[str, str]]:
    """The namespace and the name of each claim that the pod uses."""
    return ((namespace_of(pod), name) for name in claim_names_of(pod))


def users_of(claim: Obj, informers: Informers) -> Collection[Obj]:
    return informers[PODS].find(_claims_used_by, (namespace_of(claim), name_of(claim)))


def class_of(obj: Obj, informers: Informers) -> Obj | None:
    return informers[STORAGE_CLASSES].get("", storage_class_of(obj))


def claim_named_by(volume: Obj) -> Ref | None:
    if (reference := volume["spec"].get("claimRef")) is None:
        return None
    return Ref(PERSISTENT_VOLUME_CLAIMS, reference.get("namespace", ""), reference.get("name", ""))


def volumes_naming(claim: Ref, informers: Informers) -> Collection[Obj]:
    return informers[PERSISTENT_VOLUMES].find(_by_claim_or_class, claim)


def reserved_volume(claim: Obj, informers: Informers) -> Obj | None:
    """The volume whose `claimRef` names the claim. It matches whatever its class and labels are."""
    named = volumes_naming(PERSISTENT_VOLUME_CLAIMS.ref(claim), informers)
    reserved = (volume for volume in named if is_reserved_for(volume, claim))
    return next((volume for volume in reserved if not volume_mismatch(volume, claim, any_class=True)), None)


def free_volumes(claim: Obj, informers: Informers) -> list[Obj]:
    """The available volumes that match the claim, best first."""
    return matching_volumes(claim, informers[PERSISTENT_VOLUMES].find(_by_claim_or_class, storage_class_of(claim)))


def volume_for(claim: Obj, informers: Informers) -> Obj | None:
    if (reserved := reserved_volume(claim, informers)) or waits_for_consumer(claim, class_of(claim, informers)):
        return reserved
    node = informers[NODES].get("", annotations_of(claim).get(SELECTED_NODE, ""))
    return next((volume for volume in free_volumes(claim, informers) if is_accessible_from(volume, node)), None)


def _by_claim_or_class(volume: Obj) -> tuple[Ref | str]:
    """Only a free volume is found by its class."""
    return (claim_named_by(volume) or storage_class_of(volume),)


def _by_volume_or_class(claim: Obj) -> tuple[tuple[str, str]]:
    """Only a claim that has no volume is found by its class."""
    volume = claim["spec"].get("volumeName")
    return (("volume", volume) if volume else ("class", storage_class_of(claim)),)


def _claims_by_key(informers: Informers, *key: str) -> Iterator[Ref]:
    return map(PERSISTENT_VOLUME_CLAIMS.ref, informers[PERSISTENT_VOLUME_CLAIMS].find(_by_volume_or_class, key))


def _claims_of_volume(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    yield from _claims_by_key(informers, "volume", event.ref.name)
    for volume in event.sides:
        claim = claim_named_by(volume)
        yield from [claim] if claim else _claims_by_key(informers, "class", storage_class_of(volume))


def _claims_of_class(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    """The class may be, or have been, the default for those that name none."""
    for name in (event.ref.name, ""):
        yield from _claims_by_key(informers, "class", name)


def _claims_of_pod(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
    def use(pod: Obj | None) -> object:
        return pod and (node_of(pod), is_finished(pod), dig(pod, "metadata", "deletionGracePeriodSeconds"))

    claims = list(_claims_used_by(event.latest))
    if claims and use(event.old) != use(event.new):
        yield from (Ref(PERSISTENT_VOLUME_CLAIMS, *claim) for claim in claims)


CLAIM_USERS_WATCH = Watch(PODS, _claims_of_pod, skip_if_empty=PERSISTENT_VOLUME_CLAIMS)
VOLUME_AND_CLASS_WATCHES = (Watch(PERSISTENT_VOLUMES, _claims_of_volume), Watch(STORAGE_CLASSES, _claims_of_class))
