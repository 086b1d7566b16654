"""What each kind of fault does to a run. Each does only what can happen on Kubernetes."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable

from kubeling._apimachinery.errors import GoneError, internal_error, unavailable
from kubeling._apiserver.hooks import EventBatches
from kubeling._apiserver.registry.commits import names_a_revision
from kubeling._explore.points import FaultKind
from kubeling._explore.requests import TEST, ObservedRequest
from kubeling._explore.run import TICK, ObservedRun
from kubeling._storage.backend import StaleError, Transaction, Write
from kubeling._storage.watch_cache import CompactedError
from kubeling._testkit.supervisor import Supervisor

# A test is waiting for its operator when it has taken no step for this long: if it is seen to poll, and otherwise.
_POLLING_SECONDS, _SILENT_SECONDS = 0.03, 0.5
# No fault lasts longer.
_LONGEST_SECONDS = 5


class InjectedFault:
    """The base of faults. `before` is called for each attempt at the point's request, until the fault has `fired`."""

    def __init__(self, run: ObservedRun, operator: str, until_idle: Callable[[], Awaitable[None]]) -> None:
        self.run, self.operator, self.until_idle = run, operator, until_idle
        self.has_fired = self.is_active = False

    @property
    def supervisors(self) -> list[Supervisor]:
        return [supervisor for supervisor in self.run.host.operators.running if supervisor.name == self.operator]

    async def before(self, request: ObservedRequest) -> None:
        """May raise `ApiError`."""

    async def after(self, request: ObservedRequest) -> bool:
        """Returns whether the reply is lost."""
        return False

    def stale_revision(self, read: ObservedRequest) -> int:
        """It is asked about each of the operator's reads, and may raise `ApiError`."""
        return 0

    def filter_events(self, watch: ObservedRequest, batches: EventBatches) -> EventBatches:
        return batches

    async def at_checkpoint(self) -> None:
        """It is called unless the test has failed."""

    def kill(self, *, until_resumed: bool = False) -> None:
        for supervisor in self.supervisors:
            supervisor.kill(until_resumed=until_resumed)

    def fire_until(self, until: Callable[[], Awaitable[None]], end: Callable[[], None]) -> None:
        async def last() -> None:
            try:
                await until()
            finally:
                end()
                self.is_active = False
                self.run.activity.note_disturbance()

        self.has_fired = self.is_active = True
        self.run.host.plane.environment.tasks.spawn(last())

    async def until_test_waits(self) -> None:
        """Steps that follow one another with no need of the operator all fall within the fault."""
        run, deadline = self.run, time.monotonic() + _LONGEST_SECONDS
        while (now := time.monotonic()) < deadline or run.steps_in_flight:
            is_watching = any(sender == TEST for sender, _ in run.open_watches)
            is_polling = run.is_at_checkpoint or run.activity.is_test_polling or is_watching
            is_busy = run.steps_in_flight or run.host.plane.environment.pending_work.busy
            if not is_busy and now - run.activity.last_step >= (_POLLING_SECONDS if is_polling else _SILENT_SECONDS):
                return
            await asyncio.sleep(TICK)


class _KillBefore(InjectedFault):
    """The process dies with its request on the way."""

    async def before(self, request: ObservedRequest) -> None:
        self.has_fired = True
        self.kill()
        raise unavailable("the client was killed")

    async def after(self, request: ObservedRequest) -> bool:
        return True


class _LoseReply(InjectedFault):
    """The write commits, and the connection breaks."""

    async def after(self, request: ObservedRequest) -> bool:
        self.has_fired = request.has_effect
        return self.has_fired


class _KillAfter(_LoseReply):
    """The write commits, and the process dies before it knows."""

    async def after(self, request: ObservedRequest) -> bool:
        if request.has_effect:
            self.kill()
        return await super().after(request)


class _ServerError(InjectedFault):
    """The request gets a 500, and is not carried out."""

    async def before(self, request: ObservedRequest) -> None:
        self.has_fired = True
        raise internal_error("a fault that the exploration injected")


class _Conflict(InjectedFault):
    """The object gets a new version just before the write, so the server itself refuses it, and watchers are told."""

    async def before(self, request: ObservedRequest) -> None:
        if record := self.run.store.get(request.key):
            try:
                await self.run.store.commit(Transaction([Write(request.key, record.object, record.revision)]))
            except StaleError:
                return
            self.has_fired = True


