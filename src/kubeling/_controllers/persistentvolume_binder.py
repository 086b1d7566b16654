"""The PersistentVolume binder: binds claims to volumes, and reclaims a volume whose claim is gone.

A binding is written to the volume first. That write decides between competing claims, and the rest can be repeated.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec.structs import replace

from kubeling._apimachinery.errors import not_found
from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    dig,
    edited,
    is_terminating,
    name_of,
    uid_of,
    with_metadata,
    with_value,
)
from kubeling._apimachinery.resources import (
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    Ref,
    Resource,
)
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util import controllerutil, persistent_volumes
from kubeling._controllers.util.persistent_volumes import BIND_COMPLETED, BOUND_BY_CONTROLLER, PROVISIONED_BY
from kubeling._controllers.util.volume_matching import is_free, volume_for, waiting_claim
from kubeling._helpers.pods import is_finished, node_of, phase_of
from kubeling._helpers.storage_class import default_class, has_unset_class, storage_class_of

_PROVISIONER_ANNOTATIONS = ("volume.beta.kubernetes.io/storage-provisioner", "volume.kubernetes.io/storage-provisioner")
_NAME, _COMPONENT = "persistentvolume-binder", "persistentvolume-controller"

_SCRATCH_PATH = re.compile("/tmp/.+")


async def _sync_claim_or_free_volume(obj: Obj, ctx: ReconcileContext) -> None:
    """A free volume has a key in the claims' queue, so that it wakes one waiting claim and not all of them."""
    if ctx.ref.resource == PERSISTENT_VOLUME_CLAIMS:
        await _sync_claim(obj, ctx)
    elif is_free(obj) and (claim := waiting_claim(obj, ctx.informers)):
        await _sync_claim(claim, replace(ctx, ref=PERSISTENT_VOLUME_CLAIMS.ref(claim)))
        # The claim may have taken a better volume.
        ctx.enqueue(ctx.ref)


async def _sync_claim(claim: Obj, ctx: ReconcileContext) -> None:
    name = claim["spec"].get("volumeName", "")
    if BIND_COMPLETED in annotations_of(claim):
        await _sync_bound_claim(claim, name, ctx)
    elif name:
        await _bind_by_name(claim, name, ctx)
    elif volume := volume_for(claim, ctx.informers):
        await _bind(claim, volume, ctx)
    elif has_unset_class(claim) and (default := default_class(ctx.informers[STORAGE_CLASSES].all())):
        await _update_spec(PERSISTENT_VOLUME_CLAIMS, claim, ctx, storageClassName=name_of(default))
    else:
        await _wait_for_volume(claim, ctx)


async def _bind_by_name(claim: Obj, name: str, ctx: ReconcileContext) -> None:
    if not (volume := ctx.informers[PERSISTENT_VOLUMES].get("", name)):
        return
    if "claimRef" in volume["spec"] and not persistent_volumes.is_reserved_for(volume, claim):
        ctx.events.warning(claim, "FailedBinding", f"volume {quote(name)} already bound to a different claim.")
    elif "claimRef" not in volume["spec"] and (problem := persistent_volumes.volume_mismatch(volume, claim)):
        ctx.events.warning(claim, "VolumeMismatch", f"Cannot bind to requested volume {quote(name)}: {problem}")
    else:
        await _bind(claim, volume, ctx)


async def _sync_bound_claim(claim: Obj, name: str, ctx: ReconcileContext) -> None:
    def is_bound_to_claim(volume: Obj | None) -> bool:
        return volume is not None and dig(volume, "spec", "claimRef", "uid", default=uid_of(claim)) == uid_of(claim)

    volume = ctx.informers[PERSISTENT_VOLUMES].get("", name)
    if name and not is_bound_to_claim(volume):
        volume = await controllerutil.read_live(Ref(PERSISTENT_VOLUMES, "", name), ctx)
    if volume and is_bound_to_claim(volume):
        await _bind(claim, volume, ctx)
    elif phase_of(claim) != "Lost":
        cleared = dict.fromkeys(("accessModes", "capacity", "currentVolumeAttributesClassName"))
        await controllerutil.write_status(claim, edited(claim["status"], phase="Lost", **cleared), ctx)
        if volume:
            message = "Two claims are bound to the same volume, this one is bound incorrectly"
            ctx.events.warning(claim, "ClaimMisbound", message)
        else:
            what = "its PersistentVolume" if name else "reference to PersistentVolume"
            ctx.events.warning(claim, "ClaimLost", f"Bound claim has lost {what}. Data on the volume is lost!")


