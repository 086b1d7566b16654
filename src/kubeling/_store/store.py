"""All objects, in memory, under one revision counter. Readers see only what the backend has made durable."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from kubeling._core.environment import Activity
from kubeling._store.backend import ABSENT, Backend, Contents, Key, StaleError, Transaction, Write
from kubeling._store.collection import Collection
from kubeling._store.records import Change, Record


class Store:
    def __init__(self, backend: Backend, activity: Activity) -> None:
        self._backend, self._activity = backend, activity
        self._collections: dict[str, Collection] = {}
        self._in_flight: dict[Key, asyncio.Future[int]] = {}
        self.revision = self._loaded_at = 0
        self.is_shared = backend.is_shared

    async def open(self) -> None:
        await self._backend.open(self._load, self._publish)

    async def close(self) -> None:
        await self._backend.close()

    @property
    def trouble(self) -> str:
        """Why writes fail now, or "". It clears when the backend recovers, even if no client writes."""
        return self._backend.trouble

    async def catch_up(self) -> None:
        """After this, a read sees every write that was acknowledged before it. Only a shared store can be behind."""
        await self._backend.catch_up()

    def collection(self, name: str) -> Collection:
        found = self._collections.get(name)
        if found is None:
            found = self._collections[name] = Collection(self._loaded_at)
        return found

    def object_counts(self) -> dict[str, int]:
        return {name: count for name, each in self._collections.items() if (count := each.count())}

    def forget_history(self) -> None:
        self._loaded_at = self.revision
        for collection in self._collections.values():
            collection.forget_history(self.revision)

    def get(self, key: Key) -> Record | None:
        collection = self._collections.get(key.collection)
        return collection.get(key.namespace, key.name) if collection else None

    async def commit(self, transaction: Transaction) -> Record | None:
        """Returns what the first write stored. Raises `StaleError` or `StorageError`."""
        expectations = transaction.expectations()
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
        # The commit goes on even if its caller is cancelled.
        answer: asyncio.Future[int] = outcome.get_loop().create_future()

        def release(_: object) -> None:
            for write in writes:
                self._in_flight.pop(write.key, None)
            self._activity.finish()
            error = outcome.exception()
            if not answer.cancelled():
                answer.set_exception(error) if error else answer.set_result(outcome.result())

        self._activity.begin()
        self._in_flight.update((write.key, outcome) for write in writes)
        outcome.add_done_callback(release)
        return answer

    def _load(self, contents: Contents) -> None:
        is_first = not self.revision
        self.revision = self._loaded_at = contents.revision
        if not is_first:
            self._reload(contents)
            return
        for (collection, namespace, name), obj, revision in contents.objects:
            obj["metadata"]["resourceVersion"] = str(revision)
            self.collection(collection).put(namespace, name, Record(obj, revision))

    def _reload(self, contents: Contents) -> None:
        """Observers get the difference. Watchers would miss the steps in between, so they have to list again."""
        found = {key: (obj, revision) for key, obj, revision in contents.objects}
        changes: list[Change] = []
        for name, collection in self._collections.items():
            collection.end_watches()
            held = (Key(name, *each) for each in collection.names())
            changes += (Change(self.revision, key, self.get(key), None) for key in held if key not in found)
        for key, (obj, revision) in found.items():
            if (old := self.get(key)) is None or old.revision != revision:
                changes.append(Change(self.revision, key, old, Record.stamped(obj, revision)))
        for change in changes:
            self.collection(change.key.collection).apply(change)
        self.forget_history()

    def _publish(self, revision: int, writes: Sequence[Write]) -> None:
        self.revision = revision
        for key, obj, _ in writes:
            collection = self.collection(key.collection)
            new = None if obj is None else Record.stamped(obj, revision)
            collection.apply(Change(revision, key, collection.get(key.namespace, key.name), new))
