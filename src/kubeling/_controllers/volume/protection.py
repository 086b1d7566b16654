"""Finalizers that keep what is in use: a pod's claim, a claim's volume, and the attributes class of either."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import (
    Obj,
    controller_of,
    dig,
    finalizers_of,
    is_terminating,
    name_of,
    uid_of,
    version_of,
)
from kubeling._apimachinery.resources import (
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    PODS,
    VOLUME_ATTRIBUTES_CLASSES,
    Ref,
)
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.controllerutil import add_finalizer, remove_finalizer
from kubeling._controllers.volume.lookups import PODS_WAKE_CLAIMS, users_of
from kubeling._helpers.pod_resources import claim_of
from kubeling._helpers.pods import node_of, phase_of
from kubeling._helpers.storage_class import attributes_classes_of

_CLAIM_FINALIZER, _VOLUME_FINALIZER = "kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"
_ATTRIBUTES_FINALIZER = "kubernetes.io/vac-protection"
_ATTRIBUTES_USERS = (PERSISTENT_VOLUMES, PERSISTENT_VOLUME_CLAIMS)
_MOST_LISTS = 256


class _ClaimProtector:
    """Pods as they were at any version since a claim's deletion can show that it is free. Earlier ones cannot."""

    def __init__(self) -> None:
        # By namespace, the version of the last list of pods, and those in it that the cache had yet to see.
        self._listed: dict[str, tuple[int, list[Obj]]] = {}

    async def protect(self, claim: Obj, ctx: ReconcileContext) -> None:
        if not is_terminating(claim):
            await add_finalizer(claim, _CLAIM_FINALIZER, ctx)
        elif _CLAIM_FINALIZER in finalizers_of(claim) and not await self._is_in_use(claim, ctx):
            await remove_finalizer(PERSISTENT_VOLUME_CLAIMS, claim, _CLAIM_FINALIZER, ctx)

    async def _is_in_use(self, claim: Obj, ctx: ReconcileContext) -> bool:
        if any(_holds(pod, claim) for pod in users_of(claim, ctx.informers)):
            return True
        return any(_holds(pod, claim) for pod in await self._uncached_pods(int(version_of(claim)), ctx))

    async def _uncached_pods(self, as_of: int, ctx: ReconcileContext) -> list[Obj]:
        """One list serves all the claims that were deleted before it."""
        informer, namespace = ctx.informers.informer(PODS), ctx.ref.namespace
        if (cached := informer.version if informer else 0) >= as_of:
            return []
        listed, uncached = self._listed.get(namespace, (0, []))
        if listed < as_of:
            pods, version = await ctx.api.list(PODS, namespace)
            uncached = [each for each in pods if int(version_of(each)) > cached]
            if len(self._listed) >= _MOST_LISTS:
                self._listed.clear()
            self._listed[namespace] = int(version), uncached
        return uncached


async def _protect_volume(volume: Obj, ctx: ReconcileContext) -> None:
    if not is_terminating(volume):
        await add_finalizer(volume, _VOLUME_FINALIZER, ctx)
    elif phase_of(volume) != "Bound":
        await remove_finalizer(PERSISTENT_VOLUMES, volume, _VOLUME_FINALIZER, ctx)


async def _protect_attributes(attributes: Obj, ctx: ReconcileContext) -> None:
    if not is_terminating(attributes):
        await add_finalizer(attributes, _ATTRIBUTES_FINALIZER, ctx)
    elif not any(ctx.informers[each].find(attributes_classes_of, ctx.ref.name) for each in _ATTRIBUTES_USERS):
        await remove_finalizer(VOLUME_ATTRIBUTES_CLASSES, attributes, _ATTRIBUTES_FINALIZER, ctx)


def _attributes_given_up(change: InformerEvent, _informers: Informers) -> Iterator[Ref]:
    return (
        Ref(VOLUME_ATTRIBUTES_CLASSES, "", name) for name in (attributes_classes_of(change.old) if change.old else ())
    )


def _holds(pod: Obj, claim: Obj) -> bool:
    """A pod that is shut down lets go of its ephemeral claims, or its foreground deletion would wait for itself."""
    volumes, name = pod["spec"].get("volumes", ()) if node_of(pod) else (), name_of(claim)
    if any(dig(each, "persistentVolumeClaim", "claimName") == name for each in volumes):
        return True
    is_owner = dig(controller_of(claim), "uid") == uid_of(pod)
    is_running = pod["metadata"].get("deletionGracePeriodSeconds") != 0
    return is_owner and is_running and any("ephemeral" in each and claim_of(pod, each) == name for each in volumes)


def claim_protection() -> Controller:
    return Controller(
        "pvc-protection", PERSISTENT_VOLUME_CLAIMS, _ClaimProtector().protect, watches=(PODS_WAKE_CLAIMS,)
    )


VOLUME_PROTECTION = Controller("pv-protection", PERSISTENT_VOLUMES, _protect_volume)
ATTRIBUTES_PROTECTION = Controller(
    "volumeattributesclass-protection",
    VOLUME_ATTRIBUTES_CLASSES,
    _protect_attributes,
    watches=tuple(Watch(each, _attributes_given_up) for each in _ATTRIBUTES_USERS),
)
