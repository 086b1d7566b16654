"""The objects of one resource, with their recent history and their watchers."""

from __future__ import annotations

import asyncio
import bisect
import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized

from msgspec import Struct

from kubeling._apimachinery.api import EventType
from kubeling._apimachinery.objects import Obj, labels_of, name_of, namespace_of
from kubeling._storage.backend import Key
from kubeling._storage.label_index import MOST_KEYS, LabelIndex
from kubeling._storage.records import Record, StoreEvent
from kubeling._util.log import log
from kubeling._util.tasks import PendingWork

Predicate = Callable[[Obj], bool]
Label = tuple[str, str]

# A watcher this far behind is ended. It resumes from its last event, or lists again.
MAX_BACKLOG, MAX_BACKLOG_BYTES = 20_000, 64 * 2**20
HISTORY_LENGTH = 10_000
# The limit on the JSON size of the versions that only the history still holds.
HISTORY_BYTES = 64 * 2**20
# In a collection with more objects, only those in the history keep their JSON. That is a third of a pod's memory.
LARGE_COLLECTION = 20_000

NO_RECORDS: Mapping[str, Record] = {}


class WatcherEvent(Struct):
    """A watch event, shared by all the watchers that see a change in the same way."""

    type: EventType
    record: Record
    # The event as it goes over the wire. The first watcher to send it keeps it here for the others.
    line: bytes = b""
    # What a MODIFIED event replaces.
    previous: Record | None = None


def _watcher_event(change: StoreEvent, old: Record | None, new: Record | None) -> WatcherEvent | None:
    """`old` and `new` are None outside a watcher's selection, so entering it is ADDED and leaving it is DELETED."""
    if new:
        return WatcherEvent(EventType.MODIFIED if old else EventType.ADDED, new, previous=old)
    # A DELETED event carries the old content under the change's revision.
    return WatcherEvent(EventType.DELETED, Record.stamped(old.object, change.revision)) if old else None


class Watcher:
    """One watch's filter and its backlog of unread events (the apiserver's cacheWatcher)."""

    def __init__(self, since: int, matches: Predicate | None, peers: Sized, detach: Callable[[Watcher], None]) -> None:
        self._since, self._matches, self._detach = since, matches, detach
        # The watchers of the same namespace, and the same name or label, including this one.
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
                event = _watcher_event(change, old, new)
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


def _sort_key(namespace: str, name: str) -> tuple[str, str]:
    """Sorts as "namespace/name" does, so a-b/x comes before a/x."""
    return namespace + "/", name


class CompactedError(Exception):
    """The history no longer reaches back to the revision asked for."""

    def __init__(self, oldest: int) -> None:
        self.oldest = oldest


