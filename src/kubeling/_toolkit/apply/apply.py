"""Server-side apply of many objects, in phases, with pruning."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from kubeling._toolkit.apply import checks, preflight
from kubeling._toolkit.apply.applier import Applier
from kubeling._toolkit.apply.applyset import ApplySetRecord
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.apply.resolve import declare, digest, without_hooks
from kubeling._toolkit.changes import Change
from kubeling._toolkit.delete.own_access import without_rights
from kubeling._toolkit.manifests.read import Manifest
from kubeling._toolkit.operation import OperationContext
from kubeling._toolkit.ordering import in_phases


async def apply(op: OperationContext, manifests: Sequence[Manifest], how: ApplyOptions) -> list[Change]:
    manifests, skipped = without_hooks(manifests)
    changes = await _apply(op, manifests, how) if manifests or not skipped or how.applyset else []
    for change in skipped:
        op.progress(change)
    return changes + skipped


async def _apply(op: OperationContext, manifests: Sequence[Manifest], how: ApplyOptions) -> list[Change]:
    dry_run = how.deletion.dry_run
    declared = await declare(op, manifests, awaits_kinds=how.deletion.wait)
    lock = (
        await ApplySetLock.open(op, how.applyset, digest(declared), take_over=how.take_over) if how.applyset else None
    )
    checks.check_namespace(op, declared, lock.ref if lock else None)
    if lock and not dry_run:
        await lock.wait_until_free()
    run = Applier(op, how, lock, declared, {})
    await preflight.check(run, [*in_phases(declared).values()])
    if not lock:
        return await run.apply_all()
    needed = ApplySetRecord.covering((item.ref for item in declared), [how.field_manager])
    if dry_run:
        changes = await run.apply_all()
        return changes + (await run.pruning(lock, needed).run() if how.prune and lock.parent else [])
    member_counts = await run.require_consent(lock) if how.prune else None
    await run.create_parent_namespace(lock)
    async with lock.held(needed):
        changes = await run.apply_all()
        if not how.prune:
            await lock.release(ApplySetRecord())
            return changes
        pruning = run.pruning(lock, needed)
        changes += await pruning.run(member_counts)
        if pruning.own_access:
            await lock.confirm()
            changes += await pruning.delete_own_access()
        with without_rights() if pruning.own_access else contextlib.nullcontext():
            await lock.release(pruning.obsolete(needed))
    return changes
