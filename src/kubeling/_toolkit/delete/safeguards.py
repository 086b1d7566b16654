"""Narrows a deletion until it takes along no stored data, nothing marked to be kept, and nothing that stays."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field

from kubeling._apimachinery import resources
from kubeling._apimachinery.objects import annotations_of, is_terminating, owners_of
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, Ref
from kubeling._toolkit.apply import prune_plan
from kubeling._toolkit.apply.prune_plan import Kept
from kubeling._toolkit.changes import Change, describe
from kubeling._toolkit.delete.affected import (
    NamespaceUsers,
    list_within_reach,
    metadata_within_reach,
    namespace_at_stake,
)
from kubeling._toolkit.delete.stored_data import DATA_ADVICE, RetentionPolicies, holds_data, may_take_claims
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.ordering import phase_of_kind
from kubeling._toolkit.other_tools import Removal, keep_mark
from kubeling._toolkit.owners import ancestry
from kubeling._toolkit.references import REFERRED_KINDS, may_run_pods, references
from kubeling._toolkit.rest_mapper import definition_of


@dataclass(kw_only=True)
class Safeguards:
    """The objects that one operation is about to delete, and those of them that it must keep, with the reasons."""

    op: OperationContext
    # By UID.
    to_delete: dict[str, ResourceObject]
    # Whether a deleted owner's dependents are orphaned, and not collected.
    orphan: bool
    delete_data: bool
    # With None, only claims and volumes are looked for among the dependents.
    removal: Removal | None
    # Neither these nor what they refer to may go.
    staying: list[ResourceObject] = field(default_factory=list)
    # What these manifests refer to may not go, nor what a namespace's other users do, unless those go themselves.
    declared: Sequence[ResourceObject] = ()
    read_users: Callable[[str], Awaitable[NamespaceUsers]] | None = None
    # The UIDs of the objects that go even if they are referred to.
    named: frozenset[str] = frozenset()
    kept: list[Kept] = field(default_factory=list)
    _deleted: set[str] = field(default_factory=set)
    _data: list[ResourceObject] | None = None
    # The metadata of all that might be a dependent, and those of them that have a keep mark.
    _nearby: list[ResourceObject] | None = None
    _marked: list[tuple[ResourceObject, str]] = field(default_factory=list)
    _users: dict[str, NamespaceUsers] = field(default_factory=dict)
    # The owners that were read, by UID, and the UIDs of those that no longer exist.
    _owners: dict[str, ResourceObject] = field(default_factory=dict)
    _gone: set[str] = field(default_factory=set)

    def keep(self, found: ResourceObject, reason: str, *, protects: bool = True) -> None:
        """Keeps an object back, if there is a reason. Unless it `protects`, its owners may still be deleted."""
        if reason and found.uid in self.to_delete and found.uid not in self._deleted:
            del self.to_delete[found.uid]
            self.kept.append(Kept(found, reason))
            if protects:
                self.staying.append(found)

    def data_reason(self, found: ResourceObject) -> str:
        """Why the object is kept for the data that it holds itself, if it is."""
        is_at_risk = holds_data(found) and not self.delete_data and not is_terminating(found.object)
        return f"it holds stored data: {DATA_ADVICE}" if is_at_risk else ""

    async def review(self) -> bool:
        """Keeps whatever would do harm, until no more is found. True if anything was kept."""
        before = len(self.kept)
        while self.to_delete.keys() - self._deleted:
            kept = len(self.kept)
            self._keep_ancestors(await self._protected())
            await self._keep_used()
            if len(self.kept) == kept:
                break
        return len(self.kept) > before

    async def review_after(self, deleted: Sequence[ResourceObject], *, has_waited: bool) -> None:
        """Notes that a phase is deleted. A wait for it has taken time, in which a claim may have been bound."""
        self._deleted.update(found.uid for found in deleted)
        if has_waited:
            self._data = None
            await self.review()

    async def would_take_what_stays(self, owner: ResourceObject) -> bool:
        """Whether the garbage collector would follow an object outside `to_delete` with one that must stay."""
        self.to_delete[owner.uid], self._data = owner, None
        try:
            protected, none = await self._protected(), RetentionPolicies()
            return any(
                ancestor is owner for found, _ in protected for ancestor, _ in self._cascading_from(found, {}, none)
            )
        finally:
            del self.to_delete[owner.uid]

    def report_kept(self, but_for_reason: str = "") -> list[Change]:
        in_order = sorted(self.kept, key=lambda kept: -phase_of_kind(kept.found.resource))
        return [
            self.op.report("kept", found.ref, reason, before=found.object, after=found.object)
            for found, reason in in_order
            if reason != but_for_reason
        ]

    def _keep_ancestors(self, protected: Sequence[tuple[ResourceObject, str]]) -> None:
        by_ref = {found.ref: found for found in self.to_delete.values()}
        policies = RetentionPolicies(self.to_delete.values())
        for found, why in protected:
            for ancestor, how in list(self._cascading_from(found, by_ref, policies)):
                self.keep(ancestor, f"it would take {describe(found.ref)} with it, which {why}" if why else how)

    async def _protected(self) -> list[tuple[ResourceObject, str]]:
        """All that must outlast the deletion, each with why. The reason is empty for one that merely stays."""
        if self._data is None:
            self._data = [] if self.delete_data else await self._read_data()
        if self._nearby is None and self.removal:
            self._nearby = await metadata_within_reach(self.op, list(self.to_delete.values()))
            self._marked = [(found, mark) for found in self._nearby if (mark := keep_mark(found.object, self.removal))]
        candidates = [
            *((found, f"is {mark}") for found, mark in self._marked),
            *((found, f"holds stored data: {DATA_ADVICE}") for found in self._data),
            *((found, "") for found in self.staying),
        ]
        protected = [(found, why) for found, why in candidates if found.uid not in self.to_delete]
        await self._read_owners([found for found, _ in protected])
        return protected

    def _cascading_from(
        self, found: ResourceObject, deleted_by_ref: dict[Ref, ResourceObject], policies: RetentionPolicies
    ) -> Iterator[tuple[ResourceObject, str]]:
        """The objects in `to_delete` whose deletion would take this one along, each with how."""
        if not self.orphan:
            yield from ((owner, "") for owner in policies.deleting(found))
        pending, seen = [found], {found.uid}
        while pending:
            child = pending.pop()
            for holder in (Ref(resources.NAMESPACES, "", child.ref.namespace), definition_of(child.resource)):
                if holder in deleted_by_ref:
                    yield deleted_by_ref[holder], f"it holds {describe(child.ref)}, which stays"
            if (namesake := _deleted_with(child)) in deleted_by_ref:
                yield deleted_by_ref[namesake], f"it would take {describe(child.ref)} with it, which stays"
            for uid in (owner["uid"] for owner in owners_of(child.object)):
                if uid in self.to_delete:
                    if not self.orphan:
                        yield self.to_delete[uid], f"it owns {describe(child.ref)}, which stays"
                elif uid in self._owners and uid not in seen:
                    seen.add(uid)
                    pending.append(self._owners[uid])

    async def _keep_used(self) -> None:
        """Keeps what is in use, and whatever the garbage collector would follow with something that is."""
        collected = prune_plan.leaving(self._nearby or (), self.to_delete.keys(), set(), orphan=self.orphan)
        at_risk = {
            found.ref: found
            for found in (*(self._nearby or ()), *self.to_delete.values())
            if found.resource in REFERRED_KINDS and found.uid in collected and found.uid not in self.named
        }
        users = [*self.staying, *self.declared]
        for namespace in sorted({ref.namespace for ref in at_risk}) if self.read_users else ():
            if self.read_users and namespace not in self._users:
                self._users[namespace] = await self.read_users(namespace)
            users += self._users[namespace].objects
        uses = [(user, at_risk[use.ref]) for user in users for use in references(user) if use.ref in at_risk]
        await self._read_owners([found for use in uses for found in use])
        everything = [*self._owners.values(), *(user for user, _ in uses)]
        leaving = prune_plan.leaving(everything, self.to_delete.keys(), self._gone, orphan=self.orphan)
        reasons = [
            (used, f"is in use by {describe(user.ref)}")
            for user, used in uses
            if user.uid not in leaving and may_run_pods(user)
        ]
        for found in at_risk.values() if self.read_users else ():
            for workload in self._users[found.ref.namespace].with_unread_pods:
                if workload.uid not in leaving:
                    reasons.append(
                        (found, f"may be in use by old pods of {describe(workload.ref)}, which cannot be read")
                    )
        for used, why in reasons:
            if used.uid in self.to_delete:
                self.keep(used, f"it {why}")
            elif used not in self.staying:
                self._keep_ancestors([(used, why)])

    async def _read_owners(self, objects: Sequence[ResourceObject]) -> None:
        known = self.to_delete.keys() | self._owners.keys() | self._gone
        owners, gone = await ancestry(self.op, [*objects, *self._owners.values()], known)
        self._owners |= {found.uid: found for found in [*objects, *owners] if found.uid}
        self._gone |= gone

    async def _read_data(self) -> list[ResourceObject]:
        deleted = list(self.to_delete.values())
        claims, readable = await list_within_reach(self.op, deleted, PERSISTENT_VOLUME_CLAIMS)
        for found in deleted:
            if may_take_claims(found) and not readable & {"", namespace_at_stake(found)}:
                self.keep(found, f"it may take stored data with it, and the claims cannot be read: {DATA_ADVICE}")
        volumes, _ = await list_within_reach(self.op, deleted, resources.PERSISTENT_VOLUMES)
        return [found for found in [*claims, *volumes] if holds_data(found) and not is_terminating(found.object)]


def _deleted_with(found: ResourceObject) -> Ref:
    """The object that a controller deletes this one with, although no owner reference says so. By default itself."""
    if found.resource == resources.ENDPOINTS:
        return found.ref._replace(resource=resources.SERVICES)
    if found.resource == resources.SECRETS and (
        account := annotations_of(found.object).get("kubernetes.io/service-account.name")
    ):
        return Ref(resources.SERVICE_ACCOUNTS, found.ref.namespace, account)
    return found.ref
