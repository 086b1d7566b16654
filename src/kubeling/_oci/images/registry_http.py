"""HTTP to one repository of a registry: which hosts may be reached and how, redirects, and authentication."""

from __future__ import annotations

import base64
import contextlib
import os
import re
import ssl
import threading
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from urllib.request import parse_http_list, parse_keqv_list

import httpx2
import msgspec

from kubeling._apimachinery.text import printable, quote
from kubeling._client.transport import is_loopback, proxy_from_environment
from kubeling._helpers.image_reference import DEFAULT_REGISTRY, ImageReference
from kubeling._oci.images.blobs import read_document
from kubeling._oci.images.credentials import RegistryLogin
from kubeling._oci.images.errors import ImageError

_HUB = "registry-1.docker.io"
_MAX_REDIRECTS = 10
_TIMEOUTS = {"connect": 30, "read": 60, "write": 60, "pool": 60}
# Digests are of the bytes as stored.
_HEADERS = {"User-Agent": "kubeling", "Accept-Encoding": "identity"}
_DENIED = "pull access denied, repository does not exist or may require authorization"


class _TokenAnswer(msgspec.Struct):
    """What a token service answers. Docker's specification has the first field, and OAuth the second."""

    token: str | None = None
    access_token: str | None = None


class RegistryHttp:
    """Requests to one repository, with one login or none, from any thread.

    It uses transports and not a client, which would log the signed URLs that registries redirect to.
    """

    def __init__(self, image: ImageReference, login: RegistryLogin | None) -> None:
        host = _HUB if image.registry == DEFAULT_REGISTRY else image.registry
        try:
            self._base = httpx2.URL(f"https://{host}/v2/{image.repository}/")
        except httpx2.InvalidURL as error:
            raise ImageError(f"invalid registry {quote(host)}: {error}") from None
        self._scope, self._login = f"repository:{image.repository}:pull", login
        self._authorization = ""
        self._transports: dict[tuple[bool, str | None], httpx2.HTTPTransport] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()

    @contextlib.contextmanager
    def request(self, method: str, path: str, headers: Mapping[str, str]) -> Iterator[httpx2.Response]:
        """The last response, whose body is still to be read."""
        response = self._ask_registry(method, path, headers)
        # A host that the registry redirected to is not told the login, whatever it asks for.
        if response.status_code == HTTPStatus.UNAUTHORIZED and _origin(response.url) == _origin(self._base):
            response.close()
            self._authorization = self._answer(response.headers.get_list("www-authenticate"))
            response = self._ask_registry(method, path, headers)
        with contextlib.closing(response):
            challenge = response.headers.get("www-authenticate", "")
            if response.status_code == HTTPStatus.UNAUTHORIZED and (error := re.search(r'error="(\w+)"', challenge)):
                raise ImageError(f"{_DENIED}: server message: {error[1]}: authorization failed")
            yield response

    def _ask_registry(self, method: str, path: str, headers: Mapping[str, str]) -> httpx2.Response:
        url = self._base.join(path)
        try:
            return self._follow(method, url, headers, self._authorization)
        except _NoTlsError as error:
            if error.url != url or not self._is_local(url):
                raise
        self._base = self._base.copy_with(scheme="http")
        return self._follow(method, self._base.join(path), headers, self._authorization)

    def _follow(self, method: str, url: httpx2.URL, headers: Mapping[str, str], authorization: str) -> httpx2.Response:
        origin = _origin(url)
        for _ in range(_MAX_REDIRECTS + 1):
            secret = {"Authorization": authorization} if authorization and _origin(url) == origin else {}
            response = self._send(httpx2.Request(method, url, headers={**_HEADERS, **headers, **secret}))
            if not response.has_redirect_location:
                return response
            response.close()
            url = _joined(url, response.headers["location"])
        raise ImageError(f"{describe(method, url)}: stopped after {_MAX_REDIRECTS} redirects")

    def _send(self, request: httpx2.Request) -> httpx2.Response:
        url, failed = request.url, f"failed to do request: {describe(request.method, request.url)}"
        if os.environ.get("KUBELING_OFFLINE", "") not in ("", "0") and not is_loopback(url.host):
            raise ImageError(f"{failed}: KUBELING_OFFLINE is set, so only registries on loopback are reached")
        if url.scheme != "https" and not (url.scheme == "http" and self._is_local(url)):
            raise ImageError(f"{failed}: only a registry on loopback may do without HTTPS")
        # The system would take a larger number for some other port.
        if url.port is not None and not 0 < url.port < 1 << 16:
            raise ImageError(f"{failed}: invalid port")
        request.extensions["timeout"] = _TIMEOUTS
        try:
            response = self._transport(url).handle_request(request)
        except (httpx2.TransportError, OSError, ValueError, OverflowError) as error:
            if re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE", str(error)):
                raise _NoTlsError(f"{failed}: http: server gave HTTP response to HTTPS client", url) from None
            raise ImageError(f"{failed}: {printable(str(error)) or type(error).__name__}") from None
        response.request = request
        return response

    def _is_local(self, url: httpx2.URL) -> bool:
        """A registry elsewhere cannot borrow the trust that loopback has, by redirecting to it."""
        return is_loopback(self._base.host) and is_loopback(url.host)

    def _transport(self, url: httpx2.URL) -> httpx2.HTTPTransport:
        """Where plain HTTP is allowed a certificate proves nothing more, so it may be self-signed, as for Docker."""
        is_verified, proxy = key = not self._is_local(url), proxy_from_environment(url)
        with self._lock:
            if key not in self._transports:
                tls = ssl.create_default_context() if is_verified else False
                try:
                    self._transports[key] = httpx2.HTTPTransport(verify=tls, proxy=proxy)
                except (ValueError, httpx2.InvalidURL):
                    # The error would show the proxy's password.
                    raise ImageError("HTTPS_PROXY is not the URL of a proxy") from None
            return self._transports[key]

    def _answer(self, challenges: list[str]) -> str:
        """The Authorization header that a 401's challenges ask for."""
        schemes = {scheme.lower(): rest for scheme, _, rest in (line.strip().partition(" ") for line in challenges)}
        if "bearer" in schemes:
            pairs = parse_keqv_list([item for item in parse_http_list(schemes["bearer"]) if item.partition("=")[2]])
            return "Bearer " + self._fetch_token({key.lower(): value for key, value in pairs.items()})
        return self._basic() if "basic" in schemes else ""

    def _basic(self) -> str:
        if not self._login or not self._login.username:
            return ""
        pair = f"{self._login.username}:{self._login.password}".encode(errors="surrogateescape")
        return "Basic " + base64.b64encode(pair).decode()

    def _fetch_token(self, challenge: Mapping[str, str]) -> str:
        failed = f"failed to authorize: failed to fetch {'oauth' if self._login else 'anonymous'} token"
        try:
            if not challenge.get("realm"):
                raise ImageError("no realm specified for token auth challenge")
            with contextlib.closing(self._ask_for_token(challenge)) as response:
                if response.status_code != HTTPStatus.OK:
                    raise ImageError(f"unexpected status: {status_of(response)}")
                answer = msgspec.json.decode(read_document(response.iter_raw()), type=_TokenAnswer)
        except (ImageError, httpx2.TransportError, ValueError) as error:
            raise ImageError(f"{failed}: {error}") from None
        # The HTTP library would quote in its error a token that cannot be a header.
        if not re.fullmatch("[!-~]+", token := answer.access_token or answer.token or ""):
            raise ImageError(f"{failed}: authorization server did not include a token in the response")
        return token

    def _ask_for_token(self, challenge: Mapping[str, str]) -> httpx2.Response:
        realm = _joined(self._base, challenge["realm"])
        query = {"scope": self._scope, **({"service": challenge["service"]} if "service" in challenge else {})}
        if self._login and self._login.password and not self._login.username:
            grant = {"grant_type": "refresh_token", "refresh_token": self._login.password, "client_id": "kubeling"}
            return self._send(httpx2.Request("POST", realm, headers=_HEADERS, data=query | grant))
        return self._follow("GET", realm.copy_merge_params(query), {}, self._basic())


class _NoTlsError(ImageError):
    """A server that answered a TLS handshake with something else."""

    def __init__(self, message: str, url: httpx2.URL) -> None:
        super().__init__(message)
        self.url = url


def describe(method: str, url: httpx2.URL) -> str:
    return f"{method.title()} {quote(public_url(url))}"


def public_url(url: httpx2.URL) -> str:
    """A URL without the parts that may be secret."""
    return f"{url.scheme}://{url.netloc.decode()}{printable(url.path)}"


def status_of(response: httpx2.Response) -> str:
    return f"{response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".strip()


def _origin(url: httpx2.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def _joined(base: httpx2.URL, location: str) -> httpx2.URL:
    try:
        return base.join(location)
    except (httpx2.InvalidURL, ValueError):
        raise ImageError(f"{public_url(base)} points to something that is not a URL") from None
