"""Sends declared objects to the server, in phases, as members of a set or by themselves."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial

from kubeling._apimachinery.api import PatchType
from kubeling._apimachinery.errors import (
    ApiError,
    ForbiddenError,
    InvalidError,
    NotFoundError,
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
from kubeling._toolkit.wait.failure_logs import showing_logs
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
    # Why some of the declared objects could not be read.
    unreadable: dict[Ref, ApiError] = field(default_factory=dict)
    # What to say of an object when it is applied, such as that it is a hook.
    notes: dict[Ref, str] = field(default_factory=dict)
    # In a rollback, the identities of the only objects that may be pruned.
    prunable: Set[tuple[str, str, str]] | None = None
    sender: Sender = field(init=False)
    # Where the objects of kinds that were not served at first have turned out to belong.
    _resolved: dict[Ref, Ref] = field(default_factory=dict)
    _unchanged: dict[Ref, Sent] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.sender = Sender(self.op, self.how, self.lock, self.live)

    async def read_live(self) -> None:
        self.live.update(await read_live(self.op, self.declared, self.unreadable))

    async def require_consent(self, lock: ApplySetLock) -> tuple[int, int] | None:
        """Returns how many members the set has before the run, and how many of them are declared."""
        if lock.parent is None or self.how.confirm_prune is True or self.prunable is not None:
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

    async def apply_items(self, items: Sequence[Declared]) -> list[Change]:
        dry_run, changes = self.how.deletion.dry_run, []
        for phase, alike in in_phases(item for item in items if dry_run or not item.awaited).items():
            changes += await self._apply_together(alike)
            if phase is ApplyPhase.DEFINITIONS and not dry_run:
                await until_served(self.op, [self.applied[item.ref] for item in alike])
        return changes + ([] if dry_run else await self._apply_awaited([item for item in items if item.awaited]))

    def result_of(self, item: Declared) -> ResourceObject | None:
        """The object as the run has applied it."""
        return self.applied.get(self._resolved.get(item.ref, item.ref))

    async def until_ready(self, items: Sequence[Declared]) -> None:
        if not self.how.deletion.dry_run:
            objects = [found for item in items if (found := self.result_of(item))]
            async with showing_logs(self.op, objects):
                await wait_for_applied(self.op, objects)

    async def would_change(self, items: Sequence[Declared]) -> bool:
        """Whether applying them would change an object. A dry run that is refused counts as a change."""
        sender = replace(self.sender, op=self.op.sweeping()).dry_run()

        async def differs(item: Declared) -> bool:
            with contextlib.suppress(ApiError, RefusedError):
                return (await sender.send(item, self.live[item.ref])).action != "unchanged"
            return True

        return any(item.ref not in self.live for item in items) or any(await for_each(items, differs))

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
            only=self.prunable,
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

    async def _apply_awaited(self, awaited: Sequence[Declared]) -> list[Change]:
        """Applies the objects of each kind as soon as it is served, since one may lead to the next."""
        changes = []
        while awaited:
            ready = await until_any_served(self.op, awaited)
            quiet = replace(self.op, progress=lambda _: None)
            items = await declare(quiet, [item.awaited for item in ready if item.awaited])
            awaited = [item for item in awaited if item not in ready]
            self.declared = [*(item for item in self.declared if item not in ready), *items]
            self._resolved |= {guess.ref: item.ref for guess, item in zip(ready, items, strict=False)}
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
        note = "; ".join(filter(None, (self.notes.get(item.ref), sent.note)))
        return self.op.report(sent.action, item.ref, note, before=sent.before, after=sent.after)

    async def _send(self, sender: Sender, item: Declared) -> Sent:
        checked = self.checked.get(item.ref)

        def is_transient(error: ApiError) -> bool:
            """A server learns of a new schema, right or account a moment after it has stored it."""
            may_lag = isinstance(error, ForbiddenError) or is_allocated(error)
            return self._may_be_old_schema(item, error) or bool(checked and not checked.is_checked and may_lag)

        # The dry run has brought the server's warnings already.
        sender = replace(sender, op=self.op.sweeping()) if checked and checked.is_checked else sender
        try:
            if self.unreadable.pop(item.ref, None) and item.ref not in self.live:
                await sender.require_absent(item)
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
        # Discovery may list a new version a moment before its route is served.
        return has_changed and (isinstance(error, InvalidError | NotFoundError) or UNDECLARED_FIELD in error.message)
