"""Server-side apply of many objects, in stages, with pruning."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubeling._core.api import PatchType, WriteOptions
from kubeling._core.errors import ApiError, ConflictError
from kubeling._core.objects import Obj, annotations_of, dig, is_terminating, labels_of, same, version_of, with_value
from kubeling._core.resources import NAMESPACES, Ref
from kubeling._core.text import quote
from kubeling._lifecycle import conditions, ownership
from kubeling._lifecycle.applyset import EPOCH, PART_OF, Record
from kubeling._lifecycle.changes import Change, describe, essence
from kubeling._lifecycle.claim import Claim
from kubeling._lifecycle.declaring import Declared, declare, digest, read_live, resources_defined_by
from kubeling._lifecycle.deleting import Deletion
from kubeling._lifecycle.errors import RefusedError, UsageError, raise_all, reworded
from kubeling._lifecycle.manifests import Manifest
from kubeling._lifecycle.operation import MOST_CONFLICTS, Found, Operation, flatten, for_each, pinned
from kubeling._lifecycle.ordering import Stage, in_stages
from kubeling._lifecycle.pruning import Pruning
from kubeling._lifecycle.verdicts import Pending
from kubeling._lifecycle.waiting import Sighting, timed_out, wait_for, wait_for_applied

_DISCOVERY_PAUSE = 0.05
_CONFLICT_ADVICE = "\nRemove these fields from the manifest, or take them with --force-conflicts."


@dataclass(frozen=True, kw_only=True)
class Application:
    """How to apply. `deletion` says how to prune, and its `dry_run` and `wait` hold for the whole run."""

    applyset: str | None = None
    prune: bool = False
    take_over: bool = False
    force_conflicts: bool = False
    field_manager: str = "kubeling"
    deletion: Deletion = field(default_factory=lambda: Deletion(wait=False))

    def __post_init__(self) -> None:
        if self.applyset == "" or (self.prune and not self.applyset):
            raise UsageError("pruning needs the name of an applyset, which records what was applied before")
        if not self.field_manager or "," in self.field_manager or self.field_manager != self.field_manager.strip():
            raise UsageError("a field manager's name cannot be empty, or have a comma or outer spaces in it")


async def apply(op: Operation, manifests: Sequence[Manifest], how: Application) -> list[Change]:
    declared = await declare(op, manifests)
    claim = await Claim.open(op, how.applyset, digest(declared), take_over=how.take_over) if how.applyset else None
    if claim and not how.deletion.dry_run:
        await claim.await_turn()
    run = _Run(op, how, claim, declared, await read_live(op, declared))
    raise_all([error for each in declared if (error := run.objection(each, run.live.get(each.ref)))])
    if not claim:
        return await run.apply_all()
    needed = Record.covering((each.ref for each in declared), [how.field_manager])
    if how.deletion.dry_run:
        changes = await run.apply_all()
        return changes + (await run.pruning(claim, needed).run() if how.prune and claim.parent else [])
    await run.house_parent(claim)
    async with claim.held(needed):
        changes, obsolete = await run.apply_all(), Record()
        if how.prune:
            pruning = run.pruning(claim, needed)
            changes += await pruning.run()
            obsolete = pruning.obsolete(needed)
        await claim.release(obsolete)
    return changes


@dataclass
class _Run:
    op: Operation
    how: Application
    claim: Claim | None
    declared: Sequence[Declared]
    # The declared objects as they were before the run, and as it has left them.
    live: dict[Ref, Obj]
    applied: dict[Ref, Found] = field(default_factory=dict)

    def objection(self, item: Declared, live: Obj | None) -> RefusedError | None:
        theirs = labels_of(live).get(PART_OF) if live else None
        ours = self.claim.id if self.claim else theirs
        if self.claim and item.ref == self.claim.ref:
            problem = "is the set's parent, and cannot be a member too: give the set another name"
        elif labels_of(item.object).get(PART_OF, ours) != ours:
            problem = f"has the label {PART_OF}, which only a set may give it: remove that from the manifest"
        elif theirs and theirs != ours:
            problem = f"is a member of another set ({theirs}): to move it, first remove its label {PART_OF}"
        elif live and is_terminating(live):
            problem = "is being deleted: apply it again once it is gone"
        else:
            return None
        return RefusedError(f"{item.origin}: {describe(item.ref)} {problem}")

    async def house_parent(self, claim: Claim) -> None:
        """Makes the parent's namespace, if the input declares it. It gets its label once the parent records it."""
        home = Ref(NAMESPACES, "", claim.ref.namespace)
        for item in self.declared:
            if item.ref == home and home not in self.live:
                await self.op.api.patch(home, item.object, PatchType.APPLY, options=self._options)

    async def apply_all(self) -> list[Change]:
        changes = []
        for stage, items in in_stages(self.declared).items():
            changes += await for_each(items, self._apply)
            if stage is Stage.DEFINITIONS and not self.how.deletion.dry_run:
                await _until_served(self.op, [self.applied[each.ref] for each in items])
        if self.how.deletion.wait and not self.how.deletion.dry_run:
            await wait_for_applied(self.op, [*self.applied.values()])
        return changes

    def pruning(self, claim: Claim, needed: Record) -> Pruning:
        refs = [each.ref for each in self.declared]
        return Pruning(self.op, claim, claim.record.plus(needed), self.how.deletion, refs, [*self.applied.values()])

    @property
    def _options(self) -> WriteOptions:
        return WriteOptions(
            dry_run=bool(self.how.deletion.dry_run),
            field_manager=self.how.field_manager,
            field_validation="Strict",
            force=self.how.force_conflicts,
        )

    async def _apply(self, item: Declared) -> Change:
        before, note = self.live.get(item.ref), self._why_unsendable(item)
        if note or self.how.deletion.dry_run == "client":
            if before:
                self.applied[item.ref] = Found(item.ref.resource, before)
            action = "configured" if before else "created"
            return self.op.report(action, item.ref, note, before=before, after=self._body(item, before))
        try:
            after = await self._send_fresh(item, before)
        except ApiError as error:
            advice = _CONFLICT_ADVICE if _rivals(error) else ""
            raise reworded(error, f"{item.origin}: {describe(item.ref)}: {error}{advice}") from None
        if objection := self.objection(item, after):
            raise objection
        self.applied[item.ref] = Found(item.ref.resource, after)
        action = "created" if before is None else "unchanged" if same(essence(before), essence(after)) else "configured"
        return self.op.report(action, item.ref, before=before, after=after)

    def _why_unsendable(self, item: Declared) -> str:
        """A dry run makes neither the namespace nor the CRD that the server would need to check an object."""
        if self.how.deletion.dry_run != "server":
            return ""
        if not item.served:
            return "not checked, as its kind is not served yet"
        home = Ref(NAMESPACES, "", item.ref.namespace)
        if home in self.applied and home not in self.live:
            return "not checked, as its namespace does not exist yet"
        return ""

    async def _send_fresh(self, item: Declared, live: Obj | None) -> Obj:
        for _ in range(MOST_CONFLICTS):
            try:
                return await self._send(item, live)
            except ConflictError as error:
                if _rivals(error) or version_of(item.object) or item.object["metadata"].get("uid"):
                    raise
            live = await self.op.find(item.ref)
            if objection := self.objection(item, live):
                raise objection
        return await self._send(item, live)

    async def _send(self, item: Declared, live: Obj | None) -> Obj:
        if self.claim:
            self.claim.check()
        body = self._body(item, live)
        if live and (inherited := self._inheritance(live)):
            if self.how.deletion.dry_run:
                return await self._foresee(item.ref, body, inherited)
            entries = ownership.inheriting(live, self.how.field_manager, inherited)
            live = await self.op.api.patch(item.ref, pinned({"metadata": {"managedFields": entries}}, live))
        if live and self.claim and PART_OF not in labels_of(live) and not version_of(body):
            # Another set may be adopting it at this moment.
            body = pinned(body, live)
        return await self.op.api.patch(item.ref, body, PatchType.APPLY, options=self._options)

    def _body(self, item: Declared, live: Obj | None) -> Obj:
        if self.claim:
            member_of, epoch = self.claim.id, self.claim.epoch
        elif live and self.how.field_manager in ownership.appliers_of(live, "metadata", "labels", PART_OF):
            # Applying one member by itself must not take it out of its set.
            member_of, epoch = labels_of(live)[PART_OF], annotations_of(live).get(EPOCH, "")
        else:
            return item.object
        body = with_value(item.object, ("metadata", "labels", PART_OF), member_of)
        return with_value(body, ("metadata", "annotations", EPOCH), epoch or None)

    def _inheritance(self, live: Obj) -> list[Obj]:
        """The entries whose fields are ours to keep or drop: a rollback's, and those of whoever applied before us."""
        predecessors = set(ownership.KUBECTL_MANAGERS if self.how.take_over else ())
        if self.claim:
            predecessors |= ownership.appliers_of(live, "metadata", "labels", PART_OF) & self.claim.record.appliers
        predecessors.discard(self.how.field_manager)
        entries = ownership.entries_of(live)
        return [
            each
            for each in entries
            if ownership.is_rollback(each) or (ownership.is_apply(each) and each.get("manager") in predecessors)
        ]

    async def _foresee(self, ref: Ref, body: Obj, inherited: Sequence[Obj]) -> Obj:
        """A dry run cannot hand fields over first, so what that would change is worked out here."""
        givers = {(each["manager"], each["operation"]) for each in inherited}
        try:
            after = await self.op.api.patch(ref, body, PatchType.APPLY, options=self._options)
        except ConflictError as error:
            rivals = _rivals(error)
            if not rivals or not all(any(f"with {quote(name)}" in each for name, _ in givers) for each in rivals):
                raise
            after = await self.op.api.patch(ref, body, PatchType.APPLY, options=replace(self._options, force=True))
        entries = ownership.entries_of(after)
        given = [each for each in entries if (each.get("manager"), each.get("operation")) in givers]
        others = [each for each in entries if each not in given]
        foreseen: Obj = ownership.without_fields(after, ownership.fields_of(given), ownership.fields_of(others))
        return foreseen


def _rivals(error: ApiError) -> list[str]:
    """The server's words for each field that another manager owns."""
    causes = dig(error.details, "causes", default=())
    return [each.get("message", "") for each in causes if each.get("reason") == "FieldManagerConflict"]


async def _until_served(op: Operation, definitions: Sequence[Found]) -> None:
    await wait_for(op, [each for each in definitions if not conditions.ready(each.object)], conditions.ready)
    # Discovery follows a moment later, and cannot be watched.
    resources = set(flatten(resources_defined_by(each.object) for each in definitions))
    discovery, pause = await op.catalog.current(), 0.0
    while missing := resources - {each.resource for each in discovery.resources}:
        if pause and op.remaining <= 0:
            raise await timed_out(op, [Sighting(Ref(each, "", ""), None, Pending("not served")) for each in missing])
        await asyncio.sleep(pause)
        discovery, pause = await op.catalog.refresh(), min(1.0, 2 * pause + _DISCOVERY_PAUSE)
