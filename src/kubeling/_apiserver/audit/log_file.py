"""The audit log's file, which only its owner may read, and which is rotated by size as kube-apiserver's is."""

from __future__ import annotations

import os
import re
import stat
import sys
from datetime import UTC, datetime, timedelta
from typing import BinaryIO

from kubeling._apiserver.audit.options import AuditError, AuditOptions
from kubeling._util.log import log

_MEGABYTE = 1024 * 1024
_DEVICE_FOLDERS = ("/dev", "/dev/fd", "/proc/self/fd")


class AuditLogFile:
    """A file that events are appended to. An event is with the system when `write` returns."""

    def __init__(self, options: AuditOptions) -> None:
        """Raises `AuditError`."""
        self._options, self._path = options, options.log_path.absolute()
        self._is_failing = self._is_inside_line = self._is_rotated = False
        self._size = 0
        try:
            self._file = self._open()
        except OSError as error:
            raise AuditError(f"cannot write the audit log {options.log_path}: {error.strerror}") from None

    def write(self, line: bytes) -> None:
        """A failure goes to the server's log, and the request is served all the same, as on Kubernetes."""
        try:
            if self._size and self._size + len(line) > self._options.max_megabytes * _MEGABYTE:
                self._rotate()
            # A line that a full disk cut short must not spoil the next one.
            rest = memoryview(b"\n" + line if self._is_inside_line else line)
            while rest:
                written = self._file.write(rest)
                rest, self._is_inside_line = rest[written:], written < len(rest)
                self._size += written if self._is_rotated else 0
        except OSError as error:
            if not self._is_failing:
                log.error("audit events are being lost: cannot write %s: %s", self._path, error.strerror)
            self._is_failing = True
        else:
            self._is_failing = False

    def close(self) -> None:
        self._file.close()

    def _open(self) -> BinaryIO:
        if str(self._options.log_path) == "-":
            return os.fdopen(sys.stdout.fileno(), "wb", buffering=0, closefd=False)
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = open(self._path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
        # A pipe or a device, such as /dev/stderr, is left as it is.
        if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode) and str(self._path.parent) not in _DEVICE_FOLDERS:
            self._path = self._path.resolve()
            try:
                self._path.chmod(0o600)
            except OSError:
                file.close()
                raise
            self._size, self._is_rotated = status.st_size, True
        return file

    def _rotate(self) -> None:
        path, options, now = self._path, self._options, datetime.now(UTC)
        while (backup := path.with_stem(f"{path.stem}-{_stamp(now)}")).exists():
            now += timedelta(milliseconds=1)
        full = self._file
        # Another program may have moved the file away.
        if path.exists():
            path.rename(backup)
        # If this fails, the size stays over the limit, and the next event tries again.
        self._file, self._is_inside_line = self._open(), False
        full.close()
        named = re.compile(
            rf"{re.escape(path.stem)}-(\d{{4}}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{{3}}){re.escape(path.suffix)}"
        )
        backups = sorted((found[1], other) for other in path.parent.iterdir() if (found := named.fullmatch(other.name)))
        oldest = _stamp(now - timedelta(days=options.max_days)) if options.max_days else ""
        for newer, (stamp, other) in enumerate(reversed(backups)):
            if 0 < options.max_backups <= newer or stamp < oldest:
                other.unlink(missing_ok=True)


def _stamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H-%M-%S.%f")[:-3]
