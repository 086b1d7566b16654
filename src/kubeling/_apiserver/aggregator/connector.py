"""Connects to the Service of an APIService, over TLS and as the front proxy."""

from __future__ import annotations

import asyncio
import ssl
import tempfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from socket import gaierror
from urllib.parse import SplitResult, urlsplit

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.service_resolver import ServiceResolver, loopback_name_of
from kubeling._apiserver.streaming.pod_socket import PodSocket, dial_failure
from kubeling._apiserver.streaming.reverse_proxy import failure_cause
from kubeling._apiserver.webhook_client import new_tls_context, verification_failure
from kubeling._helpers.apiservice import IGNORE, service_option

_DIAL_SECONDS = 30


class Connector:
    """The way to one Service: its mapped URL, its ExternalName if that is loopback, or else its real pods."""

    def __init__(
        self, spec: Obj, services: ServiceResolver, lister: StoreLister, client_pem: Callable[[], str]
    ) -> None:
        self.spec, self._service = spec, spec["service"]
        self._services, self._lister, self._client_pem = services, lister, client_pem
        self._server_name = f"{self._service['name']}.{self._service['namespace']}.svc"

    @property
    def url(self) -> SplitResult:
        """Its path, which only a mapping can have, comes before that of each request."""
        return urlsplit(self._direct_url().rstrip("/") or f"https://{self._server_name}:{self._service['port']}")

    async def connect(self, *, verifies: bool = True) -> PodSocket:
        """Raises `ConnectionError`, in Go's words, or `BundleError`."""
        url, is_verified = self.url, verifies and not self.spec.get("insecureSkipTLSVerify")
        bundle = self.spec.get("caBundle", "") if is_verified else None
        tls = _tls_context(bundle, self._client_pem()) if url.scheme == "https" else None
        try:
            async with asyncio.timeout(_DIAL_SECONDS):
                socket = PodSocket(await self._dial(url))
        except TimeoutError as error:
            raise ConnectionError(dial_failure(url.netloc, error)) from None
        try:
            if tls:
                await socket.start_tls(tls, self._server_name)
        except BaseException as error:
            socket.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise ConnectionError(verification_failure(error)) from None
            if isinstance(error, OSError | ValueError):
                raise ConnectionError(failure_cause(error)) from None
            raise
        return socket

    def _direct_url(self) -> str:
        host = loopback_name_of(self._service, self._lister)
        return self._services.resolve(self._service) or (host and f"https://{host}:{self._service['port']}")

    async def _dial(self, url: SplitResult) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        namespace, name, dial = self._service["namespace"], self._service["name"], self._services.dial
        if self._direct_url():
            try:
                return await asyncio.open_connection(url.hostname, url.port or (443 if url.scheme == "https" else 80))
            except (gaierror, UnicodeError):
                raise ConnectionError(f"dial tcp: lookup {url.hostname}: no such host") from None
            except OSError as error:
                # Where a name has several addresses, the error is a summary with no number.
                cause = error if error.errno else OSError("connection refused")
                raise ConnectionError(dial_failure(url.netloc, cause)) from None
        if dial is None:
            option = service_option(f"{namespace}/{name}", "URL", from_python=self._services.from_python)
            advice = f"map it with {option}, or pass over it with {IGNORE!r} in place of the URL"
            raise ConnectionError(f"the address of service {quote(name)} is not dialled ({advice})")
        try:
            return await asyncio.open_connection(sock=await dial(namespace, name, self._service["port"]))
        except (OSError, KubelingError) as error:
            raise ConnectionError(str(error)) from None


@lru_cache(maxsize=32)
def _tls_context(bundle: str | None, client_pem: str) -> ssl.SSLContext:
    """With None for a bundle, the server is not verified."""
    context = new_tls_context(bundle)
    if bundle is None:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    # The ssl module reads a key only from a file. The folder is private to this user.
    with tempfile.TemporaryDirectory(prefix="kubeling-") as folder:
        (path := Path(folder, "client.pem")).write_text(client_pem)
        context.load_cert_chain(path)
    return context
