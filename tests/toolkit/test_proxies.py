"""Proxies, with kubectl and with Kubeling. No name here can be looked up, and no address but loopback is dialled."""

import ipaddress
import os
import select
import socket
import socketserver

import httpx2
import pytest
from cryptography import x509

from kubeling._client.transport import proxy_from_environment
from tests.support.programs import Kubectl
from tests.toolkit import scripted_server
from tests.toolkit.relay import Handler, Server, write_kubeconfig
from tests.toolkit.scripted_server import UNRESOLVABLE

identity, server, list_pods = scripted_server.identity, scripted_server.server, scripted_server.list_pods

HOST = f"{UNRESOLVABLE}.corp.test"
USER = {"token": "given"}
# No such port exists, so a direct connection fails before anything is sent.
PORT = 99999


def join(near, address):
    with socket.create_connection(address) as far:
        peers = {far: near, near: far}
        while (ready := select.select(peers, [], [], 10)[0]) and (data := ready[0].recv(65536)):
            peers[ready[0]].sendall(data)


class Tunnel(Handler):
    """Leads to the test's own server, whatever it is asked for."""

    def do_CONNECT(self):  # noqa: N802
        self.server.requests.append((self.path, self.headers["Proxy-Authorization"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        join(self.connection, self.server.target)
        self.close_connection = True

    def do_GET(self):  # noqa: N802
        self.server.requests.append((self.path, None))
        self.reply(200, {}, [b"{}"])


class Socks(socketserver.StreamRequestHandler):
    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\x05\x00")
        self.server.requests.append(self.rfile.read(self.rfile.read(5)[4] + 2)[:-2].decode())
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        join(self.connection, self.server.target)


@pytest.fixture
def proxy(server, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Server(None, Tunnel) as proxy:
        proxy.target, proxy.address = server.server_address, f"127.0.0.1:{proxy.server_port}"
        yield proxy


@pytest.mark.parametrize(
    ("variables", "is_direct"),
    [
        ({}, False),
        ({"NO_PROXY": "*"}, True),
        ({"NO_PROXY": "other.test, *"}, True),
        ({"NO_PROXY": "*.corp.test"}, True),
        ({"NO_PROXY": ".corp.test"}, True),
        ({"NO_PROXY": "other.test , CORP.Test ,"}, True),
        ({"NO_PROXY": HOST}, True),
        ({"NO_PROXY": f"{HOST}:443"}, True),
        ({"NO_PROXY": "*.corp.test:443"}, True),
        ({"NO_PROXY": f"{HOST}:6443"}, False),
        ({"NO_PROXY": f".{HOST},*.{HOST}"}, False),
        ({"NO_PROXY": "orp.test,*corp.test,corp.*,.,:443,*:443"}, False),
        ({"NO_PROXY": "other.test corp.test"}, False),
        ({"NO_PROXY": f"https://{HOST},0.0.0.0/0"}, False),
        ({"no_proxy": "corp.test"}, True),
        ({"no_proxy": "corp.test", "NO_PROXY": ""}, True),
        ({"no_proxy": "corp.test", "NO_PROXY": "other.test"}, False),
        ({"no_proxy": "", "NO_PROXY": "corp.test"}, True),
        ({"HTTPS_PROXY": "", "https_proxy": "{}"}, False),
        ({"https_proxy": ""}, False),
        ({"HTTPS_PROXY": "", "HTTP_PROXY": "{}", "ALL_PROXY": "{}"}, True),
    ],
)
def test_which_names_go_through_the_proxy(server, proxy, list_pods, tmp_path, monkeypatch, variables, is_direct):
    for name, value in {"HTTPS_PROXY": "http://{}", **variables}.items():
        monkeypatch.setenv(name, value.format(proxy.address))
    error = list_pods(write_kubeconfig(tmp_path / "config", server.entry | {"server": f"https://{HOST}"}, USER))
    assert set(proxy.requests) == (set() if is_direct else {(f"{HOST}:443", None)})
    assert HOST in error if is_direct else error is None


@pytest.mark.parametrize(
    ("host", "exempt", "is_direct"),
    [
        ("192.0.2.1", "", False),
        ("192.0.2.1", "192.0.2.1", True),
        ("192.0.2.1", f"192.0.2.1:{PORT}", True),
        ("192.0.2.1", "192.0.2.1:443,2.1,.2.1,192.0.2.*,192.0.3.0/24,::/0", False),
        ("192.0.2.1", "a/b, 192.0.2.77/24", True),
        ("192.0.2.1", "::ffff:192.0.2.1", True),
        ("[2001:db8::1]", "2001:DB8:0::1", True),
        ("[2001:db8::1]", f"[2001:db8::1]:{PORT}", True),
        ("[2001:db8::1]", "2001:db8::/32", True),
        ("[2001:db8::1]", "[2001:db8::1]:443,[2001:db8::1],0.0.0.0/0", False),
        (f"{UNRESOLVABLE}.XN--bcher-kva.test", "bücher.test", True),
        ("127.1.2.3", "", True),
        ("[::1]", "", True),
        ("localhost", "", True),
    ],
)
def test_which_addresses_go_through_the_proxy(proxy, tmp_path, monkeypatch, host, exempt, is_direct):
    monkeypatch.setenv("HTTP_PROXY", proxy.address)
    monkeypatch.setenv("NO_PROXY", exempt)
    url = f"http://{host}:{PORT}"
    done = Kubectl(write_kubeconfig(tmp_path / "config", {"server": url}), tmp_path).attempt("get", "--raw=/api")
    assert ("invalid port" in done.stderr, not proxy.requests) == (is_direct, is_direct)
    assert proxy_from_environment(httpx2.URL(url)) == (None if is_direct else f"http://{proxy.address}")


def test_loopback_goes_only_through_the_kubeconfigs_proxy(server, proxy, list_pods, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.address)
    assert list_pods(write_kubeconfig(tmp_path / "config", server.entry, USER)) is None
    assert not proxy.requests
    monkeypatch.setenv("NO_PROXY", "*")
    cluster = server.entry | {"proxy-url": f"http://ada:p%40ss@{proxy.address}"}
    assert list_pods(write_kubeconfig(tmp_path / "config", cluster, USER)) is None
    assert set(proxy.requests) == {(f"127.0.0.1:{server.server_port}", "Basic YWRhOnBAc3M=")}


def test_an_https_proxy_may_have_a_certificate_from_the_clusters_authority(server, list_pods, tmp_path):
    authority, key = scripted_server.self_signed(tmp_path, x509.IPAddress(ipaddress.ip_address("127.0.0.1")))
    server.tls.load_cert_chain(authority, key)
    proxy = Server(None, Tunnel)
    proxy.target = server.server_address
    proxy.socket = server.tls.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
    cluster = {
        "server": server.entry["server"],
        "certificate-authority": str(authority),
        "proxy-url": f"https://127.0.0.1:{proxy.server_port}",
    }
    with proxy:
        assert list_pods(write_kubeconfig(tmp_path / "config", cluster, USER)) is None
    assert set(proxy.requests) == {(f"127.0.0.1:{server.server_port}", None)}


def test_a_socks_proxy(server, list_pods, tmp_path):
    with Server(None, Socks) as proxy:
        proxy.target = server.server_address
        cluster = server.entry | {"server": f"https://{HOST}", "proxy-url": f"socks5://127.0.0.1:{proxy.server_port}"}
        assert list_pods(write_kubeconfig(tmp_path / "config", cluster, USER)) is None
    assert set(proxy.requests) == {HOST}
