"""Passes one HTTP request on to a backend, and its response back, in pieces (`proxy.UpgradeAwareHandler`)."""

from __future__ import annotations

import asyncio
import contextlib
import ssl
import string
from collections.abc import AsyncGenerator, Iterable, Sequence
from urllib.parse import quote_from_bytes

import h11

from kubeling._apimachinery.errors import ApiError, BadRequestError, unavailable
from kubeling._apiserver.authentication import BEARER_PROTOCOL
from kubeling._apiserver.http.body_stream import BodyStream
from kubeling._apiserver.http.limits import LIMITS
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse, Tunnel
from kubeling._apiserver.streaming.link_rewriting import HTML_ENCODINGS, LinkRewriter, rewritten_html
from kubeling._apiserver.streaming.pod_socket import PodSocket

_HOP_BY_HOP = frozenset(
    ("connection", "proxy-connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer")
) | {"transfer-encoding", "upgrade"}
# The client's credentials are for the API server alone, and the rest of these are set anew.
_NOT_FORWARDED = {"authorization", "content-length", "expect", "host", "x-forwarded-for", "x-forwarded-uri"}
_NOT_FORWARDED_PREFIXES = ("impersonate-", "x-remote-")
# A pod must not open the API server's origin to other sites.
_CORS = {f"access-control-allow-{what}" for what in ("credentials", "headers", "methods", "origin")}

_Fields = list[tuple[str, str]]


def unreachable(request: HttpRequest, cause: str) -> ApiError:
    if request.is_upgrade:
        return ApiError(f"error dialing backend: {cause}")
    return unavailable(f"error trying to reach service: {cause}")


async def pass_on(
    request: HttpRequest,
    socket: PodSocket,
    path: str,
    query: str,
    links: LinkRewriter,
    *,
    uses_tls: bool,
    added: Sequence[tuple[str, str]] = (),
) -> HttpResponse:
    """The socket is closed when the response has been sent, or else with the client's connection.

    The `added` headers take the place of any of their names that the client sent.
    """
    exchange = _Exchange(request, socket)
    try:
        if uses_tls:
            await socket.start_tls()
        replaced = {name.lower() for name, _ in added}
        kept = [field for field in _forwarded_headers(request, links.prefix + path) if field[0].lower() not in replaced]
        head = await exchange.begin(path + query, [*added, *kept])
        if request.is_upgrade and head.status_code < 400 and head.status_code != 101:
            raise ApiError(f"invalid upgrade response: status code {head.status_code}")
    except BaseException as error:
        exchange.close()
        if isinstance(error, h11.LocalProtocolError):
            raise BadRequestError("malformed HTTP request: its URL or a header cannot be passed on") from None
        if isinstance(error, OSError | h11.RemoteProtocolError):
            raise unreachable(request, failure_cause(error)) from None
        raise
    fields = [(_canonical(name.decode()), value.decode(errors="surrogateescape")) for name, value in head.headers]
    if head.status_code == 101:
        return HttpResponse(101, headers=fields, upgrade=exchange.tunnel)
    response = _relayed(head.status_code, fields, exchange.body(), links)
    if request.method == "HEAD" or head.status_code in (204, 304):
        exchange.close()
        response.stream = None
    return response


