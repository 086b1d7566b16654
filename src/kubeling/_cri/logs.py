"""The logs of containers, bounded for each container and in total (the kubelet's /var/log/pods)."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator, Mapping
from datetime import datetime

from msgspec import Struct

from kubeling._cri.log_files import LogFile, LogFiles, MemoryLogFiles
from kubeling._cri.log_format import (
    LogDecoder,
    LogEntry,
    LogStream,
    encode_entries,
    next_stamps,
    split_entries,
    unfinished_entries,
)
from kubeling._util.log import ThrottledWarnings

# A log is its last two files, which make the kubelet's 10 MiB. Older ones wait for a reader, up to the kubelet's 50.
_FILE_BYTES, _SERVED_FILES, _MAX_FILES = 5 << 20, 2, 10
# Work is done in blocks of this size, which is more than any entry's.
_BLOCK_BYTES = 128 << 10


class LogCursor(Struct, eq=False):
    """A reader's place in a log, in bytes from the log's very beginning."""

    position: int


class Log:
    """The output of one attempt at a container."""

    def __init__(self, pod: str, container: str) -> None:
        self.pod, self.container = pod, container
        # Its files, oldest first, with their sizes.
        self.files: dict[LogFile, int] = {}
        self.cursors: set[LogCursor] = set()
        # For each stream, the beginning of a line that has not ended.
        self.unfinished: dict[LogStream, bytes] = {}

    @property
    def start(self) -> int:
        return next((file.start for file in list(self.files)[-_SERVED_FILES:]), 0)

    @property
    def end(self) -> int:
        return next((file.start + size for file, size in reversed(self.files.items())), 0)

    @property
    def is_evicted(self) -> bool:
        """Whether it had output, and all of that was dropped to make room."""
        return 0 < self.start == self.end


class Logs:
    """The logs of all containers. A failing disk loses output, with a warning, and stops no container."""

    def __init__(self, files: LogFiles | None = None) -> None:
        self._files = files or MemoryLogFiles()
        # By the pod's UID, then by the container's ID.
        self._logs: dict[str, dict[str, Log]] = {}
        # Stamps rise through all of a pod's logs, so that a reader can resume by them across a restart.
        self._last_stamps: dict[str, int] = {}
        self._listeners: dict[str, list[Callable[[], None]]] = {}
        self._held: dict[LogCursor, Log] = {}
        self._total_bytes, self._warnings = 0, ThrottledWarnings()
        with self._warning_of_errors():
            for file, size in sorted(self._files.sizes()):
                self._resize(self._opened(file.pod, file.container), file, size)

    def find(self, pod: str, container: str) -> Log | None:
        return self._logs.get(pod, {}).get(container)

    def begin(self, pod: str, container: str, *, replaces: str) -> Log:
        logs = self._logs.get(pod, {})
        if replaced := logs.pop(replaces, None):
            self._trim(replaced)
        if begun := logs.pop(container, None):
            self._drop(begun, len(begun.files))
        return self._opened(pod, container)

    def write(self, pod: str, log: Log, time: datetime, text: bytes, stream: LogStream = "stdout") -> None:
        """Takes output in any pieces. A line shows, and gets its stamp, once it has ended or has grown very long."""
        for start in range(0, len(text), _BLOCK_BYTES):
            output = log.unfinished.get(stream, b"") + text[start : start + _BLOCK_BYTES]
            entries, log.unfinished[stream] = split_entries(output)
            self._add(pod, log, time, entries, stream)

    def end(self, pod: str, log: Log, time: datetime) -> None:
        """Writes what was printed after the last newline, now that no more will come."""
        for stream in list(log.unfinished):
            self._add(pod, log, time, unfinished_entries(log.unfinished.pop(stream)), stream)

    def remove(self, pod: str) -> None:
        self._last_stamps.pop(pod, None)
        for log in self._logs.pop(pod, {}).values():
            self._trim(log)

    def keep_only(self, pods: Container[str]) -> None:
        for pod in [pod for pod in self._logs if pod not in pods]:
            self.remove(pod)

    def tail(self, pod: str, container: str, lines: int) -> bytes:
        if not (log := self.find(pod, container)):
            return b""
        cursor = self.cursor(log, lines)
        return LogDecoder().decode(b"".join(iter(lambda: self.read(log, cursor), b"")))

    def cursor(self, log: Log, tail: int | None) -> LogCursor:
        """A place at the log's start, or before its last entries. Each part of a long line counts, as on a node."""
        if tail is not None:
            for file, size in list(log.files.items())[: -_SERVED_FILES - 1 : -1]:
                for end in range(size, 0, -_BLOCK_BYTES):
                    block = self._read(file, start := max(end - _BLOCK_BYTES, 0), end - start)
                    if (count := block.count(b"\n")) > tail:
                        return LogCursor(file.start + start + len(block.rsplit(b"\n", tail + 1)[0]) + 1)
                    tail -= count
        return LogCursor(log.start)

    def read(self, log: Log, cursor: LogCursor) -> bytes:
        """The next block of whole entries, or nothing at the end. What is no longer kept is passed over."""
        for file, size in log.files.items():
            if (offset := max(cursor.position - file.start, 0)) < size:
                if (block := self._try_read(file, offset, min(size - offset, _BLOCK_BYTES))) is None:
                    break
                # A kill can leave a file with part of an entry at its end.
                block = block[: block.rfind(b"\n") + 1]
                cursor.position = file.start + (offset + len(block) if block else size)
                if block:
                    return block
        return b""

    def check_readable(self, log: Log) -> None:
        """Raises `OSError` if the log's files are there but cannot be read now."""
        for file in log.files:
            with contextlib.suppress(FileNotFoundError):
                self._files.read(file, 0, 1)

    @contextlib.contextmanager
    def holding(self, log: Log, cursor: LogCursor) -> Iterator[None]:
        """Keeps what the cursor has yet to read, through rotation and the pod's deletion."""
        log.cursors.add(cursor)
        self._held[cursor] = log
        try:
            yield
        finally:
            log.cursors.remove(cursor)
            del self._held[cursor]
            self._trim(log)

    @contextlib.contextmanager
    def listening(self, pod: str, listener: Callable[[], None]) -> Iterator[None]:
        self._listeners.setdefault(pod, []).append(listener)
        try:
            yield
        finally:
            self._listeners[pod].remove(listener)
            if not self._listeners[pod]:
                del self._listeners[pod]

    def snapshot(self) -> dict[LogFile, bytes]:
        logs = (log for logs in self._logs.values() for log in logs.values())
        return {file: self._read(file, 0, size) for log in logs for file, size in log.files.items()}

    def restore(self, snapshot: Mapping[LogFile, bytes]) -> None:
        # No reader may hold a file whose name is about to be used again.
        for log in self._all():
            self._drop(log, len(log.files))
        self._logs.clear()
        for file, data in snapshot.items():
            self._append(self._opened(file.pod, file.container), file, data)

    def _all(self) -> list[Log]:
        """Every log that has files, among them those of deleted pods that are still being read."""
        served = (log for logs in self._logs.values() for log in logs.values())
        return list(dict.fromkeys((*served, *self._held.values())))

    def _opened(self, pod: str, container: str) -> Log:
        return self._logs.setdefault(pod, {}).setdefault(container, Log(pod, container))

    def _add(self, pod: str, log: Log, time: datetime, entries: list[LogEntry], stream: LogStream) -> None:
        if not entries or self.find(pod, log.container) is not log:
            return
        stamps = next_stamps(self._last_stamps.get(pod, 0), time, len(entries))
        self._last_stamps[pod], data = stamps[-1], encode_entries(entries, stream, stamps)
        with self._warning_of_errors():
            file = next(reversed(log.files), LogFile(pod, log.container, 0))
            if fits := data.rfind(b"\n", 0, max(_FILE_BYTES - log.files.get(file, 0), 0)) + 1:
                self._append(log, file, data[:fits])
            if fits < len(data):
                self._append(log, file._replace(start=log.end), data[fits:])
                self._trim(log)
        for listener in self._listeners.get(pod, ()):
            listener()
        if self._total_bytes > self._files.max_total_bytes:
            self._make_room()

    def _append(self, log: Log, file: LogFile, data: bytes) -> None:
        # The file is on record first, so that what a failed write leaves is removed with the rest.
        size = log.files.setdefault(file, 0)
        try:
            self._files.write(file, size, data)
        except FileNotFoundError:
            if not size:
                raise
            # Someone has removed or emptied the file to make room, so the log goes on in a new one.
            self._append(log, file._replace(start=log.end), data)
            self._trim(log)
        else:
            self._resize(log, file, size + len(data))

    def _resize(self, log: Log, file: LogFile, size: int) -> None:
        self._total_bytes += size - log.files.get(file, 0)
        log.files[file] = size

    def _trim(self, log: Log) -> None:
        """Removes the files that are neither served nor held."""
        served = _SERVED_FILES if self.find(log.pod, log.container) is log else 0
        position = min((cursor.position for cursor in log.cursors), default=log.end)
        unread = sum(file.start + size > position for file, size in log.files.items())
        self._drop(log, len(log.files) - min(max(served, unread), _MAX_FILES))

    def _make_room(self) -> None:
        """Frees a tenth of the total, from the largest logs, so that a flood does not cost small ones anything."""
        files = [(log.end - file.start, log) for log in self._all() for file, size in log.files.items() if size]
        for _, log in sorted(files, key=lambda entry: -entry[0]):
            if self._total_bytes <= self._files.max_total_bytes * 0.9:
                break
            if len(log.files) == 1:
                # An empty file stays, to tell this log from that of a silent container.
                with self._warning_of_errors():
                    self._append(log, LogFile(log.pod, log.container, log.end), b"")
            self._drop(log, 1)

    def _drop(self, log: Log, count: int) -> None:
        for file in list(log.files)[: max(count, 0)]:
            self._total_bytes -= log.files.pop(file)
            with self._warning_of_errors():
                self._files.remove(file)

    def _read(self, file: LogFile, offset: int, size: int) -> bytes:
        return self._try_read(file, offset, size) or b""

    def _try_read(self, file: LogFile, offset: int, size: int) -> bytes | None:
        """Returns None if a later try may succeed."""
        with self._warning_of_errors():
            try:
                return self._files.read(file, offset, size)
            except FileNotFoundError:
                return b""
        return None

    @contextlib.contextmanager
    def _warning_of_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._warnings.warn(error.errno, "some output of containers is lost: %s", error)
