"""A log that is sent over a WebSocket, for a browser (`wsstream.Reader`)."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import AsyncGenerator

from kubeling._apiserver.http.messages import HttpRequest, HttpResponse, Tunnel
from kubeling._apiserver.streaming.handshake import UpgradeRefusedError, accept_websocket
from kubeling._apiserver.streaming.multiplexer import Channel
from kubeling._apiserver.streaming.websocket import WebSocketChannels

_PROTOCOLS = ("", "binary.k8s.io", "base64.binary.k8s.io")


class _OneWaySocket(WebSocketChannels):
    """A WebSocket with one stream, whose messages have no channel number. What the client sends is dropped."""

    async def send(self, channel: Channel, data: bytes) -> None:
        await self._socket.send(base64.b64encode(data) if self._is_base64 else data)


async def over_websocket(request: HttpRequest, log: AsyncGenerator[bytes, None]) -> HttpResponse:
    try:
        protocol, headers = accept_websocket(request, _PROTOCOLS)
    except UpgradeRefusedError as error:
        await log.aclose()
        return error.response

    async def serve(tunnel: Tunnel) -> None:
        socket = _OneWaySocket(tunnel, protocol, ())
        output = Channel(socket, 0)

        async def work() -> None:
            # An empty message tells the client that the connection is ready.
            await output.send(b"")
            async for data in log:
                if data:
                    await output.send(data)

        async with contextlib.aclosing(log):
            await socket.serve(work)

    return HttpResponse(101, headers=headers, upgrade=serve)