async def _bind(claim: Obj, volume: Obj, ctx: ReconcileContext) -> None:
    if dig(volume, "spec", "claimRef", "uid") != uid_of(claim):
        is_reserved = persistent_volumes.is_reserved_for(volume, claim)
        annotated = volume if is_reserved else _annotated(volume, BOUND_BY_CONTROLLER)
        volume = await _update_spec(PERSISTENT_VOLUMES, annotated, ctx, claimRef=controllerutil.object_reference(claim))
    await _set_volume_phase(volume, "Bound", ctx)
    if BIND_COMPLETED not in annotations_of(claim):
        annotated = _annotated(claim, BIND_COMPLETED, *([] if "volumeName" in claim["spec"] else [BOUND_BY_CONTROLLER]))
        claim = await _update_spec(PERSISTENT_VOLUME_CLAIMS, annotated, ctx, volumeName=name_of(volume))
    status = {**claim["status"], "phase": "Bound", "accessModes": volume["spec"]["accessModes"]}
    if phase_of(claim) != "Bound":
        # After binding, these fields belong to whatever resizes or modifies the volume.
        attributes = volume["spec"].get("volumeAttributesClassName")
        status = edited(status, capacity=volume["spec"]["capacity"], currentVolumeAttributesClassName=attributes)
    await controllerutil.write_status(claim, status, ctx)


async def _update_spec(resource: Resource, obj: Obj, ctx: ReconcileContext, **fields: object) -> Obj:
    return await ctx.api.update(resource, {**obj, "spec": obj["spec"] | fields})


def _annotated(obj: Obj, *keys: str) -> Obj:
    return with_metadata(obj, annotations={**annotations_of(obj), **dict.fromkeys(keys, "yes")})


async def _wait_for_volume(claim: Obj, ctx: ReconcileContext) -> None:
    """Records an event that says what the claim waits for, and passes it to its class's provisioner."""
    storage_class = persistent_volumes.class_of(claim, ctx.informers)
    if persistent_volumes.waits_for_consumer(claim, storage_class):
        users = persistent_volumes.users_of(claim, ctx.informers)
        pods = sorted(name_of(pod) for pod in users if not node_of(pod) and not is_finished(pod))
        if pods:
            message = f"waiting for pod{'s' * (len(pods) > 1)} {','.join(pods)} to be scheduled"
            ctx.events.normal(claim, "WaitForPodScheduled", message)
        else:
            ctx.events.normal(claim, "WaitForFirstConsumer", "waiting for first consumer to be created before binding")
    elif not storage_class_of(claim):
        message = "no persistent volumes available for this claim and no storage class is set"
        ctx.events.normal(claim, "FailedBinding", message)
    elif not storage_class:
        missing = not_found(STORAGE_CLASSES._replace(plural="storageclass"), storage_class_of(claim))
        ctx.events.warning(claim, "ProvisioningFailed", str(missing))
    elif (provisioner := storage_class["provisioner"]) == persistent_volumes.NO_PROVISIONER:
        ctx.events.warning(claim, "ProvisioningFailed", f"no volume plugin matched name: {provisioner}")
    elif not (wanted := dict.fromkeys(_PROVISIONER_ANNOTATIONS, provisioner)).items() <= annotations_of(claim).items():
        await controllerutil.patch_metadata(PERSISTENT_VOLUME_CLAIMS, claim, ctx, annotations=wanted)
    else:
        message = (
            f"Waiting for a volume to be created either by the external provisioner '{provisioner}' or manually by the "
            "system administrator. If volume creation is delayed, please verify that the provisioner is running and "
            "correctly registered."
        )
        ctx.events.normal(claim, "ExternalProvisioning", message)


