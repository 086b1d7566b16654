"""Nodes that come, fail and go; drains and budgets; and what is cleared away in time."""

import pytest

import kubeling
from tests.controllers.settled_cluster import condition, is_ready
from tests.controllers.workloads import budget, pod, service, workload

NODES = ["node-1", "node-2", "node-3"]
HOLD = {"metadata": {"finalizers": ["example.com/hold"]}}


def taints(settled, node):
    return sorted(
        f"{taint['key']}:{taint['effect']}" for taint in settled.get(f"node/{node}")["spec"].get("taints", ())
    )


def test_a_new_node_gets_its_daemon_and_the_pods_that_waited_for_it(settled):
    gpu = [{"name": "main", "image": "app:1", "resources": {"limits": {"nvidia.com/gpu": 1}}}]
    tolerant = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
    settled.create(workload("DaemonSet", "agent", tolerant), workload("DaemonSet", "picky"))
    settled.create(workload("Deployment", "train", {"containers": gpu, **tolerant}, replicas=3))
    assert settled.ready_nodes("train") == []
    name = settled.cluster.add_node(kubeling.Node(capacity={"nvidia.com/gpu": 2}, taints=["gpu:NoSchedule"]))
    settled.cluster.settle()
    assert [settled.ready_nodes(app) for app in ("train", "agent", "picky")] == [[name] * 2, [*NODES, name], NODES]


def test_a_failed_node_loses_its_pods_after_five_minutes_and_lets_them_go_when_it_recovers(settled):
    settled.create(workload("Deployment", "web", replicas=3), workload("DaemonSet", "agent"), service("web"))
    settled.cluster.fail_node("node-1")
    settled.advance(minutes=4)
    assert condition(settled.get("node/node-1"), "Ready")["status"] == "Unknown"
    assert taints(settled, "node-1") == [
        f"node.kubernetes.io/unreachable:{effect}" for effect in ("NoExecute", "NoSchedule")
    ]
    assert settled.ready_nodes("web") == NODES[1:]
    assert [address["nodeName"] for address in settled.get("endpoints/web")["subsets"][0]["notReadyAddresses"]] == [
        "node-1"
    ]
    settled.advance(minutes=2)
    (evicted,) = [pod for pod in settled.all("pods") if "deletionTimestamp" in pod["metadata"]]
    assert condition(evicted, "DisruptionTarget")["reason"] == "DeletionByTaintManager"
    assert settled.event_messages("TaintManagerEviction") == [
        f"Marking for deletion Pod default/{evicted['metadata']['name']}"
    ]
    assert len(settled.ready_nodes("web")) == 3
    settled.cluster.recover_node("node-1")
    settled.cluster.settle()
    assert (taints(settled, "node-1"), settled.ready_nodes("agent"), len(settled.names("pods", "web"))) == (
        [],
        NODES,
        3,
    )


def test_a_short_outage_evicts_nothing(settled):
    settled.create(pod("web", nodeName="node-1"))
    for _ in range(2):
        settled.cluster.fail_node("node-1")
        settled.advance(minutes=4)
        settled.cluster.recover_node("node-1")
        settled.advance(minutes=4)
    assert settled.ready_nodes("web") == ["node-1"]


def test_a_no_execute_taint_evicts_each_pod_when_its_toleration_runs_out(settled):
    toleration = {"key": "repair", "operator": "Exists", "effect": "NoExecute"}
    kinds = {"none": [], "brief": [{**toleration, "tolerationSeconds": 600}], "lasting": [toleration]}
    settled.create(*(pod(name, nodeName="node-1", tolerations=tolerations) for name, tolerations in kinds.items()))
    settled.patch("node/node-1", {"spec": {"taints": [{"key": "repair", "effect": "NoExecute"}]}})
    settled.advance(minutes=8)
    assert settled.names("pods") == ["brief", "lasting"]
    settled.advance(days=1)
    assert settled.names("pods") == ["lasting"]


