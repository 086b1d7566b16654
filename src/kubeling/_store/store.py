"""All objects, in memory, under one revision counter. Readers see only what the backend has made durable."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from kubeling._core.environment import Activity
from kubeling._store.backend import ABSENT, Backend, Key, StaleError, Transaction, Write
from kubeling._store.collection import Collection
from kubeling._store.records import Change, Record


class Store:
    def __init__(self, backend: Backend, activity: Activity) -> None:
        self._backend, self._activity = backend, activity
        self._collections: dict[str, Collection] = {}
        self._in_flight: dict[Key, asyncio.Future[int]] = {}
        self.revision = self._opened_at = 0

    async def open(self) -> None:
        contents = await self._backend.open(self._publish)
        self.revision = self._opened_at = contents.revision
        for key, obj, revision in contents.objects:
            self.collection(key.collection).put(key.namespace, key.name, Record.stamped(obj, revision))

    async def close(self) -> None:
        await self._backend.close()

    @property
    def trouble(self) -> str:
        """Why writes fail now, or "". It clears when the backend recovers, even if no client writes."""
        return self._backend.trouble

    async def catch_up(self) -> None:
        """After this, a read sees every write that was acknowledged before it."""
        await self._backend.catch_up()

    def collection(self, name: str) -> Collection:
        found = self._collections.get(name)
        if found is None:
            found = self._collections[name] = Collection(self._opened_at)
        return found

    def object_counts(self) -> dict[str, int]:
        return {name: count for name, each in self._collections.items() if (count := each.count())}

    def get(self, key: Key) -> Record | None:
        return self.collection(key.collection).get(key.namespace, key.name)

    async def commit(self, transaction: Transaction) -> Record | None:
        """Returns what the first write stored. Raises `StaleError` or `StorageError`."""
        expectations = [*((each.key, each.expected) for each in transaction.writes), *transaction.unchanged]
        # A commit that is still syncing decides whether these hold.
        while busy := {self._in_flight[key] for key, _ in expectations if key in self._in_flight}:
            await asyncio.wait(busy)
        for key, expected in expectations:
            record = self.get(key)
            if (record.revision if record else ABSENT) != expected:
                raise StaleError
        outcome = self._backend.commit(transaction)
        revision = outcome if isinstance(outcome, int) else await self._synced(outcome, transaction.writes)
        key, obj, _ = transaction.writes[0]
        if obj is None:
            return None
        record = self.get(key)
        return record if record and record.revision == revision else Record.stamped(obj, revision)

    def _synced(self, outcome: asyncio.Future[int], writes: Sequence[Write]) -> asyncio.Future[int]:
        def release(_: object) -> None:
            for write in writes:
                del self._in_flight[write.key]
            self._activity.finish()

        self._activity.begin()
        self._in_flight.update((write.key, outcome) for write in writes)
        outcome.add_done_callback(release)
        # The commit goes on even if its caller is cancelled.
        return asyncio.shield(outcome)

    def _publish(self, revision: int, writes: Sequence[Write]) -> None:
        self.revision = revision
        for key, obj, _ in writes:
            collection = self.collection(key.collection)
            new = None if obj is None else Record.stamped(obj, revision)
            collection.apply(Change(revision, key, collection.get(key.namespace, key.name), new))
