"""The PV protection controller: a finalizer keeps a PersistentVolume while it is bound to a claim."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, is_terminating
from kubeling._apimachinery.resources import PERSISTENT_VOLUMES
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._controllers.util.controllerutil import add_finalizer, remove_finalizer
from kubeling._helpers.pods import phase_of

_FINALIZER = "kubernetes.io/pv-protection"


async def _protect_volume(volume: Obj, ctx: ReconcileContext) -> None:
    if not is_terminating(volume):
        await add_finalizer(volume, _FINALIZER, ctx)
    elif phase_of(volume) != "Bound":
        await remove_finalizer(PERSISTENT_VOLUMES, volume, _FINALIZER, ctx)


PV_PROTECTION_CONTROLLER = Controller("pv-protection", PERSISTENT_VOLUMES, _protect_volume)
