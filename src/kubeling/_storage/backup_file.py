"""A backup: one file that holds a whole cluster, whichever backend it came from.

It is JSON lines under gzip, whose checksum shows damage. docs/operations.md describes format 1.
"""

from __future__ import annotations

import gzip
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from kubeling._apimachinery.objects import Obj
from kubeling._storage.backend import Contents, Key, StorageError, check_format

FORMAT_VERSION = 1
# Clients may hold versions from after the backup. A restored cluster goes on beyond them all, so they list again.
REVISION_LEAP = 10**9
_KIND = "KubelingBackup"


class Backup(NamedTuple):
    # In JSON.
    credentials: bytes
    contents: Contents


class OccupiedError(StorageError):
    def __init__(self, place: str) -> None:
        super().__init__(f"{place} already holds a cluster: add --force to replace it")


class _Label(msgspec.Struct):
    """What every format begins with."""

    kind: str
    format: int


class _Header(_Label):
    revision: int
    credentials: msgspec.Raw


class _BackupLine(msgspec.Struct):
    collection: str
    namespace: str
    name: str
    revision: int
    object: Obj


def write_archive(file: BinaryIO, copy: Backup) -> int:
    """Returns how many objects it wrote."""
    count, credentials = 0, msgspec.Raw(msgspec.json.format(copy.credentials, indent=-1))
    with gzip.GzipFile("", "wb", 3, file, mtime=0) as packed:
        packed.write(msgspec.json.encode(_Header(_KIND, FORMAT_VERSION, copy.contents.revision, credentials)) + b"\n")
        for key, obj, revision in copy.contents.objects:
            packed.write(
                msgspec.json.encode(_BackupLine(key.collection, key.namespace, key.name, revision, obj)) + b"\n"
            )
            count += 1
    return count


def read_archive(path: Path) -> Backup:
    """All of it, so that damage is found before anything is replaced."""
    label = None
    try:
        with gzip.open(path) as packed:
            label = msgspec.json.decode(first := packed.readline(2**20), type=_Label)
            if label.kind != _KIND:
                raise StorageError(f"{path} is not a Kubeling backup")
            check_format(str(path), label.format, FORMAT_VERSION)
            header = msgspec.json.decode(first, type=_Header)
            lines = [*map(msgspec.json.Decoder(_BackupLine).decode, packed)]
    except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError, UnicodeError) as error:
        raise StorageError(f"{path} is damaged: {error}" if label else f"{path} is not a Kubeling backup") from None
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
    for each in lines:
        if type(each.object.get("metadata")) is not dict or not 0 < each.revision <= header.revision:
            raise StorageError(f"{path} is damaged: {each.collection!r} {each.name!r} is not a stored object")
    entries = [(Key(each.collection, each.namespace, each.name), each.object, each.revision) for each in lines]
    return Backup(bytes(header.credentials), Contents(header.revision, entries))
