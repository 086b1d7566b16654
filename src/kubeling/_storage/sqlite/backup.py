"""Puts a whole cluster in a database's place."""

from __future__ import annotations

import contextlib
import sqlite3
from pathlib import Path

from kubeling._storage.backend import Contents, Key, StorageError
from kubeling._storage.backup_file import REVISION_LEAP
from kubeling._storage.sqlite.database import Writer, acknowledged_revision, companion, row_of


def copy_in(path: Path, contents: Contents) -> None:
    """What is there stays until its successor is whole. The caller must keep other processes away."""
    draft = companion(path, "draft")
    revision = max(contents.revision, acknowledged_revision(path)) + REVISION_LEAP
    try:
        draft.unlink(missing_ok=True)
        _remove_companions(draft)
        with contextlib.closing(Writer(draft)) as writer:
            writer.commit_many(row_of(*each) for each in contents.objects)
            # Removing what is not there moves the revision and nothing else.
            writer.commit([row_of(Key("", "", ""), None, revision)])
            writer.fold_log()
        _remove_companions(path)
        draft.replace(path)
    except (sqlite3.Error, OSError) as error:
        raise StorageError(f"cannot write the database {path}: {error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink(missing_ok=True)
            _remove_companions(draft)


def _remove_companions(path: Path) -> None:
    for suffix in ("wal", "shm", "journal", "mark"):
        companion(path, suffix).unlink(missing_ok=True)
