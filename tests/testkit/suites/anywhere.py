"""A suite for a cluster that is given on the command line."""

import subprocess

import pytest


@pytest.mark.kubeling(manifests="web.yaml")
@pytest.mark.parametrize("turn", range(2))
def test_in_a_namespace_of_its_own(kube_cluster, kube_client, turn):
    assert kube_client.namespace.startswith("kubeling-test-")
    subprocess.run(["kubectl", "create", "configmap", "mine"], check=True)
    assert kube_cluster.wait_until(lambda: kube_client.get("cm/mine") and kube_client.get("deploy/web"))


def test_with_the_clock(kube_cluster):
    kube_cluster.clock.advance(1)


@pytest.mark.kubeling(nodes=1)
def test_with_nodes(kube_client):
    pytest.fail("it must not run")


def test_that_fails(kube_client):
    spec = {"schedulerName": "nobody", "containers": [{"name": "main", "image": "app:1"}]}
    kube_client.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "waiting"}, "spec": spec})
    pytest.fail("on purpose")
