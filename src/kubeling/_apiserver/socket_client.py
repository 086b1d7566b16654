"""One HTTPS request on a socket that is already connected, as one to a pod is. httpx can only dial for itself."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Mapping

import h11

from kubeling._util.streams import open_streams

_CHUNK_BYTES = 1 << 16


async def post_over(
    connection: socket.socket,
    tls: ssl.SSLContext,
    server_name: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes,
    limit: int,
) -> tuple[int, bytes]:
    """Returns the status code and the body, which is cut once it passes the limit. Closes the socket."""
    reader, writer = await open_streams(connection, tls, server_name, limit=_CHUNK_BYTES)
    http, fields = h11.Connection(h11.CLIENT), [*headers.items(), ("Content-Length", str(len(body)))]
    code, answer = 0, bytearray()
    try:
        for part in (h11.Request(method="POST", target=target, headers=fields), h11.Data(body), h11.EndOfMessage()):
            writer.write(http.send(part) or b"")
        while len(answer) <= limit and not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                if not (data := await reader.read(_CHUNK_BYTES)) and http.their_state is h11.SEND_RESPONSE:
                    raise ConnectionError("EOF")
                http.receive_data(data)
            elif isinstance(event, h11.Response):
                code = event.status_code
            elif isinstance(event, h11.Data):
                answer += event.data
        return code, bytes(answer)
    except h11.ProtocolError as error:
        raise ConnectionError(str(error)) from None
    finally:
        writer.transport.abort()
