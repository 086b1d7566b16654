"""A child process, and all the processes that it starts."""

from __future__ import annotations

import contextlib
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import quote
from kubeling._util.programs import find_program

# A daemon leaves both its parent and its process group, but keeps this variable.
_MARK = "KUBELING_PROCESS_GROUP"
# This leads the group, and kills it when its input closes, which happens even if this process is killed.
_LEADER = ("/bin/sh", "-c", "trap '' INT TERM HUP; read _; kill -KILL 0")


class ProcessGroup:
    """A command that runs in a process group of its own, and appends all that it prints to a file."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], cwd: Path | None, output: Path) -> None:
        self._mark, self._leader = secrets.token_hex(8), None
        if sys.platform != "win32":
            quiet = subprocess.DEVNULL
            self._leader = subprocess.Popen(_LEADER, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)
        try:
            with output.open("ab") as file:
                self._child = subprocess.Popen(
                    [find_program(command[0], environment), *command[1:]],
                    env={**environment, _MARK: self._mark},
                    cwd=cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    process_group=self._leader.pid if self._leader else None,
                )
        except (OSError, ValueError) as error:
            if self._leader:
                self._leader.communicate()
            raise KubelingError(f"cannot run {quote(command[0])}: {getattr(error, 'strerror', error)}") from None
        self._process = psutil.Process(self._child.pid)
        self._descendants: list[psutil.Process] = []

    def wait(self) -> int:
        """The command's exit status, as a shell gives it."""
        status = self._child.wait()
        return 128 - status if status < 0 else status

    def signal(self, *, kill: bool) -> None:
        """Sends SIGKILL, or else SIGTERM, and does not wait."""
        self._descendants += self._children()
        if sys.platform != "win32" and self._leader and self._leader.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._leader.pid, signal.SIGKILL if kill else signal.SIGTERM)
        if kill or not self._is_in_group():
            (self._child.kill if kill else self._child.terminate)()

    def is_runnable(self) -> bool:
        """Whether any thread wants a processor. Only Linux tells."""
        if sys.platform == "linux":
            for process in (self._process, *self._children()):
                with contextlib.suppress(psutil.Error):
                    states = {psutil.Process(thread.id).status() for thread in process.threads()}
                    if states & {psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP}:
                        return True
        return False

    def close(self) -> None:
        """Kills whatever is left."""
        self.signal(kill=True)
        for process in (*self._descendants, *filter(self._has_mark, psutil.process_iter())):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._child.wait()
        if self._leader:
            self._leader.communicate()

    def _children(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return self._process.children(recursive=True)
        return []

    def _is_in_group(self) -> bool:
        with contextlib.suppress(ProcessLookupError):
            if sys.platform != "win32" and self._leader:
                return os.getpgid(self._child.pid) == self._leader.pid
        return False

    def _has_mark(self, process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error):
            return process.create_time() >= self._process.create_time() and process.environ().get(_MARK) == self._mark
        return False


def end_of(output: Path, most_bytes: int = 2**20) -> str:
    with output.open("rb") as file:
        file.seek(max(0, output.stat().st_size - most_bytes))
        return file.read().decode(errors="replace")
