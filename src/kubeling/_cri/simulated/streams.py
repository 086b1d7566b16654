"""Exec, attach and connections for simulated containers."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable

from kubeling._apimachinery.objects import uid_of
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.log_format import LogDecoder
from kubeling._cri.logs import Log, LogCursor, Logs
from kubeling._cri.runtime import TERMINATED
from kubeling._cri.simulated.function_thread import FunctionThread
from kubeling._cri.streams import PIECE_BYTES, STDERR, STDOUT, StreamOptions, TerminalSize

_LOG_STREAMS = {b"stdout": STDOUT, b"stderr": STDERR}
_MAX_UNREAD_WRITES = 64


class OpenStreams:
    """What is open to the containers of one runtime, and must end when its container does."""

    def __init__(self) -> None:
        # By the pod's UID: each one's way to end, with the container's name and a way to tell that it has closed.
        self._pods: dict[str, list[tuple[str, Callable[[], None], Callable[[], bool]]]] = {}

    def add(self, pod_uid: str, container: str, end: Callable[[], None], is_closed: Callable[[], bool]) -> None:
        others = (entry for entry in self._pods.get(pod_uid, ()) if not entry[2]())
        self._pods[pod_uid] = [*others, (container, end, is_closed)]

    def end(self, pod_uid: str, container: str | None = None) -> None:
        """Ends what is open to one container, or else to the whole pod."""
        for entry in self._pods.pop(pod_uid, ()):
            if container in (None, entry[0]):
                entry[1]()
            else:
                self._pods.setdefault(pod_uid, []).append(entry)


class _SimulatedStreams:
    """The output of a `ProcessStreams`, which keeps its order across the two streams. A terminal only merges them."""

    def __init__(self, options: StreamOptions) -> None:
        self._is_terminal = options.tty
        self._wanted = {
            stream for stream, is_wanted in ((STDOUT, options.stdout), (STDERR, options.stderr)) if is_wanted
        }
        self._pieces: deque[tuple[int, bytearray]] = deque()
        self._changed = asyncio.Event()
        self._exit_code: int | None = None
        self.is_closed = False

    async def read(self, stream: int) -> bytes:
        await self._until(lambda: self._pieces[0][0] == stream if self._pieces else self._exit_code is not None)
        if not self._pieces:
            return b""
        piece = self._pieces[0][1]
        data = bytes(piece[:PIECE_BYTES])
        del piece[:PIECE_BYTES]
        if not piece:
            self._pieces.popleft()
            self._changed.set()
        return data

    def resize(self, size: TerminalSize) -> None:
        """A simulated terminal has no size."""

    async def wait(self) -> int:
        await self._until(lambda: self._exit_code is not None)
        return self._exit_code or 0

    def _add(self, stream: int, data: bytes) -> None:
        if self._is_terminal:
            stream, data = STDOUT, data.replace(b"\n", b"\r\n")
        if stream in self._wanted and data and not self.is_closed:
            if not self._pieces or self._pieces[-1][0] != stream:
                self._pieces.append((stream, bytearray()))
            self._pieces[-1][1].extend(data)
        self._changed.set()

    def _exit(self, code: int) -> None:
        self._exit_code = code
        self._changed.set()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()


class FunctionStreams(_SimulatedStreams):
    """The `ProcessStreams` of a command that a function stands in for. Its writes wait while its client lags."""

    def __init__(self, thread: FunctionThread, options: StreamOptions) -> None:
        super().__init__(options)
        self._thread, self._has_stdin, self._has_unread_input = thread, options.stdin, False
        # The function takes a permit for each write. Permits go back once all the output so far has been read.
        self._permits, self._permits_due, self._has_ended = threading.Semaphore(_MAX_UNREAD_WRITES), 0, False
        thread.before_output = self._take_permit

    def end(self) -> None:
        """Nothing holds the function up from now on, and it is ended if it goes on writing."""
        self._has_ended = True
        self._permits.release(_MAX_UNREAD_WRITES)

    async def start(self) -> None:
        if self._thread.is_over:
            self._exit(TERMINATED)
            return
        if not self._has_stdin:
            self._thread.feed(b"")
        self._thread.start(self._on_output, self._exit)

    async def read(self, stream: int) -> bytes:
        data = await super().read(stream)
        self._return_permits()
        return data

    async def write(self, data: bytes) -> None:
        if self._exit_code is None:
            self._has_unread_input = True
            self._thread.feed(data, self._on_input_taken)
            await self._until(lambda: not self._has_unread_input or self._exit_code is not None)

    async def close_stdin(self) -> None:
        self._thread.feed(b"")

    async def close(self) -> None:
        self.is_closed = True
        self.end()
        self._thread.stop()

    def _take_permit(self) -> None:
        if not self._permits.acquire(blocking=not self._has_ended):
            raise SystemExit(TERMINATED)

    def _return_permits(self) -> None:
        if self._permits_due and not self._pieces and not self._has_ended:
            self._permits.release(self._permits_due)
            self._permits_due = 0

    def _on_output(self, stream: int, data: bytes) -> None:
        self._add(stream, data)
        self._permits_due += 1
        self._return_permits()

    def _on_input_taken(self) -> None:
        self._has_unread_input = False
        self._changed.set()


class LogStreams(_SimulatedStreams):
    """The `ProcessStreams` of an attachment, which follows the container's log. Its input goes nowhere."""

    def __init__(self, logs: Logs, container: ContainerConfig, container_id: str, options: StreamOptions) -> None:
        super().__init__(options)
        self._logs, self._pod_uid, self._container_id = logs, uid_of(container.pod), container_id
        self._outlasts_input = container.spec.get("stdinOnce") and not options.tty
        self._log: Log | None = None
        self._cursor, self._holds, self._has_ended = LogCursor(0), contextlib.ExitStack(), False

    def end(self) -> None:
        self._has_ended = True
        self._changed.set()

    async def start(self) -> None:
        self._holds.enter_context(self._logs.listening(self._pod_uid, self._on_output))
        self._on_output()
        self._cursor.position = self._log.end if self._log else 0

    async def write(self, data: bytes) -> None:
        pass

    async def close_stdin(self) -> None:
        if not self._outlasts_input:
            self.end()

    async def close(self) -> None:
        self.is_closed = True
        self._holds.close()

    def _on_output(self) -> None:
        """A log begins with the first output, and again when a script changes."""
        if (log := self._logs.find(self._pod_uid, self._container_id)) and log is not self._log:
            self._log, self._cursor = log, self._logs.cursor(log, None)
            self._holds.enter_context(self._logs.holding(log, self._cursor))
        self._changed.set()

    async def _until(self, condition: Callable[[], object]) -> None:
        """The log is the buffer: a block is taken from it only when the one before has been read."""
        while not condition():
            if not self._pieces and self._log and (entries := self._logs.read(self._log, self._cursor)):
                for entry in entries.split(b"\n")[:-1]:
                    self._add(_LOG_STREAMS[entry.split(b" ", 2)[1]], LogDecoder().decode(entry + b"\n"))
                await asyncio.sleep(0)
            elif not self._pieces and self._has_ended:
                self._exit(0)
            else:
                self._changed.clear()
                await self._changed.wait()
