"""The members of one ApplySet, with their readiness and their drift. It changes nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import Obj, is_terminating, labels_of
from kubeling._apimachinery.resources import Ref, Resource, split_api_version
from kubeling._toolkit.apply.applyset import PART_OF
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.apply.prune_plan import identity, member_appliers
from kubeling._toolkit.history.content import Content, identity_of
from kubeling._toolkit.history.history import Entry, History
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.rest_mapper import for_group_kind, group_failure
from kubeling._toolkit.sets.drift import Drift, DriftCheck
from kubeling._toolkit.why.findings import DELETING, NOT_READY, READY, Subject
from kubeling._toolkit.why.reader import ClusterReader
from kubeling._toolkit.why.unready import informed_verdict
from kubeling._util.concurrency import flatten, for_each

MISSING, UNKNOWN = "missing", "unknown"


@dataclass(frozen=True, kw_only=True)
class Member(Subject):
    """An object that a set has, or that its last apply had.

    `state` is "ready", "not ready", "deleting", "missing", or "unknown" if it could not be read, and `message` says
    why. One with no name stands for a kind that could not be listed. `note` says what limits its `drift`.
    """

    state: str
    message: str = ""
    drift: tuple[Drift, ...] = ()
    note: str = ""


async def members(op: OperationContext, name: str) -> list[Member]:
    await op.mapper.refresh()
    history = await History.open(op, name)
    entry = history.last_applied
    content = await history.content(entry)
    if not entry or not content:
        lack = "its last manifests cannot be read" if entry else "it has no history until its next apply"
        warning = f"{lack}, so only the fields that others have set are shown, and nothing that is gone"
        op.report("warning", history.lock.ref, warning)
    elif entry.is_unfinished:
        warning = f"revision {entry.revision} is {entry.status}, so some drift may be what it did not apply"
        op.report("warning", history.lock.ref, warning)
    last = (entry, content) if entry and content else None
    found = await _MemberReader(op, history.lock, ClusterReader(op), last).read()
    return sorted(found, key=lambda member: (member.namespace, member.target))


@dataclass(frozen=True)
class _MemberReader:
    """Reads the objects that have a set's label, and those that its last revision has."""

    op: OperationContext
    lock: ApplySetLock
    reader: ClusterReader
    last: tuple[Entry, Content] | None

    async def read(self) -> list[Member]:
        unlisted: list[Member] = []
        kinds = await for_each(sorted(self.lock.record.kinds), lambda kind: self._labelled(kind, unlisted))
        labelled = {identity(found.ref): found for found in flatten(kinds)}
        manifests = {identity_of(obj): obj for obj in (self.last[1].objects if self.last else ())}
        declared = await for_each(manifests, lambda key: self._declared(manifests[key], labelled.get(key)))
        others = await for_each([found for key, found in labelled.items() if key not in manifests], self._undeclared)
        return [*declared, *others, *unlisted]

    async def _labelled(self, group_kind: str, unlisted: list[Member]) -> list[ResourceObject]:
        discovery, record = await self.op.mapper.current(), self.lock.record
        kind, _, group = group_kind.partition(".")
        if not (resource := for_group_kind(discovery, group, kind)):
            if failure := group_failure(discovery, group):
                unlisted.append(
                    Member._about(Ref(_unserved(f"{group}/", kind), "", ""), state=UNKNOWN, message=failure)
                )
            return []
        found = []
        for namespace in sorted({self.lock.ref.namespace, *record.namespaces} - {""}) if resource.namespaced else [""]:
            try:
                found += await self.op.list(resource, namespace, f"{PART_OF}={self.lock.id}")
            except ApiError as error:
                unlisted.append(Member._about(Ref(resource, namespace, ""), state=UNKNOWN, message=error.message))
        # Controllers copy labels, as from a Service to its Endpoints.
        return [member for member in found if member_appliers(member, record.appliers)]

    async def _declared(self, manifest: Obj, found: ResourceObject | None) -> Member:
        assert self.last is not None
        (entry, content), discovery = self.last, await self.op.mapper.current()
        api_version, kind, (_, namespace, name) = manifest["apiVersion"], manifest["kind"], identity_of(manifest)
        if not (resource := discovery.for_kind(api_version, kind)):
            if found:
                return await self._uncompared(found, f"{api_version}, as which it was applied, is no longer served")
            failure = group_failure(discovery, split_api_version(api_version)[0])
            ref = Ref(_unserved(api_version, kind), namespace, name)
            return Member._about(
                ref, state=UNKNOWN if failure else MISSING, message=failure or "its kind is not served"
            )
        ref = Ref(resource, namespace, name)
        if not (found := found if found and found.resource == resource else await self.reader.get(ref)):
            refusal = self.reader.failures.get((resource, namespace))
            return Member._about(ref, state=UNKNOWN if refusal else MISSING, message=refusal.message if refusal else "")
        if kind == "Secret" and namespace in content.withheld:
            return await self._uncompared(found, "its manifest cannot be read")
        check = DriftCheck(found, self.lock.record.appliers)
        drift, note = await check.against(self.op, manifest, entry.field_manager or "kubeling")
        if labels_of(found.object).get(PART_OF) != self.lock.id:
            note = "it no longer has the set's label"
        return replace(await self._with_state(found), drift=tuple(drift), note=note)

    async def _undeclared(self, found: ResourceObject) -> Member:
        if self.last is None:
            return await self._uncompared(found, "its manifest is not known")
        is_hook = identity(found.ref) in map(identity_of, self.last[1].hooks)
        return await self._uncompared(found, "it is a hook" if is_hook else "it was not in the last apply")

    async def _uncompared(self, found: ResourceObject, note: str) -> Member:
        drift = DriftCheck(found, self.lock.record.appliers).set_by_others()
        return replace(await self._with_state(found), drift=tuple(drift), note=note)

    async def _with_state(self, found: ResourceObject) -> Member:
        if is_terminating(found.object):
            return Member._about(found.ref, state=DELETING)
        verdict = await informed_verdict(self.reader, found)
        return Member._about(
            found.ref, state=READY if verdict else NOT_READY, message="" if verdict else verdict.message
        )


def _unserved(api_version: str, kind: str) -> Resource:
    return Resource(*split_api_version(api_version), kind.lower(), kind)
