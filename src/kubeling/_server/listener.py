"""The listening socket, and the connections that it has accepted."""

from __future__ import annotations

import asyncio
import errno
import socket
import ssl

from kubeling._core.environment import Tasks
from kubeling._core.errors import KubelingError
from kubeling._server.connection import Connection, Handler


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

    def __init__(self, handle: Handler) -> None:
        self._handle, self._tasks = handle, Tasks()
        self._connections: set[Connection] = set()

    async def start(self, bound: socket.socket, tls: ssl.SSLContext) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self._handle, self._tasks, self._connections),
            sock=bound,
            backlog=1024,
            ssl=tls,
            ssl_handshake_timeout=10,
            ssl_shutdown_timeout=2,
        )

    async def close(self) -> None:
        self._server.close()
        for connection in list(self._connections):
            connection.abort()
        await self._tasks.close()
        # A transport lets go of its socket on the loop's next turn.
        await asyncio.sleep(0)
