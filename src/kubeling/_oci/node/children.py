"""The node process as the parent of last resort: it reaps orphans, such as containers, and tells how they ended."""

from __future__ import annotations

import contextlib
import io
import os
import subprocess
import threading
import time
from pathlib import Path
from typing import NamedTuple

from kubeling._oci.node.rpc import NodeCallError

# Only the main thread inherits orphans. With this flag it leaves other threads' children to `subprocess`.
_WNOTHREAD = 0x20000000
_MAX_UNCLAIMED = 4096


class Child(NamedTuple):
    """A process of the node, as the cluster's process holds it."""

    pid: int
    # A pipe that gives one byte when the process has ended: its exit code, or 128 and the number of its signal.
    exit: io.FileIO


_lock = threading.Lock()
_watched: dict[int, int] = {}
# The time and the code of recent exits, since a process may end before its starter has learned its ID.
_unclaimed: dict[int, tuple[float, int]] = {}


def run(command: list[str], stdin: bytes = b"") -> bytes:
    """Runs a program in the node, and returns its output. Raises `NodeCallError` with its complaint if it fails."""
    result = subprocess.run(command, input=stdin, capture_output=True, check=False)
    if result.returncode:
        raise NodeCallError(f"{command[0]} failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout


def watch(pid: int, since: float) -> Child:
    """Follows an orphan that was started after `since`, on the monotonic clock."""
    reader, writer = os.pipe()
    with _lock:
        ended_at, code = _unclaimed.pop(pid, (0, 0))
        if ended_at >= since:
            _report(writer, code)
        else:
            _watched[pid] = writer
    return Child(pid, io.FileIO(reader))


def send_signal(pid: int, number: int) -> None:
    """Signals a watched process, unless it has ended."""
    with _lock:
        if pid in _watched:
            os.kill(pid, number)


def has_handler(pid: int, number: int) -> bool:
    """Whether a watched process catches a signal. One that has ended does not."""
    with _lock:
        status = Path(f"/proc/{pid}/status").read_bytes() if pid in _watched else b""
    return bool(status and int(status.partition(b"\nSigCgt:")[2].split()[0], 16) >> (number - 1) & 1)


def send_stop_signal(pid: int, number: int) -> bool:
    """Returns whether the process catches it."""
    send_signal(pid, number)
    return has_handler(pid, number)


def reap() -> None:
    """Collects every orphan that has ended. Only the main thread may call it."""
    with _lock, contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG | _WNOTHREAD))[0]:
            pid, code = ended[0], os.waitstatus_to_exitcode(ended[1])
            code = code if code >= 0 else 128 - code
            if pid in _watched:
                _report(_watched.pop(pid), code)
            else:
                _unclaimed[pid] = time.monotonic(), code
                if len(_unclaimed) > _MAX_UNCLAIMED:
                    del _unclaimed[next(iter(_unclaimed))]


def _report(writer: int, code: int) -> None:
    with contextlib.suppress(BrokenPipeError), io.FileIO(writer, "w") as pipe:
        pipe.write(bytes([code]))
