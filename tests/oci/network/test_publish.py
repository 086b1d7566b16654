"""A Service on a loopback port, by the flag and from Python."""

import hashlib
import socket
import urllib.request

import pytest

import kubeling
from tests.support.containers import require_containers
from tests.support.processes import run_kubeling, up


def read_from(port):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        return connection.makefile().read()


def test_a_published_port_resets_connections_until_its_service_has_an_endpoint(pods):
    ports = [pods.cluster.publish(f"{pods.namespace}/web{port}") for port in ("", ":8000", ":tcp", ":udp")]
    with pytest.raises(ConnectionResetError):
        read_from(ports[0])
    pods.service("web")
    pods.start("a", "web")
    assert [read_from(port) for port in ports[:3]] == ["a"] * 3
    with pytest.raises(ConnectionResetError):
        read_from(ports[3])


def test_megabytes_pass_both_ways_and_each_way_ends_on_its_own(pods):
    pods.start("a")
    text = "".join(hashlib.sha256(str(number).encode()).hexdigest() for number in range(50_000))
    assert pods.ask("a", f"{text!r}[::-1]") == text[::-1]


def test_the_flag_publishes_a_service(tmp_path):
    require_containers()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flags = "--runtime", "oci", "--publish", f"default/web:80={port}"
        refused = run_kubeling("up", "--data-dir", tmp_path, *flags)
    assert refused.returncode == 1
    assert f"cannot publish default/web:80 on port {port}: address already in use" in refused.stderr
    container = {"name": "main", "image": "busybox:1", "command": ["httpd", "-f", "-h", "/etc"]}
    container["readinessProbe"] = {"tcpSocket": {"port": 80}, "periodSeconds": 1}
    metadata, spec = {"name": "web", "labels": {"app": "web"}}, {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    with up(tmp_path, *flags) as cluster, kubeling.connect(cluster.kubeconfig) as client:
        client.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
        client.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
        client.wait("endpoints/web", lambda endpoints: "addresses" in endpoints.get("subsets", [{}])[0], timeout=60)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/hostname"
        ) as page:
            assert page.read().strip() == b"web"
        assert cluster.stop()[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--runtime=oci", "--publish=default/web:80"], "does not end in a local port"),
        (["--runtime=oci", "--publish=web=8080"], "write NAMESPACE/NAME"),
        (["--runtime=oci", "--publish=default/web:70000=8080"], "neither a number from 1 to 65535 nor a port's name"),
        (["--runtime=oci", "--publish=default/a=8080", "--publish=default/b=8080"], "two Services are published"),
        (["--publish=default/web=8080"], "choose the runtime oci"),
        (["--allow-egress"], "choose the runtime oci"),
    ],
)
def test_a_flag_that_cannot_work_is_refused(tmp_path, flags, message):
    done = run_kubeling("up", "--data-dir", tmp_path, *flags)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_simulated_cluster_publishes_nothing(cluster):
    with pytest.raises(kubeling.KubelingError, match='runtime="oci"'):
        cluster.publish("default/web")
