"""Requests that the control plane itself makes to an extension server. They take the proxy's way, as a client's do."""

from __future__ import annotations

from collections.abc import AsyncIterator

import httpx2

from kubeling._apimachinery.identity import User
from kubeling._apimachinery.text import printable
from kubeling._apiserver.aggregator.connector import Connector
from kubeling._apiserver.aggregator.proxy import forward, hang_up
from kubeling._apiserver.http.messages import ConnectionInfo, Headers, HttpRequest, HttpResponse
from kubeling._client.kubeconfig import AuthInfo, RestConfig, Server
from kubeling._client.remote import RemoteApi
from kubeling._util.log import log

_MAX_ANSWER_BYTES = 256 * 2**20


def extension_api(connector: Connector, user: User, user_agent: str, timeout: float) -> RemoteApi:
    """It holds no connection between its calls, and so needs no closing."""
    # The scheme keeps the client from preparing TLS, which is the connector's job.
    config = RestConfig(Server(server=f"http://{connector.url.netloc}"), AuthInfo(), "")
    transport = _ProxyTransport(connector, user)
    return RemoteApi(config, user_agent=user_agent, timeout=timeout, warn=_log_warning, transport=transport)


def _log_warning(text: str) -> None:
    log.debug("%s", printable(text))


class _ProxyTransport(httpx2.AsyncBaseTransport):
    """An httpx transport that hands each request to the proxy."""

    def __init__(self, connector: Connector, user: User) -> None:
        self._connector, self._user = connector, user

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, connection = request.url, ConnectionInfo(address="127.0.0.1")
        headers = Headers(request.headers.raw)
        own = HttpRequest(request.method, url.path, {}, headers, request.content, connection, url.raw_path)
        response = await forward(self._connector, own, self._user)
        fields = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in response.headers]
        body = _ResponseBody(own, response, is_bounded="watch" not in url.params)
        return httpx2.Response(response.code, headers=fields, stream=body)


class _ResponseBody(httpx2.AsyncByteStream):
    """The body of a proxied response, as httpx reads one."""

    def __init__(self, request: HttpRequest, response: HttpResponse, *, is_bounded: bool) -> None:
        self._request, self._response, self._is_bounded = request, response, is_bounded

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._response.stream is None:
            yield self._response.body
            return
        size = 0
        async for chunk in self._response.stream:
            if self._is_bounded and (size := size + len(chunk)) > _MAX_ANSWER_BYTES:
                hang_up(self._request)
                raise ConnectionError(f"the answer is longer than {_MAX_ANSWER_BYTES} bytes")
            yield chunk

    async def aclose(self) -> None:
        hang_up(self._request)
