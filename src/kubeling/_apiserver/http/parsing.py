"""Parses a connection's bytes into requests, within the limits on their size. It does no I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Protocol
from urllib.parse import parse_qs, unquote

import httptools
from msgspec import Struct

from kubeling._apimachinery.errors import ApiError, BadRequestError, too_large
from kubeling._apiserver.http.body_stream import BodyStream
from kubeling._apiserver.http.limits import Budget, Limits, overloaded
from kubeling._apiserver.http.messages import HEADER_OVERHEAD, ConnectionInfo, Headers, HttpRequest

# A request this small is taken even when the budget is spent, so that large ones cannot lock the rest out.
_ALWAYS_TAKEN_BYTES = 16 * 1024
# Short queries recur, so they are cached. That saves 8% of a GET that has one.
_SHORT_QUERY = 256
# A body that is only passed on to a pod is never held whole, and so has no limit.
_PROXY_TARGET = re.compile(rb"/api/v1/namespaces/[^/?]+/(?:pods|services)/[^/?]+/proxy(?:[/?]|\Z)")


class ParsedRequest(Struct):
    """A request, or the error with which its bytes are refused."""

    request: HttpRequest | ApiError
    # Whether the connection stays open after the response.
    keep_alive: bool
    # The bytes drawn from the budget, which are given back once the request is answered.
    size: int = 0


class ParserListener(Protocol):
    """The connection, as its parser sees it."""

    def send_continue(self) -> None: ...

    def request_arrived(self, parsed: ParsedRequest) -> None: ...

    def regulate_reading(self) -> None: ...


class RequestParser:
    """The parser of one connection. httptools calls its `on_` methods."""

    def __init__(self, listener: ParserListener, limits: Limits, budget: Budget, connection: ConnectionInfo) -> None:
        self._listener, self._limits, self._budget, self._connection = listener, limits, budget, connection
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self.is_inside_request = False
        self._target = b""
        self._headers, self._is_http_1_1 = Headers(), True
        self._body = bytearray()
        self._fields: list[tuple[bytes, bytes]] = []
        self._known_fields: list[tuple[bytes, bytes]] | None = None
        self._has_progressed = self._keeps_alive = False
        self._head_size = self._unread_size = self._drawn = 0
        self._length = b""
        self._refusal: ApiError | None = None
        # The body that is arriving, if its request has been passed on already.
        self.body_stream: BodyStream | None = None

    def feed(self, data: memoryview) -> memoryview | None:
        """Returns what follows the last request that the connection will carry."""
        if self._parser is None:
            return data
        self._has_progressed = False
        try:
            self._parser.feed_data(data)
            if self.is_inside_request:
                self._count_unread(len(data))
        except httptools.HttpParserUpgrade as upgrade:
            return data[upgrade.args[0] :]
        except httptools.HttpParserError as error:
            cause, malformed = error.__context__, BadRequestError(f"malformed HTTP request: {error}")
            self._refuse_and_close(cause if isinstance(cause, ApiError) else malformed)
        except ApiError as error:
            self._refuse_and_close(error)
        return None

    def close(self) -> None:
        self._budget.left += self._drawn
        self._parser, self._drawn, self._fields, self._body = None, 0, [], bytearray()
        if self.body_stream:
            self.body_stream.drop()

    def on_message_begin(self) -> None:
        self.is_inside_request, self._refusal = True, None
        self._target, self._length, self._fields, self._unread_size = b"", b"", [], 0

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        # Content-Length varies, and would keep consecutive requests from sharing their `Headers`.
        if name == b"Content-Length":
            self._length = value
        else:
            self._fields.append((name, value))

    def on_headers_complete(self) -> None:
        # A trailer goes to the new list, and so does not pass for a header.
        fields, self._fields, self._has_progressed = self._fields, [], True
        # Reusing the previous request's `Headers` saves 16% of a GET.
        if fields != self._known_fields:
            self._known_fields, self._headers = fields, Headers(fields)
        headers = self._headers
        self._head_size = headers.size + len(self._target)
        if self._head_size > _ALWAYS_TAKEN_BYTES:
            self._check_head(self._head_size)
        self._is_http_1_1 = self._parser is not None and self._parser.get_http_version() != "1.0"
        if "transfer-encoding" in headers and [*map(str.lower, headers["transfer-encoding"])] != ["chunked"]:
            raise ApiError("unsupported transfer encoding", code=501)
        if self._is_http_1_1 and len(headers.get("host", ())) != 1:
            raise BadRequestError("malformed HTTP request: it needs exactly one Host header")
        is_proxied = b"/proxy" in self._target and _PROXY_TARGET.match(self._target)
        if "expect" in headers:
            if headers.first("expect").lower() != "100-continue":
                raise ApiError("the only expectation that can be met is 100-continue", code=417)
            if self._content_length() > self._limits.body_bytes and not is_proxied:
                raise too_large(f"limit is {self._limits.body_bytes}")
            self._listener.send_continue()
        if is_proxied and ((length := self._content_length()) or "transfer-encoding" in headers):
            self.body_stream = BodyStream(length or None, self._listener.regulate_reading)
            self._listener.request_arrived(self._parsed())

    def on_body(self, part: bytes) -> None:
        self._has_progressed = True
        if self.body_stream:
            self.body_stream.add(part)
            return
        # The rest of a refused body is read and dropped, so that its sender gets to see the answer.
        if self._refusal:
            return
        self._body += part
        size = self._head_size + len(self._body)
        if len(self._body) > self._limits.body_bytes:
            self._refusal = too_large(f"limit is {self._limits.body_bytes}")
        elif size > _ALWAYS_TAKEN_BYTES and not self._draw(size):
            self._refusal = _over_budget()
        if self._refusal:
            self._body.clear()
            self._draw(self._head_size)

    def on_message_complete(self) -> None:
        self.is_inside_request = False
        if self._parser is None:
            return
        if self.body_stream:
            self.body_stream.complete()
            self.body_stream = None
            if not self._keeps_alive:
                self.close()
            return
        parsed = self._parsed()
        if not parsed.keep_alive:
            self.close()
        self._listener.request_arrived(parsed)

    def _content_length(self) -> int:
        return int(self._length or self._headers.first("content-length") or 0)

    def _parsed(self) -> ParsedRequest:
        parser = self._parser
        assert parser
        self._keeps_alive = self._is_http_1_1 and parser.should_keep_alive() and not parser.should_upgrade()
        path, _, query = self._target.decode(errors="replace").partition("?")
        request = self._refusal or HttpRequest(
            parser.get_method().decode(),
            unquote(path),
            _parameters(query) if len(query) < _SHORT_QUERY else _parameters.__wrapped__(query),
            self._headers,
            bytes(self._body),
            self._connection,
            self._target,
            self.body_stream,
        )
        parsed, self._drawn = ParsedRequest(request, self._keeps_alive, self._drawn), 0
        self._body.clear()
        if self._head_size > _ALWAYS_TAKEN_BYTES:
            self._known_fields, self._headers = None, Headers()
        return parsed

    def _count_unread(self, size: int) -> None:
        """httptools gathers a header before it calls back, so an endless one shows only as bytes with no effect."""
        self._unread_size = 0 if self._has_progressed else self._unread_size + size
        if self._unread_size:
            self._check_head(self._unread_size + HEADER_OVERHEAD * len(self._fields))

    def _check_head(self, size: int) -> None:
        if size > self._limits.header_bytes:
            limit = self._limits.header_bytes
            raise ApiError(f"the request's headers are over the limit of {limit} bytes", code=431)
        if not self._draw(size + len(self._body)):
            raise _over_budget()

    def _draw(self, size: int) -> bool:
        """Sets this request's share of the budget for a request of this size. Returns whether there was room."""
        more = max(size - _ALWAYS_TAKEN_BYTES, 0) - self._drawn
        if more > self._budget.left:
            return False
        self._budget.left -= more
        self._drawn += more
        return True

    def _refuse_and_close(self, error: ApiError) -> None:
        if self._parser:
            self.close()
            self._listener.request_arrived(ParsedRequest(error, keep_alive=False))


@lru_cache(maxsize=256)
def _parameters(query: str) -> Mapping[str, list[str]]:
    return parse_qs(query, keep_blank_values=True)


def _over_budget() -> ApiError:
    return overloaded("too many large requests are arriving at once")
