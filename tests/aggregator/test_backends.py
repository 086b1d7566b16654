"""The ways in which a Service is reached, and the identity that the server sees."""

import base64
import contextlib
from pathlib import Path
from types import SimpleNamespace

import pytest

import kubeling
from kubeling._controlplane.credentials import Credentials
from kubeling._controlplane.data_folder import DataFolder
from tests.aggregator.extension_server import ExtensionServer
from tests.aggregator.steps import (
    API_SERVICES,
    AUTHENTICATION,
    api_service,
    available,
    extension,
    register,
    widget,
    widgets,
)
from tests.parity.context import Context, Server
from tests.support.containers import real_cluster
from tests.support.etcd import running_etcd
from tests.support.objects import config_map
from tests.support.processes import up
from tests.support.streams import send
from tests.support.waiting import until
from tests.support.webhooks import self_signed

OWN = {"namespace": "default", "name": "extension"}
ECHO = "/apis/example.com/v1/namespaces/default/widgets/a/echo"


def proxy_authority(http):
    return http.get(AUTHENTICATION).body["data"]["requestheader-client-ca-file"]


def test_over_a_mapping_the_certificate_must_name_the_service(http):
    certificate, key = self_signed("extension.default.svc")
    with ExtensionServer("example.com", certificate + key, proxy_authority(http)) as server:
        url = f"https://127.0.0.1:{server.server_port}"
        with kubeling.Cluster(services={"default/extension": url, "default/other": url}) as cluster:
            http, bundle = Context(Server(cluster.kubeconfig)), base64.b64encode(certificate).decode()
            cluster.client().apply(api_service("example.com", OWN, caBundle=bundle), wait=True)
            assert http.get(ECHO).body["headers"]["x-remote-user"] == ["kubernetes-admin"]
            cluster.client().apply(api_service("example.com", {**OWN, "name": "other"}, caBundle=bundle))
            refused = http.get(ECHO)
            assert (refused.code, "not valid for 'other.default.svc'" in refused.body) == (503, True)


def test_tls_to_a_server_that_has_none_is_explained(server):
    with kubeling.Cluster(
        nodes=1, services={"default/extension": f"https://127.0.0.1:{server.server_port}"}
    ) as cluster:
        cluster.client().apply(api_service("example.com", OWN))
        cluster.settle()
        condition = available(Context(Server(cluster.kubeconfig)), f"{API_SERVICES}/v1.example.com")
        assert condition["message"].endswith("tls: first record does not look like a TLS handshake")


def test_a_client_that_leaves_ends_its_watch_on_the_server(server, mapped):
    server.answers["/apis/example.com/v1/endless"] = 200, {"Transfer-Encoding": "chunked"}
    watch = send(Server(mapped.kubeconfig), "GET", "/apis/example.com/v1/endless?watch=true")
    assert (watch.head().code, mapped.settle()) == (200, {})
    assert "/apis/example.com/v1/endless" in server.connections.values()
    watch.close()
    until(lambda: "/apis/example.com/v1/endless" not in list(server.connections.values()))


def test_a_stranger_reaches_nothing(server, mapped):
    stranger = Server(mapped.kubeconfig)
    stranger.headers = {"X-Remote-User": "kubernetes-admin", "X-Remote-Group": "system:masters"}
    for path in (ECHO, "/apis/example.com/v1", "/openapi/v3/apis/example.com/v1"):
        server.requests.clear()
        assert Context(stranger).get(path).code == 403
        # The garbage collector opens its own watch in the background.
        assert [asked for _, asked, query, _ in server.requests if "watch" not in query] == []


@pytest.mark.parametrize(
    "spec",
    [{"type": "ExternalName", "externalName": "extension.invalid"}, {"type": "NodePort", "ports": [{"port": 443}]}],
)
def test_a_service_with_no_mapping_is_not_dialled(cluster, http, spec):
    http.create("/api/v1/namespaces/default/services", {"metadata": {"name": "extension"}, "spec": spec})
    http.create(API_SERVICES, api_service("example.com", OWN))
    cluster.settle()
    condition = available(http, f"{API_SERVICES}/v1.example.com")
    assert condition["reason"] == "FailedDiscoveryCheck"
    assert "map it with Cluster(services={'default/extension': 'URL'})" in condition["message"]


