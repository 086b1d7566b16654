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


class WatcherEvent(Struct):
    """A watch event, shared by all the watchers that see a change in the same way."""

    type: EventType
    record: Record
    # The event as it goes over the wire. The first watcher to send it keeps it here for the others.
    line: bytes = b""


def watcher_event(change: StoreEvent, old: Record | None, new: Record | None) -> WatcherEvent | None:
    """`old` and `new` are None outside a watcher's selection, so entering it is ADDED and leaving it is DELETED."""
    if new:
        return WatcherEvent(EventType.MODIFIED if old else EventType.ADDED, new)
    return WatcherEvent(EventType.DELETED, change.deleted_record(old)) if old else None


class Watcher:
    """One watch's filter and its backlog of unread events (the apiserver's cacheWatcher)."""

    def __init__(self, since: int, matches: Predicate | None, peers: Sized, detach: Callable[[Watcher], None]) -> None:
        self._since, self._matches, self._detach = since, matches, detach
        # The watchers of the same namespace and name, including this one.
        self.peers = peers
        self._backlog: list[WatcherEvent] = []
        self._backlog_bytes = 0
        self._wakeup: asyncio.Future[None] | None = None
        self._pending_work: PendingWork | None = None
        self._counted = self._ended = False

    def count_as_work(self, pending_work: PendingWork) -> None:
        """From now on an event is pending work, until its reader comes back for more."""
        self._pending_work = pending_work
        self._count(bool(self._backlog))

    def offer(self, change: StoreEvent, event: WatcherEvent | None) -> None:
        """`event` is the change as it reads without a selector."""
        if matches := self._matches:
            old = change.old if change.old and matches(change.old.object) else None
            new = change.new if change.new and matches(change.new.object) else None
            if old is not change.old or new is not change.new:
                event = watcher_event(change, old, new)
        if event is None or change.revision <= self._since or self._ended:
            return
        backlog = self._backlog
        has_room = len(backlog) < MAX_BACKLOG and self._backlog_bytes <= MAX_BACKLOG_BYTES
        self._backlog_bytes += change.retained_bytes
        if not backlog:
            self.send(event)
        # A client resumes after the revision of its last event, so it must have all the events of that revision.
        elif has_room or backlog[-1].record.revision == change.revision:
            backlog.append(event)
        else:
            self.end()

    def send(self, event: WatcherEvent) -> None:
        if not self._ended:
            self._backlog.append(event)
            self._count(True)
            self._wake()

    async def next_batch(self) -> list[WatcherEvent]:
        """All the events so far. Empty once the watch has ended."""
        while not self._backlog and not self._ended:
            self._count(False)
            self._wakeup = asyncio.get_running_loop().create_future()
            await self._wakeup
        batch, self._backlog, self._backlog_bytes = self._backlog, [], 0
        return batch

    def end(self) -> None:
        """Stops new events. The backlog can still be read."""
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

    def _count(self, is_pending: bool) -> None:
        if self._pending_work and is_pending != self._counted:
            self._counted = is_pending
            (self._pending_work.begin if is_pending else self._pending_work.finish)()
