"""`Process`: what a function that stands in for a container or a command is given."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, TextIO

from kubeling._util.clock import Duration, as_timedelta


@dataclass(frozen=True, kw_only=True)
class Process:
    """A container's process, or a command run in one. The function that gets it returns the exit code, or None for 0.

    Attributes:
        pod: The pod as it was when the process started.
        container: The container's name.
        command: The container's `command` and `args`, or the arguments of the exec.
        env: The container's environment, with every reference resolved, and with the variables for Services.
        stdin: What the client of an exec sends. A container's is empty. Each stream has a `buffer` for bytes.
        stdout: To the container's log, or to the client of the exec. `print` writes here too.
        stderr: Likewise.
    """

    pod: dict[str, Any] = field(repr=False)
    container: str
    command: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    stdin: TextIO = field(repr=False)
    stdout: TextIO = field(repr=False)
    stderr: TextIO = field(repr=False)
    _files: Callable[[], dict[str, bytes]] = field(repr=False)
    _kubeconfig: Callable[[], Path] = field(repr=False)
    _sleep: Callable[[timedelta | None], None] = field(repr=False)

    @property
    def files(self) -> dict[str, bytes]:
        """The mounted ConfigMaps, Secrets, downward API and tokens as they are now, by absolute path."""
        return self._files()

    @property
    def kubeconfig(self) -> Path:
        """A kubeconfig with the pod's ServiceAccount and namespace. It works for as long as the pod exists.

        Raises:
            KubelingError: The container has no token, as with `automountServiceAccountToken: false`.
        """
        return self._kubeconfig()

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
