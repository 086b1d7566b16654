"""Finds the members of a set that are no longer declared, and deletes those that can safely go."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from kubeling._core.api import Discovery, Preconditions, Propagation
from kubeling._core.errors import ForbiddenError, NotFoundError, not_found
from kubeling._core.objects import Obj, version_of
from kubeling._core.resources import CUSTOM_RESOURCE_DEFINITIONS, Ref, Resource
from kubeling._lifecycle import conditions, prune_plan
from kubeling._lifecycle.applyset import EPOCH, PART_OF, Record, group_kind
from kubeling._lifecycle.catalog import content_kinds, definition_of, for_group_kind, group_failure
from kubeling._lifecycle.changes import Change
from kubeling._lifecycle.claim import BOOKKEEPING, Claim
from kubeling._lifecycle.deleting import Deletion, send_delete
from kubeling._lifecycle.errors import RefusedError
from kubeling._lifecycle.family import ancestry
from kubeling._lifecycle.operation import Found, Operation, flatten, for_each
from kubeling._lifecycle.ordering import Stage, in_stages, stage_of
from kubeling._lifecycle.prune_plan import Kept, identity
from kubeling._lifecycle.waiting import wait_for

_HOLDERS = (Stage.DEFINITIONS, Stage.NAMESPACES)


@dataclass
class Pruning:
    """One pass over a set. `declared` is all of the input, and `applied` as much of it as exists."""

    op: Operation
    claim: Claim
    record: Record
    how: Deletion
    declared: Sequence[Ref] = ()
    applied: Sequence[Found] = ()
    # Set when the parent goes too.
    dissolving: bool = False
    doomed: dict[str, Found] = field(default_factory=dict)
    kept: list[Kept] = field(default_factory=list)
    _unlistable: set[str] = field(default_factory=set)
    # Outsiders through which an object that stays is owned.
    _ancestors: list[Found] = field(default_factory=list)

    async def run(self) -> list[Change]:
        await self._plan()
        changes: list[Change] = []
        stages = in_stages(self.doomed.values(), reverse=True)
        for stage, objects in stages.items():
            if not self.how.dry_run:
                if changes and stage in _HOLDERS:
                    # The earlier stages took time, in which someone may have moved in.
                    await self._spare_holders(objects)
                await self._spare_owners()
                await self.claim.confirm()
            outcomes = await for_each([each for each in objects if each.uid in self.doomed], self._delete)
            changes += [change for change, _ in outcomes if change]
            # An operator must outlast the finalizers of its objects, even if nobody asked to wait.
            if not self.how.dry_run and (self.how.wait or (stage is Stage.OTHERS and stage != min(stages))):
                await wait_for(self.op, [left for _, left in outcomes if left], conditions.deleted)
        return changes + [
            self.op.report("kept", each.ref, why, before=each.object, after=each.object) for each, why in self.kept
        ]

    @property
    def kept_members(self) -> list[Found]:
        return [each for each, _ in self.kept if prune_plan.provers(each, self.record.appliers)]

    def obsolete(self, needed: Record) -> Record:
        """What the parent no longer has to record, once `run` has succeeded."""
        provers = flatten(prune_plan.provers(each, self.record.appliers) for each in self.kept_members)
        remaining = needed.plus(Record.covering((each.ref for each in self.kept_members), provers))
        if self._unlistable:
            remaining = remaining.plus(self.record._replace(kinds=frozenset(self._unlistable)))
        return self.record.minus(remaining)

    async def _plan(self) -> None:
        """All lists are made here, so that one that fails leaves everything in place."""
        declared = {identity(each) for each in self.declared}
        applied = {each.uid for each in self.applied}
        for each in await self._labelled():
            if each.uid not in applied and identity(each.ref) not in declared:
                self.doomed[each.uid] = each
                self._keep(each, prune_plan.reason_to_keep(each, self.claim.id, self.record.appliers))
        # Whatever is kept may in turn be a reason to keep its owner, its Namespace or its CRD.
        while True:
            await self._spare_owners()
            await self._spare_holders([each for each in self.doomed.values() if stage_of(each.resource) in _HOLDERS])
            if not await self._spare_owners():
                return

    def _keep(self, found: Found, reason: str) -> None:
        if reason and found.uid in self.doomed:
            del self.doomed[found.uid]
            self.kept.append(Kept(found, reason))

    async def _spare_owners(self) -> bool:
        before = len(self.doomed)
        while self.doomed and self.how.propagation is not Propagation.ORPHAN:
            if not (owners := prune_plan.needed_owners(self.doomed.values(), await self.survivors())):
                break
            for each in owners:
                self._keep(*each)
        return len(self.doomed) < before

    async def survivors(self) -> list[Found]:
        """All that the garbage collector must not take, and their owners other than the doomed."""
        # A child that a controller made or adopted is that controller's affair, and no reason to keep it.
        protected = [each for each, why in self.kept if why not in (prune_plan.NOT_A_MEMBER, prune_plan.CONTROLLED)]
        parent = [] if self.dissolving or not self.claim.parent else [Found(self.claim.ref.resource, self.claim.parent)]
        staying = [*self.applied, *protected, *parent]
        further, _ = await ancestry(self.op, [*staying, *self._ancestors], self.doomed.keys())
        self._ancestors += further
        return [*staying, *self._ancestors]

    async def _labelled(self) -> list[Found]:
        discovery = await self.op.catalog.refresh()
        namespaces = sorted({self.claim.ref.namespace, *self.record.namespaces} - {""})
        places = []
        for name in sorted(self.record.kinds):
            if resource := await self._served(discovery, name):
                places += [(resource, each) for each in (namespaces if resource.namespaced else [""])]
        selector = f"{PART_OF}={self.claim.id}"
        return flatten(await for_each(places, lambda place: self.op.list(*place, selector)))

    async def _served(self, discovery: Discovery, name: str) -> Resource | None:
        kind, _, group = name.partition(".")
        if resource := for_group_kind(discovery, group, kind):
            return resource
        if failure := group_failure(discovery, group):
            raise RefusedError(f"nothing was pruned, because the set's {name} objects cannot be listed: {failure}")
        if all(group_kind(each.resource) != name for each in self.declared):
            self.op.report("warning", self.claim.ref, f"the recorded kind {name} is no longer served")
            if await self._may_be_stored(group, kind):
                self._unlistable.add(name)
        return None

    async def _may_be_stored(self, group: str, kind: str) -> bool:
        """A CRD that serves no version still has its objects, and may serve them again."""
        try:
            definitions = await self.op.list(CUSTOM_RESOURCE_DEFINITIONS)
        except ForbiddenError:
            return True
        return any(_defined_by(each.object) == (group, kind) for each in definitions)

    async def _spare_holders(self, holders: Sequence[Found]) -> None:
        for holder in holders:
            if stage_of(holder.resource) is Stage.NAMESPACES:
                self._keep(holder, await self._why_namespace_stays(holder))
            else:
                self._keep(holder, await self._why_definition_stays(holder))

    async def _why_namespace_stays(self, namespace: Found) -> str:
        name, discovery = namespace.ref.name, await self.op.catalog.current()
        if declared := [each for each in self.declared if each.namespace == name]:
            return prune_plan.holding(declared, "objects that are still declared")
        if name == self.claim.ref.namespace and not self.dissolving:
            return prune_plan.holding([self.claim.ref], "the set's parent")
        if discovery.failures:
            return f"what it holds is not known, since {', '.join(discovery.failures)} could not be read"
        resources = [each for each in content_kinds(discovery) if each.namespaced]
        contents = flatten(await for_each(resources, lambda each: self._contents(each, name)))
        return await self._why_occupied([each for each in contents if each.ref != self.claim.ref])

    async def _why_definition_stays(self, definition: Found) -> str:
        group, kind = _defined_by(definition.object)
        if declared := [each for each in self.declared if (each.resource.group, each.resource.kind) == (group, kind)]:
            return prune_plan.holding(declared, "objects that are still declared")
        if not (resource := for_group_kind(await self.op.catalog.current(), group, kind)):
            return "what it holds is not known, since its kind is not served"
        return await self._why_occupied(await self._contents(resource, ""))

    async def _contents(self, resource: Resource, namespace: str) -> list[Found]:
        try:
            return await self.op.sweeping().list(resource, namespace)
        except NotFoundError:
            # Discovery lags behind a deleted CRD, such as one that this run has just pruned.
            definition = definition_of(resource)
            pruned = any(each.ref == definition for each in self.doomed.values())
            discovery = await self.op.catalog.refresh()
            if not pruned and (discovery.failures or for_group_kind(discovery, resource.group, resource.kind)):
                raise
            return []

    async def _why_occupied(self, contents: list[Found]) -> str:
        doomed = {uid for uid, each in self.doomed.items() if stage_of(each.resource) not in _HOLDERS}
        ancestors, gone = await ancestry(self.op, contents, doomed)
        orphan = self.how.propagation is Propagation.ORPHAN
        occupants = prune_plan.occupants(contents, ancestors, doomed, gone, orphan=orphan)
        return prune_plan.holding(occupants, "other objects")

    async def _delete(self, found: Found) -> tuple[Change | None, Found | None]:
        """What was done, and the object if it has yet to vanish."""

        async def delete(live: Obj) -> bool:
            if version_of(live) != version_of(found.object):
                fresh = Found(found.resource, live)
                self._keep(fresh, prune_plan.reason_to_keep(fresh, self.claim.id, self.record.appliers))
                if not self.how.dry_run:
                    await self.claim.confirm()
            self.claim.check()
            preconditions = Preconditions.unchanged(live)
            return found.uid in self.doomed and (
                prune_plan.is_orphaning(live) or await send_delete(self.op, found, preconditions, self.how)
            )

        try:
            lingers = await self.op.retrying(found, delete)
        except NotFoundError:
            lingers = False
        if found.uid not in self.doomed:
            return None, None
        action = "deleted" if self.dissolving else "pruned"
        return self.op.report(action, found.ref, before=found.object), found if lingers else None


def _defined_by(definition: Obj) -> tuple[str, str]:
    return definition["spec"]["group"], definition["spec"]["names"]["kind"]


async def delete_set(op: Operation, name: str, how: Deletion, *, take_over: bool = False) -> list[Change]:
    """Prunes every member, lets go of those that must be kept, and deletes the parent last."""
    claim = await Claim.open(op, name, "deletion", take_over=take_over)
    if (parent := claim.parent) is None:
        if how.ignore_not_found:
            return []
        raise not_found(claim.ref.resource, claim.ref.name)
    if how.dry_run:
        changes = await Pruning(op, claim, claim.record, how, dissolving=True).run()
    else:
        await claim.await_turn()
        async with claim.held(Record()):
            pruning = Pruning(op, claim, claim.record, how, dissolving=True)
            changes = await pruning.run()
            await for_each(pruning.kept_members, lambda each: _release(op, each))
            is_owner = prune_plan.needed_owners([Found(claim.ref.resource, parent)], await pruning.survivors())
            await claim.delete_parent(Propagation.ORPHAN if is_owner else how.propagation)
        if how.wait:
            await wait_for(op, [Found(claim.ref.resource, parent)], conditions.deleted)
    return [*changes, op.report("deleted", claim.ref, before=parent)]


async def _release(op: Operation, member: Found) -> None:
    patch = {"metadata": {"labels": {PART_OF: None}, "annotations": {EPOCH: None}}}
    with contextlib.suppress(NotFoundError):
        await op.edit(member, lambda _: patch, BOOKKEEPING)
