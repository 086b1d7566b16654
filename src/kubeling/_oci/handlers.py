"""Runs the action of a probe or a hook once: a command, an HTTP request, a connection, a gRPC call or a sleep."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._cri.streams import STDERR, STDOUT, PodConnection, StreamError, StreamOptions
from kubeling._oci.network.addresses import as_ipv4
from kubeling._oci.network.pod_network import PodNetwork
from kubeling._oci.streams import ContainerCommand
from kubeling._util.concurrency import together
from kubeling._util.peer_timeout import peer_timeout

# The kubelet keeps this much of a command's output or a response's body.
MAX_OUTPUT_BYTES = 10 * 1024
# A socket comes from the node process, and a container must not fail its probe because that is busy.
_DIAL_ALLOWANCE_SECONDS = 3


class HandlerError(Exception):
    """An action that could not be carried out. Its message is as a kubelet's event has it."""


class CommandResult(NamedTuple):
    """A command's exit code, and the beginning of what it printed."""

    code: int
    output: str


class Handlers:
    """How the actions of one container reach it."""

    def __init__(
        self,
        pod: Obj,
        spec: Obj,
        network: PodNetwork,
        new_command: Callable[[Sequence[str], StreamOptions], ContainerCommand],
    ) -> None:
        self._pod, self._spec, self._network, self._new_command = pod, spec, network, new_command

    async def run(self, words: Sequence[str], timeout: float | None) -> CommandResult:
        """The command is killed if it outlasts the timeout, which counts from its start, or if this is cancelled."""
        command = self._new_command(words, StreamOptions(stdout=True, stderr=True))

        async def collect(stream: int) -> bytes:
            kept = b""
            while piece := await command.read(stream):
                kept += piece[: MAX_OUTPUT_BYTES - len(kept)]
            return kept

        async def ends_in_time() -> bytes:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(command.wait(), timeout)
            # If this process is busy, the time may be up before it has read an exit that came long before.
            if command.is_running:
                raise TimeoutError
            return b""

        # Were its start cancelled, nobody would learn which process to kill.
        starting = asyncio.ensure_future(command.start())
        try:
            await asyncio.shield(starting)
            output, errors, _ = await together((collect(STDOUT), collect(STDERR), ends_in_time()))
            return CommandResult(await command.wait(), (output + errors)[:MAX_OUTPUT_BYTES].decode(errors="replace"))
        except StreamError as error:
            raise HandlerError(str(error)) from None
        finally:
            with contextlib.suppress(StreamError):
                await starting
            await command.kill()
            await command.close()

    def address(self, action: Obj) -> tuple[str, int]:
        """The host and the port that an action names. A port's name is looked up among the container's."""
        port = action["port"]
        if isinstance(port, str):
            named = (entry["containerPort"] for entry in self._spec.get("ports", ()) if entry.get("name") == port)
            if (number := next(named, None)) is None:
                raise HandlerError(f"strconv.Atoi: parsing {quote(port)}: invalid syntax")
            port = number
        return action.get("host") or self._pod["status"]["podIP"], port

    @contextlib.asynccontextmanager
    async def connected(self, host: str, port: int, timeout: float | None) -> AsyncIterator[PodConnection]:
        """The timeout is for the block. Raises `TimeoutError`, and `ConnectionError` in Go's words."""
        async with peer_timeout(timeout and timeout + _DIAL_ALLOWANCE_SECONDS):
            reader, writer = await asyncio.open_connection(sock=await self._dial(host, port))
        try:
            async with peer_timeout(timeout):
                yield reader, writer
        finally:
            writer.close()

    async def _dial(self, host: str, port: int) -> socket.socket:
        try:
            if host in ("localhost", "127.0.0.1", "::1"):
                # That is the node's own, where only a pod with hostNetwork can listen.
                if not self._pod["spec"].get("hostNetwork"):
                    raise OSError(errno.ECONNREFUSED, "")
                return await self._network.dial(self._pod, port, on_loopback=True)
            if as_ipv4(host):
                return await self._network.sockets.connect(host, port)
        except OSError as error:
            raise ConnectionError(
                f"dial tcp {host}:{port}: connect: {os.strerror(error.errno or errno.EIO).lower()}"
            ) from None
        raise ConnectionError(f"dial tcp: lookup {host}: no such host")
