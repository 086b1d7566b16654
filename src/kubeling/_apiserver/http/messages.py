"""An HTTP request and its response."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from typing import Protocol

import msgspec
from msgspec import Struct, field

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.identity import User
from kubeling._apimachinery.text import printable
from kubeling._apiserver.http.body_stream import BodyStream

JSON = "application/json"
# The bytes that a header takes in memory, besides its text.
HEADER_OVERHEAD = 64
MAX_MANAGER_LENGTH = 128
_MAX_ACCEPT_LENGTH, _MAX_WARNING_BYTES = 1024, 4096
_PRETTY_AGENTS = ("curl", "Wget", "Mozilla")


class Headers(dict[str, list[str]]):
    """A request's headers, keyed in lower case, and the values that are parsed from them.

    Consecutive requests with the same headers share one instance. So Content-Length, which varies, may be left out.
    """

    __slots__ = ("accept", "agent", "defaults_to_pretty", "impersonates", "media_type", "size")

    def __init__(self, fields: Iterable[tuple[bytes, bytes]] = ()) -> None:
        self.size = 0
        for name, value in fields:
            self.setdefault(name.decode().lower(), []).append(value.decode(errors="replace").rstrip(" \t"))
            self.size += len(name) + len(value) + HEADER_OVERHEAD
        self.accept = self.first("accept")[:_MAX_ACCEPT_LENGTH]
        self.media_type = self.first("content-type").partition(";")[0].strip().lower()
        product = self.first("user-agent").partition("/")[0]
        # The field manager of a client that names none.
        self.agent = "".join(filter(str.isprintable, product))[:MAX_MANAGER_LENGTH] or "unknown"
        self.defaults_to_pretty = product.startswith(_PRETTY_AGENTS)
        self.impersonates = any(name.startswith("impersonate-") for name in self)

    def first(self, name: str) -> str:
        values = self.get(name)
        return values[0] if values else ""

    def listed(self, name: str) -> list[str]:
        """The items of a header that is a list, whether it has commas or is repeated."""
        return [item.strip() for value in self.get(name, ()) for item in value.split(",") if item.strip()]


class ConnectionInfo(Struct):
    """What is known of a client for as long as its connection lasts."""

    # The user in the client certificate, which TLS has verified.
    certificate_user: User | None = None
    # The latest headers that held the administrator's token.
    admin_headers: Headers | None = None
    address: str = ""
    is_lost: bool = False
    # Called when the connection is lost, to end a request that could otherwise wait for ever.
    on_lost: Callable[[], None] | None = None


class HttpRequest(Struct):
    """A request that has arrived in full, unless it has a `body_stream`."""

    method: str
    path: str
    query: Mapping[str, list[str]]
    headers: Headers
    body: bytes
    connection: ConnectionInfo
    # The path and the query, as they were sent.
    target: bytes = b""
    # In place of the body, if the request is for a proxy.
    body_stream: BodyStream | None = None

    @property
    def is_upgrade(self) -> bool:
        return "upgrade" in self.headers and "upgrade" in map(str.lower, self.headers.listed("connection"))

    @property
    def is_websocket(self) -> bool:
        return self.is_upgrade and self.headers.first("upgrade").lower() == "websocket"

    def parameter(self, name: str) -> str:
        values = self.query.get(name)
        return values[0] if values else ""

    def is_true(self, parameter: str) -> bool:
        return parameter in self.query and self.parameter(parameter).lower() not in ("false", "0")


class Tunnel(Protocol):
    """A connection's bytes, after it has switched protocols."""

    async def receive(self) -> bytes:
        """Empty once the client has gone."""

    async def send(self, data: bytes) -> None: ...


class HttpResponse(Struct):
    """A response with a body, a stream of chunks, or a switch of protocols."""

    code: int
    body: bytes = b""
    content_type: str = JSON
    headers: list[tuple[str, str]] = field(default_factory=list)
    # Sent chunk by chunk, in place of the body.
    stream: AsyncGenerator[bytes, None] | None = None
    # Whether the stream lasts for as long as the client stays, and so may be ended between any two chunks.
    is_endless: bool = True
    # Runs the new protocol after a 101 response. The connection closes when this returns.
    upgrade: Callable[[Tunnel], Awaitable[None]] | None = None
    # Whether the connection is closed instead of sending this.
    is_dropped: bool = False
    # Whether `headers` are all of them, as another server gave them. With a Content-Length the stream is not chunked.
    # A stream that raises `ConnectionError` then closes the connection, so that the client sees it cut short.
    is_relayed: bool = False
    # Further headers, as they are sent. Those that many responses share are spelled out only once.
    header_lines: str = ""
    # The JSON that the body was made from, if it has been encoded again.
    json: bytes = b""

    @staticmethod
    def of_json(value: object, code: int = 200) -> HttpResponse:
        return HttpResponse(code, msgspec.json.encode(value) + b"\n")

    @staticmethod
    def of_text(text: str, code: int = 200) -> HttpResponse:
        return HttpResponse(code, text.encode(), "text/plain; charset=utf-8")

    @staticmethod
    def of_error(error: ApiError) -> HttpResponse:
        response = HttpResponse.of_json(error.status, error.code)
        if (seconds := (error.details or {}).get("retryAfterSeconds")) is not None:
            response.headers.append(("Retry-After", str(int(seconds))))
        return response

    def warn(self, warnings: list[str]) -> None:
        """Past a few kilobytes each warning is cut short, and then the rest are dropped, as in Kubernetes."""
        is_long, size = sum(map(len, warnings)) > _MAX_WARNING_BYTES, 0
        for warning in warnings:
            text = printable(warning[:256] if is_long else warning).replace("\\", "\\\\").replace('"', '\\"')
            if size < _MAX_WARNING_BYTES:
                self.headers.append(("Warning", f'299 - "{text}"'))
            size += len(text)


HttpHandler = Callable[[HttpRequest], Awaitable[HttpResponse]]
