"""Runs each function that stands in for a container or a command in a thread, where it may block."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import io
import queue
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kubeling._apimachinery.objects import deep_copy, name_of, namespace_of
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.runtime import TERMINATED
from kubeling._cri.simulated.mounted_files import MountedFiles, WriteKubeconfig
from kubeling._cri.simulated.printing import printing_to
from kubeling._cri.simulated.process import Process, Program
from kubeling._cri.streams import STDERR, STDOUT
from kubeling._util.clock import Timer
from kubeling._util.environment import Environment
from kubeling._util.log import log
from kubeling._util.tasks import PendingWork

# Calls its argument when the function may run, which is at once unless functions take turns.
Turn = Callable[[Callable[[], None]], None]
# A function that waits for its turn goes ahead after this long, since the one that has the turn may be waiting for it.
_TURN_SECONDS = 5
_EXIT_SECONDS = 2


class FunctionHost(Struct):
    """What the program that has scripted functions does for them. Both are called in a function's thread."""

    # Is given what a function has raised, and the name of its container.
    on_error: Callable[[BaseException, str], None] = lambda _error, _name: None
    write_kubeconfig: WriteKubeconfig | None = None


class FunctionThread:
    """One call of a function, as a container or a command. It counts as pending work except while it sleeps.

    Only `_run`, `_sleep` and `_post` are called in the function's thread. All else runs on the event loop.
    """

    _on_output: Callable[[int, bytes], None]
    _on_exit: Callable[[int], None]

    def __init__(
        self,
        function: Program,
        container: ContainerConfig,
        environment: Environment,
        host: FunctionHost,
        in_turn: Turn,
        arguments: Sequence[str] | None = None,
    ) -> None:
        self.function, self._environment, self._in_turn = function, environment, in_turn
        self._loop, self._input, self._awake = asyncio.get_running_loop(), _Input(), threading.Event()
        self._host, self._files = host, MountedFiles(container, environment.clock, host.write_kubeconfig)
        self._alarm: Timer | None = None
        self.exit_code: int | None = None
        # Is called in the function's thread before each write, which it may hold up or end with SystemExit.
        self.before_output: Callable[[], None] = lambda: None
        self._is_stopped = self._is_asleep = self.is_working = False
        self.name = f"{namespace_of(container.pod)}/{name_of(container.pod)}/{container.name}"
        self.thread = threading.Thread(target=self._run, name=f"kubeling-container {self.name}", daemon=True)
        self._process = Process(
            pod=deep_copy(container.pod),
            container=container.name,
            command=container.command() if arguments is None else list(arguments),
            env=container.environment(),
            stdin=io.TextIOWrapper(io.BufferedReader(self._input), "utf-8", "replace"),
            stdout=self._output(STDOUT),
            stderr=self._output(STDERR),
            _files=self._files.read,
            _kubeconfig=self._files.kubeconfig,
            _sleep=self._sleep,
        )

    @property
    def is_over(self) -> bool:
        return self._is_stopped and not self.thread.is_alive()

    def start(self, on_output: Callable[[int, bytes], None], on_exit: Callable[[int], None]) -> None:
        self._on_output, self._on_exit = on_output, on_exit
        self._in_turn(partial(self._proceed, self.thread.start))

    def feed(self, data: bytes, on_taken: Callable[[], None] | None = None) -> None:
        """Empty bytes end the input. `on_taken` is called on the loop once the function has begun to read these."""
        self._input.chunks.put((data, on_taken and partial(self._post, on_taken)))

    def stop(self) -> None:
        """A sleeping function wakes, and its clean-up counts as pending work. A busy one cannot be interrupted."""
        if not self._is_stopped:
            self._is_stopped = True
            self._files.freeze()
            if self._alarm:
                self._alarm.cancel()
            self._set_working(self._is_asleep)
            self.feed(b"")
            self._awake.set()

    def _proceed(self, release: Callable[[], None]) -> None:
        if not self._is_stopped:
            self._is_asleep = False
            self._set_working(True)
            release()

    def _fall_asleep(self, duration: timedelta | None) -> None:
        if not self._is_stopped:
            self._is_asleep, clock = True, self._environment.clock
            if duration is not None:
                wake = partial(self._in_turn, partial(self._proceed, self._awake.set))
                self._alarm = clock.call_at(clock.now() + duration, wake)
            self._set_working(False)

    def _end(self, code: int) -> None:
        self.thread.join()
        self._files.freeze()
        self._is_stopped, self.exit_code = True, code
        self._on_exit(code)
        self._set_working(False)

    def _set_working(self, is_working: bool) -> None:
        if is_working != self.is_working:
            self.is_working, pending_work = is_working, self._environment.pending_work
            (pending_work.begin if is_working else pending_work.finish)()

    def _output(self, channel: int) -> io.TextIOWrapper:
        def send(data: bytes) -> None:
            self.before_output()
            self._post(self._on_output, channel, data)

        return io.TextIOWrapper(_Output(send), "utf-8", "backslashreplace", newline="\n", line_buffering=True)

    def _run(self) -> None:
        __tracebackhide__ = True
        process, code = self._process, 1
        try:
            # The first read requests the tokens, which a test may look at after the pod has gone.
            self._files.read()
            with printing_to(process):
                code = _exit_code(self.function, process)
        except BaseException as error:
            self._host.on_error(error, self.name)
            log.exception("the function for %s raised", self.name)
            self._post(self._on_output, STDERR, traceback.format_exc().encode(errors="backslashreplace"))
        for stream in (process.stdout, process.stderr):
            with contextlib.suppress(SystemExit):
                stream.close()
        self._post(self._end, code)

    def _sleep(self, duration: timedelta | None) -> None:
        self._process.stdout.flush()
        self._process.stderr.flush()
        self._awake.clear()
        if not self._is_stopped and duration != timedelta():
            self._post(self._fall_asleep, duration)
            self._awake.wait()
        if self._is_stopped:
            raise SystemExit(TERMINATED)

    def _post(self, callback: Callable[..., None], *arguments: object) -> None:
        try:
            self._loop.call_soon_threadsafe(callback, *arguments)
        except RuntimeError:
            log.debug("the function for %s has outlived its cluster", self.name)


