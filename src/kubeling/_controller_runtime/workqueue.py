"""Runs one controller: its queue, its workers, its timers and its retries."""

from __future__ import annotations

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import cast

from kubeling._apimachinery.api import Api
from kubeling._apimachinery.errors import AlreadyExistsError, ConflictError, KubelingError, NotFoundError
from kubeling._apimachinery.resources import Ref, split_api_version
from kubeling._apimachinery.text import printable
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.expectations import ExpectationsClient
from kubeling._controller_runtime.informer_factory import EVERY_RESOURCE, Informers
from kubeling._controller_runtime.recorder import Recorder
from kubeling._util.clock import Timer
from kubeling._util.environment import Environment
from kubeling._util.log import log

_FIRST_BACKOFF, _LONGEST_BACKOFF = timedelta(milliseconds=5), timedelta(seconds=1000)
# These usually mean only that a cache was behind, so the first few retries do not wait.
_STALE, _PROMPT_RETRIES = (AlreadyExistsError, ConflictError, NotFoundError), 5


class WorkQueue:
    """A key is never reconciled twice at once. Each queued or running key counts as outstanding work."""

    def __init__(self, controller: Controller, api: Api, informers: Informers, environment: Environment) -> None:
        self.controller = controller
        self._api, self._informers, self._environment = api, informers, environment
        self._events = Recorder(api, environment, controller.component or f"{controller.name}-controller")
        self._queue: OrderedDict[Ref, None] = OrderedDict()
        # Each with whether it was woken again meanwhile.
        self._running: dict[Ref, bool] = {}
        self._timers: dict[Ref, Timer] = {}
        self._failures: Counter[Ref] = Counter()
        self._workers, self._is_started, self._is_stopped = 0, False, False
        self.reconciles = 0
        self.backing_off: dict[Ref, str] = {}
        # While someone waits for the cluster to settle: how often each key has run.
        self.tallies: list[Counter[str]] = []

        for resource in controller.reads:
            informers.declare(resource)
        for trigger in self._watches():
            informers.observe(trigger, self.enqueue)
        if EVERY_RESOURCE in (controller.resource, *(each.resource for each in controller.watches)):
            informers.on_rediscovery.append(self._retry_parked)

    @property
    def depth(self) -> int:
        return len(self._queue)

    def start(self) -> None:
        self._is_started = True
        self._start_workers()

    def stop(self) -> None:
        """It takes up nothing more. Its running tasks are for their owner to cancel."""
        self._is_started, self._is_stopped = False, True
        for timer in self._timers.values():
            timer.cancel()

    def enqueue(self, ref: Ref) -> None:
        if ref in self._running:
            self._running[ref] = True
        elif ref not in self._queue and not self._is_stopped:
            self._environment.pending_work.begin()
            self._queue[ref] = None
            self._start_workers()

    def describe(self, ref: Ref) -> str:
        return f"{self.controller.name}: {ref}"

    def running(self) -> list[str]:
        return [self.describe(ref) for ref in self._running]

    def _watches(self) -> Iterator[Watch]:
        controller, own = self.controller, self.controller.resource
        hears_of_ends = controller.reconcile_absent is not None
        yield Watch(own, self._own_change, lambda it: (hears_of_ends or not it.has_ended) and controller.predicate(it))
        if not hears_of_ends:
            yield Watch(own, self._own_end, lambda it: it.has_ended, skip_if_empty=self._timers)
        yield from controller.watches
        for each in controller.owns:
            yield Watch(
                each, self._controllers_of, lambda it: it.is_owned, skip_if_empty=None if hears_of_ends else own
            )

    def _own_change(self, change: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        when = self.controller.when
        return (change.ref,) if when is None or when(change) else ()

    def _own_end(self, change: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        self._forget(change.ref)
        return ()

    def _controllers_of(self, change: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        resource = self.controller.resource
        for owner in change.controllers:
            if owner["kind"] == resource.kind and split_api_version(owner["apiVersion"])[0] == resource.group:
                yield Ref(resource, change.ref.namespace if resource.namespaced else "", owner["name"])

    def _retry_parked(self) -> None:
        for ref in list(self.backing_off):
            self.enqueue(ref)

    def _start_workers(self) -> None:
        while self._is_started and self._workers < min(self.controller.workers, len(self._queue) + len(self._running)):
            self._workers += 1
            self._environment.tasks.spawn(self._work())

    async def _work(self) -> None:
        while self._queue:
            ref, _ = self._queue.popitem(last=False)
            self._running[ref] = False
            writes = ExpectationsClient(self._api, self._informers)
            await self._reconcile(ref, writes)
            # With the memory store a reconcile may never wait. This lets requests in, and the informers catch up.
            await asyncio.sleep(0)
            await writes.seen()
            if self._running.pop(ref):
                self._queue[ref] = None
            else:
                self._environment.pending_work.finish()
        self._workers -= 1

    async def _reconcile(self, ref: Ref, writes: ExpectationsClient) -> None:
        controller, environment = self.controller, self._environment
        context = ReconcileContext(
            ref, cast(Api, writes), self._informers, environment.clock, environment.random, self._events, self.enqueue
        )
        self.reconciles += 1
        for tally in self.tallies:
            tally[self.describe(ref)] += 1
        try:
            again: Requeue | None = None
            if obj := self._informers.get(ref):
                again = await controller.reconcile(obj, context)
            elif controller.reconcile_absent:
                await controller.reconcile_absent(context)
        except Exception as error:
            self._failed(ref, error)
        else:
            if again and again.failure:
                self._failed(ref, again.failure, no_later_than=again.at)
            else:
                self._forget(ref)
                if again:
                    self._wake_at(ref, again.at)

    def _failed(self, ref: Ref, error: Exception, no_later_than: datetime | None = None) -> None:
        if isinstance(error, KubelingError):
            log.debug("%s: %s", printable(self.describe(ref)), printable(str(error)))
        else:
            log.error("%s: a fault in Kubeling", printable(self.describe(ref)), exc_info=error)
        self._failures[ref] += 1
        waits = self._failures[ref] - (_PROMPT_RETRIES if isinstance(error, _STALE) else 0)
        if waits <= 0:
            self.enqueue(ref)
        else:
            self.backing_off[ref] = str(error) or repr(error)
            backoff = min(_FIRST_BACKOFF * 2 ** min(waits - 1, 20), _LONGEST_BACKOFF)
            retry = self._environment.clock.now() + backoff
            self._wake_at(ref, min(retry, no_later_than or retry))

    def _wake_at(self, ref: Ref, moment: datetime) -> None:
        if timer := self._timers.pop(ref, None):
            timer.cancel()
        if moment <= self._environment.clock.now():
            self.enqueue(ref)
        else:
            self._timers[ref] = self._environment.clock.call_at(moment, partial(self.enqueue, ref))

    def _forget(self, ref: Ref) -> None:
        self._failures.pop(ref, None)
        self.backing_off.pop(ref, None)
        if timer := self._timers.pop(ref, None):
            timer.cancel()