class _Exchange:
    """One request and its response, on a connection of their own. The body is sent while the response is read."""

    def __init__(self, request: HttpRequest, socket: PodSocket) -> None:
        self._request, self._socket = request, socket
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=LIMITS.header_bytes)
        self._upload: asyncio.Task[None] | None = None
        request.connection.on_lost = self.close
        if request.connection.is_lost:
            self.close()

    async def begin(self, target: str, fields: _Fields) -> h11.Response | h11.InformationalResponse:
        headers = [(name.encode(), value.encode()) for name, value in fields]
        await self._send(h11.Request(method=self._request.method, target=_encoded(target), headers=headers))
        self._upload = asyncio.create_task(self._send_body())
        while True:
            event = await self._next_event()
            if isinstance(event, h11.Response | h11.InformationalResponse):
                if event.status_code >= 200 or event.status_code == 101:
                    return event
            else:
                raise ConnectionResetError

    async def body(self) -> AsyncGenerator[bytes, None]:
        try:
            while isinstance(event := await self._next_event(), h11.Data):
                yield bytes(event.data)
        except (OSError, h11.RemoteProtocolError):
            raise ConnectionAbortedError("the pod's response was cut short") from None
        finally:
            self.close()

    async def tunnel(self, client: Tunnel) -> None:
        # What the client sent before it left is still passed on.
        self._request.connection.on_lost = None
        with contextlib.closing(self):
            await client.send(self._http.trailing_data[0])
            await self._socket.relay(client, until=None)

    def close(self) -> None:
        self._request.connection.on_lost = None
        self._socket.close()
        if self._upload:
            self._upload.cancel()

    async def _send_body(self) -> None:
        """A pod may answer and hang up without reading it all, so a failed write is left for the reader to find."""
        stream = self._request.body_stream
        with contextlib.suppress(OSError, h11.LocalProtocolError):
            if self._request.body:
                await self._send(h11.Data(self._request.body))
            while stream and (data := await self._read_body(stream)):
                await self._send(h11.Data(data))
            await self._send(h11.EndOfMessage())

    async def _read_body(self, stream: BodyStream) -> bytes:
        try:
            return await stream.read()
        except ConnectionError:
            self._socket.close()
            raise

    async def _send(self, event: h11.Event) -> None:
        if data := self._http.send(event):
            await self._socket.send(data)

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._socket.receive())
        return event


def _forwarded_headers(request: HttpRequest, uri: str) -> _Fields:
    headers, stream = request.headers, request.body_stream
    dropped = _hop_by_hop(headers.get("connection", ())) | _NOT_FORWARDED
    kept = {key: values for key, values in headers.items() if key not in dropped}
    if protocols := headers.listed("sec-websocket-protocol"):
        others = ", ".join(protocol for protocol in protocols if not protocol.startswith(BEARER_PROTOCOL))
        kept["sec-websocket-protocol"] = [others] if others else []
    kept["x-forwarded-for"] = [", ".join([*headers.get("x-forwarded-for", ()), request.connection.address])]
    if request.is_upgrade:
        kept |= {"connection": ["Upgrade"], "upgrade": headers["upgrade"]}
    else:
        kept["x-forwarded-uri"] = [uri]
    if stream and stream.length is None:
        kept["transfer-encoding"] = ["chunked"]
    elif stream or request.body or request.method in ("POST", "PUT", "PATCH"):
        kept["content-length"] = [str(stream.length if stream else len(request.body))]
    names = sorted(name for name in kept if not name.startswith(_NOT_FORWARDED_PREFIXES))
    return [("Host", headers.first("host")), *((_canonical(name), value) for name in names for value in kept[name])]


def _relayed(code: int, fields: _Fields, body: AsyncGenerator[bytes, None], links: LinkRewriter) -> HttpResponse:
    values = dict(fields)
    dropped = _hop_by_hop(value for name, value in fields if name == "Connection") | _CORS
    is_html = values.get("Content-Type", "").partition(";")[0].strip() == "text/html"
    encoding = values.get("Content-Encoding", "")
    # A part of a page cannot be rewritten, since the other parts would no longer fit it.
    if is_rewritten := is_html and "Location" not in values and encoding in HTML_ENCODINGS and code != 206:
        body = rewritten_html(body, encoding, links)
    if is_rewritten or "Transfer-Encoding" in values:
        dropped.add("content-length")
    kept = [(name, value) for name, value in fields if name.lower() not in dropped]
    headers = [(name, links.rewrite(value) if name == "Location" else value) for name, value in kept]
    return HttpResponse(code, headers=headers, stream=body, is_endless=False, is_relayed=True)


def _hop_by_hop(connection: Iterable[str]) -> set[str]:
    return {*_HOP_BY_HOP, *(name.strip().lower() for value in connection for name in value.split(","))}


def _canonical(name: str) -> str:
    return "-".join(map(str.capitalize, name.split("-")))


def _encoded(target: str) -> bytes:
    """Some clients send a query's bytes beyond ASCII as they are, which h11 would refuse."""
    return quote_from_bytes(target.encode(errors="surrogateescape"), string.punctuation).encode()


def failure_cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLError):
        is_plain = error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
        return "tls: first record does not look like a TLS handshake" if is_plain else f"tls: {error.reason}"
    if isinstance(error, h11.RemoteProtocolError) and "ConnectionClosed" not in str(error):
        return "net/http: HTTP/1.x transport connection broken: malformed HTTP response"
    return "EOF"
