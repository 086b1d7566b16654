"""Keeps a store in step with etcd, through one watch on the cluster's prefix. Revisions here are etcd's own."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Iterable

from kubeling._storage.backend import ABSENT, Contents, Load, Publish, StorageError, Write
from kubeling._storage.etcd.client import ATTEMPT_SECONDS, TIMEOUT_SECONDS, EtcdClient, EtcdCompactedError
from kubeling._storage.etcd.layout import Layout, PrefixInfo
from kubeling._storage.etcd.messages import KeyValue
from kubeling._util.log import log

# A replica starts this many revisions back, so that it can take over the watches and lists of the others.
REPLAYED_REVISIONS = 10_000


class Follower:
    """The task that loads a replica's store from etcd, and publishes each of etcd's changes to it."""

    def __init__(self, client: EtcdClient, layout: Layout, info: PrefixInfo, load: Load, publish: Publish) -> None:
        self._client, self._layout, self._load, self._publish = client, layout, load, publish
        self.created_at, self.offset = info.created_at, info.format.offset
        # The store has every change up to `revision`. The last of them that wrote the head key was `head`.
        self.revision = self.head = 0
        # Why the follower has stopped for good.
        self.failure = ""
        # What is wrong with each key that cannot be read, until it is written again or removed.
        self._damage: dict[bytes, str] = {}
        self._failed_over_at = 0.0
        self._waiters: dict[asyncio.Future[None], int] = {}

    async def load_before(self, head: int) -> None:
        start = max(self.created_at, head - REPLAYED_REVISIONS)
        while True:
            try:
                return await self._load_at(start)
            except EtcdCompactedError:
                start = await self._oldest(start)

    async def follow(self) -> None:
        while not self.failure:
            try:
                await self._watch()
            except StorageError as error:
                log.debug("cannot follow etcd: %s", error)
            await asyncio.sleep(0.05)

    async def reach(self, revision: int) -> None:
        """Returns once the store has this revision, which must be one that changed the prefix."""
        loop, silent_seconds = asyncio.get_running_loop(), 0.0
        while self.revision < revision and not self.failure:
            before, waiter = self.revision, loop.create_future()
            self._waiters[waiter] = revision
            try:
                await asyncio.wait([waiter], timeout=ATTEMPT_SECONDS)
            finally:
                del self._waiters[waiter]
            silent_seconds = silent_seconds + ATTEMPT_SECONDS if self.revision == before else 0
            # Many callers may be waiting, and one change of endpoint serves them all.
            if silent_seconds and loop.time() - self._failed_over_at > ATTEMPT_SECONDS:
                self._failed_over_at = loop.time()
                self._client.next_endpoint()
            if silent_seconds >= TIMEOUT_SECONDS:
                raise StorageError("etcd's changes are not arriving")
        if self.failure or self._damage:
            raise StorageError(self.failure or next(iter(self._damage.values())))

    def stop_for_replacement(self) -> None:
        self.failure = "the cluster in etcd has been replaced or rolled back: restart this replica"
        self._wake()

    async def _watch(self) -> None:
        try:
            # The watch starts at the known revision, since a compaction at the next would drop that one's deletes.
            async with contextlib.aclosing(self._client.watch(self._layout.prefix, self.revision)) as changes:
                async for items in changes:
                    for revision, revision_items in itertools.groupby(items, lambda item: item.revision):
                        if revision > self.revision and not self.failure:
                            self._apply(revision, revision_items)
                    self._wake()
        except EtcdCompactedError:
            log.warning("etcd was compacted past this replica, which now loads it again")
            if (info := await self._layout.read_info(self._client)) and info.created_at == self.created_at:
                await self._load_at(info.revision)
            else:
                self.stop_for_replacement()

    def _apply(self, revision: int, items: Iterable[KeyValue]) -> None:
        layout, writes = self._layout, []
        for item in items:
            if item.key == layout.format:
                return self.stop_for_replacement()
            if item.key == layout.head:
                self.head = revision
            elif item.key.startswith(layout.objects):
                self._damage.pop(item.key, None)
                try:
                    writes.append(Write(*layout.read(item), ABSENT))
                except StorageError as error:
                    self._damage[item.key] = str(error)
        self.revision = revision
        if writes or self.head == revision:
            self._publish(revision + self.offset, writes)
        return None

    async def _load_at(self, revision: int) -> None:
        entries = await self._layout.entries(self._client, revision, self.offset)
        # Others may share this etcd. The cluster's version is that of its own last change, on every replica alike.
        heads = (await self._client.page(self._layout.head, b"", 1, revision)).items
        self.head = heads[0].revision if heads else self.head
        self._load(Contents(max([self.head + self.offset, *(entry[2] for entry in entries)]), entries))
        self.revision = revision
        self._damage.clear()
        self._wake()

    async def _oldest(self, compacted: int) -> int:
        """Finds etcd's oldest revision, which etcd tells only to a watch."""
        try:
            async with contextlib.aclosing(self._client.watch(self._layout.prefix, compacted)) as changes:
                await asyncio.wait_for(anext(changes, None), TIMEOUT_SECONDS)
        except EtcdCompactedError as error:
            return error.oldest
        except TimeoutError:
            self._client.next_endpoint()
        return compacted

    def _wake(self) -> None:
        for waiter, revision in self._waiters.items():
            if (revision <= self.revision or self.failure) and not waiter.done():
                waiter.set_result(None)
