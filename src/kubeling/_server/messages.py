"""An HTTP request and its response."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Protocol
from urllib.parse import parse_qs, unquote

import msgspec
from msgspec import Struct, field

from kubeling._core.errors import ApiError
from kubeling._core.identity import User
from kubeling._core.text import printable

JSON = "application/json"
_MAX_WARNING_BYTES = 4096


class Request(Struct):
    method: str
    path: str
    query: dict[str, list[str]]
    # By lower-case name. The connection's next request may share them.
    headers: dict[str, list[str]]
    body: bytes
    # The user in the connection's client certificate.
    certified: User | None

    @staticmethod
    def split_target(target: bytes) -> tuple[str, dict[str, list[str]]]:
        path, _, query = target.decode(errors="replace").partition("?")
        return unquote(path), parse_qs(query, keep_blank_values=True) if query else {}

    def header(self, name: str) -> str:
        values = self.headers.get(name)
        return values[0] if values else ""

    def parameter(self, name: str) -> str:
        values = self.query.get(name)
        return values[0] if values else ""


class Tunnel(Protocol):
    """A connection's bytes, after it has switched protocols."""

    async def receive(self) -> bytes:
        """Empty once the client has gone."""

    async def send(self, data: bytes) -> None: ...


class Response(Struct):
    code: int
    body: bytes = b""
    content_type: str = JSON
    headers: list[tuple[str, str]] = field(default_factory=list)
    # Sent chunk by chunk, in place of the body.
    stream: AsyncGenerator[bytes, None] | None = None
    # Whether the stream lasts for as long as the client stays, and so may be ended between any two chunks.
    is_endless: bool = True
    # For a 101, which has only its own headers. The connection closes when this returns.
    takes_over: Callable[[Tunnel], Awaitable[None]] | None = None

    @staticmethod
    def of_json(value: object, code: int = 200) -> Response:
        return Response(code, msgspec.json.encode(value) + b"\n")

    @staticmethod
    def of_text(text: str, code: int = 200) -> Response:
        return Response(code, text.encode(), "text/plain; charset=utf-8")

    @staticmethod
    def of_error(error: ApiError) -> Response:
        response = Response.of_json(error.status, error.code)
        if seconds := (error.details or {}).get("retryAfterSeconds"):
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
