"""Copies a cluster, with its credentials, from its store to a file and back."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from kubeling._apimachinery.errors import KubelingError
from kubeling._controlplane.credentials import Credentials
from kubeling._controlplane.data_folder import DataFolder
from kubeling._controlplane.leader_election import LEASE
from kubeling._controlplane.private_files import writing_private
from kubeling._storage.backup_file import Backup, OccupiedError, read_backup, write_backup
from kubeling._storage.etcd.options import EtcdOptions
from kubeling._storage.sqlite import database
from kubeling._storage.store import Store


async def back_up(source: DataFolder | EtcdOptions, path: Path, *, replace: bool) -> int:
    """Backs up a cluster, which may be running, and returns how many objects the backup holds."""
    _check_free(path, replace)
    async with _read_store(source) as (credentials, contents):
        # A restored cluster has no leader to wait for.
        objects = (entry for entry in contents.objects if entry[0] != LEASE)
        return _write(path, Backup(credentials, contents._replace(objects=objects)))


def back_up_from_memory(store: Store, credentials: Credentials, folder: DataFolder) -> str:
    """Saves a cluster whose database is lost, and says how that went. The folder may be another cluster's by now."""
    path = folder.path / f"rescued-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup"
    with contextlib.suppress(OSError):
        folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        _write(path, Backup(msgspec.json.encode(credentials), store.contents()))
    except KubelingError as error:
        return f"The data is lost: {error}"
    return f"The cluster is saved in {path}, which `kubeling restore` loads"


def _write(path: Path, backup: Backup) -> int:
    try:
        with writing_private(path, durable=True) as file:
            return write_backup(file, backup)
    except OSError as error:
        raise KubelingError(f"cannot write {path}: {error.strerror}") from None


async def restore(path: Path, target: DataFolder | EtcdOptions, *, replace: bool) -> int:
    """Returns how many objects the cluster now holds."""
    restored = read_backup(path)
    credentials, objects = Credentials.parse(restored.credentials, str(path)), list(restored.contents.objects)
    if isinstance(target, EtcdOptions):
        from kubeling._storage.etcd.backup import restore_into

        await restore_into(target, restored, replace=replace)
    else:
        with target.locked():
            if target.holds_cluster() and not replace:
                raise OccupiedError(str(target))
            database.restore_into(target.database, restored.contents)
            target.write_credentials(credentials)
    return len(objects)


def _check_free(path: Path, replace: bool) -> None:
    if os.path.lexists(path) and not (replace and path.is_file()):
        raise KubelingError(f"{path} exists: name another file{', or add --force' if path.is_file() else ''}")


@contextlib.asynccontextmanager
async def _read_store(source: DataFolder | EtcdOptions) -> AsyncIterator[Backup]:
    if isinstance(source, EtcdOptions):
        from kubeling._storage.etcd.backup import back_up_from

        yield await back_up_from(source)
        return
    credentials = source.read_credentials()
    if not (credentials and source.database.exists()):
        raise KubelingError(f"there is no cluster on SQLite in {source.path}: name its folder with --data-dir")
    with database.reading(source.database, is_live=True) as contents:
        yield Backup(msgspec.json.encode(credentials), contents)
