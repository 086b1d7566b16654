"""Nodes that come, fail and go; drains and budgets; and what is cleared away in time."""

import pytest

import kubeling
from tests.controllers.scene import condition, is_ready
from tests.controllers.workloads import budget, pod, service, workload

NODES = ["node-1", "node-2", "node-3"]
HOLD = {"metadata": {"finalizers": ["example.com/hold"]}}


def taints(scene, node):
    return sorted(f"{each['key']}:{each['effect']}" for each in scene.get(f"node/{node}")["spec"].get("taints", ()))


def test_a_new_node_gets_its_daemon_and_the_pods_that_waited_for_it(scene):
    gpu = [{"name": "main", "image": "app:1", "resources": {"limits": {"nvidia.com/gpu": 1}}}]
    tolerant = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
    scene.create(workload("DaemonSet", "agent", tolerant), workload("DaemonSet", "picky"))
    scene.create(workload("Deployment", "train", {"containers": gpu, **tolerant}, replicas=3))
    assert scene.homes("train") == []
    name = scene.cluster.add_node(kubeling.Node(capacity={"nvidia.com/gpu": 2}, taints=["gpu:NoSchedule"]))
    scene.cluster.settle()
    assert [scene.homes(each) for each in ("train", "agent", "picky")] == [[name] * 2, [*NODES, name], NODES]


def test_a_failed_node_loses_its_pods_after_five_minutes_and_lets_them_go_when_it_recovers(scene):
    scene.create(workload("Deployment", "web", replicas=3), workload("DaemonSet", "agent"), service("web"))
    scene.cluster.fail_node("node-1")
    scene.advance(minutes=4)
    assert condition(scene.get("node/node-1"), "Ready")["status"] == "Unknown"
    assert taints(scene, "node-1") == [f"node.kubernetes.io/unreachable:{each}" for each in ("NoExecute", "NoSchedule")]
    assert scene.homes("web") == NODES[1:]
    assert [each["nodeName"] for each in scene.get("endpoints/web")["subsets"][0]["notReadyAddresses"]] == ["node-1"]
    scene.advance(minutes=2)
    (evicted,) = [each for each in scene.all("pods") if "deletionTimestamp" in each["metadata"]]
    assert condition(evicted, "DisruptionTarget")["reason"] == "DeletionByTaintManager"
    assert scene.said("TaintManagerEviction") == [f"Marking for deletion Pod default/{evicted['metadata']['name']}"]
    assert len(scene.homes("web")) == 3
    scene.cluster.recover_node("node-1")
    scene.cluster.settle()
    assert (taints(scene, "node-1"), scene.homes("agent"), len(scene.names("pods", "web"))) == ([], NODES, 3)


def test_a_short_outage_evicts_nothing(scene):
    scene.create(pod("web", nodeName="node-1"))
    for _ in range(2):
        scene.cluster.fail_node("node-1")
        scene.advance(minutes=4)
        scene.cluster.recover_node("node-1")
        scene.advance(minutes=4)
    assert scene.homes("web") == ["node-1"]


def test_a_no_execute_taint_evicts_each_pod_when_its_toleration_runs_out(scene):
    toleration = {"key": "repair", "operator": "Exists", "effect": "NoExecute"}
    kinds = {"none": [], "brief": [{**toleration, "tolerationSeconds": 600}], "lasting": [toleration]}
    scene.create(*(pod(name, nodeName="node-1", tolerations=each) for name, each in kinds.items()))
    scene.patch("node/node-1", {"spec": {"taints": [{"key": "repair", "effect": "NoExecute"}]}})
    scene.advance(minutes=8)
    assert scene.names("pods") == ["brief", "lasting"]
    scene.advance(days=1)
    assert scene.names("pods") == ["lasting"]


def test_the_pods_of_a_deleted_node_are_collected(scene):
    scene.create(workload("StatefulSet", "db", replicas=3), pod("held", nodeName="node-1"))
    scene.patch("pod/held", HOLD)
    scene.delete("node/node-1")
    scene.advance(minutes=2)
    assert len(scene.homes("db")) == 3
    assert "node-1" not in scene.homes("db")
    held = scene.get("pod/held")
    assert (held["status"]["phase"], condition(held, "DisruptionTarget")["reason"]) == ("Failed", "DeletionByPodGC")


def test_a_stateful_pod_leaves_a_failed_node_only_once_that_is_out_of_service(scene):
    scene.create(workload("StatefulSet", "db", replicas=1))
    (home,) = scene.homes("db")
    scene.cluster.fail_node(home)
    scene.advance(minutes=30)
    assert (scene.homes("db"), scene.get("pod/db-0")["spec"]["nodeName"]) == ([], home)
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    scene.patch(f"node/{home}", [{"op": "add", "path": "/spec/taints/-", "value": taint}], type="json")
    assert is_ready(scene.get("pod/db-0"))


def test_a_deleted_pod_that_never_had_a_node_is_marked_as_failed(scene):
    scene.create(pod("waiting", nodeSelector={"no": "where"}))
    scene.patch("pod/waiting", HOLD)
    scene.delete("pod/waiting")
    scene.advance(minutes=1)
    assert scene.get("pod/waiting")["status"]["phase"] == "Failed"


def test_an_event_expires_an_hour_after_it_was_last_written(scene):
    about = {"kind": "Pod", "namespace": "default", "name": "web"}
    scene.create(
        *({"apiVersion": "v1", "kind": "Event", "metadata": {"name": e}, "involvedObject": about} for e in "ab")
    )
    scene.advance(minutes=50)
    scene.patch("event/b", {"count": 2})
    assert scene.names("events") == ["a", "b"]
    scene.advance(minutes=15)
    assert scene.names("events") == ["b"]
    scene.advance(minutes=50)
    assert scene.names("events") == []


@pytest.mark.parametrize(
    ("limit", "desired"),
    [
        ({"minAvailable": 2}, 2),
        ({"minAvailable": "50%"}, 3),
        ({"maxUnavailable": 1}, 4),
        ({"maxUnavailable": "30%"}, 3),
    ],
)
def test_a_budgets_status_follows_its_pods(scene, limit, desired):
    scene.create(workload("Deployment", "web", replicas=5), budget("web", **limit))
    keys = ("expectedPods", "currentHealthy", "desiredHealthy", "disruptionsAllowed")
    assert [scene.get("pdb/web")["status"][each] for each in keys] == [5, 5, desired, 5 - desired]
    for node in NODES:
        scene.cluster.fail_node(node)
    scene.cluster.settle()
    assert [scene.get("pdb/web")["status"][each] for each in keys] == [5, 0, desired, 0]
    assert condition(scene.get("pdb/web"), "DisruptionAllowed")["reason"] == "InsufficientPods"


def test_kubectl_drain_moves_pods_and_respects_a_budget(scene, scene_kubectl):
    scene.create(
        workload("Deployment", "web", replicas=3), workload("DaemonSet", "agent"), budget("web", minAvailable=3)
    )
    refused = scene_kubectl.attempt("drain", "node-1", "--ignore-daemonsets", "--timeout=3s")
    assert refused.returncode == 1
    assert scene.homes("web") == NODES
    scene.patch("pdb/web", {"spec": {"minAvailable": 2}})
    assert "node/node-1 drained" in scene_kubectl("drain", "node-1", "--ignore-daemonsets")
    scene.cluster.settle()
    assert (len(scene.homes("web")), set(scene.homes("web")), scene.homes("agent")) == (3, set(NODES[1:]), NODES)
    assert taints(scene, "node-1") == ["node.kubernetes.io/unschedulable:NoSchedule"]
