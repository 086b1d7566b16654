"""A TCP connection to a pod, or to a server in its place. The API server never dials a pod's address itself."""

from __future__ import annotations

import asyncio
import contextlib
import os
import ssl
from typing import Self

from kubeling._apimachinery.objects import Obj
from kubeling._apiserver.http.messages import Tunnel
from kubeling._cri.runtime import ContainerRuntime
from kubeling._cri.streams import PIECE_BYTES, PodConnection
from kubeling._util.tasks import Tasks

_DIAL_SECONDS, _HANDSHAKE_SECONDS = 30, 10


class PodSocket:
    """A connection to one port of a pod. `receive` and `send` raise `OSError`."""

    def __init__(self, connection: PodConnection) -> None:
        self._reader, self._writer = connection
        # What has been sent is then with the kernel, so `close` need not wait for a pod that reads nothing.
        self._writer.transport.set_write_buffer_limits(0)

    @classmethod
    async def dial(cls, runtime: ContainerRuntime, pod: Obj, port: int, *, on_loopback: bool) -> Self:
        """Raises `OSError` or `ApiError`."""
        async with asyncio.timeout(_DIAL_SECONDS):
            return cls(await runtime.dial(pod, port, on_loopback=on_loopback))

    async def start_tls(self, context: ssl.SSLContext | None = None, server_name: str | None = None) -> None:
        """With no context, as for Kubernetes' proxies, the pod's certificate is not verified, and none is shown."""
        if context is None:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        await self._writer.start_tls(context, server_hostname=server_name, ssl_handshake_timeout=_HANDSHAKE_SECONDS)

    async def receive(self) -> bytes:
        return await self._reader.read(2 * PIECE_BYTES)

    async def send(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()

    async def relay(self, client: Tunnel, *, until: asyncio.Event | None) -> None:
        """Copies both ways until the pod has sent all or the event is set. With no event, the input's end ends it."""
        tasks = Tasks()
        upload = tasks.spawn(self._copy_from(client))
        ends = tasks.spawn(self._copy_to(client)), tasks.spawn(until.wait()) if until else upload
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await tasks.close()

    def close(self) -> None:
        self._writer.transport.abort()

    async def _copy_from(self, client: Tunnel) -> None:
        """What the pod no longer takes is dropped, so that it holds nothing up."""
        while data := await client.receive():
            with contextlib.suppress(OSError):
                await self.send(data)
        with contextlib.suppress(OSError):
            if not self._writer.is_closing() and self._writer.can_write_eof():
                self._writer.write_eof()

    async def _copy_to(self, client: Tunnel) -> None:
        """A reset counts as the end. To report it would make kubectl give up all its other connections too."""
        with contextlib.suppress(OSError):
            while data := await self.receive():
                await client.send(data)


def dial_failure(address: str, error: OSError) -> str:
    """In Go's words, which clients look for."""
    if isinstance(error, TimeoutError):
        return f"dial tcp {address}: i/o timeout"
    return f"dial tcp {address}: connect: {os.strerror(error.errno).lower() if error.errno else error}"
