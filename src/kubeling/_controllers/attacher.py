"""A simulated attacher for every storage driver (CSI's external-attacher): it attaches and detaches at once."""

from __future__ import annotations

import contextlib

from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, dig, finalizers_of, is_terminating
from kubeling._apimachinery.resources import VOLUME_ATTACHMENTS
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._controllers.util.controllerutil import remove_finalizer, write_status
from kubeling._controllers.util.volume_attachments import is_controllers


async def _sync_attachment(attachment: Obj, ctx: ReconcileContext) -> None:
    if not is_controllers(attachment):
        return
    with contextlib.suppress(NotFoundError):
        if is_terminating(attachment):
            # A plan's copy of a real cluster has the real attacher's finalizer, and its errors.
            if own := [name for name in finalizers_of(attachment) if name.startswith("external-attacher/")]:
                await remove_finalizer(VOLUME_ATTACHMENTS, attachment, own[0], ctx)
        elif not dig(attachment, "status", "attached") and not dig(attachment, "status", "attachError"):
            await write_status(attachment, {"attached": True}, ctx)


ATTACHER = Controller("attacher", VOLUME_ATTACHMENTS, _sync_attachment, field_manager="csi-attacher")
