"""In a mixed cluster, a real pod reaches the server that a test has put in place of a simulated pod's port."""

import socketserver
import threading

import pytest

from kubeling.testing import Behaviour
from tests.oci.network.pod_program import Name

REFUSED = "ConnectionRefusedError"


@pytest.fixture
def local_port(monkeypatch):
    monkeypatch.setenv("NAME", "the test")
    with socketserver.TCPServer(("127.0.0.1", 0), Name) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def test_only_a_mapped_port_of_a_running_pod_answers(pods, local_port):
    def answers():
        assert pods.cluster.settle() == {}
        return pods.ask("client", f"[tcp('db', 8000), tcp({address!r}, 80), tcp({address!r}, {local_port})]")

    pods.start("client")
    pods.cluster.script(Behaviour(), image="db")
    pods.create("Pod", "db", {"app": "db"}, spec={"containers": [{"name": "main", "image": "db"}]})
    pods.service("db")
    address = pods.client.get("pod/db", namespace=pods.namespace)["status"]["podIP"]
    assert answers() == [REFUSED] * 3
    with pods.cluster.map_port(80, local_port, image="db"):
        assert answers() == ["the test", "the test", REFUSED]
    assert answers() == [REFUSED] * 3
    pods.cluster.map_port(80, local_port, image="db")
    assert answers() == ["the test", "the test", REFUSED]
    pods.delete("pod/db")
    assert answers() == [REFUSED] * 3
