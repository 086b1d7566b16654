"""A SPDY connection, on which only the client opens streams (`httpstream/spdy`)."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping

from kubeling._apiserver.http.messages import Tunnel
from kubeling._apiserver.streaming import spdy_frames as frames
from kubeling._apiserver.streaming.multiplexer import Channel, Multiplexer

# The time that a client has to open all the streams that belong together.
STREAM_CREATION_SECONDS = 30
_MAX_STREAMS = 2048
# A server's pings have even IDs.
_HEARTBEAT = frames.ping_frame(2)


class SpdyConnection(Multiplexer):
    """The server's side of a connection. `accept` is given each new stream and its headers, and may refuse it."""

    def __init__(self, tunnel: Tunnel, accept: Callable[[Channel, Mapping[str, str]], bool]) -> None:
        super().__init__()
        self._tunnel, self._accept, self._codec = tunnel, accept, frames.SpdyCodec()
        self._last_stream, self._is_open = 0, True

    async def send(self, channel: Channel, data: bytes) -> None:
        if not channel.is_reset.is_set():
            await self._tunnel.send(frames.data_frame(channel.number, data))

    async def close_channel(self, channel: Channel) -> None:
        if self.channels.pop(channel.number, None) and not channel.is_reset.is_set():
            await self._tunnel.send(frames.data_frame(channel.number, b"", is_last=True))

    async def _read(self) -> None:
        with contextlib.suppress(frames.SpdyError):
            while data := await self._tunnel.receive():
                for event in self._codec.receive(data):
                    await self._handle(event)

    async def _handle(self, event: frames.SpdyEvent) -> None:
        match event:
            case frames.StreamData(stream, data):
                await self._deliver(stream, data)
            case frames.StreamOpened(stream, headers):
                await self._tunnel.send(self._answer(stream, headers))
            case frames.StreamEnded(stream, is_reset) if channel := self.channels.get(stream):
                channel.end_input()
                if is_reset:
                    channel.is_reset.set()
            case frames.Ping(id_) if id_ % 2:
                await self._tunnel.send(frames.ping_frame(id_))

    def _answer(self, stream: int, headers: Mapping[str, str]) -> bytes:
        if stream <= self._last_stream or not stream % 2:
            return frames.reset_frame(stream, frames.PROTOCOL_ERROR)
        self._last_stream, channel = stream, Channel(self, stream)
        if len(self.channels) >= _MAX_STREAMS or not self._is_open:
            return frames.reset_frame(stream, frames.REFUSED_STREAM)
        if not self._accept(channel, headers):
            return frames.reset_frame(stream, frames.CANCEL)
        self.channels[stream] = channel
        return self._codec.reply(stream)

    async def _send_heartbeat(self) -> None:
        await self._tunnel.send(_HEARTBEAT)

    async def _say_goodbye(self) -> None:
        self._is_open = False
        for channel in list(self.channels.values()):
            await channel.close()
        await self._tunnel.send(frames.goaway_frame(self._last_stream))