CLAIM_BINDER = Controller(
    _NAME,
    PERSISTENT_VOLUME_CLAIMS,
    _sync_claim_or_free_volume,
    watches=(
        *persistent_volumes.VOLUME_AND_CLASS_WATCHES,
        persistent_volumes.CLAIM_USERS_WATCH,
        Watch(PERSISTENT_VOLUMES, lambda event, _: [event.ref], lambda event: is_free(event.new)),
    ),
    reads=(NODES,),
    # Concurrent claims would all choose the same volume.
    workers=1,
    component=_COMPONENT,
)


async def _set_volume_phase(volume: Obj, phase: str, ctx: ReconcileContext, message: str | None = None) -> Obj:
    if phase_of(volume) == phase:
        return volume
    status = edited(volume.get("status", {}), phase=phase, message=message)
    return await ctx.api.update(PERSISTENT_VOLUMES, {**volume, "status": status}, subresource="status")


def reclaim_policy(volume: Obj) -> str:
    return volume["spec"]["persistentVolumeReclaimPolicy"]  # type: ignore[no-any-return]


async def _sync_volume(volume: Obj, ctx: ReconcileContext) -> None:
    ref, uid = persistent_volumes.claim_named_by(volume), dig(volume, "spec", "claimRef", "uid")
    if not ref or not uid:
        await _set_volume_phase(volume, "Available", ctx)
    elif not (claim := await _claim(ref, uid, ctx)):
        await _reclaim(volume, ctx)
    elif claim["spec"].get("volumeName") == name_of(volume):
        await _set_volume_phase(volume, "Bound", ctx)
    elif "volumeName" in claim["spec"]:
        # The claim took another volume meanwhile.
        is_disposable = PROVISIONED_BY in annotations_of(volume) and reclaim_policy(volume) == "Delete"
        await (_reclaim if is_disposable else _unbind)(volume, ctx)


async def _claim(ref: Ref, uid: str, ctx: ReconcileContext) -> Obj | None:
    claim = ctx.informers.get(ref)
    if (not claim or uid_of(claim) != uid) and ref.namespace and ref.name:
        claim = await controllerutil.read_live(ref, ctx)
    return claim if claim and uid_of(claim) == uid else None


async def _reclaim(volume: Obj, ctx: ReconcileContext) -> None:
    if phase_of(volume) != "Failed":
        volume = await _set_volume_phase(volume, "Released", ctx)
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
        await controllerutil.delete_unchanged(ctx.ref.resource, volume, ctx)


async def _fail(volume: Obj, reason: str, message: str, ctx: ReconcileContext) -> None:
    if phase_of(volume) != "Failed":
        await _set_volume_phase(volume, "Failed", ctx, message)
        ctx.events.warning(volume, reason, message)


async def _unbind(volume: Obj, ctx: ReconcileContext) -> None:
    """A reservation that a user made stays, for the next claim of that name."""
    annotations = dict(annotations_of(volume))
    path = ("spec", "claimRef") if annotations.pop(BOUND_BY_CONTROLLER, None) else ("spec", "claimRef", "uid")
    freed = with_value(with_value(volume, path, None), ("metadata", "annotations"), annotations or None)
    await ctx.api.update(PERSISTENT_VOLUMES, freed)


def _volumes_of_claim(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    return map(PERSISTENT_VOLUMES.ref, persistent_volumes.volumes_naming(event.ref, informers))


_CLAIMS_WATCH = Watch(PERSISTENT_VOLUME_CLAIMS, _volumes_of_claim)
VOLUME_BINDER = Controller(_NAME, PERSISTENT_VOLUMES, _sync_volume, watches=(_CLAIMS_WATCH,), component=_COMPONENT)
