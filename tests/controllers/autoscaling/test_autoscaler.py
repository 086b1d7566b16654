"""What the recordings cannot show: long advances, restores, other servers, and the toolkit's part."""

from datetime import UTC, datetime, timedelta

import pytest

import kubeling
from kubeling.testing import Behaviour
from tests.controllers.autoscaling.cases import autoscaler, container, resource, rules
from tests.support.objects import deployment
from tests.support.processes import attached

MONTH = timedelta(days=30)


def web(replicas):
    return deployment("web", replicas, containers=[container(cpu="100m", memory="1Mi")])


@pytest.fixture
def cluster():
    with kubeling.Cluster(frozen_at=datetime(2030, 1, 1, tzinfo=UTC), seed=1) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    return cluster.client()


def replicas(client):
    return client.get("deploy/web")["spec"]["replicas"]


def syncs(cluster):
    (pool,) = (
        pool
        for pool in cluster._host.plane.controllers.manager.worker_pools
        if pool.controller.name == "horizontalpodautoscaling"
    )
    return pool.reconciles


def test_containers_are_idle_by_default_and_a_steady_month_takes_few_syncs(cluster, client):
    client.apply([web(1), autoscaler(resource("cpu", 1), resource("memory", 1), least=2)])
    cluster.clock.advance(MONTH)
    assert replicas(client) == 2
    assert syncs(cluster) < 40
    assert [event["message"] for event in client.list("events") if event["type"] == "Warning"] == []


def test_one_that_keeps_failing_is_synced_only_a_few_times_an_hour(cluster, client):
    client.apply([deployment("web", 1), autoscaler()])
    cluster.clock.advance(timedelta(days=1))
    assert syncs(cluster) < 24 * 8
    assert "FailedGetResourceMetric" in [event["reason"] for event in client.list("events")]
    assert cluster.settle() == {}


def test_one_long_advance_ends_as_many_short_ones_do():
    """The pod turns ready after two hours, when the autoscaler has long been steady."""

    def scale_times(steps):
        with kubeling.Cluster(frozen_at=datetime(2030, 1, 1, tzinfo=UTC)) as cluster:
            client = cluster.client()
            cluster.script(Behaviour(cpu="100m", ready_after=7200))
            client.apply([web(1), autoscaler(scaleUp=rules(window=100), most=2)])
            for step in steps:
                cluster.clock.advance(step)
            return replicas(client), client.get("hpa/web")["status"]["lastScaleTime"]

    assert scale_times([9000]) == scale_times([7100, *[5] * 60]) == (2, "2030-01-01T02:00:15Z")


def test_a_load_that_ends_after_a_month_is_remembered_for_the_window(cluster, client):
    client.apply([web(1), autoscaler(most=3)])
    with cluster.script(Behaviour(cpu="200m")):
        cluster.clock.advance(MONTH)
    cluster.clock.advance(299)
    assert replicas(client) == 3
    cluster.clock.advance(1)
    assert replicas(client) == 1


def test_it_carries_on_after_a_restore_and_one_made_again_starts_afresh(cluster, client):
    client.apply([web(1), autoscaler(least=2)])
    snapshot = cluster.snapshot()
    cluster.clock.advance(15)
    cluster.restore(snapshot)
    assert replicas(client) == 1
    cluster.clock.advance(15)
    assert replicas(client) == 2

    client.delete("hpa/web")
    client.create(autoscaler(least=3))
    cluster.clock.advance(14)
    assert replicas(client) == 2
    cluster.clock.advance(1)
    assert replicas(client) == 3


def test_it_changes_nothing_while_the_metrics_api_is_unavailable(cluster, client):
    client.apply([web(3), autoscaler()])
    spec = {"group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100}
    spec["service"] = {"namespace": "default", "name": "absent"}
    header = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}
    client.create({**header, "metadata": {"name": "v1beta1.metrics.k8s.io"}, "spec": spec})
    cluster.clock.advance(3600)
    assert replicas(client) == 3
    assert "resource metrics API: the server is currently unable" in client.why("hpa/web").message


def test_when_attached_it_reads_the_metrics_of_the_server():
    with kubeling.Cluster(controllers="*,-horizontalpodautoscaling") as cluster:
        client = cluster.client()
        cluster.script(Behaviour(cpu="100m"))
        client.apply([web(1), autoscaler(most=2)], wait=True)
        with attached(cluster.kubeconfig, "--nodes", "0", "--controllers", "horizontalpodautoscaling"):
            cluster.wait_until(lambda: replicas(client) == 2, timeout=120)
        assert cluster.requests.where(verb="list", resource="podmetrics")


def test_why_names_what_keeps_it_from_scaling_and_a_wait_does_not_depend_on_that(cluster, client):
    manifests = [deployment("web", 1), autoscaler()]
    client.apply(manifests)
    cluster.clock.advance(15)
    (cause,) = client.why("hpa/web").causes
    assert (cause.reason, cause.target) == ("autoscaler", "horizontalpodautoscaler.autoscaling/web")
    assert "missing request for cpu in container main" in cause.message
    assert "a request" in cause.advice
    client.apply(manifests, wait=True)

    client.scale("deploy/web", 0)
    cluster.clock.advance(15)
    assert client.why("hpa/web").state == "ready"


def test_a_scale_that_it_may_undo_is_warned_of_and_a_stop_is_not_undone(cluster, client, caplog):
    client.apply([web(2), deployment("other", 1), autoscaler(least=2)])
    client.scale("deploy/other", 2)
    client.scale("deploy/web", 0)
    cluster.clock.advance(60)
    assert (replicas(client), caplog.text) == (0, "")
    client.scale("deploy/web", 1)
    assert "horizontalpodautoscaler.autoscaling/web sets its replicas too, from 2 to 10" in caplog.text

    cluster.clock.advance(15)
    client.stop("deploy/web")
    cluster.clock.advance(60)
    assert client.list("pods,replicasets", selector="app=web") == []


def test_a_plan_does_not_take_the_pods_for_idle(cluster, client):
    manifest = web(1)
    del manifest["spec"]["replicas"]
    cluster.script(Behaviour(cpu="200m"))
    client.apply([manifest, autoscaler(most=3)])
    cluster.clock.advance(15)
    manifest["metadata"]["labels"] = {"tier": "front"}
    plan = kubeling.plan(client).apply(manifest)
    assert [change.kind for change in plan.changes] == ["Deployment"]
    assert any("horizontalpodautoscaler.autoscaling/web" in line for line in plan.unforeseen)
