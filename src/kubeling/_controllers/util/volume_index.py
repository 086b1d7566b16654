"""Finds the volumes, claims and pods that concern one another, and wakes the claims that a change may help."""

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
    is_reserved_for,
    mismatch,
    reaches,
    suitable,
    waits_for_consumer,
)
from kubeling._helpers.pod_resources import claim_name_of
from kubeling._helpers.pods import is_finished, node_of
from kubeling._helpers.storage_class import storage_class_of


def _claims_used_by(pod: Obj) -> Iterator[tuple[str, str]]:
    """Each one's namespace and name."""
    return ((namespace_of(pod), name) for each in pod["spec"].get("volumes", ()) if (name := claim_name_of(pod, each)))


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
    """It serves whatever its class and labels."""
    named = volumes_naming(PERSISTENT_VOLUME_CLAIMS.ref(claim), informers)
    reserved = (each for each in named if is_reserved_for(each, claim))
    return next((each for each in reserved if not mismatch(each, claim, any_class=True)), None)


def free_volumes(claim: Obj, informers: Informers) -> list[Obj]:
    """Those that suit it, the best first."""
    return suitable(claim, informers[PERSISTENT_VOLUMES].find(_by_claim_or_class, storage_class_of(claim)))


def volume_for(claim: Obj, informers: Informers) -> Obj | None:
    if (reserved := reserved_volume(claim, informers)) or waits_for_consumer(claim, class_of(claim, informers)):
        return reserved
    node = informers[NODES].get("", annotations_of(claim).get(SELECTED_NODE, ""))
    return next((each for each in free_volumes(claim, informers) if reaches(each, node)), None)


def _by_claim_or_class(volume: Obj) -> tuple[Ref | str]:
    """Only a free volume is found by its class."""
    return (claim_named_by(volume) or storage_class_of(volume),)


def _by_volume_or_class(claim: Obj) -> tuple[tuple[str, str]]:
    """Only a claim that has no volume is found by its class."""
    volume = claim["spec"].get("volumeName")
    return (("volume", volume) if volume else ("class", storage_class_of(claim)),)


def _claims_found(informers: Informers, *key: str) -> Iterator[Ref]:
    return map(PERSISTENT_VOLUME_CLAIMS.ref, informers[PERSISTENT_VOLUME_CLAIMS].find(_by_volume_or_class, key))


def _claims_of_volume(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    yield from _claims_found(informers, "volume", change.ref.name)
    for volume in change.sides:
        claim = claim_named_by(volume)
        yield from [claim] if claim else _claims_found(informers, "class", storage_class_of(volume))


def _claims_of_class(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    """The class may be, or have been, the default for those that name none."""
    for name in (change.ref.name, ""):
        yield from _claims_found(informers, "class", name)


def _claims_of_pod(change: InformerEvent, _informers: Informers) -> Iterator[Ref]:
    def use(pod: Obj | None) -> object:
        return pod and (node_of(pod), is_finished(pod), dig(pod, "metadata", "deletionGracePeriodSeconds"))

    claims = list(_claims_used_by(change.latest))
    if claims and use(change.old) != use(change.new):
        yield from (Ref(PERSISTENT_VOLUME_CLAIMS, *each) for each in claims)


PODS_WAKE_CLAIMS = Watch(PODS, _claims_of_pod, skip_if_empty=PERSISTENT_VOLUME_CLAIMS)
SUPPLY_WAKES_CLAIMS = (Watch(PERSISTENT_VOLUMES, _claims_of_volume), Watch(STORAGE_CLASSES, _claims_of_class))
