"""The database file: its format, and how it is read, checked, written and restored.

docs/operations.md describes format 1. Every later release must read it.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import sqlite3
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from kubeling._apimachinery.objects import Obj
from kubeling._storage.backend import FIRST_REVISION, REVISION_LEAP, Contents, Entry, Key, StorageError, check_format
from kubeling._storage.records import versioned_json

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"kblg")
_CREATE = f"""
BEGIN;
CREATE TABLE objects (
    collection TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    revision INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    object BLOB NOT NULL,
    PRIMARY KEY (collection, namespace, name)
);
CREATE TABLE latest (revision INTEGER NOT NULL, total INTEGER NOT NULL);
CREATE TABLE probe (filler BLOB);
INSERT INTO latest VALUES ({FIRST_REVISION}, {FIRST_REVISION});
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_COLUMNS = "collection, namespace, name, revision, checksum, object"
_SAME_KEY = "collection = new.collection AND namespace = new.namespace AND name = new.name"
# The view and trigger make a commit one statement. Each statement costs the writer a wait for the interpreter's lock.
_CHANGES = f"""
CREATE TEMP VIEW changes AS SELECT {_COLUMNS} FROM objects;
CREATE TEMP TRIGGER change INSTEAD OF INSERT ON changes WHEN new.revision > 0 BEGIN
    UPDATE latest SET
        revision = max(revision, new.revision),
        total = total + max(0, new.revision - revision)
            + new.checksum - coalesce((SELECT checksum FROM objects WHERE {_SAME_KEY}), 0);
    DELETE FROM objects WHERE new.object IS NULL AND {_SAME_KEY};
    INSERT INTO objects SELECT new.collection, new.namespace, new.name, new.revision, new.checksum, new.object
        WHERE new.object IS NOT NULL
        ON CONFLICT (collection, namespace, name)
        DO UPDATE SET revision = excluded.revision, checksum = excluded.checksum, object = excluded.object;
END;
"""
_ROWS_PER_STATEMENT = 64
_ACCESS_ERRORS = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY)
_LOG_BYTES = 16 * 2**20

# A row with no object removes its key.
Row = tuple[str, str, str, int, int, bytes | None]


class CannotOpenError(StorageError):
    """The database could not be read, which says nothing about what it holds."""


class _DamageError(Exception):
    """The database failed a check."""


def row_of(key: Key, obj: Obj | None, revision: int, encoded: bytes = b"") -> Row:
    collection, namespace, name = key.collection, key.namespace, key.name
    if obj is None:
        return collection, namespace, name, revision, 0, None
    text = versioned_json(encoded, revision) if encoded else msgspec.json.encode(obj)
    return collection, namespace, name, revision, _checksum(collection, namespace, name, revision, text), text


def _checksum(collection: str, namespace: str, name: str, revision: int, text: bytes) -> int:
    return zlib.crc32(text, zlib.crc32(f"{collection}/{namespace}/{name}/{revision}".encode()))


def companion(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")


@contextlib.contextmanager
def reading(path: Path, *, is_live: bool = False) -> Iterator[Contents]:
    """One consistent view, checked as it is read. No file changes, so a refused database is left as it was.

    Unless it `is_live`, the caller must keep other processes from writing to it.
    """
    try:
        acknowledged = _acknowledged_revision(path)
        with (
            _unmodified(path, is_live) as mode,
            contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)) as connection,
        ):
            connection.execute("BEGIN")
            contents = _contents(connection, path)
            if contents.revision < acknowledged:
                raise StorageError(
                    f"the database {path} is damaged: it ends at revision {contents.revision}, and writes up to "
                    f"{acknowledged} were acknowledged. To go on without them, remove {companion(path, 'mark')}"
                )
            yield contents
    except (sqlite3.DatabaseError, _DamageError, UnicodeError) as error:
        code = getattr(error, "sqlite_errorcode", 0)
        if code & 255 in _ACCESS_ERRORS and code != sqlite3.SQLITE_IOERR_SHORT_READ:
            raise CannotOpenError(f"cannot open the database {path}: {error}") from None
        # SQLite's message may quote what it could not decode, and so a secret.
        cause = str(error).partition(" with text")[0]
        raise StorageError(f"the database {path} is damaged ({cause}): restore a backup, or move it away") from None


@contextlib.contextmanager
def _unmodified(path: Path, is_live: bool) -> Iterator[str]:
    """Yields a mode that changes no file. An ordinary reader would make a log, or rebuild the log's index."""
    # With no log there is no server, and a full or read-only disk would not take a new log.
    if not companion(path, "wal").exists():
        yield "immutable=1"
        return
    if is_live:
        yield "mode=ro"
        return
    index = companion(path, "shm")
    before = index.read_bytes() if index.exists() else None
    try:
        yield "mode=ro"
    except Exception:
        with contextlib.suppress(OSError):
            index.unlink() if before is None else index.write_bytes(before)
        raise


def _acknowledged_revision(path: Path) -> int:
    try:
        return int(companion(path, "mark").read_bytes())
    except (OSError, ValueError):
        return 0


def _is_blank(connection: sqlite3.Connection) -> bool:
    return not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]


