"""Deletes a whole ApplySet: its members, and then its parent."""

from __future__ import annotations

import contextlib

from kubeling._apimachinery.api import Propagation
from kubeling._apimachinery.errors import NotFoundError, not_found
from kubeling._toolkit.apply.applyset import EPOCH, PART_OF, ApplySetRecord
from kubeling._toolkit.apply.applyset_lock import BOOKKEEPING, ApplySetLock
from kubeling._toolkit.apply.prune import Pruning
from kubeling._toolkit.changes import Change
from kubeling._toolkit.delete.options import DeleteOptions
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.wait import wait_for
from kubeling._util.concurrency import for_each


async def delete_set(op: OperationContext, name: str, how: DeleteOptions, *, take_over: bool = False) -> list[Change]:
    """Prunes every member, and deletes the parent once it has released those that are kept.

    While stored data is kept the set stays, so that the same command with `delete_data` can finish the work.
    """
    lock = await ApplySetLock.open(op, name, "deletion", take_over=take_over)
    if lock.parent is None:
        if how.ignore_not_found:
            return []
        raise not_found(lock.ref.resource, lock.ref.name)
    parent = ResourceObject(lock.ref.resource, lock.parent)
    if not how.dry_run:
        await lock.wait_until_free()
    async with contextlib.nullcontext() if how.dry_run else lock.held(ApplySetRecord()):
        pruning = Pruning(op, lock, lock.record, how, take_over=take_over, deletes_parent=True)
        changes = await pruning.run()
        if not how.dry_run and pruning.keeps_data:
            await lock.release(ApplySetRecord())
        elif not how.dry_run:
            await for_each(pruning.kept_members, lambda member: _release(op, member))
            is_needed = await pruning.safeguards.would_take_what_stays(parent)
            await lock.delete_parent(Propagation.ORPHAN if is_needed else how.propagation)
    if pruning.keeps_data:
        note = "it records the members that are kept for their data"
        changes.append(op.report("kept", parent.ref, note, before=parent.object, after=parent.object))
    else:
        if how.wait and not how.dry_run:
            await wait_for(op, [parent], conditions.deleted)
        changes.append(op.report("deleted", parent.ref, before=parent.object))
    return changes + await pruning.delete_own_access()


async def _release(op: OperationContext, member: ResourceObject) -> None:
    patch = {"metadata": {"labels": {PART_OF: None}, "annotations": {EPOCH: None}}}
    with contextlib.suppress(NotFoundError):
        await op.edit(member, lambda _: patch, BOOKKEEPING)
