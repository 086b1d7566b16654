"""Commits to SQLite. A write is synced to disk before anyone can see it.

One thread writes, and commits together whatever queued up during its last sync.
"""

from __future__ import annotations

import asyncio
import sqlite3
import threading
from pathlib import Path
from queue import SimpleQueue

from msgspec import Struct

from kubeling._storage.backend import FIRST_REVISION, Contents, Load, OnDone, Publish, StorageError, Transaction
from kubeling._storage.sqlite.database import Row, Writer, reading, row_of
from kubeling._util.log import log

_PROBE_SECONDS = 0.5
# A probe is as large as the commit that failed, within these bounds: a smaller one may fit where writes still do not.
_LEAST_PROBE, _LARGEST_PROBE = 2**16, 2**21


class _Queued(Struct):
    revision: int
    transaction: Transaction
    on_done: OnDone


class _Batch(Struct):
    """One with no rows is a probe."""

    commits: list[_Queued]
    rows: list[Row]


class SqliteBackend:
    """The caller must hold a lock that keeps other processes from writing to `path`."""

    is_shared = False
    _publish: Publish
    _writer: Writer
    _loop: asyncio.AbstractEventLoop

    def __init__(self, path: Path) -> None:
        self._path, self._revision, self.health_error = path, FIRST_REVISION, ""
        self._next = _Batch([], [])
        self._handed_over: SimpleQueue[_Batch | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._write_batches, name="kubeling-sqlite", daemon=True)
        self._is_busy, self._has_written = False, asyncio.Event()
        self._probe: asyncio.TimerHandle | None = None
        self._probe_size = _LEAST_PROBE

    async def open(self, load: Load, publish: Publish) -> None:
        self._publish, self._loop = publish, asyncio.get_running_loop()
        try:
            if self._path.exists():
                with reading(self._path) as contents:
                    load(contents)
                self._revision = contents.revision
            else:
                load(Contents(self._revision, ()))
            self._writer = Writer(self._path)
        except (sqlite3.Error, OSError) as error:
            raise StorageError(f"cannot open the database {self._path}: {error}") from None
        self._thread.start()

    def commit(self, transaction: Transaction, on_done: OnDone) -> None:
        # A failed commit may still have reached the disk, so its revision is never used again.
        self._revision += 1
        self._next.rows += [row_of(each.key, each.object, self._revision, each.draft) for each in transaction.writes]
        self._next.commits.append(_Queued(self._revision, transaction, on_done))
        self._start_soon()

    async def catch_up(self) -> None:
        return

    async def close(self) -> None:
        while self._next.commits:
            self._has_written.clear()
            await self._has_written.wait()
        self._handed_over.put(None)
        await asyncio.to_thread(self._thread.join)
        if self._probe:
            self._probe.cancel()

    def _start_soon(self) -> None:
        """Not at once, so that the requests of one turn of the loop share a sync."""
        if not self._is_busy:
            self._is_busy = True
            self._loop.call_soon(self._hand_over)

    def _hand_over(self) -> None:
        self._handed_over.put(self._next)
        self._next = _Batch([], [])

    def _write_batches(self) -> None:
        while batch := self._handed_over.get():
            try:
                if batch.rows:
                    self._writer.commit(batch.rows)
                else:
                    self._writer.probe(self._probe_size)
            except Exception as error:
                self._loop.call_soon_threadsafe(self._written, batch, f"cannot write to the database: {error}")
            else:
                self._loop.call_soon_threadsafe(self._written, batch, "")
                if batch.rows:
                    self._writer.mark(batch.commits[-1].revision)
        self._writer.close()

    def _written(self, batch: _Batch, trouble: str) -> None:
        self._is_busy = bool(self._next.commits)
        if self._is_busy:
            self._hand_over()
        if trouble or self.health_error:
            self._note(batch, trouble)
        for each in batch.commits:
            if not trouble:
                self._publish(each.revision, each.transaction.writes)
            each.on_done(each.transaction, StorageError(trouble) if trouble else each.revision)
        self._has_written.set()

    def _note(self, batch: _Batch, trouble: str) -> None:
        if trouble != self.health_error:
            log.warning("%s", trouble or "the database takes writes again")
        self.health_error = trouble
        if batch.rows:
            size = sum(len(row[-1] or b"") for row in batch.rows)
            self._probe_size = min(_LEAST_PROBE + size, _LARGEST_PROBE)
        if self._probe:
            self._probe.cancel()
        if trouble:
            self._probe = self._loop.call_later(_PROBE_SECONDS, self._start_soon)
