"""HTTP to one API server: credentials, deadlines, retries and typed errors."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

import httpx2
import msgspec

from kubeling._apimachinery.errors import ApiError, KubelingError, TransportError, error_from_status
from kubeling._apimachinery.objects import NOTHING, Obj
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
            self._proxy = access.server.proxy_url or proxy_from_environment(httpx2.URL(self._address))
        except httpx2.InvalidURL as error:
            raise KubeconfigError(f"the kubeconfig's server is not a URL: {error}") from None
        self._extensions = {"sni_hostname": access.server.tls_server_name or None}
        self._credentials = ClientCredentials(access)
        self._user_agent, self._timeout, self._warn = user_agent, timeout, warn
        # One-connection pools on a stack: a shared pool scans all its connections twice for every request.
        self._idle: list[tuple[ssl.SSLContext, httpx2.AsyncBaseTransport]] = []
        self._closed, self._transport = False, transport
        # A watch takes no turn, since it would never give it back.
        self._turn = asyncio.Lock() if one_at_a_time else contextlib.nullcontext()

    async def read(self, request: ClientRequest) -> bytes:
        async with self._turn, self._open(request) as (response, deadline):
            with self._failures():
                async with asyncio.timeout_at(deadline):
                    return await response.aread()

    async def json(self, request: ClientRequest) -> Obj:
        return self.decode(await self.read(request))

    async def lines(self, request: ClientRequest, seconds: float) -> AsyncGenerator[list[bytes], None]:
        """The whole lines of each chunk, for at most so long."""
        async with self._open(request) as (response, deadline):
            chunks, rest = response.aiter_bytes(), b""
            while True:
                with self._failures():
                    async with asyncio.timeout_at(deadline + seconds):
                        chunk = await anext(chunks, None)
                if chunk is None:
                    return
                # Not `aiter_lines`, which also splits at U+0085: the server sends that raw, inside strings.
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
            await self._idle.pop()[1].aclose()

    @contextlib.asynccontextmanager
    async def _open(self, request: ClientRequest) -> AsyncIterator[tuple[httpx2.Response, float]]:
        """A successful response whose body is still to be read, and the call's deadline."""
        loop, identity = asyncio.get_running_loop(), await self._credentials.current()
        deadline, may_renew = loop.time() + self._timeout, True
        for attempt in itertools.count():
            async with self._connection(identity.tls) as connection:
                with self._failures():
                    async with asyncio.timeout_at(deadline):
                        response = await self._send(connection, request, identity)
                        body = b"" if response.is_success else await response.aread()
                for text in _WARNING.findall("" if request.quiet else response.headers.get("Warning", "")):
                    self._warn(re.sub(r"\\(.)", r"\1", text))
                if response.is_success:
                    try:
                        yield response, deadline
                    finally:
                        await response.aclose()
                    return
            pause = _retry_after(response)
            if response.status_code == 401 and may_renew and self._credentials.reject(identity):
                identity, may_renew = await self._credentials.current(), False
                deadline = loop.time() + self._timeout
            elif pause is not None and attempt < _MOST_RETRIES and loop.time() + pause < deadline:
                await asyncio.sleep(pause)
            else:
                raise _refusal(response.status_code, body)

    async def _send(
        self, connection: httpx2.AsyncBaseTransport, request: ClientRequest, who: Identity
    ) -> httpx2.Response:
        headers = [(b"Accept", request.accept.encode()), (b"User-Agent", self._user_agent.encode()), *who.headers]
        content = None
        if request.body is not None:
            content = _encode(request.body)
            headers.append((b"Content-Type", request.content_type.encode()))
        query = urlencode({key: value for key, value in request.query.items() if value not in ("", None)})
        url = self._address + request.path + (f"?{query}" if query else "")
        message = httpx2.Request(request.method, url, headers=headers, content=content, extensions=self._extensions)
        if request.method == "GET":
            # The server may close an idle connection just as we use it. Only a read is safe to repeat.
            with contextlib.suppress(*_DROPPED):
                return await connection.handle_async_request(message)
        return await connection.handle_async_request(message)

    @contextlib.asynccontextmanager
    async def _connection(self, tls: ssl.SSLContext) -> AsyncIterator[httpx2.AsyncBaseTransport]:
        if self._closed:
            raise KubelingError("the client is closed")
        while self._idle and self._idle[-1][0] is not tls:
            await self._idle.pop()[1].aclose()
        connection = self._idle.pop()[1] if self._idle else self._transport or self._new_connection(tls)
        try:
            yield connection
        finally:
            if self._closed or len(self._idle) >= _MOST_IDLE:
                await connection.aclose()
            else:
                self._idle.append((tls, connection))

    def _new_connection(self, tls: ssl.SSLContext) -> httpx2.AsyncBaseTransport:
        if not self._proxy:
            return httpx2.AsyncHTTPTransport(tls)
        try:
            url = httpx2.URL(self._proxy)
            proxy = httpx2.Proxy(url, ssl_context=proxy_context(self._server) if url.scheme == "https" else None)
        except (ValueError, httpx2.InvalidURL):
            raise KubeconfigError("the proxy must be an http, https or socks5 URL") from None
        return httpx2.AsyncHTTPTransport(tls, proxy=proxy)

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


def _retry_after(response: httpx2.Response) -> int | None:
    seconds = response.headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() and (response.status_code == 429 or response.is_server_error) else None


def _refusal(code: int, body: bytes) -> ApiError:
    with contextlib.suppress(msgspec.DecodeError):
        status = msgspec.json.decode(body)
        if isinstance(status, dict) and status.get("kind") == "Status":
            return error_from_status(status, code)
    text = body[:200].decode(errors="replace").strip()
    return error_from_status({"message": f"the server answered {code}" + (f": {text}" if text else "")}, code)
