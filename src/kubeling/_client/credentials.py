"""Turns a kubeconfig's user into headers and a TLS context, and keeps them fresh."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import math
import os
import ssl
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote as percent_encode

import msgspec

from kubeling._client.errors import KubeconfigError
from kubeling._client.kubeconfig import Access, Plugin, Server, User
from kubeling._core.objects import Obj, without_empty
from kubeling._core.times import parse_time

_PLUGIN_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_PLUGIN_SECONDS = 300  # Long enough for a person to sign in.
_TOKEN_FILE_SECONDS = 60


class Identity(NamedTuple):
    headers: list[tuple[bytes, bytes]]
    tls: ssl.SSLContext
    expires: float


class _Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: str | None = None


class _PluginOutput(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Issued


class Credentials:
    def __init__(self, access: Access) -> None:
        self._server, self._user = access.server, access.user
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
        if self._server.server.startswith("http://"):
            # As with kubectl, secrets never travel in the clear.
            return Identity(_headers(user, ""), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), expires)
        token = user.token
        certificate = _content(user.client_certificate_data, user.client_certificate)
        key = _content(user.client_key_data, user.client_key)
        if user.token_file:
            token, expires = _content(b"", user.token_file).decode(errors="replace"), time.time() + _TOKEN_FILE_SECONDS
        elif user.exec and not (token or certificate or user.username):
            issued, expires = await _run_plugin(user.exec, self._server)
            token, certificate, key = (
                issued.token,
                issued.client_certificate_data.encode(),
                issued.client_key_data.encode(),
            )
        if not self._tls or self._tls[0] != (certificate, key):
            self._tls = (certificate, key), _tls_context(self._server, certificate, key)
        authorization = f"Bearer {token.strip()}" if token else ""
        if user.username and not token:
            authorization = "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        return Identity(_headers(user, authorization), self._tls[1], expires)


def _headers(user: User, authorization: str) -> list[tuple[bytes, bytes]]:
    headers = [("Authorization", authorization), ("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{percent_encode(key, safe='')}", value) for value in values]
    for name, value in headers:
        # The HTTP library would refuse it too, but with the secret in its message.
        if not value.isprintable():
            raise KubeconfigError(f"the kubeconfig's value for the {name} header has a control character in it")
    return [(name.encode(), value.strip().encode()) for name, value in headers if value]


def _content(data: bytes, path: str) -> bytes:
    try:
        return data or (Path(path).read_bytes() if path else b"")
    except OSError as error:
        raise KubeconfigError(f"cannot read {path}, which the kubeconfig names: {error.strerror}") from None


def _tls_context(server: Server, certificate: bytes, key: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    authority = _content(server.certificate_authority_data, server.certificate_authority)
    if server.insecure_skip_tls_verify and authority:
        raise KubeconfigError("the kubeconfig gives both a certificate authority and insecure-skip-tls-verify")
    try:
        if server.insecure_skip_tls_verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif authority:
            context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        else:
            context.load_default_certs()
        if certificate or key:
            # The ssl module reads a key only from a file. The folder is private to this user.
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "client.pem")).write_bytes(certificate + b"\n" + key)
                context.load_cert_chain(path, password="")
    except (ssl.SSLError, ValueError) as error:
        raise KubeconfigError(f"a certificate or key in the kubeconfig is not usable: {error}") from None
    return context


async def _run_plugin(plugin: Plugin, server: Server) -> tuple[_Issued, float]:
    name = f"the credential plugin {plugin.command}"
    if plugin.api_version not in _PLUGIN_VERSIONS:
        raise KubeconfigError(f"{name} must have the apiVersion {' or '.join(_PLUGIN_VERSIONS)}")
    interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not interactive:
        raise KubeconfigError(f"{name} needs a terminal, and standard input is not one")
    spec = {"interactive": interactive, **({"cluster": _cluster_info(server)} if plugin.provide_cluster_info else {})}
    request = msgspec.json.encode({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec})
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            env={
                **os.environ,
                **{each.name: each.value for each in plugin.env},
                "KUBERNETES_EXEC_INFO": request.decode(),
            },
        )
    except OSError as error:
        raise KubeconfigError(f"cannot run {name}: {error.strerror}\n{plugin.install_hint}".strip()) from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), _PLUGIN_SECONDS)
    except TimeoutError:
        raise KubeconfigError(f"{name} gave no answer in {_PLUGIN_SECONDS} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        raise KubeconfigError(f"{name} failed with exit status {process.returncode}")
    try:
        answer = msgspec.json.decode(output, type=_PluginOutput)
        issued = answer.status
        expires = parse_time(issued.expiration_timestamp).timestamp() if issued.expiration_timestamp else math.inf
    except (msgspec.DecodeError, ValueError) as error:
        raise KubeconfigError(f"{name} did not print an ExecCredential: {error}") from None
    if answer.api_version != plugin.api_version or not (issued.token or issued.client_key_data):
        raise KubeconfigError(f"{name} printed no token or key of version {plugin.api_version}")
    return issued, expires


def _cluster_info(server: Server) -> Obj:
    authority = _content(server.certificate_authority_data, server.certificate_authority)
    extensions = {each.get("name"): each.get("extension") for each in server.extensions}
    fields = {
        "server": server.server,
        "tls-server-name": server.tls_server_name,
        "insecure-skip-tls-verify": server.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": server.proxy_url,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return without_empty(**fields)
