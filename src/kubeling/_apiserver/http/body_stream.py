"""The body of a request that is served while it still arrives."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

_MAX_UNREAD_BYTES = 256 * 1024


class BodyStream:
    """A bounded buffer between a connection and its handler. `on_change` lets the connection pause or resume."""

    def __init__(self, length: int | None, on_change: Callable[[], None]) -> None:
        # None if the body is chunked.
        self.length, self._on_change = length, on_change
        self._unread, self._readable = bytearray(), asyncio.Event()
        self._is_complete = self._is_dropped = False

    @property
    def is_full(self) -> bool:
        return len(self._unread) > _MAX_UNREAD_BYTES

    async def read(self) -> bytes:
        """Empty at the end. Raises `ConnectionError` if the body was cut short."""
        while not (self._unread or self._is_complete or self._is_dropped):
            self._readable.clear()
            await self._readable.wait()
        if self._is_dropped:
            raise ConnectionAbortedError("the request's body was cut short")
        data, self._unread = bytes(self._unread), bytearray()
        self._on_change()
        return data

    def add(self, data: bytes) -> None:
        if not self._is_dropped:
            self._unread += data
            self._readable.set()
            self._on_change()

    def complete(self) -> None:
        self._is_complete = True
        self._readable.set()

    def drop(self) -> None:
        """Drops what has arrived and what will."""
        self._is_dropped = True
        self._unread.clear()
        self._readable.set()
        self._on_change()
