"""Sends declared objects to the server, in phases, as members of a set or by themselves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from kubeling._apimachinery.api import PatchType
from kubeling._apimachinery.errors import (
    ApiError,
    ForbiddenError,
    InvalidError,
    raise_all,
)
from kubeling._apimachinery.objects import Obj, generation_of, version_of
from kubeling._apimachinery.resources import NAMESPACES, Ref
from kubeling._toolkit.apply.applyset import ApplySetRecord
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.apply.helm_releases import leave_releases
from kubeling._toolkit.apply.new_kinds import until_any_served, until_served
from kubeling._toolkit.apply.object_apply import UNDECLARED_FIELD
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.apply.prune import Pruning
from kubeling._toolkit.apply.refusals import refusal
from kubeling._toolkit.apply.resolve import Declared, declare, read_live
from kubeling._toolkit.apply.sender import Sender, Sent
from kubeling._toolkit.apply.service_addresses import is_allocated
from kubeling._toolkit.changes import Change
from kubeling._toolkit.errors import RefusedError
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.ordering import ApplyPhase, in_phases
from kubeling._toolkit.other_tools import managing_tools
from kubeling._toolkit.rest_mapper import definition_of
from kubeling._toolkit.wait.wait import wait_for_applied
from kubeling._util.concurrency import for_each


@dataclass
class Applier:
    """One apply of all the declared objects."""

    op: OperationContext
    how: ApplyOptions
    lock: ApplySetLock | None
    declared: Sequence[Declared]
    # The declared objects as they were before the run, and as it has left them.
    live: dict[Ref, Obj]
    applied: dict[Ref, ResourceObject] = field(default_factory=dict)
    # What the dry runs before the first write have shown.
    checked: dict[Ref, Sent] = field(default_factory=dict)
    sender: Sender = field(init=False)
    _unchanged: dict[Ref, Sent] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.sender = Sender(self.op, self.how, self.lock, self.live)

    async def require_consent(self, lock: ApplySetLock) -> tuple[int, int] | None:
        """Returns how many members the set has before the run, and how many of them are declared."""
        if lock.parent is None or self.how.confirm_prune is True:
            return None
        # A rollout may end at any moment, and the refusal must not come after the writes.
        preview = self.pruning_preview(lock, awaits_rollout=True)
        await preview.require_consent()
        return preview.member_counts

    def pruning_preview(self, lock: ApplySetLock, *, awaits_rollout: bool) -> Pruning:
        """The prune as far as it can be told before the apply."""
        existing = [ResourceObject(ref.resource, live) for ref, live in self.live.items()]
        return replace(
            self.pruning(lock, ApplySetRecord()),
            op=replace(self.op, progress=lambda _: None),
            # Only the owners of these objects matter here, since what they refer to is about to change.
            applied=[ResourceObject(resource, {"metadata": live["metadata"]}) for resource, live in existing],
            awaits_rollout=awaits_rollout,
        )

    async def create_parent_namespace(self, lock: ApplySetLock) -> None:
        """Makes the parent's namespace, if the input declares it. It gets its label once the parent records it."""
        home = Ref(NAMESPACES, "", lock.ref.namespace)
        for item in self.declared:
            if item.ref == home and home not in self.live:
                await self.op.api.patch(home, item.object, PatchType.APPLY, options=self.sender.options)

    async def apply_all(self) -> list[Change]:
        dry_run, changes = self.how.deletion.dry_run, []
        for phase, items in in_phases(item for item in self.declared if dry_run or not item.awaited).items():
            changes += await self._apply_together(items)
            if phase is ApplyPhase.DEFINITIONS and not dry_run:
                await until_served(self.op, [self.applied[item.ref] for item in items])
        if not dry_run:
            changes += await self._apply_awaited()
        if self.how.deletion.wait and not dry_run:
            await wait_for_applied(self.op, [*self.applied.values()])
        return changes

    def pruning(self, lock: ApplySetLock, needed: ApplySetRecord) -> Pruning:
        how = self.how
        return Pruning(
            self.op,
            lock,
            lock.record.plus(needed),
            how.deletion,
            declared=[ResourceObject(item.ref.resource, item.object) for item in self.declared],
            applied=[*self.applied.values()],
            consent=how.confirm_prune,
            take_over=how.take_over,
            awaits_rollout=bool(how.deletion.dry_run and how.deletion.wait),
        )

    async def _apply_together(self, items: Sequence[Declared]) -> list[Change]:
        if not self.how.deletion.dry_run:
            if self.how.take_over:
                await self._take_from_helm(items)
            await self._find_unchanged(items)
        return await for_each(items, self._apply)

    async def _find_unchanged(self, items: Sequence[Declared]) -> None:
        """Notes those that need no write: the dry run would change nothing, and they are still as it found them."""
        idle = [item for item in items if (sent := self.checked.get(item.ref)) and self.sender.is_idle(item, sent)]
        for ref, live in (await read_live(self.op.sweeping(), idle)).items():
            if version_of(live) == version_of(self.checked[ref].after):
                self._unchanged[ref] = self.checked[ref]

    async def _take_from_helm(self, items: Sequence[Declared]) -> None:
        """Removes objects from their releases once a dry run has shown that they can be taken over."""
        existing = [item for item in items if item.ref in self.live]
        taken = [item for item in existing if any(managing_tools(self.live[item.ref], self.sender.appliers))]
        await for_each(taken, partial(self._send, self.sender.dry_run()))
        await leave_releases(self.op, [ResourceObject(item.ref.resource, self.live[item.ref]) for item in taken])

    async def _apply_awaited(self) -> list[Change]:
        """Applies the objects of each kind as soon as it is served, since one may lead to the next."""
        changes = []
        while awaited := [item for item in self.declared if item.awaited]:
            ready = await until_any_served(self.op, awaited)
            quiet = replace(self.op, progress=lambda _: None)
            items = await declare(quiet, [item.awaited for item in ready if item.awaited])
            self.declared = [*(item for item in self.declared if item not in ready), *items]
            self.live |= await read_live(self.op, items)
            raise_all([error for item in items if (error := self.sender.objection(item, self.live.get(item.ref)))])
            changes += await for_each(items, self._apply)
        return changes

    async def _apply(self, item: Declared) -> Change:
        if not self.how.deletion.dry_run:
            sent = self._unchanged.pop(item.ref, None) or await self._send(self.sender, item)
        else:
            sent = self.checked.get(item.ref) or self.sender.unchecked(item, self.live.get(item.ref))
        if sent.before or sent.is_checked:
            self.applied[item.ref] = ResourceObject(item.ref.resource, sent.after)
        return self.op.report(sent.action, item.ref, sent.note, before=sent.before, after=sent.after)

    async def _send(self, sender: Sender, item: Declared) -> Sent:
        checked = self.checked.get(item.ref)

        def is_transient(error: ApiError) -> bool:
            """A server learns of a new schema, right or account a moment after it has stored it."""
            may_lag = isinstance(error, ForbiddenError) or is_allocated(error)
            return self._may_be_old_schema(item, error) or bool(checked and not checked.is_checked and may_lag)

        # The dry run has brought the server's warnings already.
        sender = replace(sender, op=self.op.sweeping()) if checked and checked.is_checked else sender
        try:
            sent = await sender.send(item, self.live.get(item.ref), is_transient)
        except (ApiError, RefusedError) as error:
            raise refusal(item, error) from None
        if objection := sender.objection(item, sent.after):
            raise objection
        return sent

    def _may_be_old_schema(self, item: Declared, error: ApiError) -> bool:
        definition = definition_of(item.ref.resource)
        if definition not in self.live or definition not in self.applied:
            return False
        has_changed = generation_of(self.live[definition]) != generation_of(self.applied[definition].object)
        return has_changed and (isinstance(error, InvalidError) or UNDECLARED_FIELD in error.message)
