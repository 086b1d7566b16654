"""Carries TCP connections between the machine's loopback and the cluster's network, where the user has asked for it."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import struct
from collections.abc import Awaitable, Callable

from kubeling._oci.network.sockets import accept_forever
from kubeling._util.log import log
from kubeling._util.tasks import Tasks

_CHUNK_BYTES, _MAX_CONNECTIONS = 1 << 16, 512
_CONNECT_SECONDS = 10
# With this value of SO_LINGER, closing a socket resets its connection.
_RESET = struct.pack("ii", 1, 0)


async def relay(listener: socket.socket, connect: Callable[[], Awaitable[socket.socket]], name: str) -> None:
    """Joins each connection to a new one, until it is cancelled. That closes the listener and the connections."""
    tasks = Tasks()

    async def serve(client: socket.socket) -> None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                server = await connect()
        except OSError as error:
            log.info("a connection to %s failed: %s", name, str(error) or "i/o timeout")
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            return
        with server:
            await _join(client, server)

    with listener:
        try:
            await accept_forever(listener, serve, tasks, _MAX_CONNECTIONS)
        finally:
            await tasks.close()


async def _join(client: socket.socket, server: socket.socket) -> None:
    """Each direction ends on its own. A failure resets both sides, so that neither takes a part for the whole."""
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(_copy(client, server))
            group.create_task(_copy(server, client))
    except* OSError:
        for side in (client, server):
            side.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)


async def _copy(source: socket.socket, sink: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A peer may answer and hang up without reading the rest. Its answer is still on its way in the other direction.
    with contextlib.suppress(BrokenPipeError):
        while data := await loop.sock_recv(source, _CHUNK_BYTES):
            await loop.sock_sendall(sink, data)
            # Neither call waits while data is at hand, and the cluster shares this loop.
            await asyncio.sleep(0)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
