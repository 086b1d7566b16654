"""Sends declared objects to the server, in phases, as members of a set or by themselves."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kubeling._apimachinery.api import PatchType, WriteOptions
from kubeling._apimachinery.errors import (
    ApiError,
    ConflictError,
    ForbiddenError,
    InvalidError,
    NotFoundError,
    raise_all,
)
from kubeling._apimachinery.objects import Obj, annotations_of, generation_of, labels_of, same, version_of, with_value
from kubeling._apimachinery.resources import NAMESPACES, STATEFUL_SETS, Ref
from kubeling._toolkit import managed_fields
from kubeling._toolkit.apply import checks
from kubeling._toolkit.apply.applyset import EPOCH, PART_OF, ApplySetRecord
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.apply.helm_releases import leave_releases
from kubeling._toolkit.apply.new_kinds import until_any_served, until_served
from kubeling._toolkit.apply.object_apply import UNDECLARED_FIELD, ObjectApply, conflicting_managers
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.apply.prune import Pruning
from kubeling._toolkit.apply.resolve import Declared, declare, read_live
from kubeling._toolkit.changes import Change, describe, essence
from kubeling._toolkit.delete.stored_data import scale_down_refusal
from kubeling._toolkit.errors import RefusedError, reworded
from kubeling._toolkit.operation import MOST_CONFLICTS, OperationContext, ResourceObject
from kubeling._toolkit.ordering import ApplyPhase, in_phases
from kubeling._toolkit.other_tools import managing_tools
from kubeling._toolkit.rest_mapper import definition_of
from kubeling._toolkit.wait.wait import wait_for_applied
from kubeling._util.concurrency import flatten, for_each

_CONFLICT_ADVICE = "\nRemove these fields from the manifest, or take them with --force-conflicts."
# A server takes up a CRD's new schema a moment after it has stored it, and gives no sign when it has.
_SCHEMA_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8)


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

    def objection(self, item: Declared, live: Obj | None) -> RefusedError | None:
        minds_other_tools = self.lock and not self.how.take_over
        return checks.objection(item, live, self.lock, self._appliers if minds_other_tools else None)

    async def check_scale_downs(self) -> None:
        for item in self.declared:
            if item.ref.resource == STATEFUL_SETS and (live := self.live.get(item.ref)):
                after = self._object_apply(item, live).unchecked_result()
                if refusal := await scale_down_refusal(self.op, ResourceObject(STATEFUL_SETS, live), after):
                    if not self.how.deletion.dry_run:
                        raise refusal
                    self.op.report("warning", item.ref, f"a real run is refused: {refusal}")

    async def require_consent(self, lock: ApplySetLock) -> tuple[int, int] | None:
        """Returns how many members the set has before the run, and how many of them are declared."""
        if lock.parent is None or self.how.confirm_prune is True:
            return None
        existing = [ResourceObject(ref.resource, live) for ref, live in self.live.items()]
        preview = replace(
            self.pruning(lock, ApplySetRecord()),
            op=replace(self.op, progress=lambda _: None),
            # Only the owners of these objects matter here, since what they refer to is about to change.
            applied=[ResourceObject(resource, {"metadata": live["metadata"]}) for resource, live in existing],
            # A rollout may end at any moment, and the refusal must not come after the writes.
            awaits_rollout=True,
        )
        await preview.require_consent()
        return preview.member_counts

    async def create_parent_namespace(self, lock: ApplySetLock) -> None:
        """Makes the parent's namespace, if the input declares it. It gets its label once the parent records it."""
        home = Ref(NAMESPACES, "", lock.ref.namespace)
        for item in self.declared:
            if item.ref == home and home not in self.live:
                await self.op.api.patch(home, item.object, PatchType.APPLY, options=self._options)

    async def apply_all(self) -> list[Change]:
        dry_run, changes = self.how.deletion.dry_run, []
        for phase, items in in_phases(item for item in self.declared if dry_run or not item.awaited).items():
            if self.how.take_over and not dry_run:
                await self._take_from_helm(items)
            changes += await for_each(items, self._apply)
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

    @property
    def _appliers(self) -> set[str]:
        return {self.how.field_manager, *(self.lock.record.appliers if self.lock else ())}

    @property
    def _options(self) -> WriteOptions:
        return WriteOptions(
            dry_run=bool(self.how.deletion.dry_run),
            field_manager=self.how.field_manager,
            field_validation="Strict",
            force=self.how.force_conflicts,
        )

    async def _take_from_helm(self, items: Sequence[Declared]) -> None:
        """Removes objects from their releases once a dry run has shown that they can be taken over."""
        existing = [item for item in items if item.ref in self.live]
        taken = [item for item in existing if any(managing_tools(self.live[item.ref], self._appliers))]
        dry_run = replace(self.how, deletion=replace(self.how.deletion, dry_run="server"))
        quiet = replace(self.op, progress=lambda _: None)
        await for_each(taken, replace(self, op=quiet, how=dry_run, applied=dict(self.applied))._apply)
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
            raise_all([error for item in items if (error := self.objection(item, self.live.get(item.ref)))])
            changes += await for_each(items, self._apply)
        return changes

    async def _apply(self, item: Declared) -> Change:
        before = self.live.get(item.ref)
        if (note := self._why_unsendable(item)) or self.how.deletion.dry_run == "client":
            return self._report_unchecked(item, before, note)
        try:
            before, after = await self._send_fresh(item, before)
        except ApiError as error:
            if note := self._why_uncheckable(item, error):
                return self._report_unchecked(item, before, note)
            advice = _CONFLICT_ADVICE if conflicting_managers(error) else ""
            raise reworded(error, f"{item.origin}: {describe(item.ref)}: {error}{advice}") from None
        if objection := self.objection(item, after):
            raise objection
        self.applied[item.ref] = ResourceObject(item.ref.resource, after)
        action = "created" if before is None else "unchanged" if same(essence(before), essence(after)) else "configured"
        return self.op.report(action, item.ref, before=before, after=after)

    def _report_unchecked(self, item: Declared, before: Obj | None, note: str) -> Change:
        after = self._object_apply(item, before).unchecked_result() if before else self._body(item, None)
        if before:
            self.applied[item.ref] = ResourceObject(item.ref.resource, after)
        return self.op.report("configured" if before else "created", item.ref, note, before=before, after=after)

    def _why_unsendable(self, item: Declared) -> str:
        """Why a dry run cannot send the object: it has not made the namespace or the CRD that the server needs."""
        if self.how.deletion.dry_run != "server":
            return ""
        if not item.served:
            return "not checked, as its kind is not served yet"
        home = Ref(NAMESPACES, "", item.ref.namespace)
        if home in self.applied and home not in self.live:
            return "not checked, as its namespace does not exist yet"
        return ""

    def _why_uncheckable(self, item: Declared, error: ApiError) -> str:
        """Why a dry run's refusal does not count: it is for the lack of an earlier change, which was not stored."""
        if not self.how.deletion.dry_run:
            return ""
        if self._may_be_old_schema(item, error):
            return "not checked, as its CustomResourceDefinition changes too"
        if isinstance(error, ForbiddenError | NotFoundError):
            message = error.message.lower()
            for ref in self.applied.keys() - self.live.keys():
                kind = ref.resource.kind.lower()
                if f'{kind} "{ref.name}" not found' in message or f"no {kind} with name {ref.name} " in message:
                    return f"not checked, as {describe(ref)} does not exist yet"
        return ""

    def _may_be_old_schema(self, item: Declared, error: ApiError) -> bool:
        definition = definition_of(item.ref.resource)
        if definition not in self.live or definition not in self.applied:
            return False
        has_changed = generation_of(self.live[definition]) != generation_of(self.applied[definition].object)
        return has_changed and (isinstance(error, InvalidError) or UNDECLARED_FIELD in error.message)

    async def _send_fresh(self, item: Declared, live: Obj | None) -> tuple[Obj | None, Obj]:
        """The object before and after. A dry run is repeated if someone else's write came between the two."""
        pauses = list(() if self.how.deletion.dry_run else _SCHEMA_PAUSES)
        for _ in range(MOST_CONFLICTS):
            try:
                after = await self._send(item, live)
                if not (self.how.deletion.dry_run and live) or version_of(after) == version_of(live):
                    return live, after
            except ConflictError as error:
                if conflicting_managers(error) or version_of(item.object):
                    raise
            except ApiError as error:
                if not pauses or not self._may_be_old_schema(item, error):
                    raise
                await asyncio.sleep(pauses.pop(0))
            live = await self.op.find(item.ref)
            if objection := self.objection(item, live):
                raise objection
        return live, await self._send(item, live)

    async def _send(self, item: Declared, live: Obj | None) -> Obj:
        if self.lock:
            self.lock.check()
        if live is None:
            return await self.op.api.patch(item.ref, self._body(item, None), PatchType.APPLY, options=self._options)
        if live["apiVersion"] != item.ref.resource.api_version:
            # The object was read before its new version was served.
            live = await self.op.api.get(item.ref)
        return await self._object_apply(item, live).run()

    def _object_apply(self, item: Declared, live: Obj) -> ObjectApply:
        tools = list(managing_tools(live, self._appliers))
        marks = flatten(tool.marks for tool in tools) if self.how.take_over else []
        inherited = [entry for entry in managed_fields.entries_of(live) if self._is_predecessor(entry, live)]
        if self.how.take_over or not tools:
            inherited += managed_fields.client_side_entries(live)
        for tool in tools if self.how.take_over else ():
            inherited += managed_fields.entries_with(live, "metadata", *tool.marks[0])
        own = (self.how.field_manager, "Apply")
        return ObjectApply(
            self.op.api,
            item.ref,
            self._body(item, live),
            live,
            self._options,
            inherited=[
                entry
                for entry in managed_fields.entries_of(live)
                if entry in inherited and (entry.get("manager"), entry.get("operation")) != own
            ],
            adopted=[("f:metadata", f"f:{section}", f"f:{key}") for section, key in marks],
            # Another set may be adopting the object at this moment.
            is_conditional=bool(self.lock) and PART_OF not in labels_of(live) and not version_of(item.object),
        )

    def _is_predecessor(self, entry: Obj, live: Obj) -> bool:
        """Whether the entry's fields are ours to keep or drop: those of an earlier apply, an undo or a stop."""
        managers = set(managed_fields.KUBECTL_MANAGERS if self.how.take_over else ())
        if self.lock:
            managers |= managed_fields.appliers_of(live, "metadata", "labels", PART_OF) & self.lock.record.appliers
        return managed_fields.is_temporary(entry) or (
            managed_fields.is_apply(entry) and entry.get("manager") in managers
        )

    def _body(self, item: Declared, live: Obj | None) -> Obj:
        if self.lock:
            member_of, epoch = self.lock.id, self.lock.epoch
        elif live and self.how.field_manager in managed_fields.appliers_of(live, "metadata", "labels", PART_OF):
            # Applying one member by itself must not take it out of its set.
            member_of, epoch = labels_of(live)[PART_OF], annotations_of(live).get(EPOCH, "")
        else:
            return item.object
        body = with_value(item.object, ("metadata", "labels", PART_OF), member_of)
        return with_value(body, ("metadata", "annotations", EPOCH), epoch or None)
