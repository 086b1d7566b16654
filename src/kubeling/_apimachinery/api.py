"""The Api protocol: all that controllers and the toolkit know of a cluster, in this process or across a network.

Objects that it returns are shared and must not be changed. Objects given to it must not be changed afterwards.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, Protocol, Self

from msgspec import Struct, field

from kubeling._apimachinery.objects import Obj, uid_of, version_of
from kubeling._apimachinery.resources import Ref, Resource

ORPHAN_FINALIZER = "orphan"
FOREGROUND_FINALIZER = "foregroundDeletion"


class Propagation(StrEnum):
    BACKGROUND = "Background"
    FOREGROUND = "Foreground"
    ORPHAN = "Orphan"

    @property
    def finalizer(self) -> str | None:
        """What keeps the owner until the garbage collector has dealt with its dependents."""
        return _FINALIZERS.get(self)

    @staticmethod
    def from_finalizers(finalizers: Sequence[str]) -> Propagation | None:
        """The policy that an earlier delete has left on an object."""
        return next((each for each in Propagation if each.finalizer in finalizers), None) if finalizers else None

    def applied_to(self, finalizers: Sequence[str]) -> list[str]:
        """These finalizers with this policy's own, and without another policy's."""
        own = self.finalizer
        kept = [each for each in finalizers if each == own or each not in (FOREGROUND_FINALIZER, ORPHAN_FINALIZER)]
        return [*kept, own] if own and own not in kept else kept


_FINALIZERS = {Propagation.FOREGROUND: FOREGROUND_FINALIZER, Propagation.ORPHAN: ORPHAN_FINALIZER}


class PatchType(StrEnum):
    JSON = "application/json-patch+json"
    MERGE = "application/merge-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    APPLY = "application/apply-patch+yaml"


class EventType(StrEnum):
    ADDED = "ADDED"
    MODIFIED = "MODIFIED"
    DELETED = "DELETED"
    BOOKMARK = "BOOKMARK"


class ApiWatchEvent(NamedTuple):
    type: EventType
    object: Obj


class Listing(NamedTuple):
    """A whole collection at one version. Every item has its `apiVersion` and `kind`."""

    items: Sequence[Obj]
    version: str


class Preconditions(Struct, frozen=True):
    uid: str | None = None
    resource_version: str | None = None

    @classmethod
    def same_object(cls, obj: Obj) -> Self:
        return cls(uid_of(obj))

    @classmethod
    def unchanged(cls, obj: Obj) -> Self:
        return cls(uid_of(obj), version_of(obj))

    def failure(self, obj: Obj) -> str:
        """Why the object does not meet them, or nothing."""
        for label, wanted, actual in (
            ("UID", self.uid, uid_of(obj)),
            ("ResourceVersion", self.resource_version, version_of(obj)),
        ):
            if wanted is not None and wanted != actual:
                return f"Precondition failed: {label} in precondition: {wanted}, {label} in object meta: {actual}"
        return ""


class WriteOptions(Struct, frozen=True, kw_only=True):
    dry_run: bool = False
    field_manager: str = ""
    field_validation: str = ""
    force: bool = False


PLAIN_WRITE = WriteOptions()


class DiscoveredResource(Struct, frozen=True):
    resource: Resource
    verbs: frozenset[str]
    singular: str = ""
    short_names: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    subresources: frozenset[str] = frozenset()


class Discovery(Struct, frozen=True):
    """What a server offers, in its order of preference.

    `failures` gives the reason for each apiVersion that could not be read: its resources are unknown, not absent.
    """

    resources: Sequence[DiscoveredResource]
    failures: Mapping[str, str] = field(default_factory=dict)

    def preferred(self, *verbs: str) -> list[Resource]:
        """The resources that have all these verbs, each in its preferred version."""
        found: dict[tuple[str, str], Resource] = {}
        for each in self.resources:
            if each.verbs.issuperset(verbs):
                found.setdefault((each.resource.group, each.resource.plural), each.resource)
        return list(found.values())

    def for_kind(self, api_version: str, kind: str) -> Resource | None:
        matches = (each.resource for each in self.resources if each.resource.kind == kind)
        return next((each for each in matches if each.api_version == api_version), None)


class Api(Protocol):
    """Every method raises `ApiError` for a refusal. An empty namespace means all of them."""

    async def discover(self) -> Discovery: ...

    async def get(self, ref: Ref, *, subresource: str = "") -> Obj: ...

    async def list(self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = "") -> Listing: ...

    def watch(
        self, resource: Resource, namespace: str = "", *, since: str, labels: str = "", fields: str = ""
    ) -> AsyncGenerator[Sequence[ApiWatchEvent], None]:
        """Batches of the changes after version `since`. It may end at any time; `GoneError` calls for a new list."""

    async def create(
        self, resource: Resource, obj: Obj, *, subresource: str = "", options: WriteOptions = PLAIN_WRITE
    ) -> Obj:
        """The namespace, and for a subresource the parent's name, come from the object's metadata."""

    async def update(
        self, resource: Resource, obj: Obj, *, subresource: str = "", options: WriteOptions = PLAIN_WRITE
    ) -> Obj: ...

    async def patch(
        self,
        ref: Ref,
        patch: Any,
        type_: PatchType = PatchType.MERGE,
        *,
        subresource: str = "",
        options: WriteOptions = PLAIN_WRITE,
    ) -> Obj: ...

    async def delete(
        self,
        ref: Ref,
        preconditions: Preconditions,
        *,
        propagation: Propagation | None = None,
        grace_seconds: int | None = None,
        dry_run: bool = False,
    ) -> Obj:
        """Returns the object, or for most kinds a `Status` once it is gone."""
