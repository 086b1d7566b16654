"""The pipes and the terminal of a process in a container, on the cluster's event loop."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import io
import os
import select
import termios

from kubeling._cri.runtime import KILLED
from kubeling._cri.streams import PIECE_BYTES, STDERR, STDOUT, TerminalSize
from kubeling._oci.node.containers import StartedProcess


class Pipe:
    """Our end of a pipe or a terminal. It is only read or only written, and holds no buffer."""

    def __init__(self, file: io.FileIO) -> None:
        os.set_blocking(file.fileno(), False)
        self.file, self._loop = file, asyncio.get_running_loop()
        self._is_ready, self._turn = asyncio.Event(), asyncio.Lock()
        # Once this is set, reads end after so many bytes or when the pipe is empty, whoever else still has it open.
        self._bytes_left: int | None = None

    async def read(self) -> bytes:
        """The next piece, or empty bytes at the end."""
        async with self._turn:
            return await self._read()

    async def _read(self) -> bytes:
        while not self.file.closed and (self._bytes_left is None or self._bytes_left > 0):
            # Waiting first lets the loop run, however fast the process writes.
            await (self._until_ready(for_writing=False) if self._bytes_left is None else asyncio.sleep(0))
            try:
                piece = b"" if self.file.closed else self.file.read(PIECE_BYTES)
            except OSError as error:
                # That is how a terminal ends.
                if error.errno != errno.EIO:
                    raise
                piece = b""
            if self._bytes_left is not None:
                self._bytes_left = self._bytes_left - len(piece) if piece else 0
            if piece is not None:
                return piece
        return b""

    async def write(self, data: bytes) -> None:
        """Drops what the process can no longer take."""
        rest = memoryview(data)
        async with self._turn:
            with contextlib.suppress(OSError):
                while rest and not self.file.closed:
                    if (written := self.file.write(rest)) is None:
                        await self._until_ready(for_writing=True)
                    rest = rest[written or 0 :]

    def end_when_empty(self) -> None:
        # No pipe holds more than this.
        self._bytes_left = 1 << 20
        self._is_ready.set()

    def close(self) -> None:
        if not self.file.closed:
            self._loop.remove_reader(self.file.fileno())
            self._loop.remove_writer(self.file.fileno())
            self.file.close()
            self._is_ready.set()

    async def _until_ready(self, *, for_writing: bool) -> None:
        loop = self._loop
        add, remove = (loop.add_writer, loop.remove_writer) if for_writing else (loop.add_reader, loop.remove_reader)
        self._is_ready.clear()
        add(self.file.fileno(), self._is_ready.set)
        try:
            await self._is_ready.wait()
        finally:
            if not self.file.closed:
                remove(self.file.fileno())


class ProcessPipes:
    """A process that runs in the node: its streams, and its exit."""

    def __init__(self, started: StartedProcess) -> None:
        self.pid, self._exit = started.child.pid, Pipe(started.child.exit)
        self.stdin = Pipe(started.stdin) if started.stdin else None
        files = {STDOUT: started.stdout, STDERR: started.stderr}
        self.outputs = {stream: Pipe(file) for stream, file in files.items() if file}
        self.has_terminal, self._has_exited = STDERR not in self.outputs, False

    @property
    def is_running(self) -> bool:
        # Once its one byte has been read, the pipe looks empty until the node has closed the other end.
        if self._has_exited or self._exit.file.closed:
            return False
        (poll := select.poll()).register(self._exit.file, select.POLLIN)
        return not poll.poll(0)

    async def wait(self) -> int:
        """Its exit code, for one caller. If the node process has ended, that has killed it."""
        code, self._has_exited = (await self._exit.read() or [KILLED])[0], True
        return code

    def resize(self, size: TerminalSize) -> None:
        if self.has_terminal and not (terminal := self.outputs[STDOUT].file).closed:
            termios.tcsetwinsize(terminal.fileno(), (size.height, size.width))

    def close_stdin(self) -> None:
        if self.stdin:
            self.stdin.close()

    def end_output(self) -> None:
        for pipe in self.outputs.values():
            pipe.end_when_empty()

    def close(self) -> None:
        self.close_stdin()
        for pipe in (*self.outputs.values(), self._exit):
            pipe.close()
