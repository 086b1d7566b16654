"""Sets each volume's phase, and reclaims a volume whose claim is gone (syncVolume)."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited, is_terminating, name_of, uid_of, with_value
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, Ref
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.controllerutil import delete_unchanged, read_live
from kubeling._controllers.util.persistent_volumes import (
    BOUND_BY_CONTROLLER,
    PROVISIONED_BY,
    claim_named_by,
    volumes_naming,
)
from kubeling._helpers.pods import phase_of

BINDER, BINDER_COMPONENT = "persistentvolume-binder", "persistentvolume-controller"

_SCRATCH_PATH = re.compile("/tmp/.+")


async def set_volume_phase(volume: Obj, phase: str, ctx: ReconcileContext, message: str | None = None) -> Obj:
    if phase_of(volume) == phase:
        return volume
    status = edited(volume.get("status", {}), phase=phase, message=message)
    return await ctx.api.update(PERSISTENT_VOLUMES, {**volume, "status": status}, subresource="status")


def reclaim_policy(volume: Obj) -> str:
    return volume["spec"]["persistentVolumeReclaimPolicy"]  # type: ignore[no-any-return]


async def _sync_volume(volume: Obj, ctx: ReconcileContext) -> None:
    ref, uid = claim_named_by(volume), dig(volume, "spec", "claimRef", "uid")
    if not ref or not uid:
        await set_volume_phase(volume, "Available", ctx)
    elif not (claim := await _claim(ref, uid, ctx)):
        await _reclaim(volume, ctx)
    elif claim["spec"].get("volumeName") == name_of(volume):
        await set_volume_phase(volume, "Bound", ctx)
    elif "volumeName" in claim["spec"]:
        # The claim took another volume meanwhile.
        is_disposable = PROVISIONED_BY in annotations_of(volume) and reclaim_policy(volume) == "Delete"
        await (_reclaim if is_disposable else _unbind)(volume, ctx)


async def _claim(ref: Ref, uid: str, ctx: ReconcileContext) -> Obj | None:
    claim = ctx.informers.get(ref)
    if (not claim or uid_of(claim) != uid) and ref.namespace and ref.name:
        claim = await read_live(ref, ctx)
    return claim if claim and uid_of(claim) == uid else None


async def _reclaim(volume: Obj, ctx: ReconcileContext) -> None:
    if phase_of(volume) != "Failed":
        volume = await set_volume_phase(volume, "Released", ctx)
    has_driver = PROVISIONED_BY in annotations_of(volume) or "csi" in volume["spec"]
    if reclaim_policy(volume) == "Recycle":
        if "hostPath" in volume["spec"] or "nfs" in volume["spec"]:
            ctx.events.normal(volume, "VolumeRecycled", "Volume recycled")
            await _unbind(volume, ctx)
        else:
            await _fail(volume, "VolumeFailedRecycle", "No recycler plugin found for the volume!", ctx)
    elif reclaim_policy(volume) == "Delete" and not has_driver:
        await _delete(volume, ctx)


async def _delete(volume: Obj, ctx: ReconcileContext) -> None:
    """Deletes a volume that has no provisioner or driver. Only the object is deleted: its path is never touched."""
    path = dig(volume, "spec", "hostPath", "path")
    if path is None:
        message = f"error getting deleter volume plugin for volume {quote(name_of(volume))}"
        await _fail(volume, "VolumeFailedDelete", f"{message}: no deletable volume plugin matched", ctx)
    elif not _SCRATCH_PATH.search(path):
        message = f"host_path deleter only supports {_SCRATCH_PATH.pattern} but received provided {path}"
        await _fail(volume, "VolumeFailedDelete", message, ctx)
    elif not is_terminating(volume):
        await delete_unchanged(ctx.ref.resource, volume, ctx)


async def _fail(volume: Obj, reason: str, message: str, ctx: ReconcileContext) -> None:
    if phase_of(volume) != "Failed":
        await set_volume_phase(volume, "Failed", ctx, message)
        ctx.events.warning(volume, reason, message)


async def _unbind(volume: Obj, ctx: ReconcileContext) -> None:
    """A reservation that a user made stays, for the next claim of that name."""
    annotations = dict(annotations_of(volume))
    path = ("spec", "claimRef") if annotations.pop(BOUND_BY_CONTROLLER, None) else ("spec", "claimRef", "uid")
    freed = with_value(with_value(volume, path, None), ("metadata", "annotations"), annotations or None)
    await ctx.api.update(PERSISTENT_VOLUMES, freed)


def _volumes_of_claim(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    return map(PERSISTENT_VOLUMES.ref, volumes_naming(event.ref, informers))


VOLUME_BINDER = Controller(
    BINDER,
    PERSISTENT_VOLUMES,
    _sync_volume,
    watches=(Watch(PERSISTENT_VOLUME_CLAIMS, _volumes_of_claim),),
    component=BINDER_COMPONENT,
)
