"""HTTP to one API server: credentials, deadlines, retries and typed errors."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote as percent_encode
from urllib.parse import urlencode

import httpx2
import msgspec

from kubeling._apimachinery.errors import ApiError, KubelingError, TransportError, error_from_status
from kubeling._apimachinery.objects import NOTHING, Obj
from kubeling._client.connection import CarriedConnection, ClientConnection, DirectConnection, Head
from kubeling._client.credentials import ClientCredentials, Identity
from kubeling._client.errors import KubeconfigError
from kubeling._client.kubeconfig import RestConfig
from kubeling._client.transport import proxy_context, proxy_from_environment

JSON = "application/json"

_MOST_RETRIES = 10
_MOST_IDLE = 32
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')
_DROPPED = (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError)


class ClientRequest(NamedTuple):
    """One request to the API server."""

    method: str
    path: str
    query: Mapping[str, Any] = NOTHING
    body: Any = None
    content_type: str = JSON
    accept: str = JSON
    # Whether the server's warnings are dropped.
    quiet: bool = False


class Http:
    """An HTTP client for one API server. Each call has its own connection, so that watches cannot starve others."""

    def __init__(
        self,
        access: RestConfig,
        *,
        user_agent: str,
        timeout: float,
        warn: Callable[[str], object],
        one_at_a_time: bool,
        transport: httpx2.AsyncBaseTransport | None = None,
    ) -> None:
        self._server, self._address = access.server, access.server.server
        try:
            self._url = httpx2.URL(self._address)
            self._proxy = access.server.proxy_url or proxy_from_environment(self._url)
        except httpx2.InvalidURL as error:
            raise KubeconfigError(f"the kubeconfig's server is not a URL: {error}") from None
        self._credentials = ClientCredentials(access)
        self._user_agent, self._timeout, self._warn = user_agent, timeout, warn
        self._idle: list[tuple[ssl.SSLContext, ClientConnection]] = []
        self._closed, self._transport = False, transport
        # A watch takes no turn, since it would never give it back.
        self._turn = asyncio.Lock() if one_at_a_time else contextlib.nullcontext()

    async def read(self, request: ClientRequest) -> bytes:
        async with self._turn, self._open(request) as (connection, deadline):
            with self._failures():
                async with asyncio.timeout_at(deadline):
                    return await _body(connection)

    async def json(self, request: ClientRequest) -> Obj:
        return self.decode(await self.read(request))

    async def lines(self, request: ClientRequest, seconds: float) -> AsyncGenerator[list[bytes], None]:
        """The whole lines of each chunk, for at most so long."""
        async with self._open(request) as (connection, deadline):
            rest = b""
            while True:
                with self._failures():
                    async with asyncio.timeout_at(deadline + seconds):
                        chunk = await connection.next_chunk()
                if not chunk:
                    return
                *whole, rest = (rest + chunk).split(b"\n")
                if whole:
                    yield whole

    def decode(self, body: bytes) -> Obj:
        try:
            return msgspec.json.decode(body, type=Obj)
        except msgspec.DecodeError:
            raise TransportError(f"{self._address} did not answer in JSON: is it a Kubernetes API server?") from None

    async def close(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop()[1].close()

    @contextlib.asynccontextmanager
    async def _open(self, request: ClientRequest) -> AsyncIterator[tuple[ClientConnection, float]]:
        """A connection with a successful answer whose body is still to be read, and the call's deadline."""
        loop, identity = asyncio.get_running_loop(), await self._credentials.current()
        deadline, may_renew = loop.time() + self._timeout, True
        for attempt in itertools.count():
            async with self._connection(identity.tls) as connection:
                with self._failures():
                    async with asyncio.timeout_at(deadline):
                        head = await self._send(connection, request, identity)
                        body = b"" if head.status < 300 else await _body(connection)
                for text in _WARNING.findall("" if request.quiet else head.header(b"warning")):
                    self._warn(re.sub(r"\\(.)", r"\1", text))
                if head.status < 300:
                    yield connection, deadline
                    return
            pause = _retry_after(head)
            if head.status == 401 and may_renew and self._credentials.reject(identity):
                identity, may_renew = await self._credentials.current(), False
                deadline = loop.time() + self._timeout
            elif pause is not None and attempt < _MOST_RETRIES and loop.time() + pause < deadline:
                await asyncio.sleep(pause)
            else:
                raise _refusal(head.status, body)

    async def _send(self, connection: ClientConnection, request: ClientRequest, who: Identity) -> Head:
        headers = [(b"Accept", request.accept.encode()), (b"User-Agent", self._user_agent.encode()), *who.headers]
        content = b""
        if request.body is not None:
            content = _encode(request.body)
            headers.append((b"Content-Type", request.content_type.encode()))
        query = urlencode({key: value for key, value in request.query.items() if value not in ("", None)})
        target = percent_encode(request.path, safe="/%:@") + (f"?{query}" if query else "")
        if request.method == "GET":
            # The server may close an idle connection just as we use it. Only a read is safe to repeat.
            with contextlib.suppress(*_DROPPED):
                return await connection.send(request.method, target, headers, content)
        return await connection.send(request.method, target, headers, content)

    @contextlib.asynccontextmanager
    async def _connection(self, tls: ssl.SSLContext) -> AsyncIterator[ClientConnection]:
        if self._closed:
            raise KubelingError("the client is closed")
        while self._idle and self._idle[-1][0] is not tls:
            await self._idle.pop()[1].close()
        connection = self._idle.pop()[1] if self._idle else self._new_connection(tls)
        try:
            yield connection
        finally:
            await connection.finish()
            if self._closed or len(self._idle) >= _MOST_IDLE:
                await connection.close()
            else:
                self._idle.append((tls, connection))

    def _new_connection(self, tls: ssl.SSLContext) -> ClientConnection:
        name = self._server.tls_server_name
        if self._transport:
            return CarriedConnection(self._transport, self._address, name)
        if not self._proxy:
            return DirectConnection(self._url, tls, name)
        try:
            url = httpx2.URL(self._proxy)
            proxy = httpx2.Proxy(url, ssl_context=proxy_context(self._server) if url.scheme == "https" else None)
        except (ValueError, httpx2.InvalidURL):
            raise KubeconfigError("the proxy must be an http, https or socks5 URL") from None
        return CarriedConnection(httpx2.AsyncHTTPTransport(tls, proxy=proxy), self._address, name)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise TransportError(f"{self._address} did not answer within {self._timeout:g} s") from None
        except (httpx2.RequestError, OSError) as error:
            cause = str(error) or "the connection was lost"
            raise TransportError(f"cannot reach {self._address}: {cause}") from error


def _encode(body: Any) -> bytes:
    try:
        text = msgspec.json.encode(body)
    except (TypeError, ValueError) as error:
        raise KubelingError(f"the object cannot be written as JSON: {error}") from None
    # An apply is parsed as YAML, which refuses or folds these characters unless they are escaped.
    if text.isascii() and b"\x7f" not in text:
        return text
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda m: f"\\u{ord(m[0]):04x}", text.decode()).encode()


async def _body(connection: ClientConnection) -> bytes:
    chunks = []
    while chunk := await connection.next_chunk():
        chunks.append(chunk)
    return b"".join(chunks)


def _retry_after(head: Head) -> int | None:
    seconds = head.header(b"retry-after")
    return int(seconds) if seconds.isdecimal() and (head.status == 429 or head.status >= 500) else None


def _refusal(code: int, body: bytes) -> ApiError:
    with contextlib.suppress(msgspec.DecodeError):
        status = msgspec.json.decode(body)
        if isinstance(status, dict) and status.get("kind") == "Status":
            return error_from_status(status, code)
    text = body[:200].decode(errors="replace").strip()
    return error_from_status({"message": f"the server answered {code}" + (f": {text}" if text else "")}, code)
