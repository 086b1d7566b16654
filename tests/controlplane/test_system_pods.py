"""The pods in `kube-system`: what there is, what they leave alone, and how they come and go."""

import subprocess

import pytest

import kubeling
from kubeling import conditions
from kubeling.testing import Behaviour
from tests.support.processes import up
from tests.support.programs import program

SYSTEM = {"namespace": "kube-system"}
MIRRORS = [f"{name}-node-1" for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")]


def ready_pods(client, selector=""):
    pods = client.list("pods", selector=selector, **SYSTEM)
    assert all(pod["status"]["containerStatuses"][0]["ready"] for pod in pods)
    return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in pods}


def kubectl(kubeconfig, *arguments):
    command = [program("kubectl"), "--kubeconfig", kubeconfig, "--cache-dir", kubeconfig.parent / "cache", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


def user_pod(name, **spec):
    spec = {"containers": [{"name": "main", "image": "app:1"}], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def service(name, **spec):
    spec = {"ports": [{"port": 53}], **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, **SYSTEM}, "spec": spec}


@pytest.fixture
def system():
    with kubeling.Cluster(system_pods=True) as cluster:
        cluster.settle()
        yield cluster, cluster.client()


def test_a_cluster_has_none_unless_it_asks():
    with kubeling.Cluster() as cluster:
        assert cluster.client().list("pods", all_namespaces=True) == []


def test_they_are_ready_and_say_that_they_are_simulated(system):
    cluster, client = system
    assert list(ready_pods(client, "tier=control-plane")) == MIRRORS
    assert (len(ready_pods(client, "k8s-app=kube-dns")), len(ready_pods(client, "k8s-app=kube-proxy"))) == (2, 3)
    assert client.get("service/kube-dns", **SYSTEM)["spec"]["clusterIP"] == "10.96.0.10"
    assert len(client.get("endpoints/kube-dns", **SYSTEM)["subsets"][0]["addresses"]) == 2
    assert "simulated: no coredns runs" in kubectl(cluster.kubeconfig, "-n", "kube-system", "logs", "deploy/coredns")


def test_deleted_pods_come_back_and_a_drain_passes(system):
    cluster, client = system
    before = ready_pods(client)
    kubectl(cluster.kubeconfig, "-n", "kube-system", "delete", "pods", "--all", "--wait=false")
    cluster.settle()
    kubectl(cluster.kubeconfig, "drain", "node-1", "--ignore-daemonsets")
    cluster.settle()
    after = ready_pods(client)
    assert len(after) == len(before)
    assert set(MIRRORS) <= after.keys()
    assert not set(before.values()) & set(after.values())


def test_only_a_script_that_names_their_namespace_chooses_them(system):
    cluster, client = system
    cluster.script(Behaviour(exit_code=1), image="*", namespace="*")
    client.create(user_pod("crashes"))
    cluster.settle()
    assert not client.get("pod/crashes")["status"]["containerStatuses"][0]["ready"]
    assert len(ready_pods(client)) == 9
    cluster.script(Behaviour(exit_code=1), container="coredns", **SYSTEM)
    cluster.settle()
    assert "readyReplicas" not in client.get("deployment/coredns", **SYSTEM)["status"]


def test_they_take_no_room_and_run_on_tainted_nodes():
    node = kubeling.Node(capacity={"pods": 1, "cpu": "1m"}, taints=["team=a:NoExecute"])
    with kubeling.Cluster(nodes=[node], system_pods=True) as cluster:
        client = cluster.client()
        for name in ("first", "second"):
            client.create(user_pod(name, tolerations=[{"operator": "Exists"}]))
            cluster.settle()
        assert [pod["status"]["phase"] for pod in client.list("pods")] == ["Running", "Pending"]
        client.delete(["pod/first", "pod/second"])
        client.delete("pod/etcd-node-1", wait=False, **SYSTEM)
        assert cluster.settle() == {}
        assert len(ready_pods(client)) == 7


@pytest.mark.parametrize("options", [{"nodes": 0}, {"controllers": "namespace,garbagecollector"}])
def test_none_is_made_that_could_not_run(options):
    with kubeling.Cluster(system_pods=True, **options) as cluster:
        assert cluster.client().list("pods,deployments,daemonsets,services", **SYSTEM) == []


def test_up_adds_them_to_stored_data_around_what_is_there_and_takes_them_back(tmp_path):
    theirs = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kube-proxy", **SYSTEM}}
    with up(tmp_path, "--no-system-pods") as server, kubeling.connect(server.kubeconfig) as client:
        assert client.list("pods", **SYSTEM) == []
        client.create(theirs)
        client.create(service("resolver", clusterIP="10.96.0.10"))
    with up(tmp_path) as server, kubeling.connect(server.kubeconfig) as client:
        client.wait(["deployment/coredns", *(f"pod/{name}" for name in MIRRORS)], **SYSTEM)
        assert client.get("service/kube-dns", **SYSTEM)["spec"]["clusterIP"] != "10.96.0.10"
        assert client.list("daemonsets", **SYSTEM) == []
    with up(tmp_path, "--no-system-pods") as server, kubeling.connect(server.kubeconfig) as client:
        client.wait(
            ["service/kube-dns", "deployment/coredns", *(f"pod/{name}" for name in MIRRORS)],
            conditions.deleted,
            **SYSTEM,
        )
        assert client.get("configmap/kube-proxy", **SYSTEM)
        assert client.get("service/resolver", **SYSTEM)
