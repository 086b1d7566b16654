"""What WebSocket channels and SPDY share: several streams on one connection, each with a bounded buffer."""

from __future__ import annotations

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any

from kubeling._apiserver.http.limits import LIMITS
from kubeling._cri.streams import PIECE_BYTES

_MAX_UNREAD_BYTES = 2 * PIECE_BYTES
_GOODBYE_SECONDS, _HEARTBEAT_SECONDS = 1, 5
# So much output fits in a client's own socket, whether or not it reads.
_SURELY_DELIVERED_BYTES = 64 * 1024


class Channel:
    """One stream of a connection. It keeps what the client has sent, until that is received."""

    def __init__(self, multiplexer: Multiplexer, number: int) -> None:
        self._multiplexer, self.number = multiplexer, number
        self._unread, self._has_ended = bytearray(), False
        self._readable = asyncio.Event()
        # Whether there is room for more input, whether the receiver is done with all so far, and whether the client
        # has given the stream up.
        self.has_room, self.is_drained, self.is_reset = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.has_room.set()
        self.is_drained.set()

    async def receive(self) -> bytes:
        """Empty once the client has sent all."""
        while not self._unread:
            self.is_drained.set()
            if self._has_ended:
                return b""
            self._readable.clear()
            await self._readable.wait()
        data, self._unread = bytes(self._unread), bytearray()
        self.has_room.set()
        return data

    async def send(self, data: bytes) -> None:
        """In pieces as large as Kubernetes' own. kr8s refuses a message of more than 64 KiB."""
        self._multiplexer.sent_bytes += len(data)
        for start in range(0, len(data) or 1, PIECE_BYTES):
            await self._multiplexer.send(self, data[start : start + PIECE_BYTES])

    async def close(self) -> None:
        """Ends the stream in both directions."""
        self.drop_input()
        await self._multiplexer.close_channel(self)

    def add_input(self, data: bytes) -> None:
        if data and not self._has_ended:
            self._unread += data
            self._readable.set()
            self.is_drained.clear()
            if len(self._unread) >= _MAX_UNREAD_BYTES:
                self.has_room.clear()

    def end_input(self) -> None:
        self._has_ended = True
        self._readable.set()

    def drop_input(self) -> None:
        """Drops what has arrived and what will, so that it holds up no other stream."""
        self.end_input()
        self._unread.clear()
        self.has_room.set()
        self.is_drained.set()


class Multiplexer(ABC):
    """A connection that carries channels. Neither protocol has flow control, so a full channel holds up the others."""

    def __init__(self) -> None:
        self.channels: dict[int, Channel] = {}
        self.sent_bytes = 0

    async def serve(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Reads from the client while `work` runs. That is cancelled once the client has left and its input is used."""
        worker, reader = asyncio.create_task(work()), asyncio.create_task(self._read_to_end())
        try:
            await asyncio.wait((worker, reader), return_when=asyncio.FIRST_COMPLETED)
            if not reader.done():
                for channel in self.channels.values():
                    channel.drop_input()
                await self._say_goodbye()
                # The client is left to close first. Its next ping would otherwise reset the connection, and it would
                # lose the output that it has yet to read.
                may_lag = self.sent_bytes > _SURELY_DELIVERED_BYTES
                await asyncio.wait((reader,), timeout=LIMITS.paused_stream_seconds if may_lag else _GOODBYE_SECONDS)
        finally:
            worker.cancel()
            reader.cancel()
            await asyncio.wait((worker, reader))
        for task in (worker, reader):
            if not task.cancelled():
                task.result()

    @abstractmethod
    async def send(self, channel: Channel, data: bytes) -> None: ...

    @abstractmethod
    async def close_channel(self, channel: Channel) -> None: ...

    @abstractmethod
    async def _read(self) -> None:
        """Delivers the client's input until it leaves or breaks the protocol."""

    @abstractmethod
    async def _send_heartbeat(self) -> None: ...

    @abstractmethod
    async def _say_goodbye(self) -> None: ...

    async def _deliver(self, number: int, data: bytes) -> None:
        if channel := self.channels.get(number):
            channel.add_input(data)
            while not channel.has_room.is_set():
                try:
                    await asyncio.wait_for(channel.has_room.wait(), _HEARTBEAT_SECONDS)
                except TimeoutError:
                    # While the connection is not being read, only a write can show that the client has gone.
                    await self._send_heartbeat()

    async def _read_to_end(self) -> None:
        await self._read()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LIMITS.transfer_seconds):
                for channel in list(self.channels.values()):
                    await channel.is_drained.wait()
