"""The `httpGet` of a probe or a hook. It speaks HTTP itself, since its sockets come from another network namespace."""

from __future__ import annotations

import contextlib
import functools
import os
import ssl
import urllib.parse
from typing import NamedTuple

import httptools

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._oci.handlers import MAX_OUTPUT_BYTES, HandlerError, Handlers

_MAX_REDIRECTS, _MAX_RESPONSE_BYTES = 10, 1 << 20
_REDIRECTS = (301, 302, 303, 307, 308)


class ActionResponse(NamedTuple):
    """The last response to a request, and the beginning of its body."""

    status: int
    body: str


class _ResponseParts:
    """Collects what the parser finds."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.location, self.body, self.status, self.is_complete = "", b"", 0, False

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"location":
            self.location = value.decode(errors="replace")

    def on_headers_complete(self) -> None:
        self.status = self.parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self.body += body[: MAX_OUTPUT_BYTES - len(self.body)]

    def on_message_complete(self) -> None:
        self.is_complete = self.status >= 200


async def http_get(handlers: Handlers, action: Obj, agent: str, timeout: float | None) -> ActionResponse:
    """Follows redirects within one host. Raises `ConnectionError`, and `HandlerError` if the action has no address."""
    host, port = handlers.address(action)
    url = f"{action.get('scheme', 'HTTP').lower()}://{f'[{host}]' if ':' in host else host}:{port}"
    url += "/" + action.get("path", "").removeprefix("/")
    given = [(header["name"], header["value"]) for header in action.get("httpHeaders", ())]
    defaults = (("User-Agent", agent), ("Accept", "*/*"), ("Connection", "close"))
    headers = [*given, *(entry for entry in defaults if entry[0].lower() not in {name.lower() for name, _ in given})]
    if any("\r" in value or "\n" in value for _, value in headers):
        raise HandlerError("net/http: invalid header field value")
    try:
        for _ in range(_MAX_REDIRECTS):
            response = await _request(handlers, urllib.parse.urlsplit(url), headers, timeout)
            target = urllib.parse.urljoin(url, response.location)
            is_local = response.location and urllib.parse.urlsplit(target).hostname == host.lower()
            if response.status not in _REDIRECTS or not is_local:
                return ActionResponse(response.status, response.body.decode(errors="replace"))
            url = target
        cause = f"stopped after {_MAX_REDIRECTS} redirects"
    except TimeoutError:
        cause = "context deadline exceeded (Client.Timeout exceeded while awaiting headers)"
    except ssl.SSLError as error:
        is_plain = error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
        cause = "http: server gave HTTP response to HTTPS client" if is_plain else f"tls: {error.reason}"
    except OSError as error:
        cause = f"read: {os.strerror(error.errno).lower()}" if error.errno else str(error) or "EOF"
    except (httptools.HttpParserError, httptools.HttpParserUpgrade, ValueError):
        cause = "net/http: HTTP/1.x transport connection broken: malformed HTTP response"
    raise ConnectionError(f"Get {quote(url)}: {cause}")


async def _request(
    handlers: Handlers, url: urllib.parse.SplitResult, headers: list[tuple[str, str]], timeout: float | None
) -> _ResponseParts:
    is_secure, response = url.scheme == "https", _ResponseParts()
    target = urllib.parse.quote((url.path or "/") + (url.query and f"?{url.query}"), safe="/?%&=+:;,@!$'()*[]")
    if not any(name.lower() == "host" for name, _ in headers):
        headers = [("Host", url.netloc), *headers]
    lines = [f"GET {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers if value), "", ""]
    port = url.port or (443 if is_secure else 80)
    async with handlers.connected(url.hostname or "", port, timeout) as (reader, writer):
        if is_secure:
            await writer.start_tls(_trusting_anyone())
        writer.write("\r\n".join(lines).encode())
        size = 0
        while not response.is_complete and len(response.body) < MAX_OUTPUT_BYTES and size < _MAX_RESPONSE_BYTES:
            if not (data := await reader.read(1 << 16)):
                break
            size += len(data)
            # What follows a whole response does not matter.
            with contextlib.suppress(httptools.HttpParserError):
                response.parser.feed_data(data)
                continue
            if response.status < 200:
                raise ValueError
            break
    if response.status < 200:
        raise ConnectionError("EOF")
    return response


@functools.cache
def _trusting_anyone() -> ssl.SSLContext:
    """A kubelet does not verify the certificate of a container that it probes."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
