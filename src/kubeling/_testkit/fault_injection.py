"""The request hook that applies a test's faults."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from http import HTTPStatus
from weakref import WeakKeyDictionary

from kubeling._apimachinery.errors import ApiError, GoneError, already_exists, conflict, internal_error, not_found
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS, Resource
from kubeling._apiserver.hooks import ApiRequest, EventBatches, Reply, RequestHook
from kubeling._apiserver.registry.commits import MODIFIED
from kubeling._testkit.faults import Fault, Hold, seconds_of
from kubeling._testkit.request_log import Match, Request, describe, matcher, resource_patterns
from kubeling._testkit.resource_names import is_known, require_known, require_possible, unknown_resource

_REASONS = {413: "RequestEntityTooLarge", 422: "Invalid", 504: "Timeout"}


class Injection:
    """One call of `Cluster.inject`: a fault, the requests that it matches, and how many more it applies to."""

    def __init__(self, fault: Fault, match: Match, times: int | None) -> None:
        self.fault, self.match = fault, match
        self.lifted, self.is_used = asyncio.Event(), False
        self._matches, self._times_left = matcher(match), times

    def takes(self, request: Request) -> bool:
        """Whether the fault applies to this request, which then counts towards its `times`."""
        if self._times_left == 0 or not self._matches(request):
            return False
        if self._times_left is not None:
            self._times_left -= 1
        self.is_used = True
        return True

    async def hold(self, duration: Hold) -> None:
        if duration:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.lifted.wait(), seconds_of(duration, "duration"))


@dataclass(eq=False)
class _OpenWatch:
    """A client's watch, with the faults that delay its events."""

    request: Request
    lags: list[Injection]
    is_dropped: bool = False
    # Interrupts the wait for the next events.
    wait: asyncio.Timeout | None = None


class FaultInjector(RequestHook):
    """The hook that delays and refuses requests, loses replies, and delays and drops watches."""

    def __init__(self, known_resources: Callable[[], Collection[str]]) -> None:
        self._known_resources = known_resources
        # The resources that faults name, and that no CRD has brought yet.
        self._awaited: list[str] = []
        # Those that were lifted stay here, for the report of unused faults.
        self.injections: list[Injection] = []
        self.applied: WeakKeyDictionary[ApiRequest, Fault] = WeakKeyDictionary()
        self._request_faults: list[Injection] = []
        self._watch_lags: list[Injection] = []
        self._watches: list[_OpenWatch] = []

    def inject(self, injection: Injection) -> None:
        if patterns := resource_patterns(injection.match):
            known = self._known_resources()
            unknown = [pattern for pattern in patterns if not is_known(pattern, known)]
            for pattern in unknown:
                require_possible(pattern, known)
            self._awaited += unknown
        self.injections.append(injection)
        (self._watch_lags if injection.fault.watch_lag else self._request_faults).append(injection)
        for watch in self._watches:
            if injection.fault.watch_lag and injection.takes(watch.request):
                watch.lags.append(injection)

    def lift(self, injection: Injection) -> None:
        if not injection.lifted.is_set():
            injection.lifted.set()
            (self._watch_lags if injection.fault.watch_lag else self._request_faults).remove(injection)

    def note_resources(self) -> None:
        """It is called before a CRD may go."""
        if self._awaited:
            known = self._known_resources()
            self._awaited = [pattern for pattern in self._awaited if not is_known(pattern, known)]

    def take_unknown_resource(self) -> LookupError | None:
        """The error for a resource that a fault names, and that has never been served."""
        self.note_resources()
        awaited, self._awaited = self._awaited, []
        if not awaited:
            return None
        return unknown_resource(awaited[0], self._known_resources(), "\nA fault was injected for it, and no CRD came.")

    def drop_watches(self, match: Match) -> int:
        matches = matcher(match)
        for pattern in resource_patterns(match):
            require_known(pattern, self._known_resources())
        dropped = [watch for watch in self._watches if not watch.is_dropped and matches(watch.request)]
        for watch in dropped:
            watch.is_dropped = True
            if watch.wait:
                watch.wait.reschedule(0)
        return len(dropped)

    async def before_request(self, request: ApiRequest) -> None:
        if request.info.plural == CUSTOM_RESOURCE_DEFINITIONS.plural:
            self.note_resources()
        if not self._request_faults:
            return
        described = describe(request)
        if injection := next((fault for fault in self._request_faults if fault.takes(described)), None):
            fault = self.applied[request] = injection.fault
            await injection.hold(fault.delay)
            if fault.status:
                error = _error(fault.status, described)
                seconds = 1 if fault.retry_after is None and fault.status == 429 else fault.retry_after
                if seconds is not None:
                    error.details = {**(error.details or {}), "retryAfterSeconds": seconds}
                raise error

    async def after_request(self, request: ApiRequest, reply: Reply) -> None:
        if (fault := self.applied.get(request)) and fault.lose_reply:
            reply.is_lost = True

    async def watch_events(self, request: ApiRequest, batches: EventBatches) -> EventBatches:
        described = describe(request)
        watch = _OpenWatch(described, [lag for lag in self._watch_lags if lag.takes(described)])
        self._watches.append(watch)
        try:
            while not watch.is_dropped:
                events = None
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None) as watch.wait:
                        events = await anext(batches, None)
                        for lag in watch.lags if events else ():
                            await lag.hold(lag.fault.watch_lag)
                watch.wait = None
                if watch.is_dropped or not events:
                    return
                yield events
        finally:
            self._watches.remove(watch)
            await batches.aclose()


def _error(code: int, request: Request) -> ApiError:
    """The error that Kubernetes would send with this status code."""
    resource = Resource(request.group, "", request.resource.partition("/")[0], "")
    match code:
        case 404 if request.name:
            return not_found(resource, request.name)
        case 409 if request.verb == "create" and "/" not in request.resource:
            return already_exists(resource, request.name)
        case 409:
            return conflict(resource, request.name, MODIFIED)
        case 410:
            return GoneError("too old resource version")
        case 500:
            return internal_error("a fault that the test injected")
    phrase = HTTPStatus(code).phrase
    reason = _REASONS.get(code) or phrase.replace(" ", "")
    return ApiError(f"{phrase}: a fault that the test injected", code=code, reason=reason)
