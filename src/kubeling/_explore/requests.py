"""A request as an exploration keeps it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import EVENTS, LEASES
from kubeling._apiserver.hooks import ApiRequest
from kubeling._apiserver.registry.api_resource import collection_of
from kubeling._storage.backend import Key

# Their writes only report or keep alive, and no operator's result depends on one of them.
BACKGROUND = frozenset(
    (collection_of(EVENTS), collection_of(LEASES), "kopfpeerings.kopf.dev", "clusterkopfpeerings.kopf.dev")
)
# The test's own requests have this in place of an operator's name.
TEST = ""
_READ_VERBS = ("get", "list", "watch")
_BOOKKEEPING = ("resourceVersion", "managedFields", "generation")


@dataclass(eq=False)
class ObservedRequest:
    """A request for a stored resource, or a step that the test took without a request."""

    sender: str
    verb: str
    # In lower case. For a step without a request, all of its target.
    kind: str
    key: Key = field(default=Key("", "", ""))
    subresource: str = ""
    resource_version: str = ""
    # Whether the write holds only at the version that its sender has read.
    has_precondition: bool = False
    code: int = 0
    before: Obj | None = None
    after: Obj | None = None
    # For a write, whether it has changed anything. For a read, whether it was answered.
    has_effect: bool = False

    @property
    def is_write(self) -> bool:
        return self.verb not in _READ_VERBS

    @property
    def is_step(self) -> bool:
        return self.sender == TEST and self.is_write

    @property
    def may_be_stale(self) -> bool:
        """Kubernetes may answer from any earlier time if a read asks for version 0."""
        return not self.is_write and self.resource_version == "0"

    @property
    def signature(self) -> tuple[str, str, Key, str]:
        return self.sender, self.verb, self.key, self.subresource

    def changed_fields(self) -> frozenset[tuple[str, ...]]:
        return frozenset(_changed(self.before, self.after, ()) if self.before and self.after else ())


def observed(request: ApiRequest, sender: str) -> ObservedRequest | None:
    """None for what cannot be a fault point: discovery, reviews, connections, dry runs, Events and Leases."""
    info, found = request.info, request.resource
    if not found or "watch" not in found.verbs or info.subresource not in _STORED_SUBRESOURCES:
        return None
    resource = found.resource
    is_dry_run = "dryRun" in request.query or (info.verb == "delete" and b'"dryRun"' in request.body)
    if is_dry_run or collection_of(resource) in BACKGROUND:
        return None
    return ObservedRequest(
        sender,
        info.verb,
        resource.kind.lower(),
        Key(collection_of(resource), info.namespace if resource.namespaced else "", request.name),
        info.subresource,
        next(iter(request.query.get("resourceVersion", ())), ""),
        has_precondition=info.verb == "update" or (info.verb != "create" and b"resourceVersion" in request.body),
    )


_STORED_SUBRESOURCES = (
    "",
    "status",
    "scale",
    "finalize",
    "approval",
    "binding",
    "eviction",
    "resize",
    "ephemeralcontainers",
)


def _changed(before: object, after: object, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if len(path) < 3 and isinstance(before, dict) and isinstance(after, dict):
        for name in (before.keys() | after.keys()).difference(_BOOKKEEPING):
            yield from _changed(before.get(name), after.get(name), (*path, name))
    elif before != after:
        yield path
