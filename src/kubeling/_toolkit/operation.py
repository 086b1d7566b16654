"""The context of a toolkit operation: its cluster, namespace, deadline and progress callback."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Literal, NamedTuple, TypeVar

from kubeling._apimachinery.api import Api, WriteOptions
from kubeling._apimachinery.errors import ConflictError, NotFoundError, not_found
from kubeling._apimachinery.objects import Obj, uid_of, version_of, with_value
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._apimachinery.text import printable, quote
from kubeling._toolkit.changes import Change, change_to
from kubeling._toolkit.errors import UsageError, WaitTimeoutError
from kubeling._toolkit.rest_mapper import RESTMapper
from kubeling._util.clock import Duration, as_timedelta
from kubeling._util.environment import Environment

T = TypeVar("T")

log = logging.getLogger("kubeling")

DEFAULT_SECONDS = 300.0
MOST_CONFLICTS = 20
# However short a timeout is, the server has this long to answer the first look at what is awaited.
LEAST_SECONDS = 5

DryRun = Literal["client", "server"] | None


def check_dry_run(dry_run: DryRun, allowed: Sequence[str] = ("client", "server")) -> None:
    if dry_run not in (None, *allowed):
        raise UsageError(f"dry_run must be {', '.join(map(quote, allowed))} or None, not {dry_run!r}")


def seconds_in(duration: Duration, name: str) -> float:
    try:
        return as_timedelta(duration, name).total_seconds()
    except ValueError as error:
        raise UsageError(str(error)) from None


class NamespaceSource(Enum):
    """Who chose an operation's namespace: the kubeconfig's context, the caller of `connect`, or this call's `-n`."""

    CONTEXT = auto()
    CLIENT = auto()
    CALL = auto()


class ResourceObject(NamedTuple):
    """An object as it was read from the cluster."""

    resource: Resource
    object: Obj

    @property
    def ref(self) -> Ref:
        return self.resource.ref(self.object)

    @property
    def uid(self) -> str:
        return uid_of(self.object)


def log_warnings(change: Change) -> None:
    if change.action in ("warning", "kept"):
        log.warning("%s", printable(str(change)))


@dataclass(frozen=True)
class OperationContext:
    """What one call works with. `timeout` bounds its waiting, and `namespace` is for whatever names none."""

    api: Api
    mapper: RESTMapper
    namespace: str = "default"
    timeout: float = DEFAULT_SECONDS
    progress: Callable[[Change], object] = log_warnings
    # What a command needs, to reach the same cluster.
    cluster_flags: tuple[str, ...] = ()
    # Whether a timeout is followed by a look for its causes.
    explains: bool = True
    namespace_source: NamespaceSource = NamespaceSource.CONTEXT
    # Only a server across a network has these: lists that drop warnings and may hold only metadata, OpenAPI, logs.
    sweeping_api: Callable[[bool], Api] | None = None
    published_schema: Callable[[Resource], Awaitable[Obj | None]] | None = None
    read_log: Callable[[str, str, Obj], Awaitable[str]] | None = None
    environment: Environment = field(default_factory=Environment)
    started: float = field(default_factory=time.monotonic)

    @property
    def remaining(self) -> float:
        return self.started + self.timeout - time.monotonic()

    def restarted(self) -> OperationContext:
        """The context for clearing up after a failure, which has the whole timeout again."""
        return replace(self, started=time.monotonic())

    def sweeping(self, *, metadata_only: bool = False) -> OperationContext:
        """The context for reading every kind, in which the server's warnings about deprecated ones are dropped."""
        return replace(self, api=self.sweeping_api(metadata_only)) if self.sweeping_api else self

    def has_controller(self, resource: Resource) -> bool:
        """Whether anything is there to make objects of this kind ready."""
        return True

    def time_limit(self) -> AbstractAsyncContextManager[object]:
        """Raises `TimeoutError` in a block that outlasts the timeout."""
        return asyncio.timeout(self.remaining)

    def first_look(self) -> AbstractAsyncContextManager[None]:
        """Limits the reads that begin a wait. A timeout of zero asks for one look, however long that takes."""
        seconds = max(self.remaining, LEAST_SECONDS) if self.timeout else None
        message = f"timed out after {self.timeout:g}s waiting for the server to answer"
        return raising_on_expiry(asyncio.timeout(seconds), lambda: WaitTimeoutError(message))

    def report(
        self, action: str, ref: Ref, note: str = "", *, before: Obj | None = None, after: Obj | None = None
    ) -> Change:
        change = change_to(ref, action, note, before, after)
        self.progress(change)
        return change

    async def find(self, ref: Ref, uid: str = "") -> Obj | None:
        """The object, or None if it does not exist or another has taken the name of the one with this UID."""
        try:
            live = await self.api.get(ref)
        except NotFoundError:
            return None
        return None if uid and uid_of(live) != uid else live

    async def list(
        self, resource: Resource, namespace: str = "", labels: str = "", fields: str = ""
    ) -> list[ResourceObject]:
        listing = await self.api.list(resource, namespace, labels=labels, fields=fields)
        return [ResourceObject(resource, obj) for obj in listing.items]

    async def retrying(self, found: ResourceObject, write: Callable[[Obj], Awaitable[T]]) -> T:
        """Repeats a conditional write on the object's latest state, for as long as it is the same object."""
        live: Obj | None = found.object
        for _ in range(MOST_CONFLICTS):
            if live is None:
                break
            try:
                return await write(live)
            except ConflictError:
                stale, live = live, await self.find(found.ref, found.uid)
                if live and version_of(live) == version_of(stale):
                    raise
        if live is None:
            raise not_found(found.resource, found.ref.name)
        return await write(live)

    async def edit(self, found: ResourceObject, patch_for: Callable[[Obj], Obj], options: WriteOptions) -> Obj:
        """Sends a merge patch that holds only for the state it was worked out from."""
        return await self.retrying(
            found, lambda live: self.api.patch(found.ref, pinned(patch_for(live), live), options=options)
        )


@contextlib.asynccontextmanager
async def raising_on_expiry(limit: asyncio.Timeout, error: Callable[[], Exception]) -> AsyncIterator[None]:
    """Runs a block under a limit. A `TimeoutError` of the block's own, such as a `WaitTimeoutError`, stays as it is."""
    try:
        async with limit:
            yield
    except TimeoutError:
        if not limit.expired():
            raise
        raise error() from None


def pinned(obj: Obj, live: Obj) -> Obj:
    return with_value(obj, ("metadata", "resourceVersion"), version_of(live))
