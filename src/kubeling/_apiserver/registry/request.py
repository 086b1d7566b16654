"""A request apart from HTTP: who asks, for what, and with which body."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, TypeVarTuple

from msgspec import Struct, field
from msgspec.structs import replace

from kubeling._apimachinery.api import PLAIN_WRITE, WriteOptions
from kubeling._apimachinery.identity import User
from kubeling._apiserver.audit.annotations import AuditAnnotations
from kubeling._apiserver.registry.api_resource import RequestScope, ServedResource
from kubeling._storage.backend import Key
from kubeling._util.offload import CpuOffloader

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# Gives a key and the revision that it must still have when a write commits. Raises `ApiError` to forbid the write.
Fence = Callable[[], tuple[Key, int]]


class RequestInfo(Struct, frozen=True):
    """What a request asks for (`request.RequestInfo`). One that is not for a resource has only a verb and a `path`."""

    verb: str
    group: str = ""
    version: str = ""
    plural: str = ""
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    path: str = ""

    @property
    def scope(self) -> str:
        """The namespace that rules are matched against. A namespace counts as being inside itself."""
        return self.name if self.plural == "namespaces" and not self.group else self.namespace


class RequestContext(Struct, frozen=True):
    """A request that has been authorized and routed."""

    # The request as it came. The other fields may move on to another object, such as a subresource's parent.
    info: RequestInfo
    user: User
    served: ServedResource
    scope: RequestScope
    namespace: str
    name: str
    subresource: str
    # The field manager, where the options name none.
    agent: str
    offloader: CpuOffloader
    options: WriteOptions = PLAIN_WRITE
    fence: Fence | None = None
    warnings: list[str] = field(default_factory=list)
    # Whether the body is so large that work on it would hold up other requests.
    is_heavy: bool = False
    # Set if the request goes to the audit log.
    audit: AuditAnnotations | None = None
    # The earlier revision that a read is to see, if a request hook has chosen one.
    stale_revision: int = 0

    @property
    def key(self) -> Key:
        return Key(self.served.collection, self.namespace, self.name)

    @property
    def manager(self) -> str:
        return self.options.field_manager or self.agent

    def for_object(self, served: ServedResource, name: str) -> RequestContext:
        """The context of a write that this request makes to another object, or to its subresource's parent."""
        return replace(self, served=served, scope=served.scopes[""], name=name, subresource="")

    def offload(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> Awaitable[T]:
        """Runs a decoding or a validation, which moves to a thread if it is long, and may then run twice.

        The work must not read the store, the clock or the random source. Its only effect may be to call `warn`.
        """
        return self.offloader.run(work, *arguments, is_long=self.is_heavy)

    def warn(self, *messages: str) -> None:
        """Adds warnings, without the repeats that a retried write would give."""
        if messages:
            self.warnings[:] = dict.fromkeys([*self.warnings, *messages])


class Body(Struct, frozen=True):
    """A request's parsed body."""

    value: Any
    # Faults that the parser let through, such as repeated keys. `fieldValidation` decides whether they are refused.
    strict_errors: Sequence[str] = ()
    # Whether its text may hold an empty list, which decoding turns to null or drops.
    has_empty_list: bool = False
