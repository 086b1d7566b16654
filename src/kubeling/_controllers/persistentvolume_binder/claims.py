"""Binds each claim to a volume, and notices when that volume is lost (syncClaim).

A binding is written to the volume first. That write decides between competing claims, and the rest can be repeated.
"""

from __future__ import annotations

from kubeling._apimachinery.errors import not_found
from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited, name_of, uid_of, with_metadata
from kubeling._apimachinery.resources import (
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    Ref,
    Resource,
)
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._controllers.persistentvolume_binder.volumes import BINDER, BINDER_COMPONENT, set_volume_phase
from kubeling._controllers.util.controllerutil import object_reference, patch_metadata, read_live, write_status
from kubeling._controllers.util.persistent_volumes import (
    BIND_COMPLETED,
    BOUND_BY_CONTROLLER,
    CLAIM_USERS_WATCH,
    NO_PROVISIONER,
    VOLUME_AND_CLASS_WATCHES,
    class_of,
    is_reserved_for,
    users_of,
    volume_for,
    volume_mismatch,
    waits_for_consumer,
)
from kubeling._helpers.pods import is_finished, node_of, phase_of
from kubeling._helpers.storage_class import default_class, has_unset_class, storage_class_of

_PROVISIONER_ANNOTATIONS = ("volume.beta.kubernetes.io/storage-provisioner", "volume.kubernetes.io/storage-provisioner")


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
    if "claimRef" in volume["spec"] and not is_reserved_for(volume, claim):
        ctx.events.warning(claim, "FailedBinding", f"volume {quote(name)} already bound to a different claim.")
    elif "claimRef" not in volume["spec"] and (problem := volume_mismatch(volume, claim)):
        ctx.events.warning(claim, "VolumeMismatch", f"Cannot bind to requested volume {quote(name)}: {problem}")
    else:
        await _bind(claim, volume, ctx)


async def _sync_bound_claim(claim: Obj, name: str, ctx: ReconcileContext) -> None:
    def is_bound_to_claim(volume: Obj | None) -> bool:
        return volume is not None and dig(volume, "spec", "claimRef", "uid", default=uid_of(claim)) == uid_of(claim)

    volume = ctx.informers[PERSISTENT_VOLUMES].get("", name)
    if name and not is_bound_to_claim(volume):
        volume = await read_live(Ref(PERSISTENT_VOLUMES, "", name), ctx)
    if volume and is_bound_to_claim(volume):
        await _bind(claim, volume, ctx)
    elif phase_of(claim) != "Lost":
        cleared = dict.fromkeys(("accessModes", "capacity", "currentVolumeAttributesClassName"))
        lost = edited(claim["status"], phase="Lost", **cleared)
        await write_status(claim, lost, ctx)
        if volume:
            message = "Two claims are bound to the same volume, this one is bound incorrectly"
            ctx.events.warning(claim, "ClaimMisbound", message)
        else:
            what = "its PersistentVolume" if name else "reference to PersistentVolume"
            ctx.events.warning(claim, "ClaimLost", f"Bound claim has lost {what}. Data on the volume is lost!")


async def _bind(claim: Obj, volume: Obj, ctx: ReconcileContext) -> None:
    if dig(volume, "spec", "claimRef", "uid") != uid_of(claim):
        annotated = volume if is_reserved_for(volume, claim) else _annotated(volume, BOUND_BY_CONTROLLER)
        volume = await _update_spec(PERSISTENT_VOLUMES, annotated, ctx, claimRef=object_reference(claim))
    await set_volume_phase(volume, "Bound", ctx)
    if BIND_COMPLETED not in annotations_of(claim):
        annotated = _annotated(claim, BIND_COMPLETED, *([] if "volumeName" in claim["spec"] else [BOUND_BY_CONTROLLER]))
        claim = await _update_spec(PERSISTENT_VOLUME_CLAIMS, annotated, ctx, volumeName=name_of(volume))
    status = {**claim["status"], "phase": "Bound", "accessModes": volume["spec"]["accessModes"]}
    if phase_of(claim) != "Bound":
        # After binding, these fields belong to whatever resizes or modifies the volume.
        attributes = volume["spec"].get("volumeAttributesClassName")
        status = edited(status, capacity=volume["spec"]["capacity"], currentVolumeAttributesClassName=attributes)
    await write_status(claim, status, ctx)


async def _update_spec(resource: Resource, obj: Obj, ctx: ReconcileContext, **fields: object) -> Obj:
    return await ctx.api.update(resource, {**obj, "spec": obj["spec"] | fields})


def _annotated(obj: Obj, *keys: str) -> Obj:
    return with_metadata(obj, annotations={**annotations_of(obj), **dict.fromkeys(keys, "yes")})


async def _wait_for_volume(claim: Obj, ctx: ReconcileContext) -> None:
    """Records an event that says what the claim waits for, and passes it to its class's provisioner."""
    storage_class = class_of(claim, ctx.informers)
    if waits_for_consumer(claim, storage_class):
        users = users_of(claim, ctx.informers)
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
    elif (provisioner := storage_class["provisioner"]) == NO_PROVISIONER:
        ctx.events.warning(claim, "ProvisioningFailed", f"no volume plugin matched name: {provisioner}")
    elif not (wanted := dict.fromkeys(_PROVISIONER_ANNOTATIONS, provisioner)).items() <= annotations_of(claim).items():
        await patch_metadata(PERSISTENT_VOLUME_CLAIMS, claim, ctx, annotations=wanted)
    else:
        message = (
            f"Waiting for a volume to be created either by the external provisioner '{provisioner}' or manually by the "
            "system administrator. If volume creation is delayed, please verify that the provisioner is running and "
            "correctly registered."
        )
        ctx.events.normal(claim, "ExternalProvisioning", message)


CLAIM_BINDER = Controller(
    BINDER,
    PERSISTENT_VOLUME_CLAIMS,
    _sync_claim,
    watches=(*VOLUME_AND_CLASS_WATCHES, CLAIM_USERS_WATCH),
    reads=(NODES,),
    # Concurrent claims would all choose the same volume.
    workers=1,
    component=BINDER_COMPONENT,
)
