"""The `grpc` action of a probe: one call of gRPC's health checking protocol."""

from __future__ import annotations

import h2.config
import h2.connection
import h2.events
import h2.exceptions

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._cri.streams import PodConnection
from kubeling._oci.handlers import MAX_OUTPUT_BYTES, Handlers

_STATES = ("UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN")
_UNIMPLEMENTED = "12"
_CODES = {"2": "Unknown", "5": "NotFound", "7": "PermissionDenied", "13": "Internal", "14": "Unavailable"}


async def grpc_failure(handlers: Handlers, action: Obj, agent: str, timeout: int) -> str | None:
    """Why the service is not healthy, if it is not."""
    host, port = handlers.address(action)
    try:
        async with handlers.connected(host, port, timeout) as connection:
            fields, body = await _check(connection, f"{host}:{port}", action.get("service") or "", agent)
    except TimeoutError:
        return f"timeout: health rpc did not complete within {timeout}s"
    except (OSError, h2.exceptions.H2Error):
        return (
            f"timeout: failed to connect service {quote(f'{host}:{port}')} within {timeout}s: context deadline exceeded"
        )
    code, message = fields.get("grpc-status", "2"), fields.get("grpc-message", "")
    if code == _UNIMPLEMENTED:
        return f"error: this server does not implement the grpc health protocol (grpc.health.v1.Health): {message}"
    if code != "0":
        return f"error: health rpc probe failed: rpc error: code = {_CODES.get(code, code)} desc = {message}"
    # After gRPC's prefix of five bytes comes the one field, unless it is 0.
    number = body[6] if body[5:6] == b"\x08" and len(body) > 6 else 0
    state = _STATES[number] if number < len(_STATES) else str(number)
    return None if state == "SERVING" else f"service unhealthy (responded with {quote(state)})"


async def _check(connection: PodConnection, authority: str, service: str, agent: str) -> tuple[dict[str, str], bytes]:
    """The response's headers and trailers, and its body."""
    (reader, writer), client = connection, h2.connection.H2Connection(h2.config.H2Configuration())
    pseudo = {":method": "POST", ":scheme": "http", ":path": "/grpc.health.v1.Health/Check", ":authority": authority}
    headers = {**pseudo, "content-type": "application/grpc", "te": "trailers", "user-agent": agent}
    request = b"\x0a" + _varint(len(name := service.encode())) + name
    client.initiate_connection()
    client.send_headers(1, list(headers.items()))
    client.send_data(1, b"\0" + len(request).to_bytes(4) + request, end_stream=True)
    fields, body = dict[str, str](), b""
    while True:
        writer.write(client.data_to_send())
        if not (data := await reader.read(1 << 16)):
            raise ConnectionError
        for event in client.receive_data(data):
            if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
                fields |= {key.decode(errors="replace"): text.decode(errors="replace") for key, text in event.headers}
            elif isinstance(event, h2.events.DataReceived):
                body = (body + event.data)[:MAX_OUTPUT_BYTES]
            elif isinstance(event, h2.events.StreamEnded | h2.events.StreamReset):
                return fields, body


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
