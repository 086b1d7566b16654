"""Finalizers that keep what is in use: a pod's claim, a claim's volume, and the attributes class of either."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._controllers.storage.lookups import PODS_WAKE_CLAIMS, users_of
from kubeling._controllers.updates import add_finalizer, remove_finalizer
from kubeling._core.objects import Obj, controller_of, dig, finalizers_of, is_terminating, name_of, uid_of
from kubeling._core.pod_resources import claim_of
from kubeling._core.pods import node_of, phase_of
from kubeling._core.resources import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS, Ref, Resource
from kubeling._runtime.cache import Change
from kubeling._runtime.caches import Caches
from kubeling._runtime.controller import Context, Controller, Trigger

_CLAIM_FINALIZER, _VOLUME_FINALIZER = "kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"
_ATTRIBUTES_FINALIZER = "kubernetes.io/vac-protection"
_ATTRIBUTES_CLASSES = Resource("storage.k8s.io", "v1", "volumeattributesclasses", "VolumeAttributesClass", False)
_ATTRIBUTES_USERS = (PERSISTENT_VOLUMES, PERSISTENT_VOLUME_CLAIMS)


async def protect_claim(claim: Obj, ctx: Context) -> None:
    if not is_terminating(claim):
        await add_finalizer(claim, _CLAIM_FINALIZER, ctx)
    elif _CLAIM_FINALIZER in finalizers_of(claim) and not await _is_in_use(claim, ctx):
        await remove_finalizer(PERSISTENT_VOLUME_CLAIMS, claim, _CLAIM_FINALIZER, ctx)


async def protect_volume(volume: Obj, ctx: Context) -> None:
    if not is_terminating(volume):
        await add_finalizer(volume, _VOLUME_FINALIZER, ctx)
    elif phase_of(volume) != "Bound":
        await remove_finalizer(PERSISTENT_VOLUMES, volume, _VOLUME_FINALIZER, ctx)


async def protect_attributes(attributes: Obj, ctx: Context) -> None:
    if not is_terminating(attributes):
        await add_finalizer(attributes, _ATTRIBUTES_FINALIZER, ctx)
    elif not any(ctx.caches[each].find(_attributes_named, ctx.ref.name) for each in _ATTRIBUTES_USERS):
        await remove_finalizer(_ATTRIBUTES_CLASSES, attributes, _ATTRIBUTES_FINALIZER, ctx)


def _attributes_named(obj: Obj) -> set[str]:
    names = (
        obj["spec"].get("volumeAttributesClassName"),
        dig(obj, "status", "currentVolumeAttributesClassName"),
        dig(obj, "status", "modifyVolumeStatus", "targetVolumeAttributesClassName"),
    )
    return set(filter(None, names))


def _attributes_given_up(change: Change, _caches: Caches) -> Iterator[Ref]:
    return (Ref(_ATTRIBUTES_CLASSES, "", name) for name in (_attributes_named(change.old) if change.old else ()))


async def _is_in_use(claim: Obj, ctx: Context) -> bool:
    """Only the server can say that no pod has it."""
    if any(_holds(pod, claim) for pod in users_of(claim, ctx.caches)):
        return True
    return any(_holds(pod, claim) for pod in (await ctx.api.list(PODS, ctx.ref.namespace)).items)


def _holds(pod: Obj, claim: Obj) -> bool:
    """A pod that is shut down lets go of its ephemeral claims, or its foreground deletion would wait for itself."""
    volumes, name = pod["spec"].get("volumes", ()) if node_of(pod) else (), name_of(claim)
    if any(dig(each, "persistentVolumeClaim", "claimName") == name for each in volumes):
        return True
    is_owner = dig(controller_of(claim), "uid") == uid_of(pod)
    is_running = pod["metadata"].get("deletionGracePeriodSeconds") != 0
    return is_owner and is_running and any("ephemeral" in each and claim_of(pod, each) == name for each in volumes)


CLAIM_PROTECTION = Controller("pvc-protection", PERSISTENT_VOLUME_CLAIMS, protect_claim, triggers=(PODS_WAKE_CLAIMS,))
VOLUME_PROTECTION = Controller("pv-protection", PERSISTENT_VOLUMES, protect_volume)
ATTRIBUTES_PROTECTION = Controller(
    "volumeattributesclass-protection",
    _ATTRIBUTES_CLASSES,
    protect_attributes,
    triggers=tuple(Trigger(each, _attributes_given_up) for each in _ATTRIBUTES_USERS),
)
