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
_KIND = "KubelingBackup"


class Backup(NamedTuple):
    """A cluster's credentials, in JSON, and its objects."""

    credentials: bytes
    contents: Contents


class OccupiedError(StorageError):
    """A restore would overwrite a cluster."""

    def __init__(self, place: str) -> None:
        super().__init__(f"{place} already holds a cluster: add --force to replace it")


class _Preamble(msgspec.Struct):
    """The fields that the first line has in every format."""

    kind: str
    format: int


class _Header(_Preamble):
    """The first line of a backup in format 1."""

    revision: int
    credentials: msgspec.Raw


class _BackupLine(msgspec.Struct):
    """One object in a backup."""

    collection: str
    namespace: str
    name: str
    revision: int
    object: Obj


def write_backup(file: BinaryIO, backup: Backup) -> int:
    """Returns how many objects it wrote."""
    count, credentials = 0, msgspec.Raw(msgspec.json.format(backup.credentials, indent=-1))
    with gzip.GzipFile("", "wb", 3, file, mtime=0) as stream:
        stream.write(msgspec.json.encode(_Header(_KIND, FORMAT_VERSION, backup.contents.revision, credentials)) + b"\n")
        for key, obj, revision in backup.contents.objects:
            line = _BackupLine(key.collection, key.namespace, key.name, revision, obj)
            stream.write(msgspec.json.encode(line) + b"\n")
            count += 1
    return count


def read_backup(path: Path) -> Backup:
    """Reads the whole file, so that damage is found before anything is replaced."""
    preamble = None
    try:
        with gzip.open(path) as stream:
            preamble = msgspec.json.decode(first := stream.readline(2**20), type=_Preamble)
            if preamble.kind != _KIND:
                raise StorageError(f"{path} is not a Kubeling backup")
            check_format(str(path), preamble.format, FORMAT_VERSION)
            header = msgspec.json.decode(first, type=_Header)
            lines = [*map(msgspec.json.Decoder(_BackupLine).decode, stream)]
    except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError, UnicodeError) as error:
        raise StorageError(f"{path} is damaged: {error}" if preamble else f"{path} is not a Kubeling backup") from None
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
    for line in lines:
        if type(line.object.get("metadata")) is not dict or not 0 < line.revision <= header.revision:
            raise StorageError(f"{path} is damaged: {line.collection!r} {line.name!r} is not a stored object")
    entries = [(Key(line.collection, line.namespace, line.name), line.object, line.revision) for line in lines]
    return Backup(bytes(header.credentials), Contents(header.revision, entries))
