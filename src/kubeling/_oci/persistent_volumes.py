"""Where the data of a provisioned PersistentVolume is, and the controller that deletes it with its volume."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import PERSISTENT_VOLUMES, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers, never
from kubeling._controllers.persistentvolume_binder import reclaim_policy
from kubeling._oci.node import filesystem, volumes
from kubeling._oci.node.process import NodeProcess

_DRIVER = "storage.kubeling.dev"
# The controller's one key. No volume has this name.
_DELETED = Ref(PERSISTENT_VOLUMES, "", "*")


def data_folder_of(volume: Obj) -> Path | None:
    """It goes by the volume's handle, so that a new volume with the handle of a retained one has its data."""
    if dig(volume, "spec", "csi", "driver") != _DRIVER:
        return None
    handle = volume["spec"]["csi"]["volumeHandle"]
    is_plain = re.fullmatch("[a-z0-9][a-z0-9.-]{0,99}", handle)
    return volumes.CLAIMS / (handle if is_plain else f"_{hashlib.sha256(handle.encode()).hexdigest()}")


def volume_data_controller(node: NodeProcess) -> Controller:
    """Data goes only when the deletion of its volume is seen, and never because no volume is found for it."""
    doomed: set[Path] = set()

    def note(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        if reclaim_policy(event.latest) == "Delete" and (folder := data_folder_of(event.latest)):
            doomed.add(folder)
            yield _DELETED

    async def delete_data(ctx: ReconcileContext) -> None:
        for folder in list(doomed):
            if folder not in map(data_folder_of, ctx.informers[PERSISTENT_VOLUMES].all()):
                await node.call(filesystem.remove_tree, folder)
            doomed.remove(folder)

    return Controller(
        "volume-data",
        PERSISTENT_VOLUMES,
        lambda _volume, ctx: delete_data(ctx),
        predicate=never,
        reconcile_absent=delete_data,
        watches=(Watch(PERSISTENT_VOLUMES, note, lambda event: event.is_delete),),
    )
