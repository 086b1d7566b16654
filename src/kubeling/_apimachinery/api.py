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
    """What a delete does to the object's dependents (metav1.DeletionPropagation)."""

    BACKGROUND = "Background"
    FOREGROUND = "Foreground"
    ORPHAN = "Orphan"

    @property
    def finalizer(self) -> str | None:
        """The finalizer that keeps the owner until the garbage collector has handled its dependents."""
        return _FINALIZERS.get(self)

    @staticmethod
    def from_finalizers(finalizers: Sequence[str]) -> Propagation | None:
        """The policy that an earlier delete has left on an object."""
        return next((policy for policy in Propagation if policy.finalizer in finalizers), None) if finalizers else None

    def applied_to(self, finalizers: Sequence[str]) -> list[str]:
        """The finalizers after a delete with this policy: its own is added, and the other policy's is removed."""
        own = _FINALIZERS.get(self)
        kept = [name for name in finalizers if name == own or name not in (FOREGROUND_FINALIZER, ORPHAN_FINALIZER)]
        return [*kept, own] if own and own not in kept else kept


_FINALIZERS = {Propagation.FOREGROUND: FOREGROUND_FINALIZER, Propagation.ORPHAN: ORPHAN_FINALIZER}


class PatchType(StrEnum):
    """The media type of a patch (types.PatchType)."""

    JSON = "application/json-patch+json"
    MERGE = "application/merge-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    APPLY = "application/apply-patch+yaml"


class EventType(StrEnum):
    """The type of a watch event (watch.EventType)."""

    ADDED = "ADDED"
    MODIFIED = "MODIFIED"
    DELETED = "DELETED"
    BOOKMARK = "BOOKMARK"


class ApiWatchEvent(NamedTuple):
    """One event of a watch (watch.Event)."""

    type: EventType
    object: Obj


class Listing(NamedTuple):
    """The result of a list: all items, each with `apiVersion` and `kind`, and the list's resource version."""

    items: Sequence[Obj]
    version: str


class Preconditions(Struct, frozen=True):
    """The UID and resource version that an object must have for a delete (metav1.Preconditions)."""

    uid: str | None = None
    resource_version: str | None = None

    @classmethod
    def same_object(cls, obj: Obj) -> Self:
        return cls(uid_of(obj))

    @classmethod
    def unchanged(cls, obj: Obj) -> Self:
        return cls(uid_of(obj), version_of(obj))

    def failure(self, obj: Obj) -> str:
        """The message for the first precondition that the object fails, or an empty string."""
        if self.uid is not None and self.uid != uid_of(obj):
            label, wanted, actual = "UID", self.uid, uid_of(obj)
        elif self.resource_version is not None and self.resource_version != version_of(obj):
            label, wanted, actual = "ResourceVersion", self.resource_version, version_of(obj)
        else:
            return ""
        return f"Precondition failed: {label} in precondition: {wanted}, {label} in object meta: {actual}"


class WriteOptions(Struct, frozen=True, kw_only=True):
    """The options of a write (metav1.CreateOptions, UpdateOptions and PatchOptions)."""

    dry_run: bool = False
    field_manager: str = ""
    field_validation: str = ""
    force: bool = False


PLAIN_WRITE = WriteOptions()


class DiscoveredResource(Struct, frozen=True):
    """One resource in discovery (metav1.APIResource)."""

    resource: Resource
    verbs: frozenset[str]
    singular: str = ""
    short_names: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    subresources: frozenset[str] = frozenset()


class Discovery(Struct, frozen=True):
    """The resources that a server offers, in its order of preference.

    `failures` gives the reason for each apiVersion that could not be read: its resources are unknown, not absent.
    """

    resources: Sequence[DiscoveredResource]
    failures: Mapping[str, str] = field(default_factory=dict)

    def preferred(self, *verbs: str) -> list[Resource]:
        """The resources that have all these verbs, each in its preferred version."""
        preferred: dict[tuple[str, str], Resource] = {}
        for entry in self.resources:
            if entry.verbs.issuperset(verbs):
                preferred.setdefault((entry.resource.group, entry.resource.plural), entry.resource)
        return list(preferred.values())

    def for_kind(self, api_version: str, kind: str) -> Resource | None:
        matches = (entry.resource for entry in self.resources if entry.resource.kind == kind)
        return next((resource for resource in matches if resource.api_version == api_version), None)


class Api(Protocol):
    """A client for any resource (client-go's dynamic.Interface).

    Every method raises `ApiError` for a refusal. An empty namespace means all namespaces.
    """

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
