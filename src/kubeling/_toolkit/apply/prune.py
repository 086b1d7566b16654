"""Finds the members of a set that are no longer declared, and deletes those that can safely go."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Sequence, Set
from dataclasses import dataclass, field
from functools import partial

from kubeling._apimachinery.api import Discovery, Preconditions
from kubeling._apimachinery.errors import ForbiddenError, NotFoundError
from kubeling._apimachinery.objects import Obj, is_terminating, version_of
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS, Resource
from kubeling._toolkit.apply import checks, prune_plan
from kubeling._toolkit.apply.applyset import BOOKKEEPING, EPOCH, PART_OF, ApplySetRecord, group_kind
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.apply.checks import Consent
from kubeling._toolkit.apply.prune_namespaces_crds import HolderCheck
from kubeling._toolkit.apply.prune_plan import identity
from kubeling._toolkit.changes import Change
from kubeling._toolkit.delete.affected import undeclared_users
from kubeling._toolkit.delete.delete import delete_own_access, send_delete
from kubeling._toolkit.delete.options import DeleteOptions
from kubeling._toolkit.delete.own_access import own_access
from kubeling._toolkit.delete.safeguards import Safeguards
from kubeling._toolkit.delete.stored_data import DATA_ADVICE
from kubeling._toolkit.errors import ConsentError, RefusedError
from kubeling._toolkit.hooks import hook_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.ordering import HOLDER_PHASES, ApplyPhase, DeletionStep, in_deletion_order
from kubeling._toolkit.other_tools import Removal, managed_by
from kubeling._toolkit.rest_mapper import defined_kind, for_group_kind, group_failure
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.wait import wait_for
from kubeling._util.concurrency import flatten, for_each

# A child that a controller made or adopted is that controller's affair, and no reason to keep its owner.
_UNPROTECTED = (prune_plan.NOT_A_MEMBER, prune_plan.CONTROLLED)
_IDLE_HOOK = "it is a hook that the rollback does not run"


@dataclass
class Pruning:
    """One prune of a set. `declared` has all of the input's manifests, and `applied` as many of them as exist."""

    op: OperationContext
    lock: ApplySetLock
    record: ApplySetRecord
    how: DeleteOptions
    declared: Sequence[ResourceObject] = ()
    applied: Sequence[ResourceObject] = ()
    consent: Consent = False
    take_over: bool = False
    # Set when the parent goes too, unless stored data is kept.
    deletes_parent: bool = False
    # Set to judge the set as it will be once the declared workloads have replaced their pods.
    awaits_rollout: bool = False
    # In a rollback, the identities of the objects that may go. They come from the history, so no consent is needed.
    only: Set[tuple[str, str, str]] | None = None
    # What to do once all but Namespaces and CRDs are deleted.
    before_holders: Callable[[], Awaitable[list[Change]]] | None = None
    safeguards: Safeguards = field(init=False)
    # The groups of objects that the caller's rights rest on, which `run` leaves to `delete_own_access`.
    own_access: list[list[ResourceObject]] = field(default_factory=list)
    _members: int = 0
    _shared: int = 0
    _unlistable: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        parent = (
            []
            if self.deletes_parent or not self.lock.parent
            else [ResourceObject(self.lock.ref.resource, self.lock.parent)]
        )
        self.safeguards = Safeguards(
            op=self.op,
            to_delete={},
            orphan=self.how.orphans,
            delete_data=self.how.delete_data,
            removal=self._removal,
            staying=[*self.applied, *parent],
            declared=self.declared,
            read_users=partial(undeclared_users, self.op, self.declared, after_rollout=self.awaits_rollout),
        )

    async def require_consent(self) -> None:
        """Raises if the prune would need consent, and lacks it. It is for before the apply, and only reads."""
        await self._find_undeclared()
        if self._refusal():
            await self._keep_what_must_stay()
        if refusal := self._refusal():
            raise refusal

    async def candidates(self) -> list[ResourceObject]:
        """The members that are no longer declared, less those that are kept for their own sake. It only reads."""
        await self._find_undeclared()
        return [*self.to_delete.values()]

    async def narrowed(self) -> Set[str]:
        """The UIDs of those `candidates` that nothing else keeps."""
        await self._keep_what_must_stay()
        return self.to_delete.keys()

    async def run(self, known_members: tuple[int, int] | None = None) -> list[Change]:
        """Prunes. All lists are made before the first deletion, so that a failed one leaves everything in place.

        `known_members` is what `member_counts` was before the apply added to the set.
        """
        await self._find_undeclared()
        await self._keep_what_must_stay()
        if self.deletes_parent and self.keeps_data and self.lock.parent:
            self.safeguards.staying.append(ResourceObject(self.lock.ref.resource, self.lock.parent))
            await self.safeguards.review()
        self._members, self._shared = known_members or self.member_counts
        if not self.deletes_parent and (refusal := self._refusal()):
            if not self.how.dry_run:
                raise refusal
            self.op.report("warning", self.lock.ref, f"a real run needs --confirm-prune, because {refusal.reason}")
        self.own_access = [] if self.how.dry_run else await own_access(self.op, [*self.to_delete.values()])
        last = {found.uid for found in flatten(self.own_access)}
        changes: list[Change] = []
        steps = in_deletion_order(found for found in self.to_delete.values() if found.uid not in last)
        for step in (step for step in steps if step.phase not in HOLDER_PHASES):
            changes += await self._delete_together(step, is_first=not changes, is_last=step is steps[-1])
        if self.before_holders:
            changes += await self.before_holders()
        for step in (step for step in steps if step.phase in HOLDER_PHASES):
            changes += await self._delete_together(step, is_first=not changes, is_last=step is steps[-1])
        if last and changes:
            await self._holders.keep_occupied(flatten(self.own_access))
        return changes + self.safeguards.report_kept(but_for_reason=_IDLE_HOOK)

    async def members(self) -> list[ResourceObject]:
        return [found for found in await self._labelled() if prune_plan.member_appliers(found, self.record.appliers)]

    async def delete_own_access(self) -> list[Change]:
        """Deletes what gives the caller its rights. No step that needs them may follow."""
        groups = ([found for found in group if found.uid in self.to_delete] for group in self.own_access)
        return flatten([await delete_own_access(self.op, group, self.how, self._action) for group in groups])

    @property
    def to_delete(self) -> dict[str, ResourceObject]:
        return self.safeguards.to_delete

    @property
    def member_counts(self) -> tuple[int, int]:
        """How many members the set has, and how many of them are declared."""
        return self._members, self._shared

    @property
    def keeps_data(self) -> bool:
        return any(DATA_ADVICE in reason for _, reason in self.safeguards.kept)

    @property
    def kept_members(self) -> list[ResourceObject]:
        return [found for found, _ in self.safeguards.kept if prune_plan.member_appliers(found, self.record.appliers)]

    def obsolete(self, needed: ApplySetRecord) -> ApplySetRecord:
        """What the parent no longer has to record, once `run` has succeeded."""
        member_appliers = flatten(
            prune_plan.member_appliers(member, self.record.appliers) for member in self.kept_members
        )
        remaining = needed.plus(ApplySetRecord.covering((member.ref for member in self.kept_members), member_appliers))
        if self._unlistable:
            remaining = remaining.plus(self.record._replace(kinds=frozenset(self._unlistable)))
        return self.record.minus(remaining)

    @property
    def _holders(self) -> HolderCheck:
        return HolderCheck(self.op, self.safeguards, self.lock.ref, self.declared, self.deletes_parent)

    @property
    def _removal(self) -> Removal:
        if self.deletes_parent:
            return Removal.UNINSTALL
        return Removal.CONFIRMED_PRUNE if self.consent is True else Removal.PRUNE

    @property
    def _action(self) -> str:
        return "deleted" if self.deletes_parent else "pruned"

    def _refusal(self) -> ConsentError | None:
        to_delete = [found for found in self.to_delete.values() if not is_terminating(found.object)]
        why = checks.suspicion(self._members, self._shared, len(to_delete)) if self.only is None else ""
        return checks.consent_refusal(self.lock.ref, why, to_delete, self.consent)

    async def _find_undeclared(self) -> None:
        declared = {identity(found.ref) for found in self.declared}
        applied = {found.uid for found in self.applied}
        for found in await self._labelled():
            is_declared = found.uid in applied or identity(found.ref) in declared
            if prune_plan.member_appliers(found, self.record.appliers) and not is_terminating(found.object):
                self._members += 1
                self._shared += is_declared
            if not is_declared:
                self.to_delete[found.uid] = found
                self._keep_for_its_own_sake(found)

    def _keep_for_its_own_sake(self, found: ResourceObject) -> None:
        reason = prune_plan.reason_to_keep(found, self.lock.id, self.record.appliers, self._removal)
        if not reason and not self.take_over and (tool := managed_by(found.object, self.record.appliers)):
            reason = f"it belongs to {tool}"
        if not reason and self.only is not None and identity(found.ref) not in self.only:
            reason = _IDLE_HOOK if hook_of(found.object) else "no later revision added it"
        self.safeguards.keep(found, reason or self.safeguards.data_reason(found), protects=reason not in _UNPROTECTED)

    async def _keep_what_must_stay(self) -> None:
        """Keeps objects until no more are found, since a kept one protects its owner, Namespace and CRD in turn."""
        while True:
            await self._holders.keep_occupied(self.to_delete.values())
            if not await self.safeguards.review():
                return

    async def _labelled(self) -> list[ResourceObject]:
        discovery = await self.op.mapper.refresh()
        namespaces = sorted({self.lock.ref.namespace, *self.record.namespaces} - {""})
        places = []
        for name in sorted(self.record.kinds):
            if resource := await self._served(discovery, name):
                places += [(resource, namespace) for namespace in (namespaces if resource.namespaced else [""])]
        selector = f"{PART_OF}={self.lock.id}"
        return flatten(await for_each(places, lambda place: self.op.list(*place, selector)))

    async def _served(self, discovery: Discovery, name: str) -> Resource | None:
        kind, _, group = name.partition(".")
        if resource := for_group_kind(discovery, group, kind):
            return resource
        if failure := group_failure(discovery, group):
            raise RefusedError(f"nothing was pruned, because the set's {name} objects cannot be listed: {failure}")
        if all(group_kind(manifest.resource) != name for manifest in self.declared):
            self.op.report("warning", self.lock.ref, f"the recorded kind {name} is no longer served")
            if await self._may_be_stored(group, kind):
                self._unlistable.add(name)
        return None

    async def _may_be_stored(self, group: str, kind: str) -> bool:
        """Whether a CRD defines the kind. One that serves no version still has its objects."""
        try:
            definitions = await self.op.list(CUSTOM_RESOURCE_DEFINITIONS)
        except ForbiddenError:
            return True
        return any(defined_kind(definition.object) == (group, kind) for definition in definitions)

    async def _delete_together(self, step: DeletionStep, *, is_first: bool, is_last: bool) -> list[Change]:
        if not self.how.dry_run:
            if not is_first:
                # The earlier steps took time, in which someone may have moved in.
                await self._holders.keep_occupied(step.objects)
            await self.safeguards.review()
            await self.lock.confirm()
        outcomes = await for_each([found for found in step.objects if found.uid in self.to_delete], self._delete)
        # An operator must outlast the finalizers of its objects, even if nobody asked to wait.
        is_custom = step.phase in (ApplyPhase.OTHERS, ApplyPhase.AGGREGATED)
        waits = not self.how.dry_run and (self.how.wait or step.ends_wave or (is_custom and not is_last))
        if waits:
            await wait_for(self.op, [left for _, left in outcomes if left], conditions.deleted)
        await self.safeguards.review_after(
            [found for found in step.objects if found.uid in self.to_delete], has_waited=waits
        )
        return [change for change, _ in outcomes if change]

    async def _delete(self, found: ResourceObject) -> tuple[Change | None, ResourceObject | None]:
        """Deletes one member. Returns the change, and the object if it still exists."""

        async def delete(live: Obj) -> bool:
            if version_of(live) != version_of(found.object):
                self._keep_for_its_own_sake(ResourceObject(found.resource, live))
                if not self.how.dry_run:
                    await self.lock.confirm()
            self.lock.check()
            preconditions = Preconditions.unchanged(live)
            return found.uid in self.to_delete and (
                prune_plan.is_orphaning(live) or await send_delete(self.op, found, preconditions, self.how)
            )

        try:
            lingers = await self.op.retrying(found, delete)
        except NotFoundError:
            lingers = False
        if found.uid not in self.to_delete:
            return None, None
        return self.op.report(self._action, found.ref, before=found.object), found if lingers else None


async def release_member(op: OperationContext, member: ResourceObject) -> None:
    """Takes an object out of its set."""
    patch = {"metadata": {"labels": {PART_OF: None}, "annotations": {EPOCH: None}}}
    with contextlib.suppress(NotFoundError):
        await op.edit(member, lambda _: patch, BOOKKEEPING)
