"""HTTP by hand, for what no client library would send."""

import json
import socket
import ssl
from typing import NamedTuple


class Answer(NamedTuple):
    """An HTTP response."""

    code: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def request(method, target, body=b"", **headers):
    """A request's bytes. A header's name has underscores for dashes, and None leaves a usual header out."""
    headers = {"Host": "localhost", "Content_Length": len(body) if body else None, **headers}
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items() if value is not None]
    return f"{method} {target} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body


class Wire:
    """One TLS connection to a port on loopback."""

    def __init__(self, port, tls=None, small_window=False):
        if tls is None:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        plain = socket.socket()
        if small_window:
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        plain.settimeout(30)
        plain.connect(("127.0.0.1", port))
        self.socket = tls.wrap_socket(plain, server_hostname="localhost")
        self.reader = self.socket.makefile("rb")

    def send(self, data):
        self.socket.sendall(data)
        return self

    def head(self):
        if not (line := self.reader.readline()):
            raise ConnectionError("the server hung up")
        code = int(line.split()[1])
        pairs = (line.decode().partition(":") for line in iter(self.reader.readline, b"\r\n"))
        return Answer(code, {name.lower(): value.strip() for name, _, value in pairs}, b"")

    def chunk(self):
        """The next chunk, which is empty at the end of the stream."""
        return self.reader.read(int(self.reader.readline(), 16) + 2)[:-2]

    def answer(self):
        return self.with_body(self.head())

    def with_body(self, head):
        if "transfer-encoding" in head.headers:
            return head._replace(body=b"".join(iter(self.chunk, b"")))
        return head._replace(body=self.reader.read(int(head.headers.get("content-length", -1))))

    def rest(self):
        """All that arrives until the server hangs up."""
        data = b""
        try:
            while part := self.reader.read1(1 << 16):
                data += part
        except (ConnectionError, ssl.SSLError):
            pass
        return data

    def half_close(self):
        socket.socket.shutdown(self.socket, socket.SHUT_WR)

    def close(self):
        self.reader.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
