"""Turns a kubeconfig's user into headers and a TLS context, and keeps them fresh."""

from __future__ import annotations

import asyncio
import base64
import math
import ssl
import time
from typing import NamedTuple
from urllib.parse import quote as percent_encode

from kubeling._apimachinery.text import quote
from kubeling._client.errors import KubeconfigError
from kubeling._client.exec_plugin import run_plugin
from kubeling._client.kubeconfig import AuthInfo, AuthProvider, RestConfig, data_or_file
from kubeling._client.oidc import id_token
from kubeling._client.transport import server_context

_TOKEN_FILE_SECONDS = 60


class Identity(NamedTuple):
    """The headers and TLS context that authenticate a request, and when they expire."""

    headers: list[tuple[bytes, bytes]]
    tls: ssl.SSLContext
    expires: float


class ClientCredentials:
    """The source of a kubeconfig user's identity, which renews it on expiry and after a 401."""

    def __init__(self, access: RestConfig) -> None:
        self._server, self._user, self._origin = access.server, access.user, access.origin
        self._last_token = access.user.token
        self._identity: Identity | None = None
        self._tls: tuple[tuple[bytes, bytes], ssl.SSLContext] | None = None
        self._renewing = asyncio.Lock()

    async def current(self) -> Identity:
        async with self._renewing:
            if not self._identity or self._identity.expires <= time.time():
                self._identity = await self._obtain()
            return self._identity

    def reject(self, identity: Identity) -> bool:
        """Notes that the server refused this identity. True if asking again may give a better one."""
        if self._identity is identity:
            self._identity = None
        return bool(self._user.exec or self._user.token_file)

    async def _obtain(self) -> Identity:
        user, expires = self._user, math.inf
        if not self._server.uses_tls:
            # As with kubectl, secrets never travel in the clear.
            return Identity(_headers(user, ""), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), expires)
        token = user.token
        certificate = data_or_file(user.client_certificate_data, user.client_certificate)
        key = data_or_file(user.client_key_data, user.client_key) if certificate else b""
        if user.token_file:
            token, expires = self._read_token_file(), time.time() + _TOKEN_FILE_SECONDS
        elif user.exec and not (token or certificate or user.username):
            issued, expires = await run_plugin(user.exec, self._server)
            token = issued.token
            certificate, key = issued.client_certificate_data.encode(), issued.client_key_data.encode()
        elif user.auth_provider and not (token or user.username):
            token, expires = await self._ask_provider(user.auth_provider)
        if (user.client_key or user.client_key_data) and not (certificate or token or user.username):
            raise KubeconfigError("the kubeconfig's client key is not usable without a client certificate")
        if not self._tls or self._tls[0] != (certificate, key):
            self._tls = (certificate, key), server_context(self._server, certificate, key)
        authorization = f"Bearer {token.strip()}" if token else ""
        if user.username and not token:
            authorization = "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        return Identity(_headers(user, authorization), self._tls[1], expires)

    def _read_token_file(self) -> str:
        """While the file is missing or empty, the last token stands, which at first is the kubeconfig's own."""
        try:
            token = data_or_file(b"", self._user.token_file).decode(errors="replace").strip()
        except KubeconfigError:
            if not self._last_token:
                raise
        else:
            self._last_token = token or self._last_token
        if not self._last_token:
            raise KubeconfigError(f"the token file {self._user.token_file} is empty")
        return self._last_token

    async def _ask_provider(self, provider: AuthProvider) -> tuple[str, float]:
        if provider.name != "oidc" or not self._origin:
            raise KubeconfigError(
                f"the auth-provider {quote(provider.name)} is not supported: only exec plugins and oidc are"
            )
        # A thread outlives a cancelled call, so tokens that the issuer has rotated are always saved.
        return await asyncio.to_thread(id_token, provider.config, self._origin)


def _headers(user: AuthInfo, authorization: str) -> list[tuple[bytes, bytes]]:
    headers = [("Authorization", authorization), ("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{percent_encode(key, safe='')}", value) for value in values]
    for name, value in headers:
        # The HTTP library would refuse it too, but with the secret in its message.
        if not value.isprintable():
            raise KubeconfigError(f"the kubeconfig's value for the {name} header has a control character in it")
    return [(name.encode(), value.strip().encode()) for name, value in headers if value]
