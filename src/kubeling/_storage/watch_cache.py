"""The objects of one resource, with their recent history and their watchers."""

from __future__ import annotations

import bisect
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Mapping

from kubeling._apimachinery.objects import name_of, namespace_of
from kubeling._storage.backend import Key
from kubeling._storage.records import Record, StoreEvent
from kubeling._storage.watcher import Predicate, Watcher, event_of
from kubeling._util.log import log

HISTORY_LENGTH = 10_000
# Of the versions that only the history still holds, as JSON.
HISTORY_BYTES = 64 * 2**20

NO_RECORDS: Mapping[str, Record] = {}


def _order(namespace: str, name: str) -> tuple[str, str]:
    """That of "namespace/name", in which a-b/x comes before a/x."""
    return namespace + "/", name


class CompactedError(Exception):
    """The history no longer reaches back to the revision asked for."""

    def __init__(self, oldest: int) -> None:
        self.oldest = oldest


class Collection:
    def __init__(self, revision: int) -> None:
        self.namespaces: dict[str, dict[str, Record]] = {}
        self._history: deque[StoreEvent] = deque()
        self._oldest, self._history_bytes = revision, 0
        # By the namespace and name that they are narrowed to, so that a change visits only those it may concern.
        self._watches: dict[str, dict[str, dict[Watcher, None]]] = {}
        self._paged: tuple[str, int, list[Record]] | None = None
        self.observers: list[Callable[[StoreEvent], None]] = []

    def get(self, namespace: str, name: str) -> Record | None:
        return self.namespaces.get(namespace, NO_RECORDS).get(name)

    def count(self) -> int:
        return sum(map(len, self.namespaces.values()))

    def names(self) -> Iterator[tuple[str, str]]:
        return ((namespace, name) for namespace, records in self.namespaces.items() for name in records)

    def put(self, key: Key, record: Record | None) -> Record | None:
        """Returns the record that was there."""
        records = self.namespaces.setdefault(key.namespace, {})
        old = records.get(key.name)
        if record:
            records[key.name] = record
        else:
            records.pop(key.name, None)
            if not records:
                del self.namespaces[key.namespace]
        return old

    def apply(self, revision: int, key: Key, new: Record | None) -> None:
        old = self.put(key, new)
        change = StoreEvent(revision, key, old, new, old.retire() if old else 0)
        self._history.append(change)
        self._history_bytes += change.weight
        while len(self._history) > HISTORY_LENGTH or self._history_bytes > HISTORY_BYTES:
            dropped = self._history.popleft()
            self._oldest, self._history_bytes = dropped.revision, self._history_bytes - dropped.weight
            if self._paged and self._paged[1] < self._oldest:
                self._paged = None
        for observe in self.observers:
            try:
                observe(change)
            except Exception:
                # The change is committed, so everyone else must still hear of it.
                log.exception("an observer of %s failed", key.collection)
        if self._watches and (event := event_of(change, old, new)):
            for namespace in ("", key.namespace) if key.namespace else ("",):
                if by_name := self._watches.get(namespace):
                    for watch in [*by_name.get("", ()), *by_name.get(key.name, ())]:
                        watch.offer(change, event)

    def scan(self, namespace: str, revision: int | None = None) -> list[Record]:
        """In key order, as they were at `revision`. An empty namespace means all."""
        namespaces = self.namespaces if revision is None else self._as_of(revision)
        found: list[Record] = []
        for each in [namespace] if namespace else sorted(namespaces, key=lambda each: _order(each, "")):
            records = namespaces.get(each, NO_RECORDS)
            found += map(records.__getitem__, sorted(records))
        return found

    def scan_after(self, namespace: str, revision: int, after: tuple[str, str]) -> list[Record]:
        """The rest of a scan, for its next page. The last one is kept, so that each page need not sort it all again."""
        if self._paged is None or self._paged[:2] != (namespace, revision):
            self._paged = namespace, revision, self.scan(namespace, revision)
        records = self._paged[2]
        start = bisect.bisect_right(
            records, _order(*after), key=lambda each: _order(namespace_of(each.object), name_of(each.object))
        )
        return records[start:]

    def watch(self, since: int, namespace: str, name: str, matches: Predicate | None) -> Watcher:
        missed = list(self._changes_after(since))
        by_name = self._watches.setdefault(namespace, {})
        peers = by_name.setdefault(name, {})

        def detach(watch: Watcher) -> None:
            del peers[watch]
            if not peers:
                del by_name[name]
            if not by_name:
                del self._watches[namespace]

        watch = Watcher(since, matches, peers, detach)
        peers[watch] = None
        for change in reversed(missed):
            is_in_scope = namespace in ("", change.key.namespace) and name in ("", change.key.name)
            if is_in_scope and (event := event_of(change, change.old, change.new)):
                watch.offer(change, event)
        return watch

    def end_watches(self) -> None:
        for watch in [each for by_name in self._watches.values() for peers in by_name.values() for each in peers]:
            watch.end()

    def forget_history(self, revision: int) -> None:
        """`revision` is the present."""
        self._history.clear()
        self._oldest, self._history_bytes, self._paged = revision, 0, None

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
