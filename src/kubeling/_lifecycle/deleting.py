"""Deletes objects in the reverse of the order in which they are applied."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kubeling._core.api import Preconditions, Propagation
from kubeling._core.errors import NotFoundError, not_found
from kubeling._core.objects import is_terminating
from kubeling._lifecycle import conditions
from kubeling._lifecycle.changes import Change
from kubeling._lifecycle.errors import UsageError, raise_all
from kubeling._lifecycle.operation import DryRun, Found, Operation, check_dry_run, for_each
from kubeling._lifecycle.ordering import in_stages
from kubeling._lifecycle.targets import Scope, Selection, Targets, fetch
from kubeling._lifecycle.waiting import wait_for

Cascade = Literal["background", "foreground", "orphan"]


@dataclass(frozen=True, kw_only=True)
class Deletion:
    cascade: Cascade = "background"
    grace_period: int | None = None
    dry_run: DryRun = None
    wait: bool = True
    ignore_not_found: bool = False

    def __post_init__(self) -> None:
        check_dry_run(self.dry_run)
        if self.cascade not in ("background", "foreground", "orphan"):
            raise UsageError(f'cascade must be "background", "foreground" or "orphan", not {self.cascade!r}')
        if self.grace_period is not None and (type(self.grace_period) is not int or self.grace_period < 0):
            raise UsageError(f"the grace period must be whole seconds, 0 or more, not {self.grace_period!r}")

    @property
    def propagation(self) -> Propagation:
        return Propagation(self.cascade.capitalize())


def whole_set(applyset: str | None, targets: Targets | None, scope: Scope) -> str:
    if targets is not None or not applyset or not scope.keys() <= Scope.__optional_keys__ or any(scope.values()):
        raise UsageError("delete takes either targets or an applyset, which goes whole")
    return applyset


async def delete(op: Operation, selections: Sequence[Selection], how: Deletion) -> list[Change]:
    found, missing = await fetch(op, selections)
    changes = []
    for objects in in_stages(found, reverse=True).values():
        changes += await delete_together(op, objects, how)
    if not how.ignore_not_found:
        raise_all([not_found(each.resource, each.name) for each in missing])
    return changes


async def delete_together(op: Operation, objects: Sequence[Found], how: Deletion) -> list[Change]:
    lingering = []

    async def delete_one(found: Found) -> Change:
        with contextlib.suppress(NotFoundError):
            if await op.retrying(found, lambda live: send_delete(op, found, Preconditions.same_object(live), how)):
                lingering.append(found)
        return op.report("deleted", found.ref, before=found.object)

    changes = await for_each(objects, delete_one)
    if how.wait and not how.dry_run:
        await wait_for(op, lingering, conditions.deleted)
    return changes


async def send_delete(op: Operation, found: Found, preconditions: Preconditions, how: Deletion) -> bool:
    """True if the object may still exist."""
    if how.dry_run == "client" or (is_terminating(found.object) and found.resource.kind == "Namespace"):
        return True
    answer = await op.api.delete(
        found.ref, preconditions, propagation=how.propagation, grace_seconds=how.grace_period, dry_run=bool(how.dry_run)
    )
    return answer.get("kind") != "Status"
