"""One watcher's view of a collection's changes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from kubeling._core.api import EventType
from kubeling._core.environment import Activity
from kubeling._core.objects import Obj
from kubeling._store.records import Change, Record

Predicate = Callable[[Obj], bool]

# A watcher this far behind is ended. It resumes from its last event, or lists again.
MAX_BACKLOG, MAX_BACKLOG_BYTES = 20_000, 64 * 2**20


class Event(NamedTuple):
    type: EventType
    record: Record


class Watch:
    def __init__(self, since: int, matches: Predicate | None, detach: Callable[[Watch], None]) -> None:
        self._since, self._matches, self._detach = since, matches, detach
        self._backlog: list[Event] = []
        self._backlog_bytes = 0
        self._wakeup: asyncio.Future[None] | None = None
        self._activity: Activity | None = None
        self._counted = self._ended = False

    def count_as_work(self, activity: Activity) -> None:
        """From now on an event is outstanding work, until its reader comes back for more."""
        self._activity = activity
        self._count(bool(self._backlog))

    def offer(self, change: Change) -> None:
        """Entering or leaving the selection reads as ADDED or DELETED."""
        old, new, matches = change.old, change.new, self._matches
        if change.revision <= self._since:
            return
        if matches:
            old = old if old and matches(old.object) else None
            new = new if new and matches(new.object) else None
        if new:
            event = Event(EventType.MODIFIED if old else EventType.ADDED, new)
        elif old:
            event = Event(EventType.DELETED, change.farewell(old))
        else:
            return
        is_full = len(self._backlog) >= MAX_BACKLOG or self._backlog_bytes > MAX_BACKLOG_BYTES
        # It resumes after the revision of its last event, so it must have all the events of that revision.
        if is_full and self._backlog[-1].record.revision != change.revision:
            self.end()
        else:
            self._backlog_bytes += change.weight
            self.send(event)

    def send(self, event: Event) -> None:
        if not self._ended:
            self._backlog.append(event)
            self._count(True)
            self._wake()

    async def next_batch(self) -> list[Event]:
        """All the events so far. Empty once the watch has ended."""
        while not self._backlog and not self._ended:
            self._count(False)
            self._wakeup = asyncio.get_running_loop().create_future()
            await self._wakeup
        batch, self._backlog, self._backlog_bytes = self._backlog, [], 0
        return batch

    def end(self) -> None:
        """No more events arrive. Those that did can still be read."""
        if not self._ended:
            self._ended = True
            self._detach(self)
            self._wake()

    def close(self) -> None:
        self.end()
        self._backlog, self._backlog_bytes = [], 0
        self._count(False)

    def _wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    def _count(self, outstanding: bool) -> None:
        if self._activity and outstanding != self._counted:
            self._counted = outstanding
            (self._activity.begin if outstanding else self._activity.finish)()
