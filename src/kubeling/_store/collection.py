"""The objects of one resource, with their recent history and their watchers."""

from __future__ import annotations

import bisect
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Mapping

from kubeling._core.environment import log
from kubeling._core.objects import name_of, namespace_of
from kubeling._store.records import Change, Record
from kubeling._store.watch import Predicate, Watch

HISTORY_LENGTH = 10_000
# Of the versions that only the history still holds, as JSON.
HISTORY_BYTES = 64 * 2**20

_NO_RECORDS: Mapping[str, Record] = {}


def _order(namespace: str, name: str) -> tuple[str, str]:
    """That of "namespace/name", in which a-b/x comes before a/x."""
    return namespace + "/", name


class CompactedError(Exception):
    """The history no longer reaches back to the revision asked for."""

    def __init__(self, oldest: int) -> None:
        self.oldest = oldest


class Collection:
    def __init__(self, revision: int) -> None:
        self._namespaces: dict[str, dict[str, Record]] = {}
        self._history: deque[Change] = deque()
        self._oldest, self._history_bytes = revision, 0
        # By the namespace and name that they are narrowed to, so that a change visits only those it may concern.
        self._watches: dict[tuple[str, str], dict[Watch, None]] = {}
        self._paged: tuple[str, int, list[Record]] | None = None
        self.observers: list[Callable[[Change], None]] = []

    def get(self, namespace: str, name: str) -> Record | None:
        return self._namespaces.get(namespace, _NO_RECORDS).get(name)

    def count(self) -> int:
        return sum(map(len, self._namespaces.values()))

    def names(self) -> Iterator[tuple[str, str]]:
        return ((namespace, name) for namespace, records in self._namespaces.items() for name in records)

    def put(self, namespace: str, name: str, record: Record | None) -> None:
        records = self._namespaces.setdefault(namespace, {})
        if record:
            records[name] = record
        else:
            records.pop(name, None)
            if not records:
                del self._namespaces[namespace]

    def apply(self, change: Change) -> None:
        _, namespace, name = change.key
        self.put(namespace, name, change.new)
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
                log.exception("an observer of %s failed", change.key.collection)
        scopes = (("", ""), ("", name), (namespace, ""), (namespace, name))
        for scope in scopes if namespace else scopes[:2]:
            if watches := self._watches.get(scope):
                for watch in list(watches):
                    watch.offer(change)

    def scan(self, namespace: str, revision: int | None = None) -> list[Record]:
        """In key order, as they were at `revision`. An empty namespace means all."""
        namespaces = self._namespaces if revision is None else self._as_of(revision)
        found: list[Record] = []
        for each in [namespace] if namespace else sorted(namespaces, key=lambda each: _order(each, "")):
            records = namespaces.get(each, _NO_RECORDS)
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

    def watch(self, since: int, namespace: str, name: str, matches: Predicate | None) -> Watch:
        scope = namespace, name

        def detach(watch: Watch) -> None:
            del self._watches[scope][watch]
            if not self._watches[scope]:
                del self._watches[scope]

        missed = list(self._changes_after(since))
        watch = Watch(since, matches, detach)
        self._watches.setdefault(scope, {})[watch] = None
        for change in reversed(missed):
            if namespace in ("", change.key.namespace) and name in ("", change.key.name):
                watch.offer(change)
        return watch

    def end_watches(self) -> None:
        for watch in [watch for watches in self._watches.values() for watch in watches]:
            watch.end()

    def forget_history(self, revision: int) -> None:
        """`revision` is the present."""
        self._history.clear()
        self._oldest, self._history_bytes, self._paged = revision, 0, None

    def _changes_after(self, revision: int) -> Iterator[Change]:
        """Newest first."""
        if revision < self._oldest:
            raise CompactedError(self._oldest)
        return itertools.takewhile(lambda change: change.revision > revision, reversed(self._history))

    def _as_of(self, revision: int) -> dict[str, dict[str, Record]]:
        undone: dict[str, dict[str, Record]] = {}
        for change in self._changes_after(revision):
            _, namespace, name = change.key
            if namespace not in undone:
                undone[namespace] = dict(self._namespaces.get(namespace, _NO_RECORDS))
            if change.old:
                undone[namespace][name] = change.old
            else:
                undone[namespace].pop(name, None)
        return {**self._namespaces, **undone} if undone else self._namespaces
