"""Serves cluster DNS over UDP and TCP, on the cluster's own loop and from its informers."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable

from kubeling._oci.network.addresses import CLUSTER_DNS, UPSTREAM_DNS
from kubeling._oci.network.dns_records import DnsRecord
from kubeling._oci.network.sockets import RouterSockets, accept_forever, receive_from, streams_of
from kubeling._util.tasks import Tasks

_PORT = 53
_MAX_QUERIES, _MAX_CONNECTIONS = 256, 128
_UPSTREAM_SECONDS, _IDLE_SECONDS = 4, 10


class DnsServer:
    """The name server of pods. With egress, it asks the machine's resolver for the names that the cluster lacks."""

    def __init__(
        self, sockets: RouterSockets, records_of: Callable[[str], list[DnsRecord] | None], *, forwards: bool
    ) -> None:
        self._sockets, self._records_of, self._forwards = sockets, records_of, forwards
        self._room = asyncio.Semaphore(_MAX_QUERIES)

    async def start(self, tasks: Tasks, stack: contextlib.AsyncExitStack) -> None:
        """Its sockets close with the stack, by when the tasks must have ended."""
        datagrams = stack.enter_context(await self._sockets.listen(CLUSTER_DNS, _PORT, is_stream=False))
        listener = stack.enter_context(await self._sockets.listen(CLUSTER_DNS, _PORT))
        tasks.spawn(self._serve_datagrams(datagrams, tasks))
        tasks.spawn(accept_forever(listener, self._serve_connection, tasks, _MAX_CONNECTIONS))

    async def _serve_datagrams(self, server: socket.socket, tasks: Tasks) -> None:
        async def answer(query: bytes, client: tuple[str, int]) -> None:
            try:
                if reply := await self._respond(query, is_stream=False):
                    # The client asks again if this is lost, and may be gone.
                    with contextlib.suppress(OSError):
                        server.sendto(reply, client)
            finally:
                self._room.release()

        while True:
            await self._room.acquire()
            tasks.spawn(answer(*await receive_from(server)))

    async def _serve_connection(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            async with streams_of(connection) as (reader, writer):
                while True:
                    async with asyncio.timeout(_IDLE_SECONDS):
                        if not (reply := await self._respond(await _read_message(reader), is_stream=True)):
                            return
                        writer.write(len(reply).to_bytes(2) + reply)
                        await writer.drain()

    def _respond(self, query: bytes, *, is_stream: bool) -> Awaitable[bytes | None]:
        from kubeling._oci.network.dns_messages import respond

        upstream = self._ask_upstream if self._forwards else None
        return respond(query, self._records_of, upstream, is_stream=is_stream)

    async def _ask_upstream(self, query: bytes) -> bytes:
        """Asks over UDP only, so an answer that the resolver truncates stays so."""
        async with asyncio.timeout(_UPSTREAM_SECONDS):
            with await self._sockets.connect(UPSTREAM_DNS, _PORT, is_stream=False) as connection:
                connection.send(query)
                return (await receive_from(connection))[0]


async def _read_message(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
