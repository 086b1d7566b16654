"""Commits to etcd. What a replica writes comes back to it through its watch, in order with what the others write."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Iterable, Iterator

from kubeling._storage.backend import (
    ABSENT,
    Contents,
    Load,
    OnDone,
    Publish,
    StaleError,
    StorageError,
    Transaction,
    UnknownOutcomeError,
    Write,
)
from kubeling._storage.etcd import messages
from kubeling._storage.etcd.client import ATTEMPT_SECONDS, TIMEOUT_SECONDS, EtcdClient, EtcdCompactedError, NoSpaceError
from kubeling._storage.etcd.layout import Layout, PrefixInfo
from kubeling._storage.etcd.options import EtcdOptions
from kubeling._util.log import log
from kubeling._util.tasks import Tasks

_HEARTBEAT_SECONDS = 1
# A replica starts this many revisions back, so that it can take over the watches and lists of the others.
REPLAYED_REVISIONS = 10_000


class EtcdBackend:
    """The backend of `--store etcd`. The prefix must hold a cluster already."""

    is_shared = True
    _client: EtcdClient
    _follower: _Follower

    def __init__(self, options: EtcdOptions) -> None:
        self._options, self._layout, self._tasks = options, Layout(options), Tasks()
        self._commits: set[asyncio.Task[int]] = set()
        # Callers of `catch_up` that wait for the next read of the head. A read that is under way may be too old.
        self._readers: list[asyncio.Future[None]] = []
        self._is_reading, self._is_head_last = False, True
        self._unreachable = self._full = ""

    @property
    def health_error(self) -> str:
        return self._follower.failure or self._unreachable or self._full

    @property
    def is_ready(self) -> bool:
        """A full etcd leaves a replica ready, as on Kubernetes: deletes must reach it to make room."""
        return not (self._follower.failure or self._unreachable)

    async def open(self, load: Load, publish: Publish) -> None:
        self._client = EtcdClient(self._options)
        try:
            info = await self._layout.read_info(self._client)
            if info is None:
                raise StorageError(f"there is no cluster at {self._options}")
            self._follower = _Follower(self._client, self._layout, info, load, publish)
            await self._follower.load_before(info.head)
            self._tasks.spawn(self._follower.follow())
            await self._read_head()
        except BaseException:
            await self.close()
            raise
        self._tasks.spawn(self._check_health())
        if self._options.compaction_seconds:
            self._tasks.spawn(self._compact())

    def commit(self, transaction: Transaction, on_done: OnDone) -> None:
        def end(task: asyncio.Task[int]) -> None:
            self._commits.discard(task)
            failure = UnknownOutcomeError("the server is stopping") if task.cancelled() else task.exception()
            on_done(transaction, failure or task.result())

        task = asyncio.get_running_loop().create_task(self._commit(transaction))
        self._commits.add(task)
        task.add_done_callback(end)

    async def catch_up(self) -> None:
        self._readers.append(reader := asyncio.get_running_loop().create_future())
        if not self._is_reading:
            self._is_reading = True
            self._tasks.spawn(self._serve_readers())
        await reader

    async def close(self) -> None:
        if self._commits:
            await asyncio.wait(self._commits)
        await self._tasks.close()
        await self._client.aclose()

    async def _commit(self, transaction: Transaction) -> int:
        layout, follower = self._layout, self._follower
        if follower.failure:
            raise StorageError(follower.failure)
        objects = {write.key: write.object for write in transaction.writes}
        writes = [layout.write(key, obj) for key, obj in objects.items()]
        conditions, full = [*self._conditions(transaction)], ""
        try:
            # A transaction with no writes is a probe.
            then = [*(writes or [layout.mark_head_last]), layout.touch_head]
            response = await self._client.transact(messages.transaction(conditions, then))
        except NoSpaceError as error:
            self._set_health(self._unreachable, full := str(error))
            if not objects or any(obj is not None for obj in objects.values()):
                raise
            then = [*writes, messages.delete(layout.head_is_last)]
            response = await self._client.transact(messages.transaction(conditions, then))
        if not response.has_succeeded:
            await self.catch_up()
            raise StaleError
        self._set_health(self._unreachable, full)
        try:
            await follower.reach(response.revision)
        except StorageError as error:
            raise UnknownOutcomeError(str(error)) from None
        return response.revision + follower.offset

    def _conditions(self, transaction: Transaction) -> Iterator[bytes]:
        yield messages.is_at(self._layout.format, self._follower.created_at)
        for key, expected in transaction.expectations():
            revision = 0 if expected == ABSENT else expected - self._follower.offset
            yield messages.is_at(self._layout.path_of(key), revision)

    async def _serve_readers(self) -> None:
        while self._readers:
            readers, self._readers, error_message = self._readers, [], ""
            try:
                await self._read_head()
            except StorageError as error:
                # Callers that came meanwhile would only wait as long again for the same error.
                readers, self._readers, error_message = readers + self._readers, [], str(error)
            self._set_health(error_message, self._full)
            for reader in readers:
                if not reader.done():
                    reader.set_exception(StorageError(error_message)) if error_message else reader.set_result(None)
        self._is_reading = False

    async def _read_head(self) -> None:
        await self._reach_head()
        if not self._is_head_last:
            # Only deletes can follow the head, so the follower has seen them all once it has as few objects as etcd.
            counted = await self._client.read(messages.count_request(self._layout.objects))
            await self._reach_head()
            while self._follower.revision < counted.revision and self._follower.object_count > counted.total:
                await self._follower.reach(self._follower.revision + 1)

    async def _reach_head(self) -> None:
        known = self._follower.head
        head, self._is_head_last = await self._layout.read_head(self._client)
        if not head or head < known:
            self._follower.stop_for_replacement()
        await self._follower.reach(head)

    async def _check_health(self) -> None:
        """Finds a dead endpoint, and the end of an outage, before a client does."""
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            with contextlib.suppress(StorageError, StaleError):
                await self.catch_up()
                if self._full or not self._is_head_last:
                    await self._commit(Transaction(()))

    async def _compact(self) -> None:
        """Keeps one to two intervals of history. Every replica does this, and one that comes second does nothing."""
        while True:
            revision = self._follower.revision
            await asyncio.sleep(self._options.compaction_seconds)
            with contextlib.suppress(StorageError):
                await self._client.compact(revision)

    def _set_health(self, unreachable: str, full: str) -> None:
        if (bool(unreachable), bool(full)) != (bool(self._unreachable), bool(self._full)):
            log.warning("%s", unreachable or full or "etcd takes writes again")
        self._unreachable, self._full = unreachable, full


class _Follower:
    """The task that keeps a store in step with etcd, through one watch on the prefix. Its revisions are etcd's own."""

    def __init__(self, client: EtcdClient, layout: Layout, info: PrefixInfo, load: Load, publish: Publish) -> None:
        self._client, self._layout, self._load, self._publish = client, layout, load, publish
        self.created_at, self.offset = info.created_at, info.format.offset
        # The store has every change up to `revision`. The last of them that wrote the head key was `head`.
        self.revision = self.head = self.object_count = 0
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

    def _apply(self, revision: int, items: Iterable[messages.KeyValue]) -> None:
        layout, writes = self._layout, []
        for item in items:
            if item.key == layout.format:
                return self.stop_for_replacement()
            if item.key == layout.head:
                self.head = revision
            elif item.key.startswith(layout.objects):
                self.object_count += -1 if item.value is None else item.is_new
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
        head, is_last = await self._layout.read_head(self._client, revision)
        self.head = head or self.head
        version = (self.head if is_last else revision) + self.offset
        self._load(Contents(max([version, *(entry[2] for entry in entries)]), entries))
        self.revision, self.object_count = revision, len(entries)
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
