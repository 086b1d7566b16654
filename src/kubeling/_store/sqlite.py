"""The durable backend for one process. A write is synced to disk before anyone can see it.

One thread owns the connection, and commits together whatever queued up during its last sync.
"""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

from kubeling._store.backend import Contents, Key, Publish, StorageError, Transaction, Write

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"kblg")
_CREATE = f"""
BEGIN;
CREATE TABLE objects (
    collection TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    revision INTEGER NOT NULL,
    object BLOB NOT NULL,
    PRIMARY KEY (collection, namespace, name)
);
CREATE TABLE latest (revision INTEGER NOT NULL);
INSERT INTO latest VALUES (1);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_PUT = """
INSERT INTO objects VALUES (?, ?, ?, ?, ?)
ON CONFLICT (collection, namespace, name) DO UPDATE SET revision = excluded.revision, object = excluded.object
"""
_REMOVE = "DELETE FROM objects WHERE collection = ? AND namespace = ? AND name = ?"


class _Queued(NamedTuple):
    revision: int
    writes: Sequence[Write]
    done: asyncio.Future[int]


class SqliteBackend:
    """The caller must hold a lock that keeps other processes from writing to `path`."""

    _publish: Publish
    _connection: sqlite3.Connection

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="kubeling-sqlite")
        self._queue: list[_Queued] = []
        self._writer: asyncio.Task[None] | None = None
        self._revision = 0
        self._retry: asyncio.TimerHandle | None = None
        self.trouble = ""

    async def open(self, publish: Publish) -> Contents:
        try:
            contents = await asyncio.get_running_loop().run_in_executor(self._thread, self._load)
        except BaseException as error:
            self._thread.shutdown()
            if isinstance(error, sqlite3.Error | OSError | msgspec.DecodeError):
                raise StorageError(f"cannot open the database {self._path}: {error}") from None
            raise
        self._publish, self._revision = publish, contents.revision
        return contents

    def commit(self, transaction: Transaction) -> asyncio.Future[int]:
        loop = asyncio.get_running_loop()
        # A failed commit may still have reached the disk, so its revision is never used again.
        self._revision += 1
        self._queue.append(_Queued(self._revision, transaction.writes, loop.create_future()))
        self._writer = self._writer or loop.create_task(self._drain())
        return self._queue[-1].done

    async def catch_up(self) -> None:
        return

    async def close(self) -> None:
        if self._writer:
            await self._writer
        if self._retry:
            self._retry.cancel()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._connection.close)
        self._thread.shutdown()

    async def _drain(self) -> None:
        while self._queue:
            batch, self._queue = self._queue, []
            try:
                await asyncio.get_running_loop().run_in_executor(self._thread, self._write, batch)
            except Exception as error:
                self.trouble = f"cannot write to the database: {error}"
                for each in batch:
                    each.done.set_exception(StorageError(self.trouble))
                self._retry = self._retry or asyncio.get_running_loop().call_later(1, self._try_again)
            else:
                self.trouble = ""
                for each in batch:
                    self._publish(each.revision, each.writes)
                    each.done.set_result(each.revision)
        self._writer = None

    def _try_again(self) -> None:
        self._retry = None
        self.commit(Transaction(())).add_done_callback(lambda done: done.exception())

    def _load(self) -> Contents:
        if not self._path.exists():
            self._path.touch(mode=0o600)
        self._connection = connection = sqlite3.connect(self._path, isolation_level=None)
        try:
            is_new = self._check_format()
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")
            if is_new:
                connection.executescript(_CREATE)
            (latest,) = connection.execute("SELECT max(revision) FROM latest").fetchone()
            rows = connection.execute("SELECT collection, namespace, name, object, revision FROM objects")
            return Contents(latest, [(Key(*row[:3]), msgspec.json.decode(row[3]), row[4]) for row in rows])
        except BaseException:
            connection.close()
            raise

    def _check_format(self) -> bool:
        """Whether the database is still empty. It only reads, so that a refused file is left as it was."""
        application, version, tables = (
            self._connection.execute(query).fetchone()[0]
            for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
        )
        if tables and application != _APPLICATION_ID:
            raise StorageError(f"{self._path} is not a Kubeling database")
        if version > FORMAT_VERSION:
            raise StorageError(
                f"{self._path} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade Kubeling"
            )
        return not tables

    def _write(self, batch: Sequence[_Queued]) -> None:
        execute = self._connection.execute
        with self._connection:
            execute("BEGIN IMMEDIATE")
            for revision, writes, _ in batch:
                for key, obj, _ in writes:
                    if obj is None:
                        execute(_REMOVE, key)
                    else:
                        execute(_PUT, (*key, revision, msgspec.json.encode(obj)))
            execute("UPDATE latest SET revision = ?", (batch[-1].revision,))
