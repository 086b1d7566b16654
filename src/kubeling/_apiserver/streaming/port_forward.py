"""The protocols of port-forward, which join pairs of channels to connections into a pod (`portforward`)."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from kubeling._apiserver.http.messages import HttpRequest, HttpResponse, Tunnel
from kubeling._apiserver.streaming import handshake
from kubeling._apiserver.streaming.handshake import UpgradeRefusedError
from kubeling._apiserver.streaming.multiplexer import Channel
from kubeling._apiserver.streaming.pod_socket import PodSocket
from kubeling._apiserver.streaming.spdy import STREAM_CREATION_SECONDS, SpdyConnection
from kubeling._apiserver.streaming.websocket import WebSocket, WebSocketChannels
from kubeling._cri.streams import StreamError
from kubeling._util.concurrency import together
from kubeling._util.tasks import Tasks

_SPDY_PROTOCOL, _TUNNELLED = "portforward.k8s.io", "SPDY/3.1+"
_WEBSOCKET_PROTOCOLS = ("", "v4.channel.k8s.io", "v4.base64.channel.k8s.io")
# Each port has two channels, whose numbers must fit in a byte, or in an ASCII character from "0".
_MAX_PORTS, _MAX_BASE64_PORTS = 128, 40

# Connects to a port of the pod. Raises `StreamError`.
Dial = Callable[[int], Awaitable[PodSocket]]


def upgrade(request: HttpRequest, ports: Sequence[int], dial: Dial) -> HttpResponse:
    """Over SPDY each stream names its port, so `ports` is only for channels. Raises `UpgradeRefusedError`."""
    if not request.is_websocket:
        _, headers = handshake.accept_spdy(request, [_SPDY_PROTOCOL])
        return HttpResponse(101, headers=headers, upgrade=_SpdyForwarder(dial).serve)
    offered = handshake.websocket_protocols(request)
    if tunnelled := [name for name in offered if name.startswith(_TUNNELLED) and name.endswith(_SPDY_PROTOCOL)]:
        handshake.choose_spdy_protocol([name.removeprefix(_TUNNELLED) for name in tunnelled], [_SPDY_PROTOCOL])
        _, headers = handshake.accept_websocket(request, [_TUNNELLED + _SPDY_PROTOCOL])
        return HttpResponse(101, headers=headers, upgrade=lambda tunnel: _SpdyForwarder(dial).serve(WebSocket(tunnel)))
    if not ports:
        raise UpgradeRefusedError(400, 'query parameter "port" is required')
    if 0 in ports:
        raise UpgradeRefusedError(400, 'port "0" must be > 0')
    protocol, headers = handshake.accept_websocket(request, _WEBSOCKET_PROTOCOLS)
    if len(ports) > (limit := _MAX_BASE64_PORTS if "base64" in protocol else _MAX_PORTS):
        raise UpgradeRefusedError(400, f"this protocol has channels for at most {limit} ports")
    return HttpResponse(101, headers=headers, upgrade=partial(_serve_channels, dial, ports, protocol))


async def _serve_channels(dial: Dial, ports: Sequence[int], protocol: str, tunnel: Tunnel) -> None:
    socket = WebSocketChannels(tunnel, protocol, range(2 * len(ports)))
    channels = socket.channels

    async def work() -> None:
        for number, channel in channels.items():
            await channel.send(ports[number // 2].to_bytes(2, "little"))
        await together(_forward(dial, port, channels[2 * at], channels[2 * at + 1]) for at, port in enumerate(ports))

    await socket.serve(work)


class _SpdyForwarder:
    """One SPDY connection. Each connection into the pod has a data stream and an error stream with one request ID."""

    def __init__(self, dial: Dial) -> None:
        self._dial, self._tasks = dial, Tasks()
        # By request ID: the type of the stream that has come, and the future of the other one.
        self._unpaired: dict[str, tuple[str, asyncio.Future[Channel]]] = {}

    async def serve(self, tunnel: Tunnel) -> None:
        async def stay() -> None:
            await asyncio.Event().wait()

        try:
            await SpdyConnection(tunnel, self._accept).serve(stay)
        finally:
            await self._tasks.close()

    def _accept(self, channel: Channel, headers: Mapping[str, str]) -> bool:
        port, type_ = headers.get("port", ""), headers.get("streamtype", "")
        if not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 2**16 or type_ not in ("data", "error"):
            return False
        # An old client sends no ID, and opens the data stream straight after the error stream.
        id_ = headers.get("requestid") or str(channel.number - 2 * (type_ == "data"))
        if id_ not in self._unpaired:
            self._unpaired[id_] = type_, asyncio.get_running_loop().create_future()
            self._tasks.spawn(self._serve_pair(id_, int(port), channel, *self._unpaired[id_]))
        elif self._unpaired[id_][0] == type_:
            return False
        else:
            self._unpaired.pop(id_)[1].set_result(channel)
        return True

    async def _serve_pair(
        self, id_: str, port: int, first: Channel, type_: str, other: asyncio.Future[Channel]
    ) -> None:
        await asyncio.wait((other,), timeout=STREAM_CREATION_SECONDS)
        if not other.done():
            del self._unpaired[id_]
            await first.close()
        elif type_ == "data":
            await _forward(self._dial, port, first, other.result())
        else:
            await _forward(self._dial, port, other.result(), first)


async def _forward(dial: Dial, port: int, data: Channel, errors: Channel) -> None:
    errors.drop_input()
    try:
        socket = await dial(port)
    except StreamError as error:
        await errors.send(str(error).encode())
    else:
        with contextlib.closing(socket):
            await socket.relay(data, until=data.is_reset)
    await data.close()
    await errors.close()
