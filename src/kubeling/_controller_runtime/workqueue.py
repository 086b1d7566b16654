"""The keys that a controller has yet to reconcile: now, at a set time, or after a backoff."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from kubeling._apimachinery.errors import AlreadyExistsError, ConflictError, NotFoundError
from kubeling._apimachinery.resources import Ref
from kubeling._util.clock import Timer
from kubeling._util.environment import Environment
from kubeling._util.flowcontrol import Backoff

_BACKOFF = Backoff(timedelta(milliseconds=5), timedelta(seconds=1000))
# These errors usually mean only that a cache was behind, so the first few retries do not wait.
_STALE_CACHE_ERRORS, _IMMEDIATE_RETRIES = (AlreadyExistsError, ConflictError, NotFoundError), 5


class WorkQueue:
    """A queue that holds a key once, and never hands it out twice at a time (client-go's RateLimitingInterface).

    Each key that is waiting or running counts as pending work.
    """

    def __init__(self, environment: Environment, on_add: Callable[[], None]) -> None:
        self._clock, self._pending_work, self._on_add = environment.clock, environment.pending_work, on_add
        self.waiting: OrderedDict[Ref, None] = OrderedDict()
        # Each key with whether it was added again while it ran.
        self.running: dict[Ref, bool] = {}
        self.timers: dict[Ref, Timer] = {}
        # Each key with its last error.
        self.backing_off: dict[Ref, str] = {}
        self._failures: dict[Ref, int] = {}
        self._is_shut_down = False

    def add(self, ref: Ref) -> None:
        if ref in self.running:
            self.running[ref] = True
        elif ref not in self.waiting and not self._is_shut_down:
            self._pending_work.begin()
            self.waiting[ref] = None
            self._on_add()

    def add_at(self, ref: Ref, moment: datetime, *, is_poll: bool = False) -> None:
        """Replaces any earlier timer for the key."""
        self._cancel_timer(ref)
        if moment <= self._clock.now():
            self.add(ref)
        else:
            self.timers[ref] = self._clock.call_at(moment, partial(self.add, ref), is_poll=is_poll)

    def add_rate_limited(self, ref: Ref, error: Exception, no_later_than: datetime | None) -> None:
        failures = self._failures[ref] = self._failures.get(ref, 0) + 1
        if isinstance(error, _STALE_CACHE_ERRORS):
            failures -= _IMMEDIATE_RETRIES
        if failures <= 0:
            self.add(ref)
        else:
            self.backing_off[ref] = str(error) or repr(error)
            retry = self._clock.now() + _BACKOFF.delay(failures)
            self.add_at(ref, min(retry, no_later_than or retry))

    def forget(self, ref: Ref) -> None:
        """Clears the key's failures and its timer."""
        if self._failures:
            self._failures.pop(ref, None)
            self.backing_off.pop(ref, None)
        if self.timers:
            self._cancel_timer(ref)

    def get(self) -> Ref:
        ref, _ = self.waiting.popitem(last=False)
        self.running[ref] = False
        return ref

    def done(self, ref: Ref) -> None:
        if self.running.pop(ref):
            self.waiting[ref] = None
        else:
            self._pending_work.finish()

    def shut_down(self) -> None:
        self._is_shut_down = True
        for timer in self.timers.values():
            timer.cancel()

    def _cancel_timer(self, ref: Ref) -> None:
        if timer := self.timers.pop(ref, None):
            timer.cancel()
