"""Passes a request on to an extension server, in the name of its user (kube-aggregator's proxyHandler)."""

from __future__ import annotations

from collections.abc import Iterator
from urllib.parse import quote, quote_from_bytes, unquote_to_bytes

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.identity import MASTERS, User
from kubeling._apiserver.aggregator.connector import Connector
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.streaming.link_rewriting import PATH_CHARACTERS, LinkRewriter
from kubeling._apiserver.streaming.reverse_proxy import pass_on, unreachable
from kubeling._apiserver.webhook_client import BundleError

# The user of the aggregator's own requests.
AGGREGATOR = User("system:kube-aggregator", (MASTERS,))
_REDIRECTED = "the backend attempted to redirect this request, which is not permitted"


async def forward(connector: Connector, request: HttpRequest, user: User, *, verifies: bool = True) -> HttpResponse:
    """Raises `ApiError` if the server gave no answer. Otherwise the caller sends the answer on, or calls `hang_up`."""
    raw_path, mark, query = request.target.decode(errors="surrogateescape").partition("?")
    # The path is encoded anew, so that the server reads the same segments as authorization did.
    path = quote_from_bytes(unquote_to_bytes(raw_path.encode(errors="surrogateescape")), PATH_CHARACTERS + "*")
    try:
        socket = await connector.connect(verifies=verifies)
    except BundleError as error:
        raise ApiError(str(error)) from None
    except ConnectionError as error:
        raise unreachable(request, str(error)) from None
    url = connector.url
    added = [("Host", url.netloc), ("X-Forwarded-Host", url.netloc), ("X-Forwarded-Proto", "https"), *_identity(user)]
    links = LinkRewriter("", request.headers.first("host"), url.netloc)
    response = await pass_on(request, socket, url.path + path, mark + query, links, uses_tls=False, added=added)
    # A client would follow a redirect with its own credentials.
    if 300 <= response.code < 400 and any(name == "Location" for name, _ in response.headers):
        hang_up(request)
        return HttpResponse.of_text(_REDIRECTED, 502)
    return response


def hang_up(request: HttpRequest) -> None:
    """Closes the connection on which the request was forwarded."""
    if request.connection.on_lost:
        request.connection.on_lost()


def _identity(user: User) -> Iterator[tuple[str, str]]:
    """`pass_on` removes all such headers that the client sent."""
    yield "X-Remote-User", user.name
    if user.uid:
        yield "X-Remote-Uid", user.uid
    yield from (("X-Remote-Group", group) for group in user.groups)
    for key, values in user.extra.items():
        yield from ((f"X-Remote-Extra-{quote(key, safe='')}", value) for value in values)
