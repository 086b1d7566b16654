"""Request hooks: the points at which tests observe and disturb requests. HTTP and `LocalApi` both call them."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from kubeling._apimachinery.api import DiscoveredResource
from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.identity import User
from kubeling._apiserver.registry.request import RequestInfo
from kubeling._storage.watch_cache import WatcherEvent

T = TypeVar("T")

EventBatches = AsyncGenerator[Sequence[WatcherEvent], None]
WatchFilter = Callable[[EventBatches], EventBatches]


@dataclass(eq=False)
class ApiRequest:
    """A request as hooks see it: parsed and authenticated, but not yet authorized."""

    info: RequestInfo
    # None if the credentials were not accepted.
    user: User | None
    agent: str
    # The object's name. A create has it in the body, and not in `info`.
    name: str
    # None for a plain path, and for a resource that is not served.
    resource: DiscoveredResource | None
    # The URL's path and query, and the body, all of which a local call lacks.
    path: str = ""
    query: Mapping[str, Sequence[str]] = field(default_factory=dict)
    body: bytes = b""
    # The user who authenticated. That is `user`, unless the request impersonates.
    actor: User | None = None
    # A hook sets this to answer a get, a list or a new watch from an earlier revision, as a lagging replica would.
    stale_revision: int = 0


@dataclass
class Reply:
    """The outcome of a request, before its client gets it."""

    # The HTTP status. For a local call, any success is 200.
    code: int
    # The object's name, which the server may have generated.
    name: str
    # A hook sets this to break the connection instead of answering.
    is_lost: bool = False


class RequestHook:
    """The base of hooks. A transport is given a list of them, outermost first, when it is made."""

    async def before_request(self, request: ApiRequest) -> None:
        """May wait, or raise `ApiError` to refuse the request. Then the inner hooks get only `after_request`."""

    async def after_request(self, request: ApiRequest, reply: Reply) -> None:
        """Called once a write is committed, a read is done, a watch is open, or any of them has failed."""

    def watch_events(self, request: ApiRequest, batches: EventBatches) -> EventBatches:
        """May wrap a watch's events, to delay them or to end the watch. The wrapper must close `batches`."""
        return batches


async def call_with_hooks(hooks: Sequence[RequestHook], request: ApiRequest, serve: Callable[[], Awaitable[T]]) -> T:
    """Takes a local call through the hooks. `handler.py` does the same for an HTTP request."""
    try:
        for hook in hooks:
            await hook.before_request(request)
        result = await serve()
    except ApiError as error:
        await _after_local_call(hooks, request, error.code)
        raise
    await _after_local_call(hooks, request, 200)
    return result


async def _after_local_call(hooks: Sequence[RequestHook], request: ApiRequest, code: int) -> None:
    reply = Reply(code, request.name)
    for hook in reversed(hooks):
        await hook.after_request(request, reply)
    if reply.is_lost:
        raise ConnectionResetError("the reply was lost")


def filter_watch(hooks: Iterable[RequestHook], request: ApiRequest, batches: EventBatches) -> EventBatches:
    for hook in hooks:
        batches = hook.watch_events(request, batches)
    return batches
