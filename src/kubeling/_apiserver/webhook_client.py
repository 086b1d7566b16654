"""The server's calls to webhooks. A Service is reached at the URL that the user mapped it to, or in a real pod."""

from __future__ import annotations

import asyncio
import base64
import posixpath
import ssl
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote as percent_encode
from urllib.parse import unquote_to_bytes, urlsplit

import msgspec

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Ref
from kubeling._apimachinery.text import printable, quote
from kubeling._apiserver.service_resolver import ServiceDialer, ServiceResolver
from kubeling._helpers.apiservice import IGNORE, service_option
from kubeling._schema.serializer.json_text import read_json

# A conversion answers with a whole list.
_MAX_ANSWER_BYTES = 256 * 2**20
_TLS_ADVICE = " (it must be for {} and signed by the webhook's caBundle; or map the Service to an http:// URL)"
_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, */*", "Accept-Encoding": "identity"}
_HEADERS |= {"User-Agent": "kube-apiserver-admission"}


class WebhookError(KubelingError):
    """A webhook gave no usable answer. The message is in the words of Kubernetes' client."""


class BundleError(WebhookError):
    """A webhook's `caBundle` holds no certificate."""


class AdmissionCall(NamedTuple):
    """The webhook and the write that one admission call is about."""

    configuration: Ref
    webhook: str
    operation: str
    target: Ref


class WebhookClient:
    """The HTTP client of admission and conversion webhooks (`webhook.ClientManager`)."""

    def __init__(self, services: ServiceResolver) -> None:
        self._services = services

    def is_ignored(self, client_config: Obj) -> bool:
        """Whether the user asked for this webhook to be passed over. Callers check this before they call it."""
        return "service" in client_config and self._services.resolve(client_config["service"]) == IGNORE

    def converts(self, client_config: Obj) -> bool:
        """Whether this conversion webhook is called. Otherwise conversion only changes `apiVersion`."""
        return not self.is_ignored(client_config)

    async def admit(self, call: AdmissionCall, webhook: Obj, review: Obj, *, service_exists: bool) -> Obj:
        return await self.post(webhook["clientConfig"], review, webhook["timeoutSeconds"], service_exists)

    async def post(self, client_config: Obj, review: Obj, seconds: int, service_exists: bool = True) -> Obj:
        """The webhook's answer, of which nothing is checked but that it is a JSON object. Raises `WebhookError`."""
        parts = urlsplit(client_config.get("url", ""))
        shown = url = f"{parts.scheme}://{parts.netloc}{_request_path(unquote_to_bytes(parts.path))}"
        server_name = authority = path = ""
        if service := client_config.get("service"):
            server_name = f"{service['name']}.{service['namespace']}.svc"
            path = _request_path(service.get("path", "").encode())
            authority = f"{server_name}:{service.get('port', 443)}"
            shown, base = f"https://{authority}{path}", self._services.resolve(service)
            url = "" if base in ("", IGNORE) else base.rstrip("/") + path
        query = f"?timeout={seconds}s"
        request, bundle, dial = msgspec.json.encode(review), client_config.get("caBundle", ""), self._services.dial
        try:
            async with asyncio.timeout(seconds):
                if url or not service:
                    tls = _tls_context(bundle if url.startswith("https:") else None)
                    code, body = await _post(url + query, request, tls, server_name, authority)
                elif dial:
                    code, body = await _post_to_pod(dial, service, path + query, request, _tls_context(bundle))
                else:
                    raise ConnectionError(_unmapped(service, service_exists, self._services.from_python))
        except TimeoutError:
            raise WebhookError(f"Post {quote(shown + query)}: context deadline exceeded") from None
        except ConnectionError as error:
            raise WebhookError(f"Post {quote(shown + query)}: {printable(str(error))}") from None
        return _answer(code, body)


def _request_path(path: bytes) -> str:
    """The path as client-go sends it: escaped, with no dot segment and no doubled or final slash."""
    return percent_encode(posixpath.normpath(b"/" + path.lstrip(b"/")), safe="/$&+,:;=@")


def _unmapped(service: Obj, exists: bool, from_python: bool) -> str:
    name = f"service {quote(service['name'])}"
    problem = f"no endpoints available for {name}" if exists else f"{name} not found"
    option = service_option(f"{service['namespace']}/{service['name']}", "URL", from_python=from_python)
    return f"{problem} (map it with {option}, or pass over it with {IGNORE!r} in place of the URL)"


def _answer(code: int, body: bytes) -> Obj:
    if not 200 <= code <= 206:
        raise WebhookError(_refusal(code, body))
    try:
        answer = read_json(body)
    except ValueError as error:
        raise WebhookError(f"couldn't get version/kind; json parse error: {error}") from None
    if type(answer) is not dict:
        raise WebhookError("couldn't get version/kind; json parse error: the answer is not an object")
    return answer


def new_tls_context(bundle: str | None) -> ssl.SSLContext:
    """Trusts a `caBundle`. An empty bundle means the system's authorities, and None means no authority."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Go looks for a host's name among the alternative names only.
    context.hostname_checks_common_name = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if bundle:
            context.load_verify_locations(cadata=base64.b64decode(bundle).decode("ascii", "ignore"))
        elif bundle is not None:
            context.load_default_certs()
    except (ssl.SSLError, ValueError):
        raise BundleError("unable to load root certificates: unable to parse bytes as PEM block") from None
    return context


_tls_context = lru_cache(maxsize=64)(new_tls_context)


async def _post(url: str, body: bytes, tls: ssl.SSLContext, server_name: str, authority: str) -> tuple[int, bytes]:
    """Raises ConnectionError. No proxy is used and no redirect followed, so only this URL is ever dialled."""
    import httpx2

    headers = {**_HEADERS, **({"Host": authority} if authority else {})}
    extensions = {"sni_hostname": server_name} if server_name else {}
    try:
        async with (
            httpx2.AsyncClient(verify=tls, trust_env=False, timeout=None) as client,
            client.stream("POST", url, content=body, headers=headers, extensions=extensions) as response,
        ):
            answer = bytearray()
            async for chunk in response.aiter_raw():
                answer += chunk
                if len(answer) > _MAX_ANSWER_BYTES:
                    raise ConnectionError(f"the answer is longer than {_MAX_ANSWER_BYTES} bytes")
            return response.status_code, bytes(answer)
    except (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError, UnicodeError, OverflowError) as error:
        raise ConnectionError(_explained(error, url, server_name)) from None


async def _post_to_pod(
    dial: ServiceDialer, service: Obj, target: str, body: bytes, tls: ssl.SSLContext
) -> tuple[int, bytes]:
    """Raises ConnectionError. The pod's certificate must be for the Service's name, as in Kubernetes."""
    from kubeling._apiserver.socket_client import post_over

    server_name, port = f"{service['name']}.{service['namespace']}.svc", service.get("port", 443)
    headers = {"Host": f"{server_name}:{port}", **_HEADERS}
    try:
        connection = await dial(service["namespace"], service["name"], port)
        code, answer = await post_over(connection, tls, server_name, target, headers, body, _MAX_ANSWER_BYTES)
    except (OSError, KubelingError) as error:
        raise ConnectionError(_explained(error, "", server_name)) from None
    if len(answer) > _MAX_ANSWER_BYTES:
        raise ConnectionError(f"the answer is longer than {_MAX_ANSWER_BYTES} bytes")
    return code, answer


def verification_failure(error: ssl.SSLCertVerificationError) -> str:
    """Why a certificate was refused, in Go's words."""
    is_unknown = "issuer" in error.verify_message or "self" in error.verify_message
    problem = "certificate signed by unknown authority" if is_unknown else error.verify_message
    return f"tls: failed to verify certificate: x509: {problem}"


def _explained(error: BaseException, url: str, server_name: str) -> str:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return verification_failure(cause) + (server_name and _TLS_ADVICE.format(server_name))
        if isinstance(cause, ConnectionRefusedError) and url:
            return f"dial tcp {urlsplit(url).netloc}: connect: connection refused"
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return str(error) or "EOF"


def _refusal(code: int, body: bytes) -> str:
    text = body[:2048].decode(errors="replace").strip()
    known = {
        400: "the server rejected our request for an unknown reason",
        401: "the server has asked for the client to provide credentials",
        403: printable(text),
        404: "the server could not find the requested resource",
        405: "the server does not allow this method on the requested resource",
        503: "the server is currently unable to handle the request",
    }
    if code >= 500 and code not in known:
        return f"an error on the server ({quote(text)}) has prevented the request from succeeding"
    return known.get(code, f"the server responded with the status code {code} but did not return more information")
