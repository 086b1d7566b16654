"""Commits to etcd. What a replica writes comes back to it through its watch, in order with what the others write."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator

from kubeling._storage.backend import (
    ABSENT,
    Load,
    OnDone,
    Publish,
    StaleError,
    StorageError,
    Transaction,
    UnknownOutcomeError,
)
from kubeling._storage.etcd import messages
from kubeling._storage.etcd.client import EtcdClient, NoSpaceError
from kubeling._storage.etcd.follower import Follower
from kubeling._storage.etcd.layout import Layout
from kubeling._storage.etcd.options import EtcdOptions
from kubeling._util.log import log
from kubeling._util.tasks import Tasks

_HEARTBEAT_SECONDS = 1


class EtcdBackend:
    """The backend of `--store etcd`. The prefix must hold a cluster already."""

    is_shared = True
    _client: EtcdClient
    _follower: Follower

    def __init__(self, options: EtcdOptions) -> None:
        self._options, self._layout, self._tasks = options, Layout(options), Tasks()
        self._commits: set[asyncio.Task[int]] = set()
        # Callers of `catch_up` that wait for the next read of the head. A read that is under way may be too old.
        self._readers: list[asyncio.Future[None]] = []
        self._is_reading = False
        self._unreachable = self._full = ""

    @property
    def health_error(self) -> str:
        return self._follower.failure or self._unreachable or self._full

    async def open(self, load: Load, publish: Publish) -> None:
        self._client = EtcdClient(self._options)
        try:
            info = await self._layout.read_info(self._client)
            if info is None:
                raise StorageError(f"there is no cluster at {self._options}")
            self._follower = Follower(self._client, self._layout, info, load, publish)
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
        await self._client.close()

    async def _commit(self, transaction: Transaction) -> int:
        layout, follower = self._layout, self._follower
        if follower.failure:
            raise StorageError(follower.failure)
        writes = [
            layout.write(key, obj) for key, obj in {write.key: write.object for write in transaction.writes}.items()
        ]
        request = messages.transaction(self._conditions(transaction), [*writes, layout.touch_head])
        try:
            response = await self._client.transact(request)
        except NoSpaceError as error:
            self._set_health(self._unreachable, str(error))
            raise
        if not response.has_succeeded:
            await self.catch_up()
            raise StaleError
        self._set_health(self._unreachable, "")
        try:
            await follower.reach(response.revision)
        except StorageError as error:
            raise UnknownOutcomeError(str(error)) from None
        return response.revision + follower.offset

    def _conditions(self, transaction: Transaction) -> Iterator[bytes]:
        yield messages.is_at(self._layout.format, self._follower.created_at)
        for key, expected in transaction.expectations():
            yield messages.is_at(
                self._layout.path_of(key), 0 if expected == ABSENT else expected - self._follower.offset
            )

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
        known = self._follower.head
        head = await self._client.get(self._layout.head)
        if head is None or head.revision < known:
            self._follower.stop_for_replacement()
        await self._follower.reach(head.revision if head else 0)

    async def _check_health(self) -> None:
        """Finds a dead endpoint, and the end of an outage, before a client does."""
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            with contextlib.suppress(StorageError, StaleError):
                await self.catch_up()
                if self._full:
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
