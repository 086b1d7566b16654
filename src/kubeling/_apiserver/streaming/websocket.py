"""A WebSocket on an upgraded connection, and Kubernetes' numbered channels in it (`wsstream`)."""

from __future__ import annotations

import base64
import binascii
from collections import deque
from collections.abc import Iterable

from websockets.frames import DATA_OPCODES, CloseCode, Frame
from websockets.protocol import OPEN, SERVER, Protocol

from kubeling._apiserver.http.limits import MIB
from kubeling._apiserver.http.messages import Tunnel
from kubeling._apiserver.streaming.multiplexer import Channel, Multiplexer

# The first protocol in which a client can end one channel. It sends this number, and then the channel's.
V5_CHANNELS, _END_OF_CHANNEL = "v5.channel.k8s.io", 255
_MAX_MESSAGE_BYTES = 32 * MIB


class WebSocket:
    """The server's side of an open WebSocket. It is a `Tunnel` itself, whose pieces are messages."""

    def __init__(self, tunnel: Tunnel, *, is_text: bool = False) -> None:
        self._tunnel, self._protocol = tunnel, Protocol(SERVER, state=OPEN, max_size=_MAX_MESSAGE_BYTES)
        self._write = self._protocol.send_text if is_text else self._protocol.send_binary
        self._messages: deque[bytes] = deque()
        self._fragments = bytearray()

    async def receive(self) -> bytes:
        """The next message that is not empty, or nothing once the client has closed or broken the protocol."""
        protocol = self._protocol
        while not (self._messages or protocol.close_rcvd or protocol.parser_exc):
            if not (data := await self._tunnel.receive()):
                break
            protocol.receive_data(data)
            for frame in protocol.events_received():
                if isinstance(frame, Frame) and frame.opcode in DATA_OPCODES:
                    self._fragments += frame.data
                    if frame.fin and self._fragments:
                        self._messages.append(bytes(self._fragments))
                        self._fragments.clear()
            await self._flush()
        return self._messages.popleft() if self._messages else b""

    async def send(self, data: bytes) -> None:
        if self._protocol.state is OPEN:
            self._write(data)
            await self._flush()

    async def send_heartbeat(self) -> None:
        if self._protocol.state is OPEN:
            self._protocol.send_pong(b"")
            await self._flush()

    async def close(self) -> None:
        if self._protocol.state is OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
            await self._flush()

    async def _flush(self) -> None:
        if data := b"".join(self._protocol.data_to_send()):
            await self._tunnel.send(data)


class WebSocketChannels(Multiplexer):
    """Channels whose messages each begin with the channel's number. In a base64 protocol that is a digit."""

    def __init__(self, tunnel: Tunnel, protocol: str, numbers: Iterable[int]) -> None:
        super().__init__()
        self._is_base64, self._can_end_channels = "base64" in protocol, protocol == V5_CHANNELS
        self._socket = WebSocket(tunnel, is_text=self._is_base64)
        self.channels = {number: Channel(self, number) for number in numbers}

    async def send(self, channel: Channel, data: bytes) -> None:
        if self._is_base64:
            await self._socket.send(chr(ord("0") + channel.number).encode() + base64.b64encode(data))
        else:
            await self._socket.send(bytes((channel.number,)) + data)

    async def close_channel(self, channel: Channel) -> None:
        """No protocol lets the server end one channel."""

    async def _read(self) -> None:
        while message := await self._socket.receive():
            if self._is_base64:
                try:
                    await self._deliver(message[0] - ord("0"), base64.b64decode(message[1:].strip(), validate=True))
                except binascii.Error:
                    return await self._socket.close()
            elif message[0] != _END_OF_CHANNEL or not self._can_end_channels:
                await self._deliver(message[0], message[1:])
            elif len(message) == 2 and message[1] in self.channels:
                self.channels[message[1]].end_input()
        return None

    async def _send_heartbeat(self) -> None:
        await self._socket.send_heartbeat()

    async def _say_goodbye(self) -> None:
        await self._socket.close()
