"""Deletes objects in the reverse of the order in which they are applied."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.errors import NotFoundError, not_found, raise_all
from kubeling._apimachinery.objects import is_terminating
from kubeling._toolkit.changes import Change
from kubeling._toolkit.delete.options import DeleteOptions
from kubeling._toolkit.delete.own_access import delete_at_once, own_access, without_rights
from kubeling._toolkit.delete.safeguards import Safeguards
from kubeling._toolkit.delete.stored_data import STORAGE_KINDS
from kubeling._toolkit.errors import UsageError
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.ordering import in_deletion_order
from kubeling._toolkit.other_tools import Removal, keep_mark
from kubeling._toolkit.resource_builder import Naming, ResolvedTarget, Targets, TargetScope, fetch
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.wait import wait_for
from kubeling._util.concurrency import flatten, for_each


def whole_set(applyset: str | None, targets: Targets | None, scope: TargetScope) -> str:
    if targets is not None or not applyset or not scope.keys() <= TargetScope.__optional_keys__ or any(scope.values()):
        raise UsageError("delete takes either targets or an applyset, which goes whole")
    return applyset


async def delete(op: OperationContext, selections: Sequence[ResolvedTarget], how: DeleteOptions) -> list[Change]:
    found, missing = await fetch(op, selections)
    safeguards = await guarded(op, selections, found, how)
    access = [] if how.dry_run else await own_access(op, [*safeguards.to_delete.values()])
    last = {target.uid for target in flatten(access)}
    changes: list[Change] = []
    for step in in_deletion_order(target for target in found if target.uid not in last):
        if objects := [target for target in step.objects if target.uid in safeguards.to_delete]:
            changes += await delete_together(op, objects, how)
            await safeguards.review_after(objects, has_waited=how.wait and not how.dry_run)
    for group in access:
        changes += await delete_own_access(op, [target for target in group if target.uid in safeguards.to_delete], how)
    changes += safeguards.report_kept()
    if not how.ignore_not_found:
        raise_all([not_found(ref.resource, ref.name) for ref in missing])
    return changes


async def guarded(
    op: OperationContext, selections: Sequence[ResolvedTarget], found: Sequence[ResourceObject], how: DeleteOptions
) -> Safeguards:
    """Decides which of the selected objects are kept. No mark holds against a name, and a claim that is named goes."""
    namings = {selection.ref: selection for selection in sorted(selections, key=lambda it: it.naming is Naming.NAME)}
    declared = [selection.ref for selection in selections if selection.naming is Naming.MANIFEST]
    # The manifests of a whole application do not single out its claims, as those of claims alone do.
    names_storage = all(ref.resource in STORAGE_KINDS for ref in declared)
    safeguards = Safeguards(
        op=op,
        to_delete={target.uid: target for target in found},
        orphan=how.orphans,
        delete_data=how.delete_data,
        removal=Removal.UNINSTALL if declared else None,
        named=frozenset(target.uid for target in found if target.ref in namings and target.ref not in declared),
    )
    for target in found:
        selection = namings.get(target.ref) or ResolvedTarget(target.ref, naming=Naming.SELECTOR)
        if selection.naming is not Naming.NAME and (
            mark := keep_mark(target.object, Removal.UNINSTALL) or selection.keep_mark
        ):
            safeguards.keep(target, f"it is {mark}")
        if selection.naming is Naming.MANIFEST and not names_storage:
            safeguards.keep(target, safeguards.data_reason(target))
    await safeguards.review()
    return safeguards


async def delete_together(op: OperationContext, objects: Sequence[ResourceObject], how: DeleteOptions) -> list[Change]:
    lingering = []

    async def delete_one(found: ResourceObject) -> Change:
        if await _delete_same_object(op, found, how):
            lingering.append(found)
        return op.report("deleted", found.ref, before=found.object)

    changes = await for_each(objects, delete_one)
    if how.wait and not how.dry_run:
        await wait_for(op, lingering, conditions.deleted)
    return changes


async def delete_own_access(
    op: OperationContext, group: Sequence[ResourceObject], how: DeleteOptions, action: str = "deleted"
) -> list[Change]:
    """Deletes a group of the objects that the caller's rights rest on, and waits for as long as those rights last."""
    if not group:
        return []
    await delete_at_once(op, group, lambda found: _delete_same_object(op, found, how), orphan=how.orphans)
    changes = [op.report(action, found.ref, before=found.object) for found in group]
    if how.wait:
        with without_rights():
            await wait_for(op, group, conditions.deleted)
    return changes


async def send_delete(
    op: OperationContext, found: ResourceObject, preconditions: Preconditions, how: DeleteOptions
) -> bool:
    """Sends one deletion. Returns true if the object may still exist."""
    if how.dry_run == "client" or (is_terminating(found.object) and found.resource.kind == "Namespace"):
        return True
    answer = await op.api.delete(
        found.ref, preconditions, propagation=how.propagation, grace_seconds=how.grace_period, dry_run=bool(how.dry_run)
    )
    return answer.get("kind") != "Status"


async def _delete_same_object(op: OperationContext, found: ResourceObject, how: DeleteOptions) -> bool:
    with contextlib.suppress(NotFoundError):
        return await op.retrying(found, lambda live: send_delete(op, found, Preconditions.same_object(live), how))
    return False
