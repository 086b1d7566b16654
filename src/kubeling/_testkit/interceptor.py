"""Wraps a server's handler, to log each request and to apply the faults that match it."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field, replace

import msgspec

from kubeling._apimachinery.api import DiscoveredResource
from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import dig
from kubeling._apiserver.endpoints.request_body import read_body
from kubeling._apiserver.endpoints.request_info import attributes_of
from kubeling._apiserver.http import messages
from kubeling._apiserver.http.connection import Handler
from kubeling._apiserver.http.messages import HttpResponse
from kubeling._apiserver.registry.registry import Registry
from kubeling._testkit.faults import Fault, Hold, refusal, seconds_of
from kubeling._testkit.request_log import Match, Request, Requests, matcher, spellings

# How long an answer waits for its consequences: while nothing is written, and in all.
_STALLED_SECONDS, _PATIENCE_SECONDS = 2, 20


@dataclass(eq=False)
class Injection:
    fault: Fault
    match: Match
    # How many more requests it takes. None is no limit.
    left: int | None
    lifted: asyncio.Event = field(default_factory=asyncio.Event)
    is_used: bool = False

    def __post_init__(self) -> None:
        self._matches = matcher(self.match)

    def takes(self, request: Request) -> bool:
        if self.left == 0 or (self.fault.watch_lag and request.verb != "watch") or not self._matches(request):
            return False
        if self.left is not None:
            self.left -= 1
        self.is_used = True
        return True

    async def hold(self, duration: Hold) -> None:
        if duration:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.lifted.wait(), seconds_of(duration, "duration"))


@dataclass(eq=False)
class _OpenWatch:
    request: Request
    lags: list[Injection]
    is_dropped: bool = False
    # Around the wait for its next chunk.
    wait: asyncio.Timeout | None = None


class _Metadata(msgspec.Struct):
    name: str = ""


class _NamedBody(msgspec.Struct):
    metadata: _Metadata


class Interceptor:
    """With `in_step`, a write is answered only when its consequences are over, so the next cannot race them."""

    def __init__(self, handle: Handler, registry: Registry, requests: Requests, *, in_step: bool) -> None:
        self._handle, self._registry, self._requests, self._in_step = handle, registry, requests, in_step
        self._injections: list[Injection] = []
        self._watches: dict[_OpenWatch, None] = {}
        self._in_flight, self._last_answer = 0, 0.0
        # Those that were lifted too.
        self.injected: list[Injection] = []

    @property
    def last_heard(self) -> float:
        """When a client last had a request under way, by `time.monotonic`. An open watch is not one."""
        return time.monotonic() if self._in_flight else self._last_answer

    def known_resources(self) -> set[str]:
        """Every spelling of what is served, and of what is in the log: its CRD may have been deleted since."""
        known = {(each.group, each.resource, each._aliases) for each in self._requests}
        for entry in self._registry.resources.discovery().resources:
            group, plural = entry.resource.group, entry.resource.plural
            paths = (plural, *(f"{plural}/{each}" for each in entry.subresources))
            known |= {(group, path, _aliases_of(entry)) for path in paths}
        return {name for each in known for name in spellings(*each)}

    def inject(self, injection: Injection) -> None:
        self._injections.append(injection)
        self.injected.append(injection)
        if injection.fault.watch_lag:
            for watch in self._watches:
                if injection.takes(watch.request):
                    watch.lags.append(injection)

    def lift(self, injection: Injection) -> None:
        if not injection.lifted.is_set():
            injection.lifted.set()
            self._injections.remove(injection)

    def drop_watches(self, matches: Callable[[Request], bool]) -> int:
        dropped = [each for each in self._watches if not each.is_dropped and matches(each.request)]
        for watch in dropped:
            watch.is_dropped = True
            if watch.wait:
                watch.wait.reschedule(0)
        return len(dropped)

    async def consequences(self) -> None:
        """Returns when the cluster has no work left, or the work has stalled, or seems not to end."""
        activity, store, revision = self._registry.environment.pending_work, self._registry.store, 0
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while activity.busy and store.revision != revision and time.monotonic() < deadline:
            revision = store.revision
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(activity.idle(), _STALLED_SECONDS)

    async def handle(self, message: messages.HttpRequest) -> HttpResponse:
        self._in_flight += 1
        try:
            return await self._answer(message, self._described(message))
        finally:
            self._in_flight, self._last_answer = self._in_flight - 1, time.monotonic()

    async def _answer(self, message: messages.HttpRequest, request: Request) -> HttpResponse:
        taken = next((each for each in self._injections if not each.fault.watch_lag and each.takes(request)), None)
        fault = taken.fault if taken else None
        if taken:
            await taken.hold(taken.fault.delay)
        response = refusal(fault, request) if fault and fault.status else await self._served(message)
        name = request.name or (_name_in(response.body) if response.code == 201 else "")
        request = replace(request, name=name, code=response.code, fault=fault)
        self._requests._add(request)
        if fault and fault.lose_reply:
            if response.stream:
                await response.stream.aclose()
            # That is how a handler hangs up.
            raise asyncio.CancelledError
        if response.stream and request.verb == "watch":
            response.stream = self._followed(request, response.stream)
            await anext(response.stream)
        return response

    async def _served(self, message: messages.HttpRequest) -> HttpResponse:
        # A request that comes while there is work may be part of that work, from a webhook or a container's function.
        waits = self._in_step and not self._registry.environment.pending_work.busy
        response = await self._handle(message)
        if waits:
            await self.consequences()
        return response

    async def _followed(self, request: Request, stream: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
        """It starts with an empty chunk. Once that is taken, closing it closes the stream."""
        watch = _OpenWatch(request, [each for each in self._injections if each.fault.watch_lag and each.takes(request)])
        self._watches[watch] = None
        try:
            chunk = b""
            while not watch.is_dropped:
                yield chunk
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0 if watch.is_dropped else None) as watch.wait:
                        if (next_chunk := await anext(stream, None)) is None:
                            return
                        for lag in watch.lags:
                            await lag.hold(lag.fault.watch_lag)
                        chunk = next_chunk
                watch.wait = None
        finally:
            del self._watches[watch]
            await stream.aclose()

    def _described(self, message: messages.HttpRequest) -> Request:
        asked = attributes_of(message)
        served = self._registry.resources.find(asked.group, asked.version, asked.plural)
        try:
            user = self._registry.authenticator.authenticate(message.certified, message.headers).name
        except ApiError:
            user = ""
        name = asked.name
        if asked.verb == "create" and not name and served:
            name = _name_in(message.body)
            if not name and not message.body.startswith(b"{"):
                with contextlib.suppress(ApiError):
                    name = str(dig(read_body(message, served.codec).value, "metadata", "name", default=""))
        return Request(
            verb=asked.verb,
            group=asked.group,
            resource=f"{asked.plural}/{asked.subresource}" if asked.subresource else asked.plural,
            namespace=asked.namespace,
            name=name,
            path=message.path,
            user=user,
            agent=message.headers.agent,
            _aliases=_aliases_of(served.discovered) if served else (),
        )


def _aliases_of(entry: DiscoveredResource) -> tuple[str, ...]:
    return entry.resource.kind.lower(), *entry.short_names


def _name_in(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_NamedBody).metadata.name
    except (ValueError, RecursionError, msgspec.DecodeError):
        return ""
