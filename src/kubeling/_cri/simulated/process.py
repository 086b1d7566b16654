"""What a function is given when it stands in for a container, or for a command in one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TextIO

from kubeling._util.clock import Duration, as_timedelta


@dataclass(frozen=True, kw_only=True)
class Process:
    """A container's process, or a command run in one. The function that gets it returns the exit code, or None for 0.

    Attributes:
        pod: The pod as it was when the process started.
        container: The container's name.
        command: The container's `command` and `args`, or the arguments of the exec.
        env: The container's environment, with every reference resolved.
        files: The mounted ConfigMaps, Secrets and downward API, by absolute path.
        stdin: What the client of an exec sends. A container's is empty. Each stream has a `buffer` for bytes.
        stdout: To the container's log, or to the client of the exec.
        stderr: Likewise.
    """

    pod: dict[str, Any] = field(repr=False)
    container: str
    command: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    files: dict[str, bytes] = field(repr=False)
    stdin: TextIO = field(repr=False)
    stdout: TextIO = field(repr=False)
    stderr: TextIO = field(repr=False)
    _sleep: Callable[[timedelta | None], None] = field(repr=False)

    def log(self, *values: object) -> None:
        """Prints a line to `stdout`."""
        print(*values, file=self.stdout)

    def sleep(self, duration: Duration | None = None) -> None:
        """Waits by the cluster's clock, by default for ever. Meanwhile the cluster can settle.

        Raises:
            SystemExit: The container was stopped, or the client of the exec has gone.
        """
        self._sleep(None if duration is None else as_timedelta(duration, "duration"))


Program = Callable[[Process], int | Awaitable[int | None] | None]
