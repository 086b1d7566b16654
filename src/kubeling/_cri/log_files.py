"""Where the files of container logs are kept: in memory, or in a folder."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import quote, unquote


class LogFile(NamedTuple):
    """The name of one file of a log."""

    pod: str
    container: str
    # How many bytes of the log came before this file.
    start: int


class LogFiles(Protocol):
    """The storage of all logs. Any method may raise `OSError`."""

    max_total_bytes: int

    def sizes(self) -> Iterator[tuple[LogFile, int]]: ...

    def write(self, file: LogFile, offset: int, data: bytes) -> None:
        """Makes the file end with this data at this offset. An offset of 0 creates it.

        Raises `FileNotFoundError` if what came before the offset is gone.
        """

    def read(self, file: LogFile, offset: int, size: int) -> bytes: ...

    def remove(self, file: LogFile) -> None: ...


class MemoryLogFiles:
    """`LogFiles` that end with the process."""

    max_total_bytes = 128 << 20

    def __init__(self) -> None:
        self._contents: dict[LogFile, bytearray] = {}

    def sizes(self) -> Iterator[tuple[LogFile, int]]:
        return ((file, len(data)) for file, data in self._contents.items())

    def write(self, file: LogFile, offset: int, data: bytes) -> None:
        self._contents.setdefault(file, bytearray())[offset:] = data

    def read(self, file: LogFile, offset: int, size: int) -> bytes:
        return bytes(self._contents[file][offset : offset + size])

    def remove(self, file: LogFile) -> None:
        self._contents.pop(file, None)


class DiskLogFiles:
    """`LogFiles` in a private folder. No file stays open, and a write is with the system when it returns."""

    max_total_bytes = 1 << 30

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def sizes(self) -> Iterator[tuple[LogFile, int]]:
        for path in self._folder.glob("*@*@*.log"):
            # A file with any other name is not ours.
            with contextlib.suppress(ValueError):
                pod, container, start = map(unquote, path.stem.split("@"))
                if path == self._path(file := LogFile(pod, container, int(start))):
                    yield file, path.stat().st_size

    def write(self, file: LogFile, offset: int, data: bytes) -> None:
        if not offset:
            self._folder.mkdir(mode=0o700, exist_ok=True)
        with open(self._path(file), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
            if opened.tell() < offset:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), opened.name)
            # A write that failed may have left part of an entry.
            if opened.tell() != offset:
                opened.truncate(offset)
            opened.write(data)

    def read(self, file: LogFile, offset: int, size: int) -> bytes:
        with self._path(file).open("rb") as opened:
            opened.seek(offset)
            return opened.read(size)

    def remove(self, file: LogFile) -> None:
        self._path(file).unlink(missing_ok=True)

    def _path(self, file: LogFile) -> Path:
        return self._folder / ("@".join(quote(str(part), safe="") for part in file) + ".log")
