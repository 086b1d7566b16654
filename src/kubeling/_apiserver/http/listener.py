"""The listening socket, and the connections that it has accepted."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import socket
import ssl

from kubeling._apimachinery.errors import KubelingError
from kubeling._apiserver.http.connection import Connection, Handler
from kubeling._apiserver.http.limits import LIMITS, Budget, Limits
from kubeling._util.tasks import Tasks

_INBOX_BYTES = 64 * 1024


class PortInUseError(KubelingError):
    pass


def bind(address: str, port: int) -> socket.socket:
    """Port 0 is any free one."""
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=1024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PortInUseError(f"port {port} on {address} is in use: choose another with --port") from None
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise KubelingError(f"cannot listen on {address}, port {port}: {cause}") from None


class Listener:
    _server: asyncio.Server

    def __init__(self, handle: Handler, limits: Limits = LIMITS) -> None:
        self.handle, self.limits = handle, limits
        self.tasks, self.budget = Tasks(), Budget(limits.buffered_bytes)
        # Every connection decrypts into this, and is done with it at once. Otherwise TLS maps new memory each time.
        self.inbox = memoryview(bytearray(_INBOX_BYTES))
        self.connections: set[Connection] = set()
        self._is_open, self._is_empty = True, asyncio.Event()

    async def start(self, bound: socket.socket, tls: ssl.SSLContext) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self),
            sock=bound,
            backlog=1024,
            ssl=tls,
            ssl_handshake_timeout=10,
            ssl_shutdown_timeout=2,
        )

    def admit(self, connection: Connection) -> bool:
        """At the limit the connection that is next to time out makes room, so that idlers lock no one out."""
        has_room = len(self.connections) < self.limits.connections
        if not has_room and (idlers := [each for each in self.connections if each.unanswered_until]):
            idler, has_room = min(idlers, key=lambda each: each.unanswered_until or 0), True
            self.forget(idler)
            idler.abort()
        self.connections.add(connection)
        self._is_empty.clear()
        if not self._is_open:
            connection.abort()
        return has_room

    def forget(self, connection: Connection) -> None:
        self.connections.discard(connection)
        if not self.connections:
            self._is_empty.set()

    async def drain(self, seconds: float) -> None:
        """Takes no new connection, ends the watches, and waits this long for the answers that are under way."""
        self._stop_accepting()
        for connection in list(self.connections):
            connection.wind_down()
        if self.connections:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_empty.wait(), seconds)

    async def close(self) -> None:
        self._stop_accepting()
        for connection in list(self.connections):
            connection.abort()
        await self.tasks.close()
        # A transport lets go of its socket on the loop's next turn.
        await asyncio.sleep(0)

    def _stop_accepting(self) -> None:
        self._is_open = False
        self._server.close()
