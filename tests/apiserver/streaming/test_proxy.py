"""The pod and Service proxies, to simulated pods whose ports are mapped to servers of the test's."""

import gzip
import queue
import ssl
import threading

import pytest

from tests.support.streams import Flood, WebSocket, send
from tests.support.webhooks import self_signed
from tests.support.wire import request
from tests.testkit.objects import pod

PROXY = "/api/v1/namespaces/default/pods/p:80/proxy"


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head


def reply(body, *fields):
    head = "\r\n".join(["HTTP/1.1 200 OK", f"Content-Length: {len(body)}", *fields, "", ""]).encode()
    return lambda connection: (read_head(connection), connection.sendall(head + body))


def mirror(connection):
    head = read_head(connection)
    connection.sendall(b"HTTP/1.0 400 Here it is\r\n\r\n" + head)


def get(server, target, **headers):
    with send(server, "GET", target, **headers) as wire:
        return wire.answer()


def test_a_service_leads_to_each_of_its_ready_pods(cluster, client, server, serve):
    for name in ("a", "b", "unready"):
        client.create(pod(name, "ready-after=never" if name == "unready" else None, {"app": "web"}))
        serve(8080, reply(name.encode()), name=name)
    spec = {"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]}
    client.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec})
    cluster.settle()
    asked = request("GET", "/api/v1/namespaces/default/services/web:http/proxy/", **server.headers)
    with send(server, "GET", "/version") as wire:
        wire.answer()
        assert {wire.send(asked).answer().body for _ in range(30)} == {b"a", b"b"}


def test_no_credentials_reach_the_pod(server, running, serve):
    serve(80, mirror)
    token = server.headers["Authorization"].split()[1]
    head = get(server, f"{PROXY}/", Impersonate_User="u", Impersonate_Group="system:masters", X_Remote_User="u").body
    assert [line.partition(b":")[0] for line in head.splitlines()[1:-1]] == [
        b"Host",
        b"X-Forwarded-For",
        b"X-Forwarded-Uri",
    ]
    with WebSocket(server, f"{PROXY}/", "chat", "base64url.bearer.authorization.k8s.io.c2VjcmV0") as socket:
        assert b"Sec-Websocket-Protocol: chat\r\n" in socket.answer.body
        assert token.encode() not in socket.answer.body


def test_a_stranger_is_refused_before_the_body_is_read(server, running):
    with send(server, "PUT", f"{PROXY}/", Authorization=None, Content_Length=10**12) as wire:
        assert wire.answer().code == 403


