"""One connection to the API server: a direct one on httptools, or one that httpx2 carries."""

from __future__ import annotations

import asyncio
import re
import selectors
import socket
import ssl
import time
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, Protocol

import aiohappyeyeballs
import httptools
import httpx2

from kubeling._util.streams import open_streams

# A load balancer may forget an idle connection without closing it.
_IDLE_SECONDS = 5.0
_NEXT_ADDRESS_SECONDS = 0.25
_CHUNK_BYTES = 256 * 1024
_MOST_HEAD_BYTES = 1024 * 1024
_PORTS = {"https": 443, "http": 80}
_LINE_BREAK = re.compile(rb"[\r\n\0]")
# Unlike epoll, these take no descriptor of their own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

Headers = Sequence[tuple[bytes, bytes]]


class Head(NamedTuple):
    """An answer's status and headers."""

    status: int
    headers: Headers

    def header(self, name: bytes) -> str:
        """All the values of a header, whose name is given in lower case."""
        return b", ".join(value for key, value in self.headers if key.lower() == name).decode(errors="replace")


class ClientConnection(Protocol):
    """A connection for one request at a time. It fails with an `OSError` or one of httpx2's errors."""

    async def send(self, method: str, target: str, headers: Headers, body: bytes) -> Head:
        """`target` is the path and query, percent-encoded, after the server's address."""

    async def next_chunk(self) -> bytes:
        """More of the answer's body. Empty at its end."""

    async def finish(self) -> None:
        """Ends the answer, whether or not it has been read to its end."""

    async def close(self) -> None: ...


class CarriedConnection:
    """A connection by one of httpx2's transports, which know proxies."""

    def __init__(self, transport: httpx2.AsyncBaseTransport, address: str, server_name: str) -> None:
        self._transport, self._address = transport, address
        self._extensions = {"sni_hostname": server_name or None}
        self._answer: tuple[httpx2.Response, AsyncIterator[bytes]] | None = None

    async def send(self, method: str, target: str, headers: Headers, body: bytes) -> Head:
        url, extensions = self._address + target, self._extensions
        request = httpx2.Request(method, url, headers=headers, content=body or None, extensions=extensions)
        response = await self._transport.handle_async_request(request)
        self._answer = response, response.aiter_bytes()
        return Head(response.status_code, response.headers.raw)

    async def next_chunk(self) -> bytes:
        return await anext(self._answer[1], b"") if self._answer else b""

    async def finish(self) -> None:
        if self._answer:
            (response, _), self._answer = self._answer, None
            await response.aclose()

    async def close(self) -> None:
        await self._transport.aclose()


class _Answer:
    """The callbacks of the parser of one answer, and what they have gathered."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.head: Head | None = None
        self.chunks: list[bytes] = []
        self.is_complete = self.keeps_alive = False
        self._headers: list[tuple[bytes, bytes]] = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        headers, self._headers = self._headers, []
        if (status := self.parser.get_status_code()) >= 200:
            self.head = Head(status, headers)

    def on_body(self, chunk: bytes) -> None:
        self.chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.is_complete = self.head is not None
        self.keeps_alive = self.is_complete and self.parser.should_keep_alive()


class DirectConnection:
    """An HTTP/1.1 connection with no proxy. It connects again whenever the last answer has left it unusable."""

    def __init__(self, url: httpx2.URL, tls: ssl.SSLContext, server_name: str) -> None:
        self._url, self._tls, self._server_name = url, tls, server_name
        self._host, self._prefix = url.netloc, url.raw_path.rstrip(b"/")
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._answer, self._used = _Answer(), 0.0

    async def send(self, method: str, target: str, headers: Headers, body: bytes) -> Head:
        if any(_LINE_BREAK.search(name + value) for name, value in headers):
            raise httpx2.LocalProtocolError("a header has a line break in it")
        if not self._streams or not self._is_reusable(*self._streams):
            await self.close()
            self._streams = await self._connect()
        lines = [b"%s %s%s HTTP/1.1\r\nHost: %s" % (method.encode(), self._prefix, target.encode(), self._host)]
        lines += [*map(b": ".join, headers), *([b"Content-Length: %d" % len(body)] if body else ())]
        self._answer, size = _Answer(), 0
        self._streams[1].write(b"\r\n".join([*lines, b"", body]))
        while self._answer.head is None:
            if size > _MOST_HEAD_BYTES:
                raise httpx2.RemoteProtocolError("the answer's headers are too long")
            size += await self._read()
        return self._answer.head

    async def next_chunk(self) -> bytes:
        answer = self._answer
        while not answer.chunks and not answer.is_complete:
            await self._read()
        chunks, answer.chunks = answer.chunks, []
        return b"".join(chunks)

    async def finish(self) -> None:
        self._used = time.monotonic()
        if not self._answer.keeps_alive:
            await self.close()

    async def close(self) -> None:
        if self._streams:
            (_, writer), self._streams = self._streams, None
            writer.transport.abort()
            # The socket is closed in the loop's next turn, which might otherwise never come.
            await asyncio.sleep(0)

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        host, port, scheme = self._url.raw_host.decode(), self._url.port, self._url.scheme
        if scheme not in _PORTS:
            raise httpx2.UnsupportedProtocol("its scheme is neither https nor http")
        if port is not None and not 0 < port < 2**16:
            raise httpx2.ConnectError("its port must be 1-65535")
        tls = self._tls if scheme == "https" else None
        try:
            addresses = await asyncio.get_running_loop().getaddrinfo(
                host, port or _PORTS[scheme], type=socket.SOCK_STREAM
            )
            # uvloop would try one address at a time, and wait for one that never answers.
            connected = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
            return await open_streams(connected, tls, self._server_name or host, limit=_CHUNK_BYTES)
        except UnicodeError as error:
            raise httpx2.ConnectError(f"its name is not valid: {error}") from None

    def _is_reusable(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        is_fresh = self._answer.keeps_alive and time.monotonic() - self._used < _IDLE_SECONDS
        if not is_fresh or reader.at_eof() or writer.is_closing():
            return False
        # The server may have hung up while the loop was not running.
        with _Selector() as selector:
            selector.register(writer.get_extra_info("socket").fileno(), selectors.EVENT_READ)
            return not selector.select(0)

    async def _read(self) -> int:
        answer = self._answer
        try:
            data = await self._streams[0].read(_CHUNK_BYTES) if self._streams else b""
            answer.parser.feed_data(data)
        except OSError as error:
            raise httpx2.ReadError(str(error)) from error
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise httpx2.RemoteProtocolError(f"its answer is not HTTP: {error}") from None
        if not data:
            if not answer.head or answer.head.header(b"content-length") or answer.head.header(b"transfer-encoding"):
                raise httpx2.RemoteProtocolError("the connection was lost")
            answer.is_complete = True
        return len(data)
