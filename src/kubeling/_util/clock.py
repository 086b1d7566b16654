"""The clock that a cluster reads. It only moves forward, and can be frozen and pushed."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
import math
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from kubeling._apimachinery.times import format_time

Duration = float | timedelta

_MAX_DURATION = timedelta(days=100 * 365)
_END_OF_TIME = datetime.max.replace(tzinfo=UTC)


def as_timedelta(duration: Duration, name: str) -> timedelta:
    """Checks a duration that a user gave. A number is seconds."""
    if isinstance(duration, bool) or not isinstance(duration, int | float | timedelta):
        raise TypeError(f"{name} must be seconds or a timedelta, not {duration!r}")
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not 0 <= seconds <= _MAX_DURATION.total_seconds():
        raise ValueError(f"{name} must be from 0 to 100 years, not {seconds:g} s: time only moves forward")
    return duration if isinstance(duration, timedelta) else timedelta(seconds=seconds)


class Timer(Struct, order=True):
    """A callback that a `Clock` will run at a deadline."""

    deadline: datetime
    # A unique tiebreaker, so that callbacks are never compared.
    _order: int
    _callback: Callable[[], object] | None

    def cancel(self) -> None:
        self._callback = None


def _earliest(timers: list[Timer]) -> datetime | None:
    while timers and not timers[0]._callback:
        heapq.heappop(timers)
    return timers[0].deadline if timers else None


class Clock:
    """A cluster's time: the system's plus any jumps, or with `frozen_at` a time that only jumps move (clock.Clock)."""

    def __init__(self, frozen_at: datetime | None = None) -> None:
        self._frozen = frozen_at is not None
        self._latest = frozen_at or datetime.now(UTC)
        self._offset = timedelta()
        self._timers: list[Timer] = []
        # The timers that only look for a change. They fire like the others, but a jump need not stop at them.
        self._polls: list[Timer] = []
        # How many timers have fired, not counting polls.
        self.timers_fired = 0
        self._prune_at = 1024
        self.deferred: list[Callable[[], object]] = []
        self._advances = 0
        self._order = itertools.count()
        self._loop_timer: asyncio.TimerHandle | None = None
        # Caching the formatted second saves 7% of a small create. It expires by the system's time.
        self._stamp, self._stamp_expires = "", -math.inf

    def now(self) -> datetime:
        if not self._frozen:
            self._latest = max(self._latest, datetime.now(UTC) + self._offset)
        return self._latest

    def timestamp(self) -> str:
        """The current time as objects hold it, to the second."""
        if time.time() >= self._stamp_expires:
            system_time, now = time.time(), self.now()
            self._stamp = format_time(now)
            self._stamp_expires = math.inf if self._frozen else system_time + 1 - now.microsecond / 1e6
        return self._stamp

    def call_at(self, deadline: datetime, callback: Callable[[], object], *, is_poll: bool = False) -> Timer:
        timer = Timer(deadline, next(self._order), callback)
        if len(self._timers) + len(self._polls) >= self._prune_at:
            for timers in (self._timers, self._polls):
                timers[:] = sorted(timer for timer in timers if timer._callback)
            self._prune_at = max(1024, 2 * (len(self._timers) + len(self._polls)))
        timers = self._polls if is_poll else self._timers
        heapq.heappush(timers, timer)
        if timers[0] is timer:
            self._set_loop_timer()
        return timer

    @contextlib.contextmanager
    def advancing(self) -> Iterator[None]:
        """Marks a series of jumps, and runs what was deferred when it is over."""
        self._advances += 1
        try:
            yield
        finally:
            self._advances -= 1
            if not self._advances:
                deferred, self.deferred = self.deferred, []
                for callback in deferred:
                    callback()

    def defer(self, callback: Callable[[], object]) -> bool:
        """Puts a heartbeat off until the end of the advance, if one is under way, so that a year costs one beat."""
        if self._advances:
            self.deferred.append(callback)
        return bool(self._advances)

    def next_deadline(self, *, polls_until: datetime = _END_OF_TIME) -> datetime | None:
        """The earliest deadline of a timer, or of a poll that is due no later than `polls_until`."""
        timer, poll = _earliest(self._timers), _earliest(self._polls)
        return min(poll, timer or poll) if poll and poll <= polls_until else timer

    def last_poll(self) -> datetime:
        """The time by which every poll that is now set will have fired."""
        return max((poll.deadline for poll in self._polls if poll._callback), default=self.now())

    def jump_to(self, moment: datetime) -> None:
        if (distance := moment - self.now()) > timedelta():
            self._offset, self._latest, self._stamp_expires = self._offset + distance, moment, -math.inf
        self.fire_due()

    def fire_due(self) -> None:
        now = self.now()
        for timers in (self._timers, self._polls):
            while timers and timers[0].deadline <= now:
                if callback := heapq.heappop(timers)._callback:
                    self.timers_fired += timers is self._timers
                    callback()
        self._set_loop_timer()

    def close(self) -> None:
        self._timers.clear()
        self._polls.clear()
        self._set_loop_timer()

    def _set_loop_timer(self) -> None:
        if self._loop_timer:
            self._loop_timer.cancel()
        self._loop_timer = None
        if deadline := self.next_deadline():
            wait = (deadline - self.now()).total_seconds()
            if wait <= 0 or not self._frozen:
                self._loop_timer = asyncio.get_running_loop().call_later(max(wait, 0.001), self.fire_due)
