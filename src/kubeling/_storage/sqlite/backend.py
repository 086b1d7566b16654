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

from kubeling._storage.backend import (
    FIRST_REVISION,
    Contents,
    DataLostError,
    Load,
    OnDone,
    Publish,
    StorageError,
    Transaction,
)
from kubeling._storage.sqlite.checked_writer import CheckedWriter
from kubeling._storage.sqlite.database import Row, reading, row_of
from kubeling._util.log import log

_PROBE_SECONDS = 0.5
# A probe is as large as the commit that failed, within these bounds: a smaller one may fit where writes still do not.
_MIN_PROBE_BYTES, _MAX_PROBE_BYTES = 2**16, 2**21


class _QueuedCommit(Struct):
    """A transaction that waits for the writer thread, with its revision."""

    revision: int
    transaction: Transaction
    on_done: OnDone


class _Batch(Struct):
    """The commits that share one sync. A batch with no rows probes whether the database takes writes again."""

    commits: list[_QueuedCommit]
    rows: list[Row]
    # Whether another program may have touched the files since the last batch.
    needs_recovery: bool = False


class SqliteBackend:
    """The backend of `--store sqlite`. The caller must hold a lock that keeps other processes from writing to it."""

    is_shared = False
    _publish: Publish
    _writer: CheckedWriter
    _timer: asyncio.TimerHandle
    _loop: asyncio.AbstractEventLoop

    def __init__(self, path: Path) -> None:
        self._path, self._revision, self._error = path, FIRST_REVISION, ""
        self._next = _Batch([], [])
        self._handed_over: SimpleQueue[_Batch | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._write_batches, name="kubeling-sqlite", daemon=True)
        self._is_busy, self._has_written = False, asyncio.Event()
        self._probe_size = _MIN_PROBE_BYTES

    @property
    def health_error(self) -> str:
        return self._error or self._writer.displacement()

    @property
    def is_ready(self) -> bool:
        return not self.health_error

    async def open(self, load: Load, publish: Publish) -> None:
        self._publish, self._loop = publish, asyncio.get_running_loop()
        try:
            if self._path.exists():
                with reading(self._path) as contents:
                    load(contents)
                self._revision = contents.revision
            else:
                load(Contents(self._revision, ()))
            self._writer = CheckedWriter(self._path, self._revision)
        except (sqlite3.Error, OSError) as error:
            raise StorageError(f"cannot open the database {self._path}: {error}") from None
        self._thread.start()
        self._timer = self._loop.call_later(_PROBE_SECONDS, self._probe_if_needed)

    def commit(self, transaction: Transaction, on_done: OnDone) -> None:
        # A failed commit may still have reached the disk, so its revision is never used again.
        self._revision += 1
        for write in transaction.writes:
            self._next.rows.append(row_of(write.key, write.object, self._revision, write.encoded))
        self._next.commits.append(_QueuedCommit(self._revision, transaction, on_done))
        self._start_soon()

    async def catch_up(self) -> None:
        return

    async def close(self) -> None:
        self._timer.cancel()
        while self._is_busy:
            self._has_written.clear()
            await self._has_written.wait()
        self._handed_over.put(None)
        await asyncio.to_thread(self._thread.join)
        await asyncio.to_thread(self._writer.close)

    def _probe_if_needed(self) -> None:
        self._timer = self._loop.call_later(_PROBE_SECONDS, self._probe_if_needed)
        if not self._is_busy and (self._error or self._writer.has_changed()):
            self._start_soon()

    def _start_soon(self) -> None:
        """Starts a batch on the next turn of the loop, so that this turn's requests share a sync."""
        if not self._is_busy:
            self._is_busy = True
            self._loop.call_soon(self._hand_over)

    def _hand_over(self) -> None:
        # The files are looked at on the loop. In the thread, each look would be a wait for the interpreter's lock.
        self._next.needs_recovery = self._writer.has_changed()
        self._handed_over.put(self._next)
        self._next = _Batch([], [])

    def _write_batches(self) -> None:
        while batch := self._handed_over.get():
            try:
                if batch.needs_recovery:
                    self._writer.recover()
                if batch.rows:
                    self._writer.commit(batch.rows)
                else:
                    self._writer.probe(self._probe_size)
            except Exception as error:
                advice = ". Stop the server with Ctrl-C, and it saves a backup" * isinstance(error, DataLostError)
                message = f"cannot write to the database: {error}{advice}"
                self._loop.call_soon_threadsafe(self._on_written, batch, message)
            else:
                self._loop.call_soon_threadsafe(self._on_written, batch, "")
                if batch.rows:
                    self._writer.mark(batch.commits[-1].revision)

    def _on_written(self, batch: _Batch, error_message: str) -> None:
        if not self._writer.note() and not error_message:
            # The files changed during the write. It is repeated if they can be made whole, and fails otherwise.
            batch.needs_recovery = True
            self._handed_over.put(batch)
            return
        if batch.rows and not error_message:
            self._writer.acknowledged = batch.commits[-1].revision
        self._is_busy = bool(self._next.commits)
        if self._is_busy:
            self._hand_over()
        if error_message or self._error:
            self._set_health(batch, error_message)
        for commit in batch.commits:
            if not error_message:
                self._publish(commit.revision, commit.transaction.writes)
            commit.on_done(commit.transaction, StorageError(error_message) if error_message else commit.revision)
        self._has_written.set()

    def _set_health(self, batch: _Batch, error_message: str) -> None:
        if error_message != self._error:
            log.warning("%s", error_message or "the database takes writes again")
        self._error = error_message
        if batch.rows:
            size = sum(len(row[-1] or b"") for row in batch.rows)
            self._probe_size = min(_MIN_PROBE_BYTES + size, _MAX_PROBE_BYTES)
