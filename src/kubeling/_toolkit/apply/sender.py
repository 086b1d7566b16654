"""Sends one declared object to the server, for real or as a dry run."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from http import HTTPStatus
from typing import NamedTuple, Self

from kubeling._apimachinery.api import PatchType, WriteOptions
from kubeling._apimachinery.errors import ApiError, ConflictError, ForbiddenError, InvalidError
from kubeling._apimachinery.objects import Obj, annotations_of, is_terminating, labels_of, same, version_of, with_value
from kubeling._apimachinery.resources import Ref
from kubeling._toolkit import managed_fields
from kubeling._toolkit.apply import checks
from kubeling._toolkit.apply.applyset import EPOCH, PART_OF
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.apply.immutable_fields import changed_fields
from kubeling._toolkit.apply.object_apply import ObjectApply, conflicting_managers
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.apply.prune_plan import identity
from kubeling._toolkit.apply.refusals import are_immutable, immutable_refusal
from kubeling._toolkit.apply.replacement import Replacement
from kubeling._toolkit.apply.resolve import Declared
from kubeling._toolkit.changes import essence, target_of
from kubeling._toolkit.errors import RefusedError
from kubeling._toolkit.operation import MOST_CONFLICTS, OperationContext, ResourceObject
from kubeling._toolkit.other_tools import REPLACE, asks_for_replacement, managing_tools
from kubeling._toolkit.rest_mapper import is_builtin_group
from kubeling._util.concurrency import flatten

REPLACED = "replaced"
# A server takes up a CRD's new schema a moment after it has stored it, and gives no sign when it has.
_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8)


class Sent(NamedTuple):
    """What became of an object, or would. Unless it `is_checked`, the server has not been able to tell."""

    action: str
    before: Obj | None
    after: Obj
    note: str = ""
    is_checked: bool = True
    # The body of a dry run that a write of the same body would add nothing to.
    idle_body: Obj | None = None


@dataclass(frozen=True)
class Sender:
    """The way in which one run sends its objects. `live` has them all, as they were before it."""

    op: OperationContext
    how: ApplyOptions
    lock: ApplySetLock | None
    live: Mapping[Ref, Obj]
    # The identities of the objects that were named for replacement.
    to_replace: Set[tuple[str, str, str]] = frozenset()

    @property
    def appliers(self) -> set[str]:
        return {self.how.field_manager, *(self.lock.record.appliers if self.lock else ())}

    @cached_property
    def options(self) -> WriteOptions:
        return WriteOptions(
            dry_run=bool(self.how.deletion.dry_run),
            field_manager=self.how.field_manager,
            field_validation="Strict",
            force=self.how.force_conflicts,
        )

    def dry_run(self) -> Self:
        return replace(self, how=replace(self.how, deletion=replace(self.how.deletion, dry_run="server")))

    def objection(self, item: Declared, live: Obj | None) -> RefusedError | None:
        minds_other_tools = live and self.lock and not self.how.take_over
        # A run that was killed may have left the object halfway through its replacement.
        is_replaced = bool(live and is_terminating(live) and self._may_replace(item))
        is_replaced = is_replaced and not self._replacement(item, live or {}).evident_obstacle
        appliers = self.appliers if minds_other_tools else None
        return checks.objection(item, live, self.lock, appliers, awaits_deletion=is_replaced)

    def unchecked(self, item: Declared, live: Obj | None, note: str = "") -> Sent:
        """The result as far as it can be told without the server."""
        after = self._object_apply(item, live).unchecked_result() if live else self.body(item, None)
        return Sent("configured" if live else "created", live, after, note, is_checked=False)

    def is_idle(self, item: Declared, checked: Sent) -> bool:
        """Whether the dry run changed nothing, and the set's epoch has not changed since."""
        return checked.idle_body is not None and checked.idle_body == self.body(item, checked.before)

    async def send(
        self, item: Declared, live: Obj | None, is_transient: Callable[[ApiError], bool] = lambda _: False
    ) -> Sent:
        """A dry run is repeated if someone else's write came between it and the read."""
        pauses = list(_PAUSES)
        for _ in range(MOST_CONFLICTS):
            try:
                sent = await self._send(item, live)
                if not (self.how.deletion.dry_run and live) or version_of(sent.after) == version_of(live):
                    return sent
            except ConflictError as error:
                if conflicting_managers(error) or version_of(item.object):
                    raise
            except ApiError as error:
                # A busy server may run out of time on a large CRD, which says nothing against it.
                if not pauses or not (error.code == HTTPStatus.GATEWAY_TIMEOUT or is_transient(error)):
                    raise
                await asyncio.sleep(pauses.pop(0))
            live = await self.op.find(item.ref)
            if objection := self.objection(item, live):
                raise objection
        return await self._send(item, live)

    async def require_absent(self, item: Declared) -> None:
        """For an object that only the run's own grants allow it to read. One that exists has missed every check."""
        for pause in _PAUSES:
            with contextlib.suppress(ForbiddenError):
                await self.op.find(item.ref)
                break
            await asyncio.sleep(pause)
        if await self.op.find(item.ref):
            raise RefusedError("it exists, and only this run has given you the right to read it: run it again")

    async def _send(self, item: Declared, live: Obj | None) -> Sent:
        if self.lock:
            self.lock.check()
        if live is None:
            body = self.body(item, None)
            return Sent("created", None, await self.op.api.patch(item.ref, body, PatchType.APPLY, options=self.options))
        if is_terminating(live):
            return await self._replace(item, live, "it was being deleted")
        # The object may have been read before its new version was served.
        is_converted = live["apiVersion"] == item.ref.resource.api_version
        apply = self._object_apply(item, live if is_converted else await self.op.api.get(item.ref))
        try:
            after = await apply.run()
        except InvalidError as error:
            if not (fields := changed_fields(error, apply.live, apply.unchecked_result())):
                raise
            if not self._may_replace(item):
                raise immutable_refusal(error, fields, self._remedy(item, apply.live)) from None
            return await self._replace(item, apply.live, are_immutable(fields))
        if same(live, after) and apply.is_one_write:
            return Sent("unchanged", live, after, idle_body=apply.manifest)
        return Sent("unchanged" if same(essence(live), essence(after)) else "configured", live, after)

    def _may_replace(self, item: Declared) -> bool:
        """Only its operator knows what goes with a custom object, so a request for the whole run leaves those out."""
        asked = self.how.replace
        is_covered = asked is True and is_builtin_group(item.ref.resource.group)
        return is_covered or identity(item.ref) in self.to_replace or asks_for_replacement(item.object)

    def _remedy(self, item: Declared, live: Obj) -> str:
        replacement = self._replacement(item, live)
        if obstacle := replacement.evident_obstacle:
            return f", and it cannot be replaced, since {obstacle}"
        keeping = ", keeping its pods and claims" if replacement.keeps_pods else ""
        ways = f'pass --replace={target_of(item.ref)}, or annotate it {REPLACE}: "true"'
        return f": to delete it and create it again{keeping}, {ways}"

    async def _replace(self, item: Declared, live: Obj, why: str) -> Sent:
        replacement = self._replacement(item, live)
        staying = [ResourceObject(ref.resource, obj) for ref, obj in self.live.items()]
        if self.lock and self.lock.parent:
            staying.append(ResourceObject(self.lock.ref.resource, self.lock.parent))
        if not is_terminating(live) and (obstacle := await replacement.obstacle(staying)):
            raise RefusedError(f"{why}, and it cannot be replaced, since {obstacle}")
        after = await replacement.check()
        if not self.how.deletion.dry_run:
            if self.lock:
                await self.lock.confirm()
            after = await replacement.run()
        return Sent(REPLACED, live, after, f"{why}{replacement.consequence}")

    def _replacement(self, item: Declared, live: Obj) -> Replacement:
        apply = self._object_apply(item, live)
        return Replacement(self.op, item.ref, live, apply.manifest, apply.unchecked_result(), self.options)

    def _object_apply(self, item: Declared, live: Obj) -> ObjectApply:
        tools = list(managing_tools(live, self.appliers))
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
            self.body(item, live),
            live,
            self.options,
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

    def body(self, item: Declared, live: Obj | None) -> Obj:
        if self.lock:
            member_of, epoch = self.lock.id, self.lock.epoch
        elif live and self.how.field_manager in managed_fields.appliers_of(live, "metadata", "labels", PART_OF):
            # Applying one member by itself must not take it out of its set.
            member_of, epoch = labels_of(live)[PART_OF], annotations_of(live).get(EPOCH, "")
        else:
            return item.object
        body = with_value(item.object, ("metadata", "labels", PART_OF), member_of)
        return with_value(body, ("metadata", "annotations", EPOCH), epoch or None)
