"""The HTTPS listener and its HTTP/1.1 connections: the order of pipelined requests, backpressure and deadlines."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import mmap
import socket
import ssl
import weakref
from collections import deque
from collections.abc import AsyncGenerator
from http import HTTPStatus
from typing import Any, cast

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.identity import AUTHENTICATED, User
from kubeling._apiserver.http.limits import LIMITS, MIB, Budget, Limits, overloaded
from kubeling._apiserver.http.messages import ConnectionInfo, HttpHandler, HttpRequest, HttpResponse
from kubeling._apiserver.http.parsing import ParsedRequest, RequestParser
from kubeling._util.log import report_shortage
from kubeling._util.tasks import Tasks

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n" for status in HTTPStatus}
_LAST_CHUNK = b"0\r\n\r\n"
_MAX_UNREAD_BYTES = MIB // 4


class PortInUseError(KubelingError):
    """Another program listens on the port."""


def bind(address: str, port: int) -> socket.socket:
    """Port 0 means any free port."""
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=1024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PortInUseError(f"port {port} on {address} is in use: choose another with --port") from None
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise KubelingError(f"cannot listen on {address}, port {port}: {cause}") from None


class Listener:
    """An HTTPS server that gives each request to a handler. It holds what its connections share."""

    def __init__(self, handler: HttpHandler, limits: Limits = LIMITS) -> None:
        self.handler, self.limits = handler, limits
        self.tasks, self.budget = Tasks(), Budget(limits.buffered_bytes)
        # Every connection decrypts into this buffer and consumes it at once. Otherwise TLS maps new memory for each
        # read, which doubles the cost of a GET. Only a tunnel uses all of it, so as to leave nothing with TLS.
        # Unlike a bytearray's, a mapping's pages take no memory until they are used.
        self.tunnel_buffer = memoryview(mmap.mmap(-1, MIB // 2, access=mmap.ACCESS_COPY))
        self.read_buffer = self.tunnel_buffer[: 64 * 1024]
        self._open: set[Connection] = set()
        self._servers: list[asyncio.Server] = []
        self._is_accepting, self._emptied = True, asyncio.Event()

    async def start(self, bound: socket.socket, tls: ssl.SSLContext) -> None:
        """Serves a socket. It may be called again, for another."""
        server = await asyncio.get_running_loop().create_server(
            self._accept,
            sock=bound,
            backlog=1024,
            ssl=tls,
            ssl_handshake_timeout=10,
            ssl_shutdown_timeout=self.limits.transfer_seconds,
        )
        self._servers.append(server)

    async def drain(self, seconds: float) -> None:
        """Stops accepting, ends the watches, and waits this long for the requests that are being served."""
        self._stop_accepting()
        for connection in list(self._open):
            connection.drain()
        if self._open:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._emptied.wait(), seconds)

    async def close(self) -> None:
        self._stop_accepting()
        self.abort_all()
        await self.tasks.close()
        # A transport lets go of its socket on the loop's next turn.
        await asyncio.sleep(0)

    def add(self, connection: Connection) -> bool:
        """Returns whether there is room. At the limit, the idle connection that is next to time out is closed."""
        has_room = len(self._open) < self.limits.max_connections()
        if not has_room and (idle := [other for other in self._open if other.idle_deadline]):
            evicted, has_room = min(idle, key=lambda other: other.idle_deadline or 0), True
            self.remove(evicted)
            evicted.abort()
        self._open.add(connection)
        self._emptied.clear()
        if not self._is_accepting:
            connection.abort()
        return has_room

    def remove(self, connection: Connection) -> None:
        self._open.discard(connection)
        if not self._open:
            self._emptied.set()

    def abort_all(self) -> None:
        for connection in list(self._open):
            connection.abort()

    def _accept(self) -> Connection:
        # After the connection that takes the last descriptor, the event loop drops new ones and tells no one.
        try:
            socket.socket(socket.AF_INET).close()
        except OSError as error:
            report_shortage(error)
        return Connection(self)

    def _stop_accepting(self) -> None:
        self._is_accepting = False
        for server in self._servers:
            server.close()


class _LostTransport(asyncio.Transport):
    """What a connection has in place of a transport that is gone."""

    def is_closing(self) -> bool:
        return True

    def close(self) -> None:
        return

    def abort(self) -> None:
        return


class Connection(asyncio.BufferedProtocol):
    """A client's connection, which answers its requests in order. After a switch of protocols it is the `Tunnel`."""

    _transport: asyncio.Transport
    _info: ConnectionInfo
    _parser: RequestParser
    _worker: asyncio.Task[None]

    def __init__(self, listener: Listener) -> None:
        self._listener, self._limits = listener, listener.limits
        self._loop = asyncio.get_running_loop()
        self._pipeline: deque[ParsedRequest] = deque()
        # The worker waits on this for the next request. It is None while a request is being answered.
        self._next_request: asyncio.Future[None] | None = self._loop.create_future()
        self._writable, self._readable = asyncio.Event(), asyncio.Event()
        # The bytes that follow the last request, for a tunnel to read.
        self._unread = bytearray()
        # The bytes that end the endless stream or the tunnel in progress, if there is one.
        self._stream_end: bytes | None = None
        self._is_lost = self._is_paused = self._is_draining = self._is_tunnel = False
        # The time that the client has to read some of what is being sent.
        self._send_seconds = self._limits.transfer_seconds
        self._deadline: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def idle_deadline(self) -> float | None:
        """When the connection times out, or None while a request is being answered."""
        return self._deadline if self._next_request else None

    def abort(self) -> None:
        self._transport.abort()

    def drain(self) -> None:
        """Closes once the current request is answered. An endless stream ends now, as if it had timed out."""
        self._is_draining = True
        if self._stream_end is not None:
            self._write(self._stream_end)
            self._worker.cancel()
        elif self._next_request and not self._parser.is_inside_request:
            self.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        user, peer = _certificate_user(transport.get_extra_info("peercert")), transport.get_extra_info("peername")
        self._info = ConnectionInfo(user, address=peer[0] if peer else "")
        # With no cycle through the parser or the worker, a lost connection's 50 KB need no garbage collection.
        self._parser = RequestParser(weakref.proxy(self), self._limits, self._listener.budget, self._info)
        self._writable.set()
        self._set_deadline(self._limits.idle_seconds)
        self._worker = self._listener.tasks.spawn(self._answer_in_order())
        if not self._listener.add(self):
            self._parser.close()
            refusal = overloaded(f"{self._limits.max_connections()} connections are busy")
            self.request_arrived(ParsedRequest(refusal, False))

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost = self._info.is_lost = True
        # This object is part of cycles. TLS's buffer of 256 KiB must not wait with it for the garbage collector.
        self._transport = _LostTransport()
        if self._info.on_lost:
            self._info.on_lost()
        self._listener.remove(self)
        self._parser.close()
        self._listener.budget.left += sum(parsed.size for parsed in self._pipeline)
        self._pipeline.clear()
        self._writable.set()
        self._readable.set()
        if self._timer:
            self._timer.cancel()
        # A request that is being served runs to its end. Only an idle worker or an endless stream is cancelled.
        if self._is_tunnel:
            # A tunnel gets time to pass on what the client sent before it left.
            self._timer = self._loop.call_later(self._limits.transfer_seconds, self._worker.cancel)
        elif self._next_request or self._stream_end is not None:
            self._worker.cancel()
        del self._worker

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._listener.tunnel_buffer if self._is_tunnel else self._listener.read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        was_inside_request = self._parser.is_inside_request
        if rest := self._parser.feed(self._listener.tunnel_buffer[:nbytes]):
            self._unread += rest
            self._readable.set()
            self.regulate_reading()
        if self._next_request and self._parser.is_inside_request and not was_inside_request:
            self._set_deadline(self._limits.transfer_seconds)

    def send_continue(self) -> None:
        # This must not cut into an earlier response. A client that gets no reply sends its body anyway.
        if self._next_request:
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def request_arrived(self, parsed: ParsedRequest) -> None:
        self._pipeline.append(parsed)
        if self._next_request:
            if not self._next_request.cancelled():
                self._next_request.set_result(None)
            self._deadline = self._next_request = None
        else:
            self.regulate_reading()

    def regulate_reading(self) -> None:
        is_full = len(self._pipeline) >= self._limits.pipelined_requests or len(self._unread) > _MAX_UNREAD_BYTES
        if body := self._parser.body_stream:
            is_full = is_full or body.is_full
        if is_full != self._is_paused and not self._transport.is_closing():
            self._is_paused = is_full
            (self._transport.pause_reading if is_full else self._transport.resume_reading)()

    async def receive(self) -> bytes:
        if not self._unread and not self._is_lost:
            self._readable.clear()
            await self._readable.wait()
        data, self._unread = bytes(self._unread), bytearray()
        self.regulate_reading()
        return data

    async def send(self, data: bytes) -> None:
        self._write(data)
        if not self._writable.is_set():
            self._set_deadline(self._send_seconds)
            await self._writable.wait()
            self._deadline = None

    async def _answer_in_order(self) -> None:
        try:
            while True:
                if self._next_request:
                    await self._next_request
                if not (self._pipeline and await self._answer(self._pipeline.popleft())) or self._is_lost:
                    break
                if self._pipeline:
                    # Other connections get a turn between the requests of a pipeline.
                    await asyncio.sleep(0)
                else:
                    self._next_request, limits = self._loop.create_future(), self._limits
                    seconds = limits.transfer_seconds if self._parser.is_inside_request else limits.idle_seconds
                    self._set_deadline(seconds)
        finally:
            # No further request is answered. Bytes that are still unsent get the transfer timeout.
            self._next_request, self._stream_end, self._is_tunnel = self._loop.create_future(), None, False
            if self._is_lost and self._timer:
                self._timer.cancel()
            self._set_deadline(self._limits.transfer_seconds)
            self._parser.close()
            self._transport.close()

    async def _answer(self, parsed: ParsedRequest) -> bool:
        """Returns whether the connection stays open."""
        request, with_body = parsed.request, True
        self.regulate_reading()
        try:
            if isinstance(request, HttpRequest):
                response, with_body = await self._listener.handler(request), request.method != "HEAD"
            else:
                response = HttpResponse.of_error(request)
        finally:
            self._listener.budget.left += parsed.size
        if response.is_dropped:
            if response.stream:
                await response.stream.aclose()
            return False
        head = _head(response, parsed.keep_alive and not self._is_draining)
        await self.send(head + response.body if with_body else head)
        if response.stream:
            async with contextlib.aclosing(response.stream):
                if response.is_relayed:
                    if not await self._relay(response.stream, _is_chunked(response)):
                        return False
                elif with_body:
                    await self._send_chunks(response.stream, response.is_endless)
        elif response.upgrade and not self._is_lost:
            self._stream_end, self._is_tunnel, self._send_seconds = b"", True, self._limits.paused_stream_seconds
            # TLS drops the bytes that it holds when the client hangs up, so it must not read ahead of the tunnel.
            self._transport.set_read_buffer_limits(1, 0)  # type: ignore[attr-defined]
            await response.upgrade(self)
            return False
        if isinstance(request, HttpRequest) and request.body_stream:
            request.body_stream.drop()
        return parsed.keep_alive and not self._is_draining

    async def _relay(self, stream: AsyncGenerator[bytes, None], is_chunked: bool) -> bool:
        """Returns whether the body was whole. One that is not gets no last chunk, even when the server drains."""
        self._stream_end, self._send_seconds = b"", self._limits.paused_stream_seconds
        try:
            async for chunk in stream:
                if chunk:
                    await self.send(b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked else chunk)
            await self.send(_LAST_CHUNK if is_chunked else b"")
        except ConnectionError:
            return False
        finally:
            self._stream_end, self._send_seconds = None, self._limits.transfer_seconds
        return True

    async def _send_chunks(self, stream: AsyncGenerator[bytes, None], is_endless: bool) -> None:
        if not self._is_lost and not (is_endless and self._is_draining):
            self._stream_end = _LAST_CHUNK if is_endless else None
            async for chunk in stream:
                if chunk:
                    await self.send(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                if self._is_lost:
                    break
            self._stream_end = None
        await self.send(_LAST_CHUNK)

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def _set_deadline(self, seconds: float) -> None:
        """The timer is not moved, but checks the deadline when it fires. A timer for each request costs 3% of a GET."""
        self._deadline = self._loop.time() + seconds
        if not self._timer and not self._is_lost:
            self._timer = self._loop.call_later(self._limits.transfer_seconds, self._check_deadline)

    def _check_deadline(self) -> None:
        self._timer = None
        if self._deadline is not None:
            if (left := self._deadline - self._loop.time()) <= 0:
                self.abort()
            else:
                self._timer = self._loop.call_later(min(left, self._limits.transfer_seconds), self._check_deadline)


def _head(response: HttpResponse, keep_alive: bool) -> bytes:
    head = _STATUS_LINES.get(response.code) or f"HTTP/1.1 {response.code} Unknown\r\n"
    if response.is_relayed:
        head += "Transfer-Encoding: chunked\r\n" * _is_chunked(response) + "Connection: close\r\n" * (not keep_alive)
    elif not response.upgrade:
        length = "Transfer-Encoding: chunked" if response.stream else f"Content-Length: {len(response.body)}"
        head += f"Content-Type: {response.content_type}\r\n{length}\r\n"
        if not keep_alive:
            head += "Connection: close\r\n"
    for name, value in response.headers:
        head += f"{name}: {value}\r\n"
    return f"{head}{response.header_lines}\r\n".encode("utf-8", "surrogateescape")


def _is_chunked(relayed: HttpResponse) -> bool:
    return relayed.stream is not None and not any(name == "Content-Length" for name, _ in relayed.headers)


def _certificate_user(certificate: dict[str, Any] | None) -> User | None:
    """In a verified client certificate, the common name is the user and each organization a group."""
    subject = [pair for part in (certificate or {}).get("subject", ()) for pair in part]
    names = [value for key, value in subject if key == "commonName"]
    groups = [value for key, value in subject if key == "organizationName"]
    return User(names[-1], (*groups, AUTHENTICATED)) if names else None
