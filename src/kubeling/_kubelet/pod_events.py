"""The kubelet's events about pods, and the counting of those that recur for as long as a fault lasts."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, uid_of
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._helpers.pods import node_of
from kubeling._util.clock import Clock, Timer
from kubeling._util.flowcontrol import Backoff, TokenBucket

Recurrence = Backoff[timedelta]


def every(interval: timedelta) -> Recurrence:
    return Backoff(interval, interval)


# How often a real kubelet syncs a pod that has a fault, syncs any other, and tries a volume again.
AT_EACH_RETRY, AT_EACH_SYNC = every(timedelta(seconds=12)), every(timedelta(seconds=75))
AT_EACH_MOUNT = Backoff(timedelta(seconds=0.5), timedelta(seconds=122))
# The recorder lets no more through in the long run.
_LONGEST_PAUSE = timedelta(minutes=5)
# The limit on normal events, which would otherwise be most of a large cluster's writes. A real kubelet has one too.
_BURST, _INTERVAL = 1500, timedelta(seconds=0.1)


class PodEvent(NamedTuple):
    """An event to record about a pod."""

    reason: str
    message: str
    field_path: str = ""
    is_warning: bool = False
    # If this is set, the event stands for a state. It recurs at these intervals until a sync no longer names it.
    recurs: Recurrence | None = None


class _Series(Struct):
    """The occurrences of one recurring event."""

    delays: Recurrence
    began_at: datetime
    next_at: datetime
    count: int = 0

    def take(self, now: datetime) -> int:
        """The number of occurrences since the last call."""
        before = self.count
        while self.next_at <= now:
            delay = self.delays.delay(self.count + 1)
            steps = 1 + (now - self.next_at) // delay if delay == self.delays.longest else 1
            self.count, self.next_at = self.count + steps, self.next_at + steps * delay
        return self.count - before

    def next_look(self, now: datetime) -> datetime:
        """An old fault is looked at more rarely than it recurs. The count stays right."""
        return max(self.next_at, now + min((now - self.began_at) / 4, _LONGEST_PAUSE))


class _Recurring(Struct):
    """The recurring events of one pod, and the timer that has the pod synced to count them."""

    series: dict[PodEvent, _Series]
    timer: Timer


class PodEventRecorder:
    """Records the events of each sync. Recurrences are computed from the time, so a long jump costs one sync."""

    def __init__(self, clock: Clock, *, only_first_warnings: bool) -> None:
        self._limit, self._only_first_warnings = TokenBucket(_BURST, _INTERVAL, clock.now()), only_first_warnings
        self._recurring: dict[str, _Recurring] = {}

    def record(self, pod: Obj, events: Sequence[PodEvent], ctx: ReconcileContext) -> None:
        """`events` must have all of the pod's recurring events that still hold."""
        if not events and uid_of(pod) not in self._recurring:
            return
        now, old = ctx.clock.now(), self.forget(uid_of(pod))
        counts, series = [(event, ended.take(now)) for event, ended in old.items() if event not in events], {}
        for event in events:
            if event.recurs:
                series[event] = old.get(event) or _Series(event.recurs, now, now)
            counts.append((event, series[event].take(now) if event.recurs else 1))
        normal = sum(not event.is_warning for event, count in counts if count)
        is_allowed = not self._only_first_warnings and self._limit.try_take(now, normal)
        for event, count in counts:
            if count and (event.is_warning or is_allowed):
                record = ctx.events.warning if event.is_warning else ctx.events.normal
                record(pod, event.reason, event.message, field_path=event.field_path, host=node_of(pod), count=count)
        if series and not self._only_first_warnings:
            next_look = min(recurring.next_look(now) for recurring in series.values())
            timer = ctx.clock.call_at(next_look, partial(ctx.enqueue, ctx.ref), is_poll=True)
            self._recurring[uid_of(pod)] = _Recurring(series, timer)

    def forget(self, uid: str) -> dict[PodEvent, _Series]:
        if not (recurring := self._recurring.pop(uid, None)):
            return {}
        recurring.timer.cancel()
        return recurring.series
