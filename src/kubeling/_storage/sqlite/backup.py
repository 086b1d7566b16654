"""Restores a backup into a SQLite database."""

from __future__ import annotations

import contextlib
import sqlite3
from pathlib import Path

from kubeling._storage.backend import Contents, Key, StorageError
from kubeling._storage.backup_file import REVISION_LEAP
from kubeling._storage.sqlite.database import Writer, acknowledged_revision, companion, row_of


def restore_into(path: Path, contents: Contents) -> None:
    """The old database stays until the new one is complete. The caller must keep other processes away."""
    temporary = companion(path, "draft")
    revision = max(contents.revision, acknowledged_revision(path)) + REVISION_LEAP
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
