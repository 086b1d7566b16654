"""One run of a test, as an exploration follows it: its requests, its steps, and the states that it comes to."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Set

from kubeling._apimachinery.objects import Obj, is_terminating
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS
from kubeling._apiserver.hooks import ApiRequest, EventBatches, Reply, RequestHook
from kubeling._explore.activity import OperatorActivity
from kubeling._explore.names import SeenNames
from kubeling._explore.requests import BACKGROUND, TEST, ObservedRequest, observed
from kubeling._explore.state import ClusterState
from kubeling._storage.backend import Key
from kubeling._storage.store import Store
from kubeling._testkit import run_operator
from kubeling._testkit.in_process import InProcessControlPlane
from kubeling._timeline.recording import CommittedWrite, Recording

TICK = 0.01
# An operator that never stops computing is taken to be idle once it has made no progress for this much longer.
_BUSY_SECONDS = 1.0


class ObservedRun(RequestHook):
    """The base of clean runs and trials. It follows the first cluster in which the test starts an operator.

    A checkpoint is where the test stops an operator, or ends with one running. Coroutines run on the cluster's loop.
    """

    host: InProcessControlPlane

    def __init__(self) -> None:
        self.has_operator = False
        self.requests: list[ObservedRequest] = []
        self.steps: list[ObservedRequest] = []
        self.activity, self.names = OperatorActivity(), SeenNames()
        # Whoever runs the test sets these: why it failed, in one line, and how to end it if it is stuck.
        self.failure = ""
        self.interrupt_test: Callable[[], None] = lambda: None
        self.operators: list[str] = []
        self.outputs: list[tuple[str, str]] = []
        self.recording = Recording(())
        self.open_watches: Counter[tuple[str, str]] = Counter()
        self.steps_in_flight, self.is_at_checkpoint = 0, False
        self._in_flight: dict[ApiRequest, ObservedRequest] = {}

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """The test runs inside this block."""
        run_operator.before_start.append(self._attach)
        try:
            yield
        finally:
            run_operator.before_start.remove(self._attach)
            if self.has_operator:
                self.operators = list(dict.fromkeys(one.name for one in self.host.operators.by_credential.values()))
                self.outputs, self.recording = self.host.operators.reports(), self._recorder.recording()
                self.host.operators.observer = None

    @property
    def store(self) -> Store:
        return self.host.plane.registry.store

    async def before(self, request: ObservedRequest) -> int:
        """May wait or raise `ApiError`, and returns a read's stale revision or 0."""
        return 0

    async def after(self, request: ObservedRequest) -> bool:
        """Returns whether the reply is lost."""
        return False

    def filter_events(self, request: ObservedRequest, batches: EventBatches) -> EventBatches:
        return batches

    async def reach_checkpoint(self, has_failed: bool) -> None:
        raise NotImplementedError

    def ends_wait(self, has_timed_out: bool) -> bool:
        return has_timed_out

    def checkpoint(self, *, has_failed: bool) -> None:
        if self.has_operator and not self.host.is_closed and self.host.operators.running:
            self.is_at_checkpoint = True
            try:
                self.host.run(self.reach_checkpoint(has_failed))
            finally:
                self.is_at_checkpoint = False

    @contextlib.contextmanager
    def step(self, verb: str, target: str) -> Iterator[None]:
        request = ObservedRequest(TEST, verb, target, code=200, has_effect=True)
        try:
            self.host.run(self._begin(request))
            yield
        finally:
            self.host.run(self._end(request))

    async def before_request(self, request: ApiRequest) -> None:
        sender = self.host.operators.sender_of(request)
        if seen := observed(request, sender.name if sender else TEST):
            self._in_flight[request] = seen
            request.stale_revision = await self._begin(seen)
            seen.before = self._stored(seen.key)
        elif sender and not request.resource:
            # Discovery is part of a start.
            self.activity.note(ObservedRequest(sender.name, "get", request.path, Key("", "", request.path)))

    async def after_request(self, request: ApiRequest, reply: Reply) -> None:
        if seen := self._in_flight.pop(request, None):
            seen.code, made = reply.code, Key(seen.key.collection, seen.key.namespace, reply.name)
            seen.after = self._stored(made)
            is_unchanged = seen.is_write and seen.key.name and seen.after is seen.before
            seen.has_effect = (reply.code < 300 and not is_unchanged) or (seen.verb == "get" and reply.code == 404)
            reply.is_lost = await self._end(seen) or reply.is_lost

    async def watch_events(self, request: ApiRequest, batches: EventBatches) -> EventBatches:
        sender = self.host.operators.sender_of(request)
        seen = observed(request, sender.name if sender else TEST)
        watch = (seen.sender, seen.key.collection) if seen else None
        self.open_watches.update([watch] if watch else [])
        filtered = self.filter_events(seen, batches) if seen else batches
        try:
            async for events in filtered:
                yield events
        finally:
            self.open_watches -= Counter([watch] if watch else [])
            await filtered.aclose()
            await batches.aclose()

    def state(self) -> ClusterState:
        objects = {
            Key(collection, namespace, name): record.object
            for collection in self.store.object_counts().keys() - BACKGROUND
            for namespace, records in self.store.collection(collection).namespaces.items()
            for name, record in records.items()
        }
        writes = (entry for entry in self._recorder.recording().entries if isinstance(entry, CommittedWrite))
        history = {
            write.key: obj
            for write in writes
            if (obj := write.after or write.before) and write.key.collection not in BACKGROUND
        }
        self.names.add([*objects.values(), *history.values()])
        done = [request for request in self.requests if request.is_write and request.has_effect]
        return ClusterState(
            objects,
            {_key_of(request.after, request.key) for request in done if request.after and not request.before},
            self.names,
            history,
            tuple(request.key for request in done if _deletes_claim(request)),
            frozenset(watch for watch in self.open_watches if watch[0] != TEST),
            len(self.steps),
        )

    def lacks_watches(self, wanted: Set[tuple[str, str]]) -> bool:
        running = {supervisor.name for supervisor in self.host.operators.running}
        return any(watch[0] in running and watch not in self.open_watches for watch in wanted)

    async def is_idle(self, quiet: float) -> bool:
        """Whether the operators have started, and have made no progress for `quiet` seconds."""
        operators = self.host.operators.running
        if any(supervisor.is_starting for supervisor in operators):
            self.activity.note_disturbance()
        last = self.activity.last
        if (silence := time.monotonic() - last) < quiet or self.host.plane.environment.pending_work.busy:
            return False
        # On a loaded machine, silence may only mean that the operator has had no turn.
        if silence < quiet + _BUSY_SECONDS and any(supervisor.is_runnable() for supervisor in operators):
            return False
        # A request may have been sent, and not yet read.
        await asyncio.sleep(0.002)
        return self.activity.last == last and not self.host.plane.environment.pending_work.busy

    async def until_idle(self, quiet: float, limit: float, watches: Set[tuple[str, str]] = frozenset()) -> None:
        deadline = time.monotonic() + limit
        while time.monotonic() < deadline and (self.lacks_watches(watches) or not await self.is_idle(quiet)):  # noqa: ASYNC110
            await asyncio.sleep(TICK)

    def _attach(self, host: InProcessControlPlane) -> None:
        if not self.has_operator:
            self.host, self.has_operator = host, True
            self._recorder = host.record_timeline()
            host.read(self._install)

    def _install(self) -> None:
        self.activity = OperatorActivity()
        self.host.operators.observer = self
        self.host.hooks.append(self)

    async def _begin(self, request: ObservedRequest) -> int:
        self.steps_in_flight += request.is_step
        if any(supervisor.is_starting for supervisor in self.host.operators.running):
            self.activity.note_disturbance()
        return await self.before(request)

    async def _end(self, request: ObservedRequest) -> bool:
        self.steps_in_flight -= request.is_step
        self.activity.note(request)
        self.requests.append(request)
        if request.is_step and request.has_effect:
            self.steps.append(request)
        return await self.after(request)

    def _stored(self, key: Key) -> Obj | None:
        record = self.store.get(key)
        return record.object if record else None


def _key_of(obj: Obj, requested: Key) -> Key:
    return Key(requested.collection, requested.namespace, obj["metadata"]["name"])


def _deletes_claim(request: ObservedRequest) -> bool:
    is_claim = request.key.collection == str(PERSISTENT_VOLUME_CLAIMS) and request.sender != TEST
    return is_claim and request.verb == "delete" and request.before is not None and not is_terminating(request.before)