def _contents(connection: sqlite3.Connection, path: Path) -> Contents:
    application = connection.execute("PRAGMA application_id").fetchone()[0]
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if not application and not version and _is_blank(connection):
        return Contents(FIRST_REVISION, ())
    if application != _APPLICATION_ID:
        raise StorageError(f"{path} is not a Kubeling database")
    check_format(str(path), version, FORMAT_VERSION)
    if (result := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise _DamageError(result.splitlines()[-1])
    match connection.execute("SELECT revision, total FROM latest").fetchall():
        case [(int(revision), int(total))]:
            return Contents(revision, _entries(connection, total - revision))
    raise _DamageError("its revision is lost")


def _entries(connection: sqlite3.Connection, total: int) -> Iterator[Entry]:
    decode = msgspec.json.Decoder().decode
    for collection, namespace, name, revision, checksum, text in connection.execute(f"SELECT {_COLUMNS} FROM objects"):
        if type(text) is not bytes or checksum != _checksum(collection, namespace, name, revision, text):
            raise _DamageError(f"the checksum of {collection!r} {name!r} is wrong")
        total -= checksum
        yield Key(collection, namespace, name), decode(text), revision
    if total:
        raise _DamageError("objects are missing or out of date")


class Writer:
    """The connection that writes the database, for one thread at a time. It raises `sqlite3.Error` or `OSError`."""

    def __init__(self, path: Path) -> None:
        """Makes the database if there is none."""
        if not path.exists():
            companion(path, "mark").unlink(missing_ok=True)
            # SQLite gives the log and its index the same mode.
            path.touch(mode=0o600)
        with contextlib.ExitStack() as stack:
            self._connection = connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            stack.callback(connection.close)
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;"
                f"PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {_LOG_BYTES};"
            )
            connection.executescript(_CREATE + _CHANGES if _is_blank(connection) else _CHANGES)
            self._mark = os.open(companion(path, "mark"), os.O_WRONLY | os.O_CREAT, 0o600)
            stack.callback(os.close, self._mark)
            self.close = stack.pop_all().close

    def commit(self, rows: list[Row]) -> None:
        """Returns once they are all on the disk."""
        if len(rows) <= _ROWS_PER_STATEMENT:
            self._insert(rows)
        else:
            self.commit_many(rows)

    def commit_many(self, rows: Iterable[Row]) -> None:
        remaining = iter(rows)
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            while chunk := list(itertools.islice(remaining, _ROWS_PER_STATEMENT)):
                self._insert(chunk)

    def mark(self, revision: int) -> None:
        """Notes a committed revision outside the database, since SQLite takes a damaged log for a shorter one.

        The note is not synced. It may be behind the database, but is never ahead of it.
        """
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                os.lseek(self._mark, 0, os.SEEK_SET)
                os.write(self._mark, b"%020d" % revision)
            else:
                # One call, and so one wait for the interpreter's lock.
                os.pwrite(self._mark, b"%020d" % revision, 0)

    def probe(self, size: int) -> None:
        """Writes this many bytes, and takes them back."""
        # A log that has been checkpointed is written from its start again, in space that it already has.
        with contextlib.suppress(sqlite3.Error):
            self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        self._connection.execute("INSERT INTO probe VALUES (zeroblob(?))", (size,))
        self._connection.execute("DELETE FROM probe")

    def checkpoint(self) -> None:
        """Moves the log into the main file. Closing does the same, but does not report a failure."""
        if self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise sqlite3.OperationalError("another program is reading the database")

    def _insert(self, rows: list[Row]) -> None:
        # A cached statement holds a copy of its last values, which came to 6 MB with a statement for each size.
        # So sizes are powers of two, and the trigger skips the rows of zeros that fill them.
        size = 1 << (len(rows) - 1).bit_length()
        placeholders = ", ".join(["(?, ?, ?, ?, ?, ?)"] * size)
        values = [*itertools.chain.from_iterable(rows), *[0] * (6 * (size - len(rows)))]
        self._connection.execute(f"INSERT INTO changes VALUES {placeholders}", values)


def restore_into(path: Path, contents: Contents) -> None:
    """The old database stays until the new one is complete. The caller must keep other processes away."""
    temporary = companion(path, "draft")
    revision = max(contents.revision, _acknowledged_revision(path)) + REVISION_LEAP
    try:
        temporary.unlink(missing_ok=True)
        _remove_companions(temporary)
        with contextlib.closing(Writer(temporary)) as writer:
            writer.commit_many(row_of(*entry) for entry in contents.objects)
            # Removing what is not there moves the revision and nothing else.
            writer.commit([row_of(Key("", "", ""), None, revision)])
            writer.checkpoint()
        _remove_companions(path)
        temporary.replace(path)
    except (sqlite3.Error, OSError) as error:
        raise StorageError(f"cannot write the database {path}: {error}") from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink(missing_ok=True)
            _remove_companions(temporary)


def _remove_companions(path: Path) -> None:
    for suffix in ("wal", "shm", "journal", "mark"):
        companion(path, suffix).unlink(missing_ok=True)
