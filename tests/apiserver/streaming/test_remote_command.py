"""Exec and attach on simulated pods. tests/parity/containers has the protocols' details, from a real node."""

import base64
import json
import queue
import threading
import zlib

import pytest
import yaml

from kubeling._apiserver.streaming.spdy_frames import DICTIONARY
from kubeling.testing import Behaviour
from tests.support.streams import BINARY, CLOSE, PING, PONG, Flood, Spdy, WebSocket
from tests.testkit.objects import container, pod

V4, V5 = "v4.channel.k8s.io", "v5.channel.k8s.io"
EXEC = "/api/v1/namespaces/default/pods/p/exec?command=x&stdin=1&stdout=1"
ATTACH = "/api/v1/namespaces/default/pods/p/attach?stdout=1&stderr=1"


def cat(process):
    process.stdout.write(process.stdin.read())


def test_kubectl_exec_over_spdy(cluster, kubectl, running, monkeypatch):
    def shout(process):
        process.stdout.write(process.stdin.read().upper())
        print("done", file=process.stderr)
        return 3

    cluster.on_exec(shout)
    monkeypatch.setenv("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "false")
    done = kubectl.attempt("exec", "-i", "p", "--", "shout", stdin="é" * 200_000)
    assert (done.returncode, done.stdout, done.stderr.splitlines()[0]) == (3, "É" * 200_000, "done")


def test_attach_follows_the_output_until_the_container_ends(cluster, client, server):
    def count(process):
        for minute in range(3):
            process.log("minute", minute)
            process.sleep(60)

    cluster.script(count)
    client.create(pod(restartPolicy="Never"))
    cluster.settle()
    with WebSocket(server, ATTACH, V5) as socket:
        assert socket.receive() == (BINARY, b"\1")
        cluster.clock.advance(180)
        seen = socket.channels()
    assert (seen[1], json.loads(seen[3])["status"]) == (b"minute 1\nminute 2\n", "Success")


def test_attach_sees_a_log_that_begins_later_and_ends_with_the_pod(cluster, client, server, running):
    with WebSocket(server, ATTACH + "&tty=1", V4) as socket:
        socket.receive()
        cluster.script(Behaviour(logs="late"))
        cluster.settle()
        client.delete("pod/p", grace_period=0)
        assert socket.channels()[1] == b"late\r\n"


def test_the_end_of_its_input_detaches_a_client(cluster, client, kubectl):
    client.create(pod(containers=[container(stdin=True)]))
    cluster.settle()
    assert kubectl("attach", "-iq", "p", stdin="dropped") == ""


def test_a_client_that_does_not_read_holds_up_the_command_and_loses_nothing(cluster, server, running):
    flood = Flood()
    cluster.on_exec(lambda process: flood.pour(process.stdout.buffer.write))
    with WebSocket(server, EXEC, V5) as socket:
        assert flood.stalls()
        sizes = [len(data) - 1 for opcode, data in socket if opcode == BINARY and data[0] == 1]
    assert (sum(sizes), max(sizes)) == (Flood.TOTAL, 32 * 1024)


def test_a_command_that_does_not_read_holds_up_the_client_and_loses_nothing(cluster, server, running):
    flood, go = Flood(), threading.Event()

    def count(process):
        go.wait(60)
        process.log(sum(len(process.stdin.buffer.read(Flood.PIECE)) for _ in range(Flood.TOTAL // Flood.PIECE)))

    cluster.on_exec(count)
    with Spdy(server, EXEC, V4) as socket:
        _, stdin, stdout = (socket.open(streamtype=name) for name in ("error", "stdin", "stdout"))
        [socket.receive() for _ in range(3)]
        flood.start(lambda data: socket.send(stdin, data))
        assert flood.stalls()
        go.set()
        cluster.wait_until(lambda: flood.sent == Flood.TOTAL)
        assert int(socket.streams()[stdout]) == Flood.TOTAL


def test_a_command_that_prints_for_ever_ends_when_its_client_goes(cluster, server, running):
    ended = threading.Event()

    def yes(process):
        try:
            while True:
                process.log("y" * 1000)
        finally:
            ended.set()

    cluster.on_exec(yes)
    with WebSocket(server, EXEC, V5) as socket:
        socket.receive(), socket.receive()
    assert ended.wait(30)


def test_input_that_was_sent_before_the_client_left_arrives(cluster, server, running):
    sizes = queue.Queue()
    cluster.on_exec(lambda process: sizes.put(len(process.stdin.buffer.read())))
    with WebSocket(server, EXEC, V4) as socket:
        socket.receive()
        for _ in range(20):
            socket.send(bytes(100_001))
    assert sizes.get(timeout=30) == 2_000_000


def test_fragments_and_pings(cluster, server, running):
    cluster.on_exec(cat)
    with WebSocket(server, EXEC, V5) as socket:
        socket.receive()
        socket.send(b"\0frag", is_last=False)
        socket.send(b"hello", PING)
        assert socket.receive() == (PONG, b"hello")
        socket.send(b"ment", 0)
        socket.send(b"\xff\0")
        assert socket.channels()[1] == b"fragment"


@pytest.mark.parametrize(
    ("protocol", "frame", "code"),
    [
        (V5, b"\x82\xff" + (1 << 40).to_bytes(8), 1009),
        (V5, b"\x82\x01x", 1002),
        ("v4.base64.channel.k8s.io", b"\x81\x83" + bytes(4) + b"0!!", 1000),
    ],
    ids=["too long", "not masked", "not base64"],
)
def test_a_bad_websocket_frame_closes_the_connection(cluster, server, running, protocol, frame, code, caplog):
    cluster.on_exec(cat)
    with WebSocket(server, EXEC, protocol) as socket:
        socket.wire.send(frame)
        assert [int.from_bytes(data[:2]) for opcode, data in socket if opcode == CLOSE] == [code]
    assert caplog.text == ""


def syn_stream(text):
    deflater = zlib.compressobj(zdict=DICTIONARY)
    body = (1).to_bytes(4) + bytes(6) + deflater.compress(text) + deflater.flush(zlib.Z_SYNC_FLUSH)
    return b"\x80\x03\x00\x01" + len(body).to_bytes(4) + body


@pytest.mark.parametrize(
    "frame",
    [
        b"\x80\x02\x00\x06\x00\x00\x00\x04\x00\x00\x00\x01",
        b"\x80\x03\x00\x01\x00\xff\xff\xff",
        b"\x80\x03\x00\x01\x00\x00\x00\x10" + bytes(16),
        syn_stream(b"\xff" * 8),
        syn_stream(bytes(10_000_000)),
    ],
    ids=["version 2", "too long", "not compressed", "too many headers", "too long when inflated"],
)
def test_a_bad_spdy_frame_closes_the_connection(cluster, server, running, frame, caplog):
    cluster.on_exec(cat)
    with Spdy(server, EXEC, V4) as socket:
        socket.wire.send(frame)
        assert list(socket) == []
    assert caplog.text == ""


def test_the_dictionary_is_that_of_the_specification():
    assert (len(DICTIONARY), zlib.adler32(DICTIONARY)) == (1423, 0xE3C6A7C2)


def test_a_browser_offers_its_token_as_a_subprotocol(cluster, server, running):
    def attempt(token, *protocols):
        bearer = "base64url.bearer.authorization.k8s.io." + base64.urlsafe_b64encode(token).decode().rstrip("=")
        with WebSocket(server, ATTACH, bearer, *protocols, Authorization=None) as socket:
            return socket.answer.code, socket.protocol

    admin = server.headers["Authorization"].split()[1].encode()
    account = yaml.safe_load(cluster.kubeconfig_for("default").read_text())["users"][0]["user"]["token"].encode()
    assert attempt(admin, V4) == (101, V4)
    assert [attempt(account, V4)[0], attempt(b"\xff", V4)[0], attempt(admin)[0]] == [403, 401, 401]
