"""The listening socket."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import socket
import ssl

from kubeling._apimachinery.errors import KubelingError
from kubeling._apiserver.http.connection import Connection, ConnectionSet
from kubeling._apiserver.http.limits import LIMITS, Limits
from kubeling._apiserver.http.messages import HttpHandler


class PortInUseError(KubelingError):
    """Another program listens on the port."""


def bind(address: str, port: int) -> socket.socket:
    """Port 0 means any free port."""
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=1024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PortInUseError(f"port {port} on {address} is in use: choose another with --port") from None
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise KubelingError(f"cannot listen on {address}, port {port}: {cause}") from None


class Listener:
    """An HTTPS server that gives each request to a handler."""

    _server: asyncio.Server

    def __init__(self, handler: HttpHandler, limits: Limits = LIMITS) -> None:
        self.connections = ConnectionSet(handler, limits)

    async def start(self, bound: socket.socket, tls: ssl.SSLContext) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self.connections),
            sock=bound,
            backlog=1024,
            ssl=tls,
            ssl_handshake_timeout=10,
            ssl_shutdown_timeout=2,
        )

    async def drain(self, seconds: float) -> None:
        """Stops accepting, ends the watches, and waits this long for the requests that are being served."""
        self._stop_accepting()
        for connection in list(self.connections.open):
            connection.drain()
        if self.connections.open:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.connections.emptied.wait(), seconds)

    async def close(self) -> None:
        self._stop_accepting()
        self.connections.abort_all()
        await self.connections.tasks.close()
        # A transport lets go of its socket on the loop's next turn.
        await asyncio.sleep(0)

    def _stop_accepting(self) -> None:
        self.connections.is_accepting = False
        self._server.close()
