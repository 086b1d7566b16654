"""One watcher's view of a collection's changes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sized

from msgspec import Struct

from kubeling._apimachinery.api import EventType
from kubeling._apimachinery.objects import Obj
from kubeling._storage.records import Record, StoreEvent
from kubeling._util.tasks import PendingWork

Predicate = Callable[[Obj], bool]

# A watcher this far behind is ended. It resumes from its last event, or lists again.
MAX_BACKLOG, MAX_BACKLOG_BYTES = 20_000, 64 * 2**20

_ADDED, _MODIFIED, _DELETED = EventType.ADDED, EventType.MODIFIED, EventType.DELETED


class Event(Struct):
    """Watchers share it."""

    type: EventType
    record: Record
    # For the first of them to keep the event as it was sent.
    line: bytes = b""


def event_of(change: StoreEvent, old: Record | None, new: Record | None) -> Event | None:
    """Given the sides of the change that a watcher sees: entering or leaving its selection is ADDED or DELETED."""
    if new:
        return Event(_MODIFIED if old else _ADDED, new)
    return Event(_DELETED, change.deleted_record(old)) if old else None


class Watcher:
    def __init__(self, since: int, matches: Predicate | None, peers: Sized, detach: Callable[[Watcher], None]) -> None:
        self._since, self._matches, self._detach = since, matches, detach
        # The watches on the same namespace and name, this one among them.
        self.peers = peers
        self._backlog: list[Event] = []
        self._backlog_bytes = 0
        self._wakeup: asyncio.Future[None] | None = None
        self._activity: PendingWork | None = None
        self._counted = self._ended = False

    def count_as_work(self, activity: PendingWork) -> None:
        """From now on an event is outstanding work, until its reader comes back for more."""
        self._activity = activity
        self._count(bool(self._backlog))

    def offer(self, change: StoreEvent, event: Event | None) -> None:
        """`event` is the change as it reads without a selector."""
        if matches := self._matches:
            old = change.old if change.old and matches(change.old.object) else None
            new = change.new if change.new and matches(change.new.object) else None
            if old is not change.old or new is not change.new:
                event = event_of(change, old, new)
        if event is None or change.revision <= self._since or self._ended:
            return
        backlog = self._backlog
        has_room = len(backlog) < MAX_BACKLOG and self._backlog_bytes <= MAX_BACKLOG_BYTES
        self._backlog_bytes += change.weight
        if not backlog:
            self.send(event)
        # It resumes after the revision of its last event, so it must have all the events of that revision.
        elif has_room or backlog[-1].record.revision == change.revision:
            backlog.append(event)
        else:
            self.end()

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
