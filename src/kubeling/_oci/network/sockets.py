"""Sockets of the cluster's network, which the node process makes and the cluster's own loop uses."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable

from kubeling._oci.network import namespaces
from kubeling._oci.network.addresses import GATEWAY
from kubeling._oci.node.process import NodeProcess, readable
from kubeling._util.tasks import Tasks

_MAX_DATAGRAM_BYTES = 65535
_PAUSE_SECONDS = 0.1


class RouterSockets:
    """Listens and connects inside the node. An address given here never means one of the machine's network."""

    def __init__(self, node: NodeProcess) -> None:
        self._node = node

    async def listen(self, address: str, port: int, *, is_stream: bool = True) -> socket.socket:
        listener = await self._node.call(namespaces.open_listener, address, port, is_stream)
        listener.setblocking(False)
        return listener

    async def connect(
        self, address: str, port: int, *, is_stream: bool = True, namespace: str = namespaces.ROUTER
    ) -> socket.socket:
        connection = await self._node.call(namespaces.open_socket, namespace, is_stream, ":" in address)
        return await connected(connection, (address, port), GATEWAY if namespace == namespaces.ROUTER else "")


async def connected(connection: socket.socket, to: tuple[str, int], source: str = "") -> socket.socket:
    """Connects a new socket, or else closes it."""
    with contextlib.ExitStack() as on_failure:
        on_failure.enter_context(connection).setblocking(False)
        if source:
            connection.bind((source, 0))
        await asyncio.get_running_loop().sock_connect(connection, to)
        on_failure.pop_all()
    return connection


async def receive_from(receiver: socket.socket) -> tuple[bytes, tuple[str, int]]:
    """uvloop has no `sock_recvfrom`."""
    while True:
        await readable(receiver.fileno())
        with contextlib.suppress(BlockingIOError):
            return receiver.recvfrom(_MAX_DATAGRAM_BYTES)


async def accept_forever(
    listener: socket.socket, serve: Callable[[socket.socket], Awaitable[None]], tasks: Tasks, limit: int
) -> None:
    """Serves each connection in a task, and then closes it. Those beyond the limit wait in the kernel's backlog."""
    room = asyncio.Semaphore(limit)

    async def run(connection: socket.socket) -> None:
        try:
            with connection:
                await serve(connection)
        finally:
            room.release()

    while True:
        await room.acquire()
        await readable(listener.fileno())
        try:
            connection = listener.accept()[0]
        except OSError:
            # The client has gone, or this process has no descriptor to spare.
            room.release()
            await asyncio.sleep(_PAUSE_SECONDS)
        else:
            connection.setblocking(False)
            tasks.spawn(run(connection))


@contextlib.asynccontextmanager
async def streams_of(connection: socket.socket) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=connection.detach()))
    with contextlib.closing(writer):
        yield reader, writer
