"""The limit on workloads' pods, made small. `make typos` meets the real one, under a cap on memory."""

import pytest

import kubeling
from kubeling._apiserver.admission.plugins import pod_limit
from kubeling.testing import Behaviour
from tests.support.objects import deployment, workload
from tests.testkit.objects import START, pod

REFUSAL = "exceeded Kubeling's limit on the pods of workloads, used: pods=30, limited: pods=30"
SMALL_NODE = kubeling.Node(capacity={"pods": 10})


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(pod_limit, "_BEYOND_CAPACITY", 20)
    monkeypatch.setattr(pod_limit, "_SMALL", 5)
    monkeypatch.setattr(pod_limit, "_MOST", 50)
    with kubeling.Cluster(nodes=[SMALL_NODE], frozen_at=START) as cluster:
        yield cluster


def pods_after_settling(cluster):
    cluster.settle()
    return len(cluster.client().list("pods"))


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet", "Job"])
def test_a_million_replicas_stop_at_the_limit_and_say_so(cluster, kind):
    client = cluster.client()
    cluster.script(Behaviour(exit_after=3600))
    client.create(workload(kind, "web", 1_000_000))
    assert pods_after_settling(cluster) == 30
    assert any(REFUSAL in event["message"] for event in client.list("events") if event["reason"] == "FailedCreate")
    explanation = str(client.why(f"{kind}/web"))
    assert REFUSAL in explanation
    assert "ask for fewer pods, or add nodes" in explanation

    client.apply([deployment("small", 2), pod()])
    assert pods_after_settling(cluster) == 33
    client.delete(f"{kind}/web", wait=False)
    assert pods_after_settling(cluster) == 3


def test_a_node_raises_the_limit_and_scaling_back_ends_the_refusal(cluster):
    client = cluster.client()
    client.create(deployment("web", 1_000_000))
    cluster.settle()
    cluster.add_node(SMALL_NODE)
    cluster.clock.advance(60)
    assert pods_after_settling(cluster) == 40
    assert "ReplicaFailure" in str(client.get("deploy/web")["status"]["conditions"])
    client.scale("deploy/web", 3)
    assert pods_after_settling(cluster) == 3
    assert "ReplicaFailure" not in str(client.get("deploy/web")["status"]["conditions"])


def test_small_workloads_add_up_to_the_higher_limit(cluster):
    cluster.client().apply([deployment(f"web-{number}", 4) for number in range(15)])
    assert pods_after_settling(cluster) == 50


def test_finished_pods_do_not_count(cluster):
    job = workload("Job", "task", 8)
    job["spec"]["completions"] = 60
    cluster.client().create(job)
    assert pods_after_settling(cluster) == 60
