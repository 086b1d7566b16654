"""The streams of a command or a container, which a runtime gives to the API server (the kubelet's `streaming`)."""

from __future__ import annotations

import asyncio
from typing import NamedTuple, Protocol

from msgspec import Struct

from kubeling._apimachinery.errors import KubelingError

STDIN, STDOUT, STDERR = range(3)
# The most that one read returns.
PIECE_BYTES = 32 * 1024

# A TCP connection to a pod. Whoever dialled closes its writer.
PodConnection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class StreamError(KubelingError):
    """A command that could not be started, or streams that broke. The client is shown the message."""


class StreamOptions(Struct, frozen=True):
    """The streams that a client asks for. A terminal has one output, so `stderr` is false whenever `tty` is true."""

    stdin: bool = False
    stdout: bool = False
    stderr: bool = False
    tty: bool = False


class TerminalSize(NamedTuple):
    """A terminal's size in characters. Each is from 0 to 65,535."""

    width: int
    height: int


class ProcessStreams(Protocol):
    """One client's streams to a command that it runs, or to a container that it attaches to.

    It holds nothing until `start`. `close` follows a `start` that fails too, and may come with none. Reads, a write and
    `wait` may be under way at once, and any may be cancelled. Buffers are bounded, so a slow reader slows the writer.
    Input that the client did not ask for is empty, and output that it did not ask for is dropped.
    """

    async def start(self) -> None:
        """Starts the command, or attaches. Raises `StreamError`."""

    async def read(self, stream: int) -> bytes:
        """The next piece of STDOUT or STDERR, or empty bytes at its end. Only what was asked for is read."""

    async def write(self, data: bytes) -> None:
        """Writes to standard input, and waits while that is full. Drops what the process can no longer take."""

    async def close_stdin(self) -> None:
        """Ends this client's input. An attached container sees the end only if it has `stdinOnce` and no terminal."""

    def resize(self, size: TerminalSize) -> None:
        """Does nothing unless the process has a terminal."""

    async def wait(self) -> int:
        """A command's exit code. For an attachment it is 0, once that has ended. Raises `StreamError`."""

    async def close(self) -> None:
        """Lets go of the streams. If the client has left early, a command is left to finish what it was sent."""