class WatchCache:
    """One collection's objects, their recent changes and their watchers (the apiserver's watchCache)."""

    def __init__(self, revision: int) -> None:
        self.namespaces: dict[str, dict[str, Record]] = {}
        self._count = 0
        self._label_indexes: dict[str, LabelIndex] = {}
        self._history: deque[StoreEvent] = deque()
        self._oldest, self._history_bytes = revision, 0
        # By the namespace, and the name or one label, that they select, so that a change visits few that it misses.
        self._watchers: dict[str, dict[str | Label, dict[Watcher, None]]] = {}
        self._watched_label_keys = Counter[str]()
        self._last_scan: tuple[str, int, list[Record]] | None = None
        self.observers: list[Callable[[StoreEvent], None]] = []

    def get(self, namespace: str, name: str) -> Record | None:
        return self.namespaces.get(namespace, NO_RECORDS).get(name)

    def count(self) -> int:
        return self._count

    def names(self) -> Iterator[tuple[str, str]]:
        return ((namespace, name) for namespace, records in self.namespaces.items() for name in records)

    def put(self, key: Key, record: Record | None) -> Record | None:
        """Returns the record that was there."""
        records = self.namespaces.setdefault(key.namespace, {})
        old = records.get(key.name)
        self._count += (record is not None) - (old is not None)
        if key.namespace in self._label_indexes:
            self._label_indexes[key.namespace].update(key.name, old, record)
        if record:
            records[key.name] = record
        else:
            records.pop(key.name, None)
            if not records:
                del self.namespaces[key.namespace]
                self._label_indexes.pop(key.namespace, None)
        return old

    def apply(self, revision: int, key: Key, new: Record | None) -> None:
        old = self.put(key, new)
        change = StoreEvent(revision, key, old, new, old.release_json() if old else 0)
        self._history.append(change)
        self._history_bytes += change.retained_bytes
        while len(self._history) > HISTORY_LENGTH or self._history_bytes > HISTORY_BYTES:
            self._drop_oldest_change()
        for observe in self.observers:
            try:
                observe(change)
            except Exception:
                # The change is committed, so everyone else must still hear of it.
                log.exception("an observer of %s failed", key.collection)
        if self._watchers and (event := _watcher_event(change, old, new)):
            scopes: list[str | Label] = ["", key.name]
            scopes += self._watched_labels(change) if self._watched_label_keys else ()
            for namespace in ("", key.namespace) if key.namespace else ("",):
                if by_scope := self._watchers.get(namespace):
                    for scope in scopes:
                        for watcher in [*by_scope.get(scope, ())]:
                            watcher.offer(change, event)

    def scan(self, namespace: str, revision: int | None = None) -> list[Record]:
        """In key order, as they were at `revision`. An empty namespace means all."""
        namespaces = self.namespaces if revision is None else self._as_of(revision)
        scanned: list[Record] = []
        for name in [namespace] if namespace else sorted(namespaces, key=lambda name: _sort_key(name, "")):
            records = namespaces.get(name, NO_RECORDS)
            scanned += map(records.__getitem__, sorted(records))
        return scanned

    def candidates(self, namespace: str, labels: Sequence[Label]) -> list[Record]:
        """A scan of the present, which may leave out objects that lack one of these labels."""
        if not labels or not (records := self.namespaces.get(namespace)):
            return self.scan(namespace)
        index = self._label_indexes.get(namespace) or self._label_indexes.setdefault(namespace, LabelIndex(records))
        fewest = min((index.names(*label) for label in labels[:MOST_KEYS]), key=len)
        return list(map(records.__getitem__, sorted(fewest)))

    def scan_after(self, namespace: str, revision: int, after: tuple[str, str]) -> list[Record]:
        """The rest of a scan, for its next page. The last scan is kept, so that a page need not sort it again."""
        if self._last_scan is None or self._last_scan[:2] != (namespace, revision):
            self._last_scan = namespace, revision, self.scan(namespace, revision)
        records = self._last_scan[2]
        start = bisect.bisect_right(
            records,
            _sort_key(*after),
            key=lambda record: _sort_key(namespace_of(record.object), name_of(record.object)),
        )
        return records[start:]

    def watch(
        self,
        since: int,
        namespace: str,
        name: str,
        matches: Predicate | None,
        initial: Iterable[Record] = (),
        labels: Sequence[Label] = (),
    ) -> Watcher:
        """`initial` is the state at `since`, if the watch is to begin with that. All that match have the `labels`."""
        missed = list(self._changes_after(since))
        by_scope = self._watchers.setdefault(namespace, {})
        label = None if name else min(labels, key=lambda label: len(by_scope.get(label, ())), default=None)
        peers, label_keys = by_scope.setdefault(label or name, {}), Counter([label[0]] if label else ())
        self._watched_label_keys += label_keys

        def detach(watcher: Watcher) -> None:
            del peers[watcher]
            self._watched_label_keys -= label_keys
            if not peers:
                del by_scope[label or name]
            if not by_scope:
                del self._watchers[namespace]

        watcher = Watcher(since, matches, peers, detach)
        peers[watcher] = None
        for record in initial:
            watcher.send(WatcherEvent(EventType.ADDED, record))
        for change in reversed(missed):
            is_in_scope = namespace in ("", change.key.namespace) and name in ("", change.key.name)
            if is_in_scope and (event := _watcher_event(change, change.old, change.new)):
                watcher.offer(change, event)
        return watcher

    def end_watches(self) -> None:
        for watcher in [peer for scopes in self._watchers.values() for peers in scopes.values() for peer in peers]:
            watcher.end()

    def forget_history(self, revision: int) -> None:
        """`revision` is the store's current one."""
        self._history.clear()
        self._oldest, self._history_bytes, self._last_scan = revision, 0, None

    def compact(self, revision: int) -> None:
        """Forgets the changes up to this revision."""
        while self._history and self._history[0].revision <= revision:
            self._drop_oldest_change()

    def _watched_labels(self, change: StoreEvent) -> Iterable[Label]:
        sides = (labels_of(record.object) for record in (change.old, change.new) if record)
        return {label: None for labels in sides for label in labels.items() if label[0] in self._watched_label_keys}

    def _drop_oldest_change(self) -> None:
        dropped = self._history.popleft()
        self._oldest, self._history_bytes = dropped.revision, self._history_bytes - dropped.retained_bytes
        if dropped.new and self._count > LARGE_COLLECTION:
            dropped.new.stop_keeping_json()
        if self._last_scan and self._last_scan[1] < self._oldest:
            self._last_scan = None

    def _changes_after(self, revision: int) -> Iterator[StoreEvent]:
        """Newest first."""
        if revision < self._oldest:
            raise CompactedError(self._oldest)
        return itertools.takewhile(lambda change: change.revision > revision, reversed(self._history))

    def _as_of(self, revision: int) -> dict[str, dict[str, Record]]:
        undone: dict[str, dict[str, Record]] = {}
        for change in self._changes_after(revision):
            namespace, name = change.key.namespace, change.key.name
            if namespace not in undone:
                undone[namespace] = dict(self.namespaces.get(namespace, NO_RECORDS))
            if change.old:
                undone[namespace][name] = change.old
            else:
                undone[namespace].pop(name, None)
        return {**self.namespaces, **undone} if undone else self.namespaces
