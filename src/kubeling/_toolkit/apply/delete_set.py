"""Deletes a whole ApplySet: its members between their deletion hooks, then its history, and then its parent."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace

from kubeling._apimachinery.api import Propagation
from kubeling._apimachinery.errors import not_found, raise_all
from kubeling._toolkit.apply.applier import Applier
from kubeling._toolkit.apply.applyset import ApplySetRecord
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.apply.hook_runner import HookRunner
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.apply.prune import Pruning, release_member
from kubeling._toolkit.apply.resolve import declare, read_live, without_hooks
from kubeling._toolkit.apply.steps import hook_steps
from kubeling._toolkit.changes import Change
from kubeling._toolkit.delete.options import DeleteOptions
from kubeling._toolkit.errors import WaitFailedError, WaitTimeoutError, with_remark
from kubeling._toolkit.history.content import Content
from kubeling._toolkit.history.history import Entry, History, Status
from kubeling._toolkit.hooks import Action, Stage
from kubeling._toolkit.manifests.read import Manifest
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.wait import wait_for
from kubeling._util.concurrency import for_each


async def delete_set(
    op: OperationContext,
    name: str,
    how: DeleteOptions,
    *,
    take_over: bool = False,
    no_hooks: bool = False,
    known: dict[int, Content | None] | None = None,
) -> list[Change]:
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
    history = History(op, lock, dict(known or {}))
    hooks = await _deletion_hooks(history, ApplyOptions(take_over=take_over, deletion=how), no_hooks=no_hooks)
    refs = [item.ref for item in hooks.applier.declared]
    needed = ApplySetRecord.covering(refs, [hooks.applier.how.field_manager] if refs else [])
    async with contextlib.nullcontext() if how.dry_run else lock.held(needed):
        history.reread()
        pruning = Pruning(op, lock, lock.record, how, take_over=take_over, deletes_parent=True)
        changes = await _SetDeletion(history, hooks, pruning).run()
        if not how.dry_run and pruning.keeps_data:
            await lock.release(ApplySetRecord())
        elif not how.dry_run:
            await for_each(pruning.kept_members, lambda member: release_member(op, member))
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


@dataclass
class _SetDeletion:
    """The steps up to the deletion of the parent.

    The history's last entry says how far an earlier attempt came: it is added once the hooks before the deletion have
    succeeded, and finished once those after it have. A hook could not run again without the members that it uses.
    """

    history: History
    hooks: HookRunner
    pruning: Pruning

    async def run(self) -> list[Change]:
        changes = []
        if not _deletion_status(self.history):
            changes += await self._run_hooks(Stage.PRE)
            if self.history.entries and not self.pruning.how.dry_run:
                await self.history.add(Entry(action=Action.DELETE, status=Status.PENDING))
        if hook_steps(self.hooks.applier.declared, Stage.POST, [Action.DELETE]):
            self.pruning.how = replace(self.pruning.how, wait=True)
        self.pruning.before_holders = self._after_members
        return changes + await self.pruning.run()

    async def _after_members(self) -> list[Change]:
        """This comes before Namespaces and CRDs go, since hooks and the history may be in them."""
        changes = await self._run_hooks(Stage.POST)
        if not self.pruning.how.dry_run:
            changes += await self.hooks.remove_all()
            if self.history.entries:
                self.history.end(Status.DELETED)
                await self.history.lock.renew()
            if not self.pruning.keeps_data:
                await self.history.delete_contents()
        return changes

    async def _run_hooks(self, stage: Stage) -> list[Change]:
        self.hooks = HookRunner(self.hooks.applier)
        try:
            changes = await self.hooks.run(hook_steps(self.hooks.applier.declared, stage, [Action.DELETE]))
        except (WaitFailedError, WaitTimeoutError) as error:
            raise with_remark(error, "To delete the set without its hooks, pass --no-hooks.") from None
        return changes + await self.hooks.clean_up()


def _deletion_status(history: History) -> Status | None:
    return history.last.status if history.last and history.last.action is Action.DELETE else None


async def _deletion_hooks(history: History, how: ApplyOptions, *, no_hooks: bool) -> HookRunner:
    """The hooks of the last revision that succeeded, or else of the last of all."""
    op, lock, declared = history.op, history.lock, []
    entry = history.deployed or history.last_applied
    if entry and not no_hooks and _deletion_status(history) is not Status.DELETED:
        how = replace(how, field_manager=entry.field_manager or how.field_manager)
        if content := await history.content(entry):
            stored = [Manifest(obj, f"revision {entry.revision}") for obj in content.whole(content.hooks)]
            manifests, _ = without_hooks(stored, [Action.DELETE])
            declared = await declare(op, manifests) if manifests else []
        elif entry.secret:
            op.report("warning", lock.ref, f"revision {entry.revision} cannot be read, so no deletion hook is run")
    hooks = HookRunner(Applier(op, how, lock, declared, await read_live(op, declared)))
    raise_all([error for item in declared if (error := hooks.objection(item))])
    return hooks
