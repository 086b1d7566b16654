"""Reads a tar file's entries more strictly than `tarfile` does."""

from __future__ import annotations

import tarfile
from collections.abc import Iterator


def entries_of(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """`tarfile` takes a damaged header for the end, and in older Pythons never ends after a negative size."""
    for entry in tar:
        if entry.size < 0 or tar.offset <= entry.offset:
            raise tarfile.ReadError("invalid header")
        yield entry
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE).strip(b"\0"):
        raise tarfile.ReadError("invalid header")