def test_a_mapped_metrics_server_takes_the_place_of_the_built_in_api(server, mapped, client):
    http, root = Context(Server(mapped.kubeconfig)), "/apis/metrics.k8s.io/v1beta1"
    nodes = {"name": "nodes", "kind": "NodeMetrics", "namespaced": False, "verbs": ["get", "list"]}
    server.answers = {root: {"resources": [nodes]}, f"{root}/nodes": {"items": [{"metadata": {"name": "theirs"}}]}}

    def measured():
        return [item["metadata"]["name"] for item in client.list("nodes.metrics.k8s.io")]

    client.apply(api_service("metrics.k8s.io", {"namespace": "system", "name": "extension"}, "v1beta1"), wait=True)
    assert (measured(), http.get(f"{root}/pods").code) == (["theirs"], 404)
    client.delete("apiservice/v1beta1.metrics.k8s.io")
    assert (measured(), http.get(f"{root}/pods").code) == (["node-1"], 200)


def test_a_broken_openapi_document_spoils_no_other(server, mapped):
    schemas = {"A": {"$ref": "#/definitions/Missing"}}
    server.answers["/openapi/v2"] = {"paths": {"/apis/example.com/v1/widgets": {}}, "definitions": schemas}
    http = Context(Server(mapped.kubeconfig))
    assert "A" not in http.get("/openapi/v2").body["definitions"]
    assert "apis/example.com/v1" not in http.get("/openapi/v3").body["paths"]


def test_the_configmap_is_put_right(cluster, http):
    data = http.get(AUTHENTICATION).body["data"]
    http.patch(AUTHENTICATION, {"data": {"requestheader-client-ca-file": "mine", "own": "kept"}})
    cluster.settle()
    assert http.get(AUTHENTICATION).body["data"] == {**data, "own": "kept"}
    http.delete(AUTHENTICATION)
    cluster.settle()
    assert http.get(AUTHENTICATION).body["data"] == data


def test_an_older_data_folder_gets_a_front_proxy_that_outlasts_a_restart(tmp_path):
    DataFolder(tmp_path).write_credentials(Credentials.generate())
    with contextlib.ExitStack() as stack:
        with up(tmp_path) as first:
            http = Context(Server(first.kubeconfig)).__enter__()
            register(http, server := stack.enter_context(extension(http)))
        with up(tmp_path):
            assert http.get(widgets(http, server)).code == 200
            stack.close()


def test_every_replica_is_the_front_proxy(tmp_path):
    with (
        running_etcd() as etcd,
        up(tmp_path / "a", "--etcd", etcd.endpoints, "--port", 0) as first,
        up(tmp_path / "b", "--etcd", etcd.endpoints, "--port", 0) as second,
        Context(Server(first.kubeconfig)) as http,
        extension(http) as server,
    ):
        register(http, server)
        other = Context(Server(second.kubeconfig))
        assert other.post(widgets(http, server), widget(server, "a")).code == 201
        assert other.kubectl("get", "widgets", "-A", "-o", "name").out == f"widget.{server.group}/a\n"


def test_a_server_in_a_real_pod():
    with real_cluster(nodes=1, local_images={"python": "python"}, local_folders=[Path(__file__).parent]) as cluster:
        client, http = cluster.client(), Context(Server(cluster.kubeconfig))
        certificate, key = self_signed("extension.default.svc")
        variables = {"PAIR": (certificate + key).decode(), "AUTHORITY": proxy_authority(http)}
        container = {"name": "main", "image": "python", "args": ["-m", "extension_server", "example.com"]}
        container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
        pod = {"containers": [container], "terminationGracePeriodSeconds": 0}
        service = {"selector": OWN, "ports": [{"port": 443, "targetPort": 8443}]}
        manifests = [
            {"apiVersion": "v1", "kind": "Pod", "metadata": {**OWN, "labels": OWN}, "spec": pod},
            {"apiVersion": "v1", "kind": "Service", "metadata": OWN, "spec": service},
            api_service("example.com", OWN, caBundle=base64.b64encode(certificate).decode()),
        ]
        client.apply(manifests, wait=True, timeout=90)
        assert http.get(ECHO).body["client"] == [["commonName", "front-proxy-client"]]

        owner = client.create(config_map("owner"))
        client.create(widget(SimpleNamespace(group="example.com"), "dependent", owner))
        client.delete("configmap/owner")
        cluster.settle()
        assert client.list("widgets") == []

        client.delete("pod/extension")
        cluster.settle()
        assert available(http, f"{API_SERVICES}/v1.example.com")["reason"] == "MissingEndpoints"