class FunctionThreads:
    """The owner of a runtime's threads. With `take_turns`, a function runs only while nothing else does."""

    def __init__(self, environment: Environment, host: FunctionHost, take_turns: bool) -> None:
        self._environment, self._host, self._take_turns = environment, host, take_turns
        self._threads: list[FunctionThread] = []

    def new(
        self, function: Program, container: ContainerConfig, command: Sequence[str] | None = None
    ) -> FunctionThread:
        if command is None:
            thread = FunctionThread(function, container, self._environment, self._host, self._in_turn)
        else:
            # A command waits on its client, so it is not counted as the cluster's work.
            uncounted = replace(self._environment, pending_work=PendingWork())
            thread = FunctionThread(function, container, uncounted, self._host, lambda proceed: proceed(), command)
        self._threads = [*(other for other in self._threads if not other.is_over), thread]
        return thread

    async def stop(self) -> None:
        """Stops every function, and gives them a moment to return."""
        functions, self._threads = self._threads, []
        for function in functions:
            function.stop()
        deadline = time.monotonic() + _EXIT_SECONDS
        for function in functions:
            if function.thread.is_alive():
                await asyncio.to_thread(function.thread.join, deadline - time.monotonic())
            if function.thread.is_alive():
                log.warning("the function for %s has not returned: wait in process.sleep, which ends", function.name)

    def _in_turn(self, proceed: Callable[[], None]) -> None:
        if not self._take_turns:
            proceed()
            return
        waiting = [proceed]

        def once() -> None:
            timeout.cancel()
            if waiting:
                waiting.pop()()

        timeout = asyncio.get_running_loop().call_later(_TURN_SECONDS, once)
        self._environment.pending_work.defer(once)


def _exit_code(function: Program, process: Process) -> int:
    __tracebackhide__ = True
    result: Any
    try:
        result = function(process)
        if inspect.iscoroutine(result):
            result = asyncio.run(result)
    except SystemExit as exit_:
        result = exit_.code
        if not isinstance(result, int | None):
            print(result, file=process.stderr)
            result = 1
    if not isinstance(result, int | None):
        raise TypeError(f"the function must return an exit code or None, not {type(result).__name__}")
    return int(result or 0) % 256


class _Input(io.RawIOBase):
    """A function's standard input, which the event loop feeds."""

    def __init__(self) -> None:
        self.chunks: queue.SimpleQueue[tuple[bytes, Callable[[], None] | None]] = queue.SimpleQueue()
        self._rest, self._has_ended = b"", False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest and not self._has_ended:
            self._rest, on_taken = self.chunks.get()
            if on_taken:
                on_taken()
            self._has_ended = not self._rest
        taken, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)


class _Output(io.RawIOBase):
    """A function's standard output or error, which is passed to a callback."""

    name = "<output>"

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if sent := bytes(data):
            self._send(sent)
        return len(sent)
