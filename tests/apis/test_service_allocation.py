"""Running out of node ports and addresses, which no scenario may do to a cluster that it shares."""

import pytest

import kubeling
from tests.parity.context import Context, Server

SERVICES = "/api/v1/namespaces/default/services"
RANGES = "/apis/networking.k8s.io/v1/servicecidrs"


@pytest.fixture
def client():
    with kubeling.Cluster(nodes=0, controllers="") as cluster:
        yield Context(Server(cluster.kubeconfig))


def service(name, ports=1, **spec):
    listed = [{"name": f"p{number}", "port": number + 1} for number in range(ports)]
    return {"metadata": {"name": name}, "spec": {"ports": listed, **spec}}


def test_every_node_port_is_used_before_they_run_out(client):
    most = client.create(SERVICES, service("most", 2767, type="NodePort"))
    refused = client.post(SERVICES, service("two", 2, type="NodePort"))
    assert (refused.code, refused.body["message"]) == (
        500,
        "Internal error occurred: failed to allocate a nodePort: range is full",
    )
    last = client.create(SERVICES, service("last", type="NodePort"))
    assert sorted(port["nodePort"] for created in (most, last) for port in created["spec"]["ports"]) == [
        *range(30000, 32768)
    ]


def test_every_address_is_used_before_they_run_out(client):
    client.create(RANGES, {"metadata": {"name": "small"}, "spec": {"cidrs": ["10.97.0.0/30"]}})
    client.delete(f"{RANGES}/kubernetes")
    taken = {client.create(SERVICES, service(name))["spec"]["clusterIP"] for name in "ab"}
    assert taken == {"10.97.0.1", "10.97.0.2"}
    refused = client.post(SERVICES, service("c"))
    assert (refused.code, refused.body["message"]) == (
        500,
        "Internal error occurred: failed to allocate a serviceIP: range is full",
    )
    client.delete(f"{SERVICES}/a")
    assert client.create(SERVICES, service("c"))["spec"]["clusterIP"] in taken
