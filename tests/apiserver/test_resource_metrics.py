"""The Metrics API, as kubectl and other clients of metrics-server use it."""

from datetime import UTC, datetime

import pytest
import yaml

import kubeling
from kubeling.testing import Behaviour
from tests.parity.context import Context, Server
from tests.parity.scenarios.crds import conditions
from tests.support.programs import Kubectl

ROOT = "/apis/metrics.k8s.io/v1beta1"
PODS = f"{ROOT}/namespaces/default/pods"
API_SERVICE = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io"


def pod(name, behaviour="", node="node-1", containers=("main",), **spec):
    metadata = {"name": name, "labels": {"app": name}, "annotations": {"kubeling.dev/behaviour": behaviour}}
    spec |= {"nodeName": node, "containers": [{"name": name, "image": "app:1"} for name in containers]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def rows(table):
    return [line.split() for line in table.splitlines()[1:]]


def names(reply):
    return [item["metadata"]["name"] for item in reply.body["items"]]


@pytest.fixture
def cluster():
    nodes = [kubeling.Node(f"node-{number}", capacity={"cpu": "2", "memory": "4Gi"}) for number in (1, 2)]
    with kubeling.Cluster(nodes=nodes, frozen_at=datetime(2030, 1, 1, tzinfo=UTC)) as cluster:
        client = cluster.client()
        client.create(pod("web", "cpu=200m memory=1Gi\ncontainer=proxy cpu=0.3", containers=("main", "proxy")))
        client.create(pod("idle", node="node-2"))
        client.create(pod("starting", "cpu=1 start-after=never"))
        client.create(pod("done", "cpu=1", restartPolicy="Never"))
        cluster.settle()
        yield cluster


@pytest.fixture
def http(cluster):
    return Context(Server(cluster.kubeconfig))


@pytest.fixture
def kubectl(cluster, tmp_path):
    return Kubectl(cluster.kubeconfig, tmp_path)


def test_kubectl_shows_what_running_containers_use(kubectl):
    assert rows(kubectl("top", "pods")) == [["idle", "0m", "0Mi"], ["web", "500m", "1024Mi"]]
    assert rows(kubectl("top", "pod", "web", "--containers")) == [
        ["web", "main", "200m", "1024Mi"],
        ["web", "proxy", "300m", "0Mi"],
    ]
    assert rows(kubectl("top", "nodes")) == [
        ["node-1", "500m", "25%", "1024Mi", "25%"],
        ["node-2", "0m", "0%", "0Mi", "0%"],
    ]
    assert rows(kubectl("get", "podmetrics", "-l", "app=web")) == [["web", "500m", "1Gi", "10s"]]
    assert "usage\t<map[string]Quantity>" in kubectl("explain", "podmetrics.containers")


def test_a_pod_s_metrics_have_its_name_and_labels_and_the_cluster_s_time(http):
    now = "2030-01-01T00:00:00Z"
    assert http.get(f"{PODS}/idle").body == {
        "kind": "PodMetrics",
        "apiVersion": "metrics.k8s.io/v1beta1",
        "metadata": {"name": "idle", "namespace": "default", "creationTimestamp": now, "labels": {"app": "idle"}},
        "timestamp": now,
        "window": "10s",
        "containers": [{"name": "main", "usage": {"cpu": "0", "memory": "0"}}],
    }


def test_selectors_choose_and_nothing_but_reads_is_served(http):
    assert names(http.get(f"{ROOT}/pods", labelSelector="app notin (web)")) == ["idle"]
    assert names(http.get(f"{ROOT}/pods", fieldSelector="metadata.namespace=other")) == []
    assert names(http.get(f"{ROOT}/nodes", fieldSelector="metadata.name!=node-1")) == ["node-2"]
    assert names(http.get(PODS, limit=1)) == ["idle", "web"]
    assert http.get(PODS, labelSelector="a b").code == 400
    assert http.get(f"{PODS}/absent").body["message"] == 'pods "absent" not found'
    assert http.get(f"{PODS}/done").body["message"] == 'podmetrics.metrics.k8s.io "default/done" not found'
    assert [http.get(PODS, watch="true").code, http.post(PODS, {}).code, http.delete(f"{PODS}/web").code] == [405] * 3


def test_a_script_changes_the_usage_of_running_containers_and_a_failed_node_reports_none(cluster):
    client = cluster.client()
    with cluster.script(Behaviour(cpu=1.5, memory=2**20), name="idle"):
        assert client.get("nodemetrics/node-2")["usage"] == {"cpu": "1500m", "memory": "1Mi"}
    cluster.fail_node("node-1")
    assert [item["metadata"]["name"] for item in client.list("podmetrics,nodemetrics")] == ["idle", "node-2"]


@pytest.mark.parametrize("usage", [{"cpu": "lots"}, {"cpu": -1}, {"cpu": True}, {"memory": "128m"}, {"memory": "1GB"}])
def test_a_usage_that_is_no_quantity_is_refused(usage):
    with pytest.raises(ValueError, match=f"{next(iter(usage))} must be a quantity such as"):
        Behaviour(**usage)


def test_whoever_may_view_may_read_metrics_and_a_start_does_not_rewrite_the_roles(http):
    roles = "/apis/rbac.authorization.k8s.io/v1"
    for role in ("view", "edit", "admin"):
        user = {"Impersonate-User": role}
        assert http.call("GET", PODS, headers=user).code == 403
        binding = {"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": role}]}
        http.create(f"{roles}/namespaces/default/rolebindings", {"metadata": {"name": role}, **binding})
        assert http.call("GET", PODS, headers=user).code == 200
        assert "managedFields" not in http.get(f"{roles}/clusterroles/{role}").body["metadata"]


