"""One HTTP/1.1 connection: parsing, limits, the order of pipelined requests, and backpressure."""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from http import HTTPStatus
from typing import Any, cast

import httptools

from kubeling._core.environment import Tasks
from kubeling._core.errors import ApiError, BadRequestError, too_large
from kubeling._core.identity import AUTHENTICATED, User
from kubeling._server.messages import Request, Response

MAX_BODY_BYTES = 3 * 1024 * 1024
MAX_HEADER_BYTES = 1024 * 1024
MAX_PIPELINED = 16
# To send a whole request, or to take a response that is waiting to be read.
TRANSFER_SECONDS = 60
IDLE_SECONDS = 90

Handler = Callable[[Request], Awaitable[Response]]

_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, handle: Handler, tasks: Tasks, everyone: set[Connection]) -> None:
        self._handle, self._tasks, self._everyone = handle, tasks, everyone
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._certified: User | None = None
        # Each with whether the connection goes on after it.
        self._waiting: deque[tuple[Request | ApiError, bool]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._writable = asyncio.Event()
        self._streaming = self._receiving = self._finished_reading = False
        self._deadline: float | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._target, self._body = b"", bytearray()
        self._headers: dict[str, list[str]] = {}
        self._header_bytes: int | None = 0
        self._refusal: ApiError | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._certified = _user_in(transport.get_extra_info("peercert"))
        self._everyone.add(self)
        self._writable.set()
        self._allow(IDLE_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._everyone.discard(self)
        self._waiting.clear()
        self._writable.set()
        if self._watchdog:
            self._watchdog.cancel()
        # A write goes on to its end even so: only a stream has no one left to serve.
        if self._worker and self._streaming:
            self._worker.cancel()

    def abort(self) -> None:
        self._transport.abort()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        if self._finished_reading:
            return
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            self._finished_reading = True
        except httptools.HttpParserError as error:
            self._enqueue(self._refusal or BadRequestError(f"malformed HTTP request: {error}"), keep_alive=False)
        else:
            # The parser gathers a header before it calls back, so an endless one must be counted here.
            if self._receiving and self._header_bytes is not None:
                self._header_bytes += len(data)
                if self._header_bytes > 2 * MAX_HEADER_BYTES:
                    self._enqueue(_headers_too_large(), keep_alive=False)

    def on_message_begin(self) -> None:
        self._target, self._headers, self._body, self._header_bytes = b"", {}, bytearray(), 0
        self._receiving = True
        if not self._worker:
            self._allow(TRANSFER_SECONDS)

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        # A trailer must not pass for a header.
        if self._header_bytes is not None:
            self._headers.setdefault(name.decode().lower(), []).append(value.decode(errors="replace").rstrip(" \t"))

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        size = len(self._target) + sum(len(name) + len(each) for name, found in self._headers.items() for each in found)
        if size > MAX_HEADER_BYTES:
            self._refuse(_headers_too_large())
        if "expect" in self._headers:
            if int(self._headers.get("content-length", "0")[0]) > MAX_BODY_BYTES:
                self._refuse(too_large(f"limit is {MAX_BODY_BYTES}"))
            # It may not cut into an earlier response. A client that hears nothing sends its body anyway.
            if not self._worker:
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, part: bytes) -> None:
        # The rest of a body that is too large is read and dropped, so that its sender gets to see the answer.
        if len(self._body) <= MAX_BODY_BYTES:
            self._body += part

    def on_message_complete(self) -> None:
        self._receiving = False
        keep_alive = self._parser.should_keep_alive() and not self._parser.should_upgrade()
        if len(self._body) > MAX_BODY_BYTES:
            self._enqueue(too_large(f"limit is {MAX_BODY_BYTES}"), keep_alive)
        else:
            method, (path, query) = self._parser.get_method().decode(), Request.split_target(self._target)
            self._enqueue(Request(method, path, query, self._headers, bytes(self._body), self._certified), keep_alive)
        self._body = bytearray()

    def _refuse(self, error: ApiError) -> None:
        """Stops the parser, from inside one of its callbacks."""
        self._refusal = error
        raise error

    def _enqueue(self, request: Request | ApiError, keep_alive: bool) -> None:
        if self._finished_reading:
            return
        self._waiting.append((request, keep_alive))
        self._finished_reading, self._deadline = not keep_alive, None
        if len(self._waiting) == MAX_PIPELINED:
            self._transport.pause_reading()
        self._worker = self._worker or self._tasks.spawn(self._answer_in_order())

    async def _answer_in_order(self) -> None:
        try:
            while self._waiting:
                request, keep_alive = self._waiting.popleft()
                if len(self._waiting) == MAX_PIPELINED - 1:
                    self._transport.resume_reading()
                if isinstance(request, ApiError):
                    await self._send(Response.of_error(request), keep_alive)
                else:
                    await self._send(await self._handle(request), keep_alive, with_body=request.method != "HEAD")
                if not keep_alive:
                    self._transport.close()
        except BaseException:
            self._transport.abort()
            raise
        self._worker = None
        self._allow(TRANSFER_SECONDS if self._receiving else IDLE_SECONDS)

    async def _send(self, response: Response, keep_alive: bool, with_body: bool = True) -> None:
        length = "Transfer-Encoding: chunked" if response.stream else f"Content-Length: {len(response.body)}"
        head = (
            f"HTTP/1.1 {response.code} {_PHRASES.get(response.code, 'Unknown')}\r\n"
            f"Content-Type: {response.content_type}\r\n{length}\r\n"
        )
        for name, value in response.headers if keep_alive else [*response.headers, ("Connection", "close")]:
            head += f"{name}: {value}\r\n"
        await self._write(f"{head}\r\n".encode() + (response.body if with_body else b""))
        if response.stream and with_body and not self._transport.is_closing():
            await self._send_chunks(response.stream)

    async def _send_chunks(self, stream: AsyncGenerator[bytes, None]) -> None:
        self._streaming = True
        async with contextlib.aclosing(stream):
            async for chunk in stream:
                if chunk:
                    await self._write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self._streaming = False
        await self._write(b"0\r\n\r\n")

    async def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)
        if not self._writable.is_set():
            self._allow(TRANSFER_SECONDS)
            await self._writable.wait()
            self._deadline = None

    def _allow(self, seconds: float) -> None:
        """Drops the connection after this long. One timer serves many requests: it looks again when it fires."""
        self._deadline = self._loop.time() + seconds
        if not self._watchdog and self in self._everyone:
            self._watchdog = self._loop.call_later(TRANSFER_SECONDS, self._check_deadline)

    def _check_deadline(self) -> None:
        self._watchdog = None
        if self._deadline is not None:
            if (left := self._deadline - self._loop.time()) <= 0:
                self._transport.abort()
            else:
                self._watchdog = self._loop.call_later(min(left, TRANSFER_SECONDS), self._check_deadline)


def _headers_too_large() -> ApiError:
    return ApiError(f"the request's headers are over the limit of {MAX_HEADER_BYTES} bytes", code=431)


def _user_in(certificate: dict[str, Any] | None) -> User | None:
    """TLS has verified it. The common name is the user, and each organization a group."""
    subject = [pair for part in (certificate or {}).get("subject", ()) for pair in part]
    names = [value for key, value in subject if key == "commonName"]
    groups = [value for key, value in subject if key == "organizationName"]
    return User(names[-1], (*groups, AUTHENTICATED)) if names else None
