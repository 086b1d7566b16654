"""Downloads manifests from an https URL. Nothing of the kubeconfig is used, and no credential is ever shown."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import re

import httpx2

from kubeling._client.transport import proxy_from_environment
from kubeling._toolkit.errors import ManifestError
from kubeling._util.loop_thread import LoopThread

MOST_BYTES = 32 * 2**20
MOST_SECONDS = 60.0

_MOST_REDIRECTS = 10
# A `Path` keeps only one of the slashes.
_URL = re.compile(r"\s*(https?:/|[a-z][a-z0-9+.:-]+://)", re.IGNORECASE)


def is_url(source: str) -> bool:
    return bool(_URL.match(source))


def download(address: str) -> tuple[bytes, str]:
    """The content, and the name by which messages may call it."""
    url = _parsed(address.strip())
    if url.scheme != "https":
        raise ManifestError(f"{_shown(url)}: only https is fetched, since anyone on the way could change the manifests")
    # Only a task can be given one deadline for all its steps, and the caller's thread may have a loop of its own.
    with contextlib.closing(LoopThread("kubeling-download")) as loop:
        return loop.run(_download(url)), _shown(url)


def _parsed(address: str) -> httpx2.URL:
    with contextlib.suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(address)
        if url.host and (url.port or 0) < 2**16:
            return url
    raise ManifestError(
        "a URL of manifests is malformed, and is not shown since it may hold a password. "
        "In a password, write / as %2F, ? as %3F and # as %23. In Python, pass a URL as a string"
    )


def _shown(url: httpx2.URL) -> str:
    """A token may be the user, the password or part of the query."""
    return f"{url.scheme}://{url.netloc.decode()}{url.raw_path.decode().partition('?')[0]}"


async def _download(first: httpx2.URL) -> bytes:
    try:
        async with asyncio.timeout(MOST_SECONDS):
            return await _follow(first)
    except TimeoutError:
        cause = f"it was not downloaded within {MOST_SECONDS:g} s"
    except (httpx2.ProtocolError, httpx2.InvalidURL, ValueError):
        # These errors quote the request or the answer.
        cause = "the answer broke off or is malformed, or the proxy's URL is"
    except (httpx2.RequestError, OSError, ManifestError) as error:
        cause = str(error) or "the connection was lost"
    raise ManifestError(f"{_shown(first)}: {cause}")


async def _follow(first: httpx2.URL) -> bytes:
    """A transport, unlike a client, logs no URL, keeps no cookies and reads no `.netrc`."""
    url, tls = first, httpx2.create_ssl_context()
    for _ in range(_MOST_REDIRECTS + 1):
        headers = {"User-Agent": "kubeling", "Accept-Encoding": "identity"}
        if first.userinfo and url.netloc == first.netloc:
            login = base64.b64encode(f"{first.username}:{first.password}".encode())
            headers["Authorization"] = f"Basic {login.decode()}"
        async with httpx2.AsyncHTTPTransport(tls, proxy=proxy_from_environment(url)) as transport:
            response = await transport.handle_async_request(httpx2.Request("GET", url, headers=headers))
            async with contextlib.aclosing(response):
                if not response.has_redirect_location:
                    return await _content(response)
        url = url.join(response.headers["Location"])
        if url.scheme != "https":
            raise ManifestError("it redirects to an address that is not https")
    raise ManifestError(f"it redirects more than {_MOST_REDIRECTS} times")


async def _content(response: httpx2.Response) -> bytes:
    if (code := response.status_code) != 200:
        raise ManifestError(f"the server answered {code} {httpx2.codes.get_reason_phrase(code)}".rstrip())
    if response.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise ManifestError("the server sends it compressed, unasked: download it, and pass the file")
    content, announced = bytearray(), int(response.headers.get("Content-Length", 0))
    async for chunk in response.aiter_raw():
        content += chunk
        if max(len(content), announced) > MOST_BYTES:
            raise ManifestError(f"it is larger than {MOST_BYTES // 2**20} MiB: download it, and pass the file")
    if content[:1024].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise ManifestError("this is a web page: use the address of the raw file")
    return bytes(content)
