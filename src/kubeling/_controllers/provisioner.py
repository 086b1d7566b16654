"""A simulated storage driver for every class: it creates, grows and deletes volumes that have no storage behind them.

It provisions a claim once a pod of the default scheduler uses it, which is when a missing volume would block a
workload. Until then the claim stays pending, so a user's own volume or provisioner can serve it.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj, dig, is_terminating, uid_of, with_value, without_empty
from kubeling._apimachinery.resources import NODES, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.persistentvolume_binder import reclaim_policy
from kubeling._controllers.util.controllerutil import delete_unchanged, object_reference, write_status
from kubeling._controllers.util.persistent_volumes import (
    CLAIM_USERS_WATCH,
    NO_PROVISIONER,
    PROVISIONED_BY,
    SIMULATED_DRIVER,
    VOLUME_AND_CLASS_WATCHES,
    capacity_of,
    class_of,
    request_of,
    reserved_volume,
    users_of,
    waits_for_consumer,
)
from kubeling._controllers.util.volume_matching import is_free, volume_for
from kubeling._helpers.pods import is_active, phase_of
from kubeling._helpers.storage_class import default_class, has_unset_class, storage_class_of


class SimulatedProvisioner:
    """The provisioner, which remembers the claims that it has left to the binder because a free volume matched."""

    def __init__(self) -> None:
        self._left_to_binder: OrderedDict[Ref, None] = OrderedDict()

    def controller(self) -> Controller:
        storage = (PERSISTENT_VOLUMES, PERSISTENT_VOLUME_CLAIMS, STORAGE_CLASSES)
        retries = (Watch(kind, self._claims_with_no_volume, skip_if_empty=self._left_to_binder) for kind in storage)
        return Controller(
            "provisioner",
            PERSISTENT_VOLUME_CLAIMS,
            self.provision,
            watches=(*VOLUME_AND_CLASS_WATCHES, CLAIM_USERS_WATCH, *retries),
            reads=(NODES,),
            field_manager="csi-provisioner",
            component=SIMULATED_DRIVER,
        )

    async def provision(self, claim: Obj, ctx: ReconcileContext, *, at_once: bool = False) -> None:
        if is_terminating(claim):
            return
        volume = ctx.informers[PERSISTENT_VOLUMES].get("", claim["spec"].get("volumeName") or _volume_name(claim))
        if volume and phase_of(claim) == "Bound":
            await _grow(claim, volume, ctx)
        elif volume or "volumeName" in claim["spec"] or not _should_provision(claim, ctx.informers, at_once):
            return
        elif _has_free_volume(claim, ctx.informers):
            self._left_to_binder[ctx.ref] = None
        else:
            await ctx.api.create(PERSISTENT_VOLUMES, _new_volume(claim, class_of(claim, ctx.informers) or {}))
            ctx.events.normal(claim, "ProvisioningSucceeded", f"Successfully provisioned volume {_volume_name(claim)}")

    def _claims_with_no_volume(self, _event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        """It stops at a claim that still has a free volume, since the binder's next write brings another event."""
        while ref := next(iter(self._left_to_binder), None):
            if (claim := informers.get(ref)) and _has_free_volume(claim, informers):
                return
            del self._left_to_binder[ref]
            yield ref


def _has_free_volume(claim: Obj, informers: Informers) -> bool:
    return "volumeName" not in claim["spec"] and is_free(volume_for(claim, informers))


def _should_provision(claim: Obj, informers: Informers, at_once: bool) -> bool:
    # No driver can make a volume to fit a selector.
    if claim["spec"].get("selector") or reserved_volume(claim, informers):
        return False
    users = users_of(claim, informers)
    is_needed = any(is_active(pod) and pod["spec"]["schedulerName"] == "default-scheduler" for pod in users)
    if has_unset_class(claim):
        return is_needed and not default_class(informers[STORAGE_CLASSES].all())
    storage_class = class_of(claim, informers)
    if not storage_class or storage_class["provisioner"] == NO_PROVISIONER or waits_for_consumer(claim, storage_class):
        return False
    return is_needed or at_once or storage_class["provisioner"] == SIMULATED_DRIVER


def _volume_name(claim: Obj) -> str:
    return f"pvc-{uid_of(claim)}"


def _new_volume(claim: Obj, storage_class: Obj) -> Obj:
    wanted, name = claim["spec"], _volume_name(claim)
    spec = without_empty(
        capacity={"storage": wanted["resources"]["requests"]["storage"]},
        csi={"driver": SIMULATED_DRIVER, "volumeHandle": name},
        accessModes=wanted["accessModes"],
        claimRef=object_reference(claim),
        persistentVolumeReclaimPolicy=storage_class.get("reclaimPolicy", "Delete"),
        storageClassName=storage_class_of(claim),
        mountOptions=storage_class.get("mountOptions"),
        volumeMode=wanted["volumeMode"],
        volumeAttributesClassName=wanted.get("volumeAttributesClassName"),
    )
    metadata = {"name": name, "annotations": {PROVISIONED_BY: storage_class.get("provisioner", SIMULATED_DRIVER)}}
    return PERSISTENT_VOLUMES.typed(metadata=metadata, spec=spec)


def _is_simulated(volume: Obj) -> bool:
    return bool(dig(volume, "spec", "csi", "driver") == SIMULATED_DRIVER)


async def _grow(claim: Obj, volume: Obj, ctx: ReconcileContext) -> None:
    """Admission has already checked that the class allows it."""
    if _is_simulated(volume):
        if capacity_of(volume) < request_of(claim):
            grown = with_value(volume, ("spec", "capacity", "storage"), str(request_of(claim)))
            volume = await ctx.api.update(PERSISTENT_VOLUMES, grown)
        await write_status(claim, {**claim["status"], "capacity": volume["spec"]["capacity"]}, ctx)


async def _delete_released(volume: Obj, ctx: ReconcileContext) -> None:
    is_released = phase_of(volume) == "Released" and reclaim_policy(volume) == "Delete" and "claimRef" in volume["spec"]
    if is_released and _is_simulated(volume) and not is_terminating(volume):
        await delete_unchanged(ctx.ref.resource, volume, ctx)


VOLUME_DELETER = Controller("provisioner", PERSISTENT_VOLUMES, _delete_released, field_manager="csi-provisioner")