class _Downtime(InjectedFault):
    """The operator is down from before a step until the test waits."""

    async def before(self, request: ObservedRequest) -> None:
        await self.until_idle()
        if self.supervisors and not self.has_fired:
            self.kill(until_resumed=True)
            self.fire_until(self.until_test_waits, self._resume)

    def _resume(self) -> None:
        for supervisor in self.supervisors:
            supervisor.resume()


class _Lag(InjectedFault):
    """The base of faults that keep the operator's view at one revision, for one collection or for all."""

    def __init__(self, run: ObservedRun, operator: str, until_idle: Callable[[], Awaitable[None]]) -> None:
        super().__init__(run, operator, until_idle)
        self.revision, self.collection, self.ended = 0, "", asyncio.Event()
        self.has_served_stale = False

    def is_lagging(self, read: ObservedRequest) -> bool:
        return self.is_active and self.collection in ("", read.key.collection)

    def stale_revision(self, read: ObservedRequest) -> int:
        if not read.may_be_stale or not self.is_lagging(read):
            return 0
        try:
            self.run.store.collection(read.key.collection).scan(read.key.namespace, self.revision)
        except CompactedError:
            return 0
        self.has_served_stale = True
        return self.revision

    async def filter_events(self, watch: ObservedRequest, batches: EventBatches) -> EventBatches:
        # A watch that starts from a fresh state is never behind that state.
        is_exempt = self.is_active and not watch.resource_version
        async for events in batches:
            earlier = [event for event in events if event.record.revision <= self.revision]
            if is_exempt or not self.is_lagging(watch) or len(earlier) == len(events):
                yield events
                continue
            if earlier:
                yield earlier
            await self.ended.wait()
            if self.drops_events(watch):
                return
            yield [event for event in events if event.record.revision > self.revision]

    def drops_events(self, watch: ObservedRequest) -> bool:
        return False


class _StaleView(_Lag):
    """The operator's cache of a collection lacks its own write, until it has done all that it will with that view."""

    async def before(self, request: ObservedRequest) -> None:
        self.revision, self.collection = self.run.store.revision, request.key.collection
        self.fire_until(self._until_used, self.ended.set)

    async def _until_used(self) -> None:
        self.run.activity.note_disturbance()
        deadline = time.monotonic() + _LONGEST_SECONDS
        while not self._is_cached() and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(TICK)
        await self.until_idle()

    def _is_cached(self) -> bool:
        return self.has_served_stale or (self.operator, self.collection) in self.run.open_watches


class _Rewind(_Lag):
    """At the end, the operator restarts, and reaches a replica of the API server that has stopped at a step."""

    async def after(self, request: ObservedRequest) -> bool:
        if request.has_effect and not self.revision:
            self.revision = self.run.store.revision
        return False

    async def at_checkpoint(self) -> None:
        if self.revision and not self.has_fired:
            await self.until_idle()
            self.kill()
            self.fire_until(self.until_idle, self.ended.set)


class _ExpiredWatch(_Lag):
    """The operator's watches deliver nothing from before a step until the test waits, and then cannot be resumed."""

    def __init__(self, run: ObservedRun, operator: str, until_idle: Callable[[], Awaitable[None]]) -> None:
        super().__init__(run, operator, until_idle)
        # For each collection whose events were dropped, the oldest revision from which it can be watched.
        self._oldest: dict[str, int] = {}

    async def before(self, request: ObservedRequest) -> None:
        await self.until_idle()
        if self.supervisors and not self.has_fired:
            self.revision = self.run.store.revision
            self.fire_until(self.until_test_waits, self.ended.set)

    def drops_events(self, watch: ObservedRequest) -> bool:
        self._oldest.setdefault(watch.key.collection, self.run.store.revision)
        return True

    def stale_revision(self, read: ObservedRequest) -> int:
        version, oldest = read.resource_version, self._oldest.get(read.key.collection, 0)
        if read.verb == "watch" and names_a_revision(version) and int(version) < oldest:
            raise GoneError(f"too old resource version: {version} ({oldest})")
        return 0


FAULTS: dict[FaultKind, type[InjectedFault]] = {
    "kill-after": _KillAfter,
    "kill-before": _KillBefore,
    "down": _Downtime,
    "expire": _ExpiredWatch,
    "stale": _StaleView,
    "rewind": _Rewind,
    "conflict": _Conflict,
    "lose-reply": _LoseReply,
    "error": _ServerError,
}
