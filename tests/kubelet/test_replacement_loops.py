"""Workloads whose template names a node that does not take their pods."""

from datetime import timedelta

import pytest

import kubeling
from tests.support.objects import deployment, workload
from tests.testkit.objects import START

TOO_LARGE = [{"name": "main", "image": "app:1", "resources": {"requests": {"cpu": "1000"}}}]


def misplaced(kind, replicas=1):
    return workload(kind, "web", replicas, nodeName="node-1", containers=TOO_LARGE)


def failed(client):
    return len([pod for pod in client.list("pods") if pod["status"]["phase"] == "Failed"])


@pytest.mark.parametrize(
    ("kind", "owner"), [("Deployment", r"ReplicaSet default/web-\w+"), ("StatefulSet", "StatefulSet default/web")]
)
def test_settle_and_advance_name_the_loop_until_it_is_ended(cluster, client, kind, owner):
    loop = rf"{owner} keeps replacing pods that the node node-1 does not take \(OutOfcpu: .* requested: 1000000"
    client.create(misplaced(kind))
    with pytest.raises(kubeling.SettleError, match=f"the cluster cannot settle:\n  {loop}"):
        cluster.settle()
    with pytest.raises(kubeling.SettleError, match=f"the clock advanced 0:50:00, but .*\n  {loop}"):
        cluster.clock.advance(timedelta(minutes=50))
    assert cluster.clock.now() - START == timedelta(minutes=50)
    client.delete(f"{kind}/web", wait=False)
    assert (cluster.settle(), client.list("pods")) == ({}, [])


def test_the_loop_goes_about_as_fast_as_on_a_real_node(cluster, client):
    """In five seconds, Kubernetes made 43 pods for a Deployment."""
    client.create(misplaced("Deployment"))
    counts = []
    for seconds in (0, 1, 1, 1):
        with pytest.raises(kubeling.SettleError):
            cluster.clock.advance(seconds)
        counts.append(failed(client))
    assert counts == [20, 28, 36, 44]


def test_the_loop_ends_as_soon_as_the_node_takes_the_pods(cluster, client):
    client.create(deployment("web", 30, nodeName="node-1", nodeSelector={"a": "b"}))
    with pytest.raises(kubeling.SettleError, match="NodeAffinity"):
        cluster.settle()
    client.patch("node/node-1", {"metadata": {"labels": {"a": "b"}}})
    cluster.settle()
    assert client.get("deploy/web")["status"]["availableReplicas"] == 30


def test_pods_that_are_evicted_as_they_come_are_paced_too(cluster, client):
    client.patch("node/node-1", {"spec": {"taints": [{"key": "repair", "effect": "NoExecute"}]}})
    client.create(deployment("web", 2, nodeName="node-1"))
    with pytest.raises(kubeling.SettleError, match=r"(?s)cannot settle.*it has the NoExecute taint repair"):
        cluster.settle()
    client.patch("node/node-1", {"spec": {"taints": None}})
    cluster.settle()
    assert client.get("deploy/web")["status"]["availableReplicas"] == 2


def test_a_daemon_set_backs_off_as_on_a_real_node_and_settle_reports_it(cluster, client):
    """Kubernetes made its pods after 0, 0, 1, 3, 7, 15, 31 and 63 s."""
    client.create(misplaced("DaemonSet"))
    reported = cluster.settle()["daemonset: daemonsets.apps default/web"]
    assert "waiting to replace the pod default/web-" in reported
    assert "on node node-1 (OutOfcpu: Pod was rejected" in reported
    cluster.clock.advance(80)
    rejections = [event for event in client.list("events") if event["reason"] == "OutOfcpu"]
    times = sorted(event["firstTimestamp"][-6:-1] for event in rejections)
    assert times == ["00:00", "00:00", "00:01", "00:03", "00:07", "00:15", "00:31", "01:03"]


def test_a_job_backs_off_as_on_a_real_node_and_fails(cluster, client):
    """Kubernetes made its pods after 0, 10, 30 and 70 s."""
    client.create(misplaced("Job"))
    cluster.clock.advance(80)
    times = sorted(pod["metadata"]["creationTimestamp"][-6:-1] for pod in client.list("pods"))
    assert times == ["00:00", "00:10", "00:30", "01:10"]
    cluster.clock.advance(3000)
    assert client.get("job/web")["status"]["conditions"][-1]["reason"] == "BackoffLimitExceeded"


def test_a_wide_job_is_no_loop(cluster, client):
    client.create(misplaced("Job", 30))
    cluster.settle()
    assert client.get("job/web")["status"]["conditions"][-1]["reason"] == "BackoffLimitExceeded"
