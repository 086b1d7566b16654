"""Streams on a socket that is already connected."""

from __future__ import annotations

import asyncio
import socket
import ssl


async def open_streams(
    connection: socket.socket, tls: ssl.SSLContext | None, server_name: str, *, limit: int
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """TLS is a step of its own: uvloop logs a traceback if `open_connection` is cancelled as its handshake ends."""
    reader, writer = await asyncio.open_connection(sock=connection, limit=limit)
    if tls:
        try:
            await writer.start_tls(tls, server_hostname=server_name)
        except BaseException:
            writer.transport.abort()
            raise
    return reader, writer
