"""Port-forward to simulated pods, whose ports are mapped to servers of the test's."""

import hashlib
import queue
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubeling.testing import Behaviour
from tests.support.streams import Flood, Spdy, WebSocket, port_forward
from tests.testkit.objects import pod

V4, SPDY = "v4.channel.k8s.io", "portforward.k8s.io"
FORWARD = "/api/v1/namespaces/default/pods/{}/portforward?ports={}"


def digest(connection):
    """Answers only at the end of its input."""
    connection.sendall(hashlib.file_digest(connection.makefile("rb"), "md5").digest())


def ask(server, name="p", port=80):
    """What the pod sends, or else the error."""
    with WebSocket(server, FORWARD.format(name, port), V4) as forward:
        return b"".join(data[2:] for data in forward.channels().values()).decode()


@pytest.mark.parametrize("over_websocket", ["true", "false"])
def test_kubectl_forwards_connections_side_by_side(kubectl, running, serve, over_websocket):
    def is_whole(seed):
        data = random.Random(seed).randbytes(500_000)
        with socket.create_connection(("127.0.0.1", port), 30) as connection:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read() == hashlib.md5(data).digest()

    serve(80, digest)
    forward = port_forward(kubectl, "p", 80, KUBECTL_PORT_FORWARD_WEBSOCKETS=over_websocket)
    with forward as (_, port), ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_whole, range(12)))


def test_kubectl_says_that_a_port_is_not_mapped(kubectl, running):
    with port_forward(kubectl, "p", 80) as (process, port), socket.create_connection(("127.0.0.1", port), 30):
        assert process.wait(30) == 1
        assert "the pod is simulated, so map its port 80 to a server with Cluster.map_port" in process.stderr.read()


def test_the_official_client(official, running, serve):
    from kubernetes.stream import portforward

    serve(80, lambda connection: connection.sendall(connection.recv(5).upper()))
    forward = portforward(official.connect_get_namespaced_pod_portforward, "p", "default", ports="80,81")
    forward.socket(80).sendall(b"hello")
    assert (forward.socket(80).recv(5), forward.socket(81).recv(5)) == (b"HELLO", b"")
    assert forward.error(81).startswith("error forwarding port 81 to pod p")
    forward.close()


def test_pods_are_chosen_as_for_a_script(cluster, client, server, running, serve):
    client.create(pod("q"))
    cluster.settle()
    serve(80, lambda connection: connection.sendall(b"any"))
    with serve(80, lambda connection: connection.sendall(b"chosen"), selector="app=p"):
        assert (ask(server), ask(server, "q")) == ("chosen", "any")
    assert ask(server) == "any"


def test_a_port_is_closed_while_its_container_does_not_run_or_its_server_does_not_listen(cluster, client, server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        cluster.map_port(80, unused.getsockname()[1])
        client.apply([pod(), pod("waiting", "image-pull-error")])
        cluster.settle()
        assert ask(server).endswith("dial tcp 127.0.0.1:80: connect: connection refused")
        unused.listen()
        assert ask(server, "waiting").endswith("connect: connection refused")


def test_a_connection_ends_with_its_container(cluster, server, running, serve):
    seen = queue.Queue()
    serve(80, lambda connection: (seen.put("open"), seen.put(connection.recv(1))))
    with WebSocket(server, FORWARD.format("p", 80), V4) as forward:
        assert seen.get(timeout=30) == "open"
        cluster.script(Behaviour(exit_code=1))
        assert (seen.get(timeout=30), forward.channels()) == (b"", {0: b"P\0", 1: b"P\0"})


def test_a_reset_closes_one_connection_and_leaves_the_others(server, running, serve):
    ended = queue.Queue()

    def endless(connection):
        try:
            while True:
                connection.sendall(bytes(1 << 16))
        finally:
            ended.put(True)

    serve(80, endless)
    serve(81, digest)
    with Spdy(server, FORWARD.format("p", 1), SPDY) as forward:
        errors, data = (forward.open(streamtype=name, port=80, requestid=0) for name in ("error", "data"))
        other = [forward.open(streamtype=name, port=81) for name in ("error", "data")]
        next(frame for frame in forward if frame[0] == "data")
        forward.control(3, data.to_bytes(4) + (5).to_bytes(4))
        forward.streams(errors)
        assert ended.get(timeout=30)
        forward.send(other[1], b"", is_last=True)
        assert forward.streams(*other) == {other[1]: hashlib.md5().digest()}


def test_a_server_that_does_not_read_holds_up_the_client(cluster, server, running, serve):
    flood, go, sizes = Flood(), threading.Event(), queue.Queue()
    serve(80, lambda connection: (go.wait(60), sizes.put(sum(map(len, iter(lambda: connection.recv(1 << 20), b""))))))
    with WebSocket(server, FORWARD.format("p", 80), V4) as forward:
        forward.receive(), forward.receive()
        flood.start(lambda data: forward.send(b"\0" + data))
        assert flood.stalls()
        go.set()
        cluster.wait_until(lambda: flood.sent == Flood.TOTAL)
        forward.close()
    assert sizes.get(timeout=30) == Flood.TOTAL


def test_more_ports_than_channels_are_refused(server, running):
    with WebSocket(server, FORWARD.format("p", ",".join(["80"] * 129)), V4) as forward:
        assert (forward.answer.code, forward.answer.body) == (400, b"this protocol has channels for at most 128 ports")


@pytest.mark.parametrize(
    ("ports", "error"), [((0, 80), ValueError), ((80, 65536), ValueError), ((80, "8080"), TypeError)]
)
def test_map_port_takes_port_numbers(cluster, ports, error):
    with pytest.raises(error, match="must be a port number"):
        cluster.map_port(*ports)
