"""The server's calls to webhooks. A Service is reached only through the URL that the user mapped it to."""

from __future__ import annotations

import asyncio
import base64
import ssl
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Ref
from kubeling._apimachinery.text import printable, quote
from kubeling._helpers.apiservice import IGNORE
from kubeling._schema.serializer.json_text import read_json

# A conversion answers with a whole list.
_MAX_ANSWER_BYTES = 256 * 2**20
_TLS_ADVICE = " (it must be for {} and signed by the webhook's caBundle; or map the Service to an http:// URL)"
_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, */*", "Accept-Encoding": "identity"}


class WebhookError(KubelingError):
    """A webhook gave no usable answer. The message is in the words of Kubernetes' client."""


class BundleError(WebhookError):
    """A webhook's `caBundle` holds no certificate."""


class PassedOver(NamedTuple):
    configuration: Ref
    webhook: str
    operation: str
    target: Ref


class Offline(Mapping[str, str]):
    """In place of the Services' URLs, for a cluster that calls no webhook, not even one that has a URL of its own."""

    def __init__(self) -> None:
        # The calls to admission webhooks that would have been made.
        self.passed_over: list[PassedOver] = []

    def __getitem__(self, service: str) -> str:
        return IGNORE

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


def is_ignored(client_config: Obj, services: Mapping[str, str]) -> bool:
    """Whether the user asked for this webhook to be passed over. Check before `post_review`."""
    if isinstance(services, Offline):
        return True
    return "service" in client_config and services.get(_service_name(client_config["service"])) == IGNORE


async def post_review(
    client_config: Obj, review: Obj, services: Mapping[str, str], seconds: int, *, service_exists: bool = True
) -> Obj:
    """The webhook's answer, of which nothing is checked but that it is a JSON object. Raises `WebhookError`."""
    shown = url = client_config.get("url", "")
    server_name = authority = ""
    if service := client_config.get("service"):
        server_name, path = f"{service['name']}.{service['namespace']}.svc", service.get("path", "")
        authority = f"{server_name}:{service.get('port', 443)}"
        shown, base = f"https://{authority}{path}", services.get(_service_name(service), IGNORE)
        url = "" if base == IGNORE else base.rstrip("/") + path
    query = f"{'' if urlsplit(shown).path else '/'}?timeout={seconds}s"
    try:
        if not url:
            assert service
            name = f"service {quote(service['name'])}"
            raise ConnectionError(
                f"{f'no endpoints available for {name}' if service_exists else f'{name} not found'} "
                f"(map it with --service {_service_name(service)}=URL, or pass over it with =ignore)"
            )
        async with asyncio.timeout(seconds):
            tls = _trusting(client_config.get("caBundle", "") if url.startswith("https:") else None)
            code, body = await _post(url + query, msgspec.json.encode(review), tls, server_name, authority)
    except TimeoutError:
        raise WebhookError(f"Post {quote(shown + query)}: context deadline exceeded") from None
    except ConnectionError as error:
        raise WebhookError(f"Post {quote(shown + query)}: {printable(str(error))}") from None
    if not 200 <= code <= 206:
        raise WebhookError(_refusal(code, body))
    try:
        answer = read_json(body)
    except ValueError as error:
        raise WebhookError(f"couldn't get version/kind; json parse error: {error}") from None
    if type(answer) is not dict:
        raise WebhookError("couldn't get version/kind; json parse error: the answer is not an object")
    return answer


def _service_name(service: Obj) -> str:
    return f"{service['namespace']}/{service['name']}"


@lru_cache(maxsize=64)
def _trusting(bundle: str | None) -> ssl.SSLContext:
    """An empty bundle means the system's authorities, and None means none."""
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


async def _post(url: str, body: bytes, tls: ssl.SSLContext, server_name: str, authority: str) -> tuple[int, bytes]:
    """Raises ConnectionError. No proxy is used and no redirect followed, so only this URL is ever dialled."""
    import httpx2

    headers = {**_HEADERS, "User-Agent": "kube-apiserver-admission", **({"Host": authority} if authority else {})}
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


def _explained(error: BaseException, url: str, server_name: str) -> str:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            is_unknown = "issuer" in cause.verify_message or "self" in cause.verify_message
            problem = "certificate signed by unknown authority" if is_unknown else cause.verify_message
            advice = server_name and _TLS_ADVICE.format(server_name)
            return f"tls: failed to verify certificate: x509: {problem}{advice}"
        if isinstance(cause, ConnectionRefusedError):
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
