"""Agrees on a protocol with a client that asks for an upgrade, or refuses in the words that Kubernetes has."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from websockets.utils import accept_key

from kubeling._apiserver.http.messages import HttpRequest, HttpResponse

_SPDY_VERSION = "X-Stream-Protocol-Version"

# The protocol that was chosen, and the headers of the 101 response.
Agreement = tuple[str, list[tuple[str, str]]]


class UpgradeRefusedError(Exception):
    """A refusal in plain text and not as a Status, since in Kubernetes it comes from the kubelet or the runtime."""

    def __init__(self, code: int, text: str, headers: Sequence[tuple[str, str]] = ()) -> None:
        super().__init__(text)
        self.response = HttpResponse.of_text(text, code)
        self.response.headers += headers


def websocket_protocols(request: HttpRequest) -> list[str]:
    """The subprotocols that the client offers, in its order of preference. None at all counts as the one named ""."""
    return request.headers.listed("sec-websocket-protocol") or [""]


def accept_websocket(request: HttpRequest, supported: Collection[str]) -> Agreement:
    if request.method != "GET":
        raise UpgradeRefusedError(405, "bad method")
    if not (key := request.headers.first("sec-websocket-key")):
        raise UpgradeRefusedError(400, "mismatch challenge/response")
    if request.headers.first("sec-websocket-version") != "13":
        raise UpgradeRefusedError(400, "missing or bad WebSocket Version", [("Sec-WebSocket-Version", "13")])
    protocol = next((offered for offered in websocket_protocols(request) if offered in supported), None)
    if protocol is None:
        raise UpgradeRefusedError(403, "")
    headers = [("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", accept_key(key))]
    return protocol, [*headers, ("Sec-WebSocket-Protocol", protocol)]


def accept_spdy(request: HttpRequest, supported: Sequence[str]) -> Agreement:
    protocol = choose_spdy_protocol(request.headers.listed(_SPDY_VERSION.lower()), supported)
    if "spdy/3.1" not in request.headers.first("upgrade").lower():
        raise UpgradeRefusedError(400, "unable to upgrade: missing upgrade headers in request\n")
    return protocol, [("Connection", "Upgrade"), ("Upgrade", "SPDY/3.1"), (_SPDY_VERSION, protocol)]


def choose_spdy_protocol(offered: Sequence[str], supported: Sequence[str]) -> str:
    if not offered:
        raise UpgradeRefusedError(400, f"unable to upgrade: {_SPDY_VERSION} is required\n")
    for protocol in offered:
        if protocol in supported:
            return protocol
    sides = f"client supports [{' '.join(offered)}], server accepts [{' '.join(supported)}]"
    accepted = [("X-Accepted-Stream-Protocol-Versions", protocol) for protocol in supported]
    raise UpgradeRefusedError(403, f"unable to upgrade: unable to negotiate protocol: {sides}\n", accepted)
