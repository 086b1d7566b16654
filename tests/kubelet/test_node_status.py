"""A simulated Node, its Lease and its events, against what the real node showed."""

import re
from datetime import datetime, timedelta

import pytest

import kubeling
from tests.support.processes import up
from tests.testkit.objects import START, pod

BECOMING_READY = ["NodeHasSufficientMemory", "NodeHasNoDiskPressure", "NodeHasSufficientPID", "NodeReady"]


def lease(client, node="node-1"):
    return client.get(f"lease/{node}", namespace="kube-node-lease")


def renewed(client, node="node-1"):
    return datetime.fromisoformat(lease(client, node)["spec"]["renewTime"])


def heard(client, node="node-1"):
    conditions = client.get(f"node/{node}")["status"]["conditions"]
    return {datetime.fromisoformat(condition["lastHeartbeatTime"]) for condition in conditions}


def test_a_node_has_the_fields_of_the_real_one(cluster, client):
    cluster.add_node(kubeling.Node("arm", labels={"kubernetes.io/arch": "arm64"}))
    node = client.get("node/arm")
    platform = {"kubernetes.io/arch": "arm64", "kubernetes.io/os": "linux"}
    beta = {f"beta.{key}": value for key, value in platform.items()}
    assert node["metadata"]["labels"] == {"kubernetes.io/hostname": "arm", **platform, **beta}
    assert node["metadata"]["annotations"] == {
        "kubeling.dev/kubelet": "running",
        "node.alpha.kubernetes.io/ttl": "0",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }
    status = node["status"]
    assert status["daemonEndpoints"] == {"kubeletEndpoint": {"Port": 10250}}
    assert status["allocatable"]["hugepages-2Mi"] == "0"
    assert status["addresses"][0] == {"type": "InternalIP", "address": "198.19.0.5"}
    assert [key for key, value in status["nodeInfo"].items() if not value] == ["kubeProxyVersion"]
    machines = {node["status"]["nodeInfo"]["machineID"] for node in client.list("nodes")}
    assert len([machine for machine in machines if re.fullmatch("[0-9a-f]{32}", machine)]) == 4


def test_huge_pages_that_are_added_later_are_allocatable(cluster, client, official):
    official.patch_node_status("node-1", {"status": {"capacity": {"hugepages-2Mi": "4Mi"}}})
    cluster.settle()
    assert client.get("node/node-1")["status"]["allocatable"]["hugepages-2Mi"] == "4Mi"


def test_a_node_that_joins_or_recovers_has_the_kubelets_events(cluster, client):
    def reasons(node):
        cluster.settle()
        about = {"kind": "Node", "name": node, "uid": node}
        events = [event for event in client.list("events") if event["involvedObject"] == about]
        assert all(event["source"] == {"component": "kubelet", "host": node} for event in events)
        return [event["reason"] for event in events]

    assert reasons(cluster.add_node()) == ["Starting", *BECOMING_READY]
    cluster.fail_node("node-1")
    assert reasons("node-1") == []
    cluster.recover_node("node-1")
    assert reasons("node-1") == BECOMING_READY


def test_a_lease_is_fresh_until_its_node_fails_and_goes_with_it(cluster, client):
    owner = {"apiVersion": "v1", "kind": "Node", "name": "node-1", "uid": client.get("node/node-1")["metadata"]["uid"]}
    spec = {"holderIdentity": "node-1", "leaseDurationSeconds": 40, "renewTime": "2030-01-01T00:00:00.000000Z"}
    assert (lease(client)["metadata"]["ownerReferences"], lease(client)["spec"]) == ([owner], spec)
    cluster.clock.advance(15)
    failed_at = cluster.clock.now()
    cluster.fail_node("node-1")
    cluster.clock.advance(600)
    now = cluster.clock.now()
    assert (renewed(client), heard(client)) == (failed_at, {START})
    assert (renewed(client, "node-2"), heard(client, "node-2")) == (now, {now})
    cluster.recover_node("node-1")
    client.delete("node/node-2")
    cluster.settle()
    assert (renewed(client), heard(client)) == (now, {now})
    with pytest.raises(kubeling.NotFoundError):
        lease(client, "node-2")


def test_a_deleted_lease_comes_back(cluster, client, kubectl):
    kubectl("delete", "lease", "node-1", "-n", "kube-node-lease", "--wait=false")
    cluster.settle()
    assert renewed(client) == START


def test_a_year_costs_each_node_one_renewal_and_one_heartbeat(cluster, client):
    before = int(lease(client, "node-3")["metadata"]["resourceVersion"])
    cluster.clock.advance(timedelta(days=365))
    assert renewed(client) == cluster.clock.now()
    assert int(lease(client)["metadata"]["resourceVersion"]) - before < 30


def test_a_container_finds_a_fresh_lease_in_the_middle_of_an_advance(cluster, client):
    def look(process):
        process.sleep(3600)
        process.log(renewed(client) - START)

    cluster.script(look)
    client.create(pod(restartPolicy="Never"))
    cluster.clock.advance(7200)
    assert client.logs("p") == "1:00:00\n"


def test_stored_nodes_of_an_earlier_release_move_with_their_pods(tmp_path):
    def store(node, address, **info):
        status = {"addresses": [{"type": "InternalIP", "address": address}], "nodeInfo": info}
        client.patch(f"node/{node}", {"status": status}, subresource="status")

    with up(tmp_path, "--controllers", "serviceaccount") as server, kubeling.connect(server.kubeconfig) as client:
        store("node-1", "172.18.1.7", machineID="")
        store("node-2", "172.18.0.3")
        client.create(pod(nodeName="node-1", hostNetwork=True))
        client.patch("pod/p", {"status": {"hostIP": "172.18.1.7", "podIP": "172.18.1.7"}}, subresource="status")
    with up(tmp_path) as server, kubeling.connect(server.kubeconfig) as client:
        addresses = [node["status"]["addresses"][0]["address"] for node in client.list("nodes")]
        assert addresses == ["198.19.1.7", "172.18.0.3", "198.19.0.4"]
        status = client.get("pod/p")["status"]
        assert status["hostIPs"] == status["podIPs"] == [{"ip": "198.19.1.7"}]
