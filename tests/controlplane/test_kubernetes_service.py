"""The `kubernetes` Service and its endpoints."""

import kubeling

SERVICE, ENDPOINTS = (f"/api/v1/namespaces/default/{plural}/kubernetes" for plural in ("services", "endpoints"))
SLICE = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"


def assert_published(http):
    url = http.server.url
    ports = [{"name": "https", "port": url.port, "protocol": "TCP"}]
    assert http.get(ENDPOINTS).body["subsets"] == [{"addresses": [{"ip": url.hostname}], "ports": ports}]
    found = http.get(SLICE).body
    assert (found["endpoints"], found["ports"]) == (
        [{"addresses": [url.hostname], "conditions": {"ready": True}}],
        ports,
    )
    assert http.get(SERVICE).body["spec"]["clusterIP"] == "10.96.0.1"


def test_they_point_at_the_server_and_are_put_back(http, cluster):
    assert_published(http)
    assert http.patch(ENDPOINTS, {"subsets": None}).code == 200
    cluster.settle()
    assert_published(http)
    for path in (SERVICE, ENDPOINTS, SLICE):
        assert http.delete(path).code == 200
        cluster.settle()
        assert_published(http)


def test_a_snapshot_of_another_cluster_does_not_bring_its_address(http, cluster):
    with kubeling.Cluster() as other:
        cluster.restore(other.snapshot())
    cluster.settle()
    assert_published(http)