def metrics_server():
    own = {"name": "metrics-server", "namespace": "kube-system"}
    labels = {"k8s-app": "metrics-server"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "metrics-server:1"}]}}
    workload = {"selector": {"matchLabels": labels}, "template": template}
    api = {"group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100}
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": own, "spec": workload},
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": own,
            "spec": {"selector": labels, "ports": [{"port": 443}]},
        },
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": "v1beta1.metrics.k8s.io"},
            "spec": {**api, "service": own, "insecureSkipTLSVerify": True},
        },
    ]


def test_an_installed_metrics_server_is_answered_for_while_it_is_ready(cluster, http, kubectl):
    def state():
        cluster.settle()
        return conditions(http, API_SERVICE)["Available"]["reason"], http.get(PODS).code

    assert (http.get(API_SERVICE).code, http.get(PODS).code) == (404, 200)
    kubectl("create", "-f", "-", stdin=yaml.safe_dump_all(metrics_server()))
    assert state() == ("Passed", 200)
    http.create("/api/v1/namespaces", {"metadata": {"name": "doomed"}})
    cluster.client().delete("namespace/doomed")

    cluster.client().scale("deploy/metrics-server", 0, namespace="kube-system")
    assert state() == ("MissingEndpoints", 503)
    kubectl("delete", "-f", "-", stdin=yaml.safe_dump_all(metrics_server()))
    assert names(http.get(PODS)) == ["idle", "web"]


def test_the_api_can_be_left_out_until_metrics_server_is_installed(tmp_path):
    with kubeling.Cluster(metrics_api=False) as cluster:
        kubectl, http = Kubectl(cluster.kubeconfig, tmp_path), Context(Server(cluster.kubeconfig))

        def state():
            cluster.settle()
            is_listed = ["metrics.k8s.io" in str(http.get(path).body) for path in ("/apis", "/openapi/v3")]
            return *is_listed, http.get(PODS).code

        assert state() == (False, False, 404)
        kubectl("create", "-f", "-", stdin=yaml.safe_dump_all(metrics_server()))
        assert state() == (True, True, 200)
        kubectl("delete", "-f", "-", stdin=yaml.safe_dump_all(metrics_server()))
        assert state() == (False, False, 404)


def test_the_toolkit_plans_applies_and_deletes_metrics_server(cluster, http):
    client = cluster.client()
    assert "v1beta1.metrics.k8s.io" in [change.name for change in kubeling.plan(client).apply(metrics_server()).changes]
    client.apply(metrics_server(), wait=True)
    assert names(http.get(PODS)) == ["idle", "web"]
    client.delete(metrics_server())
    assert names(http.get(PODS)) == ["idle", "web"]
