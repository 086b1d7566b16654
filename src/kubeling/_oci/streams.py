"""The streams of a command that runs in a real container, and of a client that is attached to one."""

from __future__ import annotations

import asyncio
import contextlib
import signal
from collections import deque
from collections.abc import Sequence

from kubeling._cri.streams import STDERR, STDOUT, StreamError, StreamOptions, TerminalSize
from kubeling._oci.container_spec import command_process
from kubeling._oci.launch import Launch
from kubeling._oci.node import children, containers
from kubeling._oci.node.process import NodeProcess
from kubeling._oci.node.rpc import NodeCallError
from kubeling._oci.pipes import ProcessPipes
from kubeling._util.tasks import Tasks

# How long a command's output stays open after its exit, for what it left running in the background.
_DRAIN_SECONDS = 2
_MAX_QUEUED_PIECES = 16


class ContainerCommand:
    """The `ProcessStreams` of a command. As on a real node, the command is not killed when its client leaves."""

    def __init__(
        self, node: NodeProcess, owner: Tasks, launch: Launch, command: Sequence[str], options: StreamOptions
    ) -> None:
        self._node, self._owner, self._launch, self._options = node, owner, launch, options
        self._process = command_process(launch.process, command, options.tty)
        self._pipes: ProcessPipes | None = None
        self._has_exited, self._is_closed, self._exit_code = asyncio.Event(), asyncio.Event(), 0

    async def start(self) -> None:
        name, cgroup = self._launch.name, self._launch.cgroup
        if not self._process["args"] or any("\0" in word for word in self._process["args"]):
            raise StreamError("the command is empty, or holds a NUL")
        try:
            with cgroup.open_members() if cgroup else contextlib.nullcontext() as members:
                started = await self._node.call(containers.execute, name, self._process, self._options.stdin, members)
        except (NodeCallError, OSError, UnicodeError) as error:
            raise StreamError(f"failed to exec in container: OCI runtime exec failed: {error}") from None
        self._pipes = ProcessPipes(started)
        self._owner.spawn(self._follow(self._pipes))

    async def read(self, stream: int) -> bytes:
        pipe = self._pipes and self._pipes.outputs.get(stream)
        return await pipe.read() if pipe else b""

    async def write(self, data: bytes) -> None:
        if self._pipes and self._pipes.stdin:
            await self._pipes.stdin.write(data)

    async def close_stdin(self) -> None:
        if self._pipes:
            self._pipes.close_stdin()

    def resize(self, size: TerminalSize) -> None:
        if self._pipes:
            self._pipes.resize(size)

    async def wait(self) -> int:
        await self._has_exited.wait()
        return self._exit_code

    @property
    def is_running(self) -> bool:
        return bool(self._pipes and self._pipes.is_running)

    async def kill(self) -> None:
        if self._pipes and self._pipes.is_running:
            with contextlib.suppress(NodeCallError, OSError):
                await self._node.call(children.send_signal, self._pipes.pid, signal.SIGKILL)

    async def close(self) -> None:
        self._is_closed.set()
        # The end of its terminal hangs a shell up. Any other command is left to finish.
        if self._pipes and self._pipes.has_terminal:
            self._pipes.close()
        await self.close_stdin()

    async def _follow(self, pipes: ProcessPipes) -> None:
        async def discard(stream: int) -> None:
            if _is_wanted(stream, self._options):
                await self._is_closed.wait()
            while await pipes.outputs[stream].read():
                pass

        discarding = asyncio.gather(*map(discard, pipes.outputs))
        try:
            self._exit_code = await pipes.wait()
            self._has_exited.set()
            pipes.close_stdin()
            await asyncio.wait([discarding], timeout=_DRAIN_SECONDS)
            pipes.end_output()
            await discarding
        finally:
            discarding.cancel()
            pipes.close()


class ContainerAttachment:
    """The `ProcessStreams` of a client that is attached to a container. While it lags, the container's output waits."""

    def __init__(
        self, pipes: ProcessPipes, attached: set[ContainerAttachment], options: StreamOptions, *, stdin_once: bool
    ) -> None:
        self._pipes, self._attached, self._options, self._stdin_once = pipes, attached, options, stdin_once
        self._queues = {stream: deque[bytes]() for stream in (STDOUT, STDERR) if _is_wanted(stream, options)}
        self._has_changed, self._is_over, self._has_exited = asyncio.Event(), False, False

    async def start(self) -> None:
        if self._pipes.outputs[STDOUT].file.closed:
            raise StreamError("container is in CONTAINER_EXITED state")
        self._attached.add(self)

    async def read(self, stream: int) -> bytes:
        queue = self._queues[stream]
        while not queue and not self._is_over:
            await self._has_changed.wait()
        self._changed()
        return queue.popleft() if queue else b""

    async def write(self, data: bytes) -> None:
        if self._pipes.stdin and self._options.stdin:
            await self._pipes.stdin.write(data)

    async def close_stdin(self) -> None:
        if self._stdin_once and not self._pipes.has_terminal:
            self._pipes.close_stdin()
        else:
            self.end()

    def resize(self, size: TerminalSize) -> None:
        self._pipes.resize(size)

    async def wait(self) -> int:
        while not self._is_over:
            await self._has_changed.wait()
        return 0

    async def close(self) -> None:
        if self in self._attached and self._options.stdin:
            await self.close_stdin()
        self.end()

    async def offer(self, stream: int, piece: bytes) -> None:
        if (queue := self._queues.get(stream)) is not None:
            while len(queue) >= _MAX_QUEUED_PIECES and not (self._is_over or self._has_exited):
                await self._has_changed.wait()
            queue.append(piece)
            self._changed()

    def take_the_rest(self) -> None:
        """The container has exited, and a client that does not read must not hide that."""
        self._has_exited = True
        self._changed()

    def end(self) -> None:
        self._is_over = True
        self._attached.discard(self)
        self._changed()

    def _changed(self) -> None:
        self._has_changed.set()
        self._has_changed.clear()


def _is_wanted(stream: int, options: StreamOptions) -> bool:
    return options.stdout if stream == STDOUT else options.stderr
