"""Notices that another program has removed, moved or changed the database's files.

SQLite writes to the files that it has open, whatever has become of their names, where no later start would look.
"""

from __future__ import annotations

import os
import sqlite3
import sys
from collections import deque
from pathlib import Path

from kubeling._storage.backend import DataLostError, StorageError
from kubeling._storage.sqlite.database import CannotOpenError, Row, Writer, companion, reading

# Which file a name leads to, and that file's size and time. If it leads to none, the reason and ().
_FileState = tuple[tuple[int, int] | str, tuple[int, ...]]


class CheckedWriter:
    """A `Writer` that knows how it left the database and its log. One thread at a time may use it."""

    def __init__(self, path: Path, revision: int) -> None:
        self._path, self._names = path, (str(path), str(companion(path, "wal")))
        # The database must end between the last revision that was acknowledged and the last that was tried.
        self.acknowledged = self._tried = revision
        self._writer: Writer | None = Writer(path)
        self._opened = self._noted = self._states()
        # This tells a removed file from a moved one. Closing it drops SQLite's locks, so it is closed last.
        self._descriptor = os.open(path, os.O_RDONLY)
        self._is_sound = True
        self._damaged: list[_FileState] | None = None

    def has_changed(self) -> bool:
        """Whether the files may not be as the last write left them, so that `recover` must come before the next."""
        return not self._is_sound or self._states() != self._noted

    def note(self) -> bool:
        """Follows each write. Returns whether that went to the files that the names lead to."""
        (database, log), (opened_database, opened_log) = (states := self._states()), self._opened
        if is_in_place := self._is_sound and database[0] == opened_database[0] and log[0] == opened_log[0]:
            self._noted = states
        return is_in_place

    def displacement(self) -> str:
        """What has happened to the database's name, or "". Any thread may ask."""
        found, _ = _state(self._names[0])
        if found == self._opened[0][0]:
            return ""
        if isinstance(found, str) and found:
            return f"{self._path} cannot be reached ({found})"
        return f"{self._path} was {'moved' if self._has_a_name() else 'replaced' if found else 'removed'}"

    def recover(self) -> None:
        """Makes the files whole again if it can. Raises `StorageError`, `sqlite3.Error` or `OSError`."""
        self._is_sound = False
        if displacement := self.displacement():
            # A moved database is then whole without its log, and no other database can be given this log's pages.
            self._empty_log()
            if self._has_a_name():
                raise StorageError(f"{displacement}, but still holds the data")
            raise DataLostError(displacement)
        if not self._writer or _state(self._names[1])[0] != self._opened[1][0]:
            self._empty_log()
            self._close_writer()
            self._writer = Writer(self._path)
            self._opened = [self._opened[0], _state(self._names[1])]
        self._verify()
        self._is_sound = True

    def commit(self, rows: list[Row]) -> None:
        assert self._writer
        self._tried = rows[-1][3]
        self._writer.commit(rows)

    def probe(self, size: int) -> None:
        assert self._writer
        self._writer.probe(size)

    def mark(self, revision: int) -> None:
        assert self._writer
        self._writer.mark(revision)

    def close(self) -> None:
        """Raises `StorageError` unless the next start would find every acknowledged write."""
        try:
            if self.has_changed():
                self.recover()
        except (CannotOpenError, sqlite3.Error, OSError) as error:
            raise DataLostError(f"{self._path} could not be made whole ({error})") from None
        finally:
            self._close_writer()
            os.close(self._descriptor)

    def _verify(self) -> None:
        """Reads the database as a start would, since a new time may be all that has changed."""
        if (states := self._states()) != self._damaged:
            try:
                with reading(self._path, is_live=True) as contents:
                    deque(contents.objects, maxlen=0)
                if self.acknowledged <= contents.revision <= self._tried:
                    return
            except CannotOpenError:
                raise
            except StorageError:
                pass
            self._damaged = states
        raise DataLostError(f"{self._path} was overwritten")

    def _empty_log(self) -> None:
        if self._writer:
            self._writer.checkpoint()

    def _close_writer(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None

    def _has_a_name(self) -> bool:
        return os.fstat(self._descriptor).st_nlink > 0

    def _states(self) -> list[_FileState]:
        return [_state(name) for name in self._names]


def _state(name: str) -> _FileState:
    try:
        status = os.stat(name)  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return "", ()
    except OSError as error:
        return str(error.strerror), ()
    # Windows may set the time of an open file long after a write.
    return (status.st_dev, status.st_ino), () if sys.platform == "win32" else (status.st_size, status.st_mtime_ns)
