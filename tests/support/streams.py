"""Clients of WebSocket and SPDY that show every message, for what kubectl and the libraries would hide."""

import contextlib
import os
import ssl
import struct
import subprocess
import threading
import time
import zlib

from kubeling._apiserver.streaming.spdy_frames import DICTIONARY
from tests.support.waiting import until
from tests.support.wire import Wire, request

TEXT, BINARY, CLOSE, PING, PONG = 1, 2, 8, 9, 10
SPDY_TYPES = {2: "reply", 3: "reset", 6: "ping", 7: "goaway"}


def send(server, method, target, body=b"", *, small_window=False, **headers):
    """Sends a request to a parity `Server`, on a new connection."""
    headers = {"Authorization": server.headers.get("Authorization"), **headers}
    return Wire(server.url.port, server.tls, small_window).send(request(method, target, body, **headers))


class Upgraded:
    """A request to switch protocols. `answer` has a body only if that was refused."""

    def __init__(self, wire):
        self.wire, self.answer = wire, wire.head()
        if self.answer.code != 101:
            self.answer = wire.with_body(self.answer)

    def read(self, size):
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            if len(data := self.wire.reader.read(size)) == size:
                return data
        raise EOFError

    def __iter__(self):
        """What arrives until the server hangs up."""
        with contextlib.suppress(EOFError):
            while self.answer.code == 101:
                yield self.receive()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wire.close()


class WebSocket(Upgraded):
    def __init__(self, server, target, *protocols, method="GET", **more):
        headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec_WebSocket_Version": 13}
        headers |= {"Sec_WebSocket_Key": "A" * 22 + "==", "Sec_WebSocket_Protocol": ", ".join(protocols) or None}
        super().__init__(send(server, method, target, **headers | more))
        self.protocol = self.answer.headers.get("sec-websocket-protocol")

    def send(self, data, opcode=BINARY, is_last=True):
        """The mask is zero, which leaves the data as it is."""
        size = len(data)
        length = bytes([128 | size]) if size < 126 else b"\xfe" + size.to_bytes(2) if size < 2**16 else None
        self.wire.send(bytes([is_last << 7 | opcode]) + (length or b"\xff" + size.to_bytes(8)) + bytes(4) + data)

    def close(self):
        """Says goodbye, and waits for the server to do the same."""
        self.send((1000).to_bytes(2), CLOSE)
        while self.receive()[0] != CLOSE:
            pass

    def receive(self):
        """The opcode and the data of the next frame."""
        first, size = self.read(2)
        data = self.read(size if size < 126 else int.from_bytes(self.read(2 if size == 126 else 8)))
        if first & 15 == CLOSE:
            with contextlib.suppress(OSError):
                self.send(data, CLOSE)
        return first & 15, data

    def channels(self):
        """All that arrives on each channel, until the server hangs up."""
        seen = {}
        for opcode, data in self:
            if opcode == BINARY:
                seen[data[0]] = seen.get(data[0], b"") + data[1:]
        return seen


class Spdy(Upgraded):
    def __init__(self, server, target, *protocols, method="POST", **more):
        offered = "\r\nX-Stream-Protocol-Version: ".join(protocols) or None
        headers = {"Connection": "Upgrade", "Upgrade": "SPDY/3.1", "X_Stream_Protocol_Version": offered}
        super().__init__(send(server, method, target, **headers | more))
        self.protocol = self.answer.headers.get("x-stream-protocol-version")
        self.deflater, self.last_stream = zlib.compressobj(zdict=DICTIONARY), -1

    def control(self, type_, body):
        self.wire.send(struct.pack("!HHI", 0x8003, type_, len(body)) + body)

    def open(self, **headers):
        self.last_stream += 2
        texts = [str(text).encode() for pair in headers.items() for text in pair]
        block = len(headers).to_bytes(4) + b"".join(len(text).to_bytes(4) + text for text in texts)
        block = self.deflater.compress(block) + self.deflater.flush(zlib.Z_SYNC_FLUSH)
        self.control(1, self.last_stream.to_bytes(4) + bytes(6) + block)
        return self.last_stream

    def send(self, stream, data, is_last=False):
        self.wire.send(struct.pack("!II", stream, is_last << 24 | len(data)) + data)

    def receive(self):
        """The next frame's type, its stream and its data. The type of a stream's last DATA frame is "end"."""
        first, second = struct.unpack("!II", self.read(8))
        body = self.read(second & 0xFFFFFF)
        if first >> 31:
            return SPDY_TYPES.get(first & 0xFFFF, "other"), int.from_bytes(body[:4]), body[4:]
        return "end" if second >> 24 else "data", first, body

    def streams(self, *awaited):
        """All that arrives on each stream, until those named have ended or else until the server says goodbye."""
        seen, left = {}, set(awaited)
        for type_, stream, data in self:
            if type_ in ("data", "end") and data:
                seen[stream] = seen.get(stream, b"") + data
            if type_ in ("end", "reset"):
                left.discard(stream)
            if type_ == "goaway" or (awaited and not left):
                break
        return seen


@contextlib.contextmanager
def port_forward(kubectl, target, port, **env):
    """Runs `kubectl port-forward`, and yields the process and its port on loopback."""
    command = [*kubectl.command, "port-forward", "--address=127.0.0.1", target, f":{port}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | env, **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Forwarding from 127.0.0.1:"), process.stderr.read()
            yield process, int(line.split()[2].rpartition(":")[2])
        finally:
            process.kill()


class Flood:
    """Sends `TOTAL` bytes from a thread. That is several times what all the sockets on the way can hold."""

    PIECE, TOTAL = 1 << 16, 64 << 20

    def __init__(self):
        self.sent = 0

    def pour(self, send):
        while self.sent < self.TOTAL:
            send(bytes(self.PIECE))
            self.sent += self.PIECE

    def start(self, send):
        threading.Thread(target=self.pour, args=[send], daemon=True).start()

    def stalls(self):
        """Whether it comes to a halt before the end."""
        until(lambda: self.sent)
        while True:
            before = self.sent
            time.sleep(0.3)
            if self.sent == before:
                return self.sent < self.TOTAL