def test_the_pods_of_a_deleted_node_are_collected(settled):
    settled.create(workload("StatefulSet", "db", replicas=3), pod("held", nodeName="node-1"))
    settled.patch("pod/held", HOLD)
    settled.delete("node/node-1")
    settled.advance(minutes=2)
    assert len(settled.ready_nodes("db")) == 3
    assert "node-1" not in settled.ready_nodes("db")
    held = settled.get("pod/held")
    assert (held["status"]["phase"], condition(held, "DisruptionTarget")["reason"]) == ("Failed", "DeletionByPodGC")


def test_a_stateful_pod_leaves_a_failed_node_only_once_that_is_out_of_service(settled):
    settled.create(workload("StatefulSet", "db", replicas=1))
    (node,) = settled.ready_nodes("db")
    settled.cluster.fail_node(node)
    settled.advance(minutes=30)
    assert (settled.ready_nodes("db"), settled.get("pod/db-0")["spec"]["nodeName"]) == ([], node)
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    settled.patch(f"node/{node}", [{"op": "add", "path": "/spec/taints/-", "value": taint}], type="json")
    assert is_ready(settled.get("pod/db-0"))


def test_a_deleted_pod_that_never_had_a_node_is_marked_as_failed(settled):
    settled.create(pod("waiting", nodeSelector={"no": "where"}))
    settled.patch("pod/waiting", HOLD)
    settled.delete("pod/waiting")
    settled.advance(minutes=1)
    assert settled.get("pod/waiting")["status"]["phase"] == "Failed"


def test_an_event_expires_an_hour_after_it_was_last_written(settled):
    about = {"kind": "Pod", "namespace": "default", "name": "web"}
    settled.create(
        *({"apiVersion": "v1", "kind": "Event", "metadata": {"name": e}, "involvedObject": about} for e in "ab")
    )
    settled.advance(minutes=50)
    settled.patch("event/b", {"count": 2})
    assert settled.names("events") == ["a", "b"]
    settled.advance(minutes=15)
    assert settled.names("events") == ["b"]
    settled.advance(minutes=50)
    assert settled.names("events") == []


@pytest.mark.parametrize(
    ("limit", "desired"),
    [
        ({"minAvailable": 2}, 2),
        ({"minAvailable": "50%"}, 3),
        ({"maxUnavailable": 1}, 4),
        ({"maxUnavailable": "30%"}, 3),
    ],
)
def test_a_budgets_status_follows_its_pods(settled, limit, desired):
    settled.create(workload("Deployment", "web", replicas=5), budget("web", **limit))
    keys = ("expectedPods", "currentHealthy", "desiredHealthy", "disruptionsAllowed")
    assert [settled.get("pdb/web")["status"][key] for key in keys] == [5, 5, desired, 5 - desired]
    for node in NODES:
        settled.cluster.fail_node(node)
    settled.cluster.settle()
    assert [settled.get("pdb/web")["status"][key] for key in keys] == [5, 0, desired, 0]
    assert condition(settled.get("pdb/web"), "DisruptionAllowed")["reason"] == "InsufficientPods"


def test_kubectl_drain_moves_pods_and_respects_a_budget(settled, settled_kubectl):
    settled.create(
        workload("Deployment", "web", replicas=3), workload("DaemonSet", "agent"), budget("web", minAvailable=3)
    )
    refused = settled_kubectl.attempt("drain", "node-1", "--ignore-daemonsets", "--timeout=3s")
    assert refused.returncode == 1
    assert settled.ready_nodes("web") == NODES
    settled.patch("pdb/web", {"spec": {"minAvailable": 2}})
    assert "node/node-1 drained" in settled_kubectl("drain", "node-1", "--ignore-daemonsets")
    settled.cluster.settle()
    assert (len(settled.ready_nodes("web")), set(settled.ready_nodes("web")), settled.ready_nodes("agent")) == (
        3,
        set(NODES[1:]),
        NODES,
    )
    assert taints(settled, "node-1") == ["node.kubernetes.io/unschedulable:NoSchedule"]
