"""The last check of an APIService's availability: its server must answer for its group version."""

from __future__ import annotations

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.text import printable, quote
from kubeling._apiserver.aggregator.connector import Connector
from kubeling._apiserver.aggregator.proxy import AGGREGATOR, forward, hang_up
from kubeling._apiserver.http.messages import ConnectionInfo, Headers, HttpRequest
from kubeling._util.peer_timeout import peer_timeout

_CHECK_SECONDS = 5


async def check_discovery(connector: Connector) -> str:
    """The message of the failure, or "". As in Kubernetes, this check does not verify the server's certificate."""
    path = f"/apis/{connector.spec.get('group', '')}/{connector.spec['version']}"
    url = connector.url.geturl() + path
    request = HttpRequest("GET", path, {}, Headers(), b"", ConnectionInfo(address="127.0.0.1"), path.encode())
    try:
        async with peer_timeout(_CHECK_SECONDS):
            code = (await forward(connector, request, AGGREGATOR, verifies=False)).code
    except TimeoutError:
        cause = f"Get {quote(url)}: context deadline exceeded"
    except ApiError as error:
        cause = f"Get {quote(url)}: {printable(error.message.removeprefix('error trying to reach service: '))}"
    else:
        hang_up(request)
        cause = "" if 200 <= code < 300 else f"bad status from {url}: {code}"
    return cause and f"failing or missing response from {url}: {cause}"