def test_https(server, running, serve, tmp_path):
    (tmp_path / "pair.pem").write_bytes(b"".join(self_signed("elsewhere.example")))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pair.pem")
    serve(443, lambda connection: reply(b"secure")(tls.wrap_socket(connection, server_side=True)))
    serve(80, lambda connection: (connection.recv(4096), connection.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\n")))
    assert get(server, "/api/v1/namespaces/default/pods/https:p:/proxy/").body == b"secure"
    message = get(server, "/api/v1/namespaces/default/pods/https:p:80/proxy/").json["message"]
    assert message == "error trying to reach service: tls: first record does not look like a TLS handshake"


def test_bodies_flow_both_ways_at_once(server, running, serve):
    def echo(connection):
        read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        while data := connection.recv(1 << 16):
            connection.sendall(data)

    serve(80, echo)
    with send(server, "POST", f"{PROXY}/", Transfer_Encoding="chunked") as wire:
        assert wire.head().code == 200
        assert [wire.send(b"3\r\n%b\r\n" % word).chunk() for word in (b"one", b"two")] == [b"one", b"two"]
        assert wire.send(b"0\r\n\r\n").chunk() == b""
        assert wire.send(request("GET", "/version")).answer().code == 200


def test_a_pod_that_does_not_read_holds_up_the_upload(cluster, server, running, serve):
    flood, go = Flood(), threading.Event()

    def count(connection):
        go.wait(60)
        read_head(connection)
        size = len(connection.makefile("rb").read(Flood.TOTAL))
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n%d" % size)

    serve(80, count)
    with send(server, "PUT", f"{PROXY}/", Content_Length=Flood.TOTAL, Expect="100-continue") as wire:
        assert wire.head().code == 100
        flood.start(wire.send)
        assert flood.stalls()
        cluster.settle()
        go.set()
        cluster.wait_until(lambda: flood.sent == Flood.TOTAL)
        assert int(wire.answer().body) == Flood.TOTAL


def test_a_client_that_does_not_read_holds_up_the_download(server, running, serve):
    flood = Flood()
    head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % Flood.TOTAL
    serve(80, lambda connection: (read_head(connection), connection.sendall(head), flood.pour(connection.sendall)))
    with send(server, "GET", f"{PROXY}/") as wire:
        assert flood.stalls()
        assert len(wire.answer().body) == Flood.TOTAL


def test_a_pod_may_answer_before_the_body_has_come(server, running, serve):
    serve(80, reply(b"enough"))
    with send(server, "PUT", f"{PROXY}/", Content_Length=1_000_000) as wire:
        assert wire.answer().body == b"enough"
        assert wire.send(bytes(1_000_000) + request("GET", "/version")).answer().code == 200


@pytest.mark.parametrize("answered", [b"", b"HTTP/1.1 200 OK\r\n\r\n", b"HTTP/1.1 101 OK\r\nUpgrade: x\r\n\r\n"])
def test_the_pod_is_hung_up_on_when_the_client_goes(server, running, serve, answered, caplog):
    seen = queue.Queue()

    def wait(connection):
        read_head(connection)
        connection.sendall(answered)
        seen.put("asked")
        seen.put(connection.recv(1))

    serve(80, wait)
    upgrade = {"Connection": "Upgrade", "Upgrade": "x"} if b"101" in answered else {}
    with send(server, "GET", f"{PROXY}/", **upgrade) as wire:
        assert seen.get(timeout=30) == "asked"
        assert not answered or wire.head().code in (101, 200)
    assert (seen.get(timeout=30), caplog.text) == (b"", "")


@pytest.mark.parametrize(
    "framing", [b"Content-Length: 9\r\n\r\npart", b"Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n"]
)
def test_a_body_that_is_cut_short_does_not_look_whole(server, running, serve, framing):
    serve(80, lambda connection: (read_head(connection), connection.sendall(b"HTTP/1.1 200 OK\r\n" + framing)))
    with send(server, "GET", f"{PROXY}/") as wire:
        assert wire.rest() == b"HTTP/1.1 200 OK\r\n" + framing


@pytest.mark.parametrize(("sent", "cause"), [(b"", "EOF"), (b"junk\r\n\r\n", "malformed HTTP response")])
def test_what_is_not_http_gets_503(server, running, serve, sent, cause):
    serve(80, lambda connection: (read_head(connection), connection.sendall(sent)))
    answer = get(server, f"{PROXY}/")
    assert (answer.code, answer.json["message"].endswith(cause)) == (503, True)


def test_what_cannot_be_reached_says_why(cluster, client, server, running):
    assert "map its port 80 to a server with Cluster.map_port" in get(server, f"{PROXY}/").json["message"]
    assert "by its number" in get(server, "/api/v1/namespaces/default/pods/p:http/proxy/").json["message"]
    assert get(server, "/api/v1/nodes/node-1/proxy/metrics").code == 501


def test_a_compressed_page_is_rewritten_whatever_its_size(server, running, serve):
    page = b'<p>text</p><a href="/x">' * 20_000
    serve(80, reply(gzip.compress(page), "Content-Type: text/html", "Content-Encoding: gzip"))
    assert gzip.decompress(get(server, f"{PROXY}/").body) == page.replace(b'"/x', f'"{PROXY}/x'.encode())
