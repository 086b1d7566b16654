"""All objects, in memory, under one revision counter. Readers see only what the backend has made durable."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Protocol

from kubeling._storage.backend import ABSENT, Backend, Contents, Key, StaleError, Transaction, Write
from kubeling._storage.records import Record
from kubeling._storage.watch_cache import NO_RECORDS, WatchCache
from kubeling._util.tasks import PendingWork

_Waiter = asyncio.Future[int | BaseException]


class StoreObserver(Protocol):
    """What sees every change to a store, and the transaction that asks for it."""

    def before_commit(self, transaction: Transaction) -> None:
        """No other commit of the transaction's keys is under way. This one may still fail."""

    def on_change(self, key: Key, old: Record | None, new: Record | None) -> None:
        """Called in the order of revisions, before any watcher hears of the change."""


class Store:
    """The API server's storage: a watch cache for each collection, in front of a backend (the apiserver's Cacher)."""

    _loop: asyncio.AbstractEventLoop

    def __init__(self, backend: Backend, pending_work: PendingWork) -> None:
        self._backend, self._pending_work = backend, pending_work
        self._collections: dict[str, WatchCache] = {}
        # For each key that is being committed: its writer, and then those who wait to write it next.
        self._in_flight: dict[Key, list[_Waiter]] = {}
        self.revision = self._loaded_at = 0
        self.is_shared = backend.is_shared
        self.observer: StoreObserver | None = None

    async def open(self) -> None:
        self._loop = asyncio.get_running_loop()
        await self._backend.open(self._load, self._publish)

    async def close(self) -> None:
        await self._backend.close()

    @property
    def health_error(self) -> str:
        """Why writes fail now, or "". It clears when the backend recovers, even if no client writes."""
        return self._backend.health_error

    @property
    def is_ready(self) -> bool:
        return self._backend.is_ready

    async def catch_up(self) -> None:
        """After this, a read sees every write that was acknowledged before it. Only a shared store can be behind."""
        await self._backend.catch_up()

    def collection(self, name: str) -> WatchCache:
        return self._collections.get(name) or self._collections.setdefault(name, WatchCache(self._loaded_at))

    def object_counts(self) -> dict[str, int]:
        return {name: count for name, collection in self._collections.items() if (count := collection.count())}

    def contents(self) -> Contents:
        entries = (
            (Key(collection, namespace, name), record.object, record.revision)
            for collection, cache in self._collections.items()
            for namespace, records in cache.namespaces.items()
            for name, record in records.items()
        )
        return Contents(self.revision, entries)

    def forget_history(self) -> None:
        self._loaded_at = self.revision
        for collection in self._collections.values():
            collection.forget_history(self.revision)

    def compact(self, revision: int) -> None:
        for collection in self._collections.values():
            collection.compact(revision)

    async def compact_every(self, seconds: float) -> None:
        """Keeps one to two intervals of history, as Kubernetes does. Otherwise it would fill for hours."""
        while True:
            revision = self.revision
            await asyncio.sleep(seconds)
            self.compact(revision)

    def get(self, key: Key) -> Record | None:
        collection = self._collections.get(key.collection)
        return collection.namespaces.get(key.namespace, NO_RECORDS).get(key.name) if collection else None

    async def commit(self, transaction: Transaction) -> Record | None:
        """Returns what the first write stored. Raises `StaleError` or `StorageError`."""
        expectations = transaction.expectations()
        # A commit of the same keys that is still in flight decides whether these hold.
        while self._in_flight and (waiters := self._waiters_for(expectations)):
            waiters.append(turn := self._loop.create_future())
            await turn
        for key, expected in expectations:
            record = self.get(key)
            if (record.revision if record else ABSENT) != expected:
                raise StaleError
        if self.observer:
            self.observer.before_commit(transaction)
        revision = self._backend.commit(transaction, self._on_done) or await self._track_commit(transaction)
        if isinstance(revision, BaseException):
            raise revision
        first = transaction.writes[0]
        if first.object is None:
            return None
        record = self.get(first.key)
        return record if record and record.revision == revision else Record.stamped(first.object, revision)

    def _waiters_for(self, expectations: Sequence[tuple[Key, int]]) -> list[_Waiter] | None:
        for key, _ in expectations:
            if key in self._in_flight:
                return self._in_flight[key]
        return None

    def _track_commit(self, transaction: Transaction) -> _Waiter:
        """Marks the keys as in flight until the commit ends, which it does even if its caller is cancelled."""
        waiters: list[_Waiter] = [self._loop.create_future()]
        for write in transaction.writes:
            self._in_flight[write.key] = waiters
        self._pending_work.begin()
        return waiters[0]

    def _on_done(self, transaction: Transaction, outcome: int | BaseException) -> None:
        for write in transaction.writes:
            for waiter in self._in_flight.pop(write.key, ()):
                if not waiter.done():
                    waiter.set_result(outcome)
        self._pending_work.finish()

    def _load(self, contents: Contents) -> None:
        is_first = not self.revision
        self.revision = self._loaded_at = contents.revision
        if not is_first:
            self._reload(contents)
            return
        for key, obj, revision in contents.objects:
            obj["metadata"]["resourceVersion"] = str(revision)
            self.collection(key.collection).put(key, Record(obj, revision))

    def _reload(self, contents: Contents) -> None:
        """Observers get the difference. Watchers would miss the steps in between, so they have to list again."""
        loaded = {key: (obj, revision) for key, obj, revision in contents.objects}
        changes: list[tuple[Key, Record | None]] = []
        for name, collection in self._collections.items():
            collection.end_watches()
            keys = (Key(name, *names) for names in collection.names())
            changes += ((key, None) for key in keys if key not in loaded)
        for key, (obj, revision) in loaded.items():
            if (old := self.get(key)) is None or old.revision != revision:
                changes.append((key, Record.stamped(obj, revision)))
        for key, record in changes:
            self.collection(key.collection).apply(self.revision, key, record)
        self.forget_history()

    def _publish(self, revision: int, writes: Sequence[Write]) -> None:
        self.revision = revision
        for write in writes:
            new = None if write.object is None else Record.stamped(write.object, revision, write.encoded)
            if self.observer:
                self.observer.on_change(write.key, self.get(write.key), new)
            self.collection(write.key.collection).apply(revision, write.key, new)
