"""Markers, an overridden fixture, preloading, and failures to report."""

import pytest

from kubeling.testing import Fault

pytestmark = pytest.mark.kubeling(nodes=2)

SEEN = set()
STUCK = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "stuck", "finalizers": ["example.com/hold"]}}


@pytest.fixture
def kube_options():
    return {"nodes": 1, "manifests": "web.yaml"}


@pytest.mark.parametrize("turn", range(4))
def test_preloading_is_shared_and_changes_are_not(kube_cluster, kube_client, turn):
    assert kube_cluster.requests == []
    web = kube_client.get("deploy/web")
    SEEN.add(web["metadata"]["uid"])
    assert (len(SEEN), web["status"]["availableReplicas"], len(kube_client.list("nodes"))) == (1, 2, 2)
    kube_client.delete("deploy/web")


@pytest.mark.kubeling(nodes=0)
def test_that_fails(kube_cluster, kube_client):
    kube_client.create(STUCK)
    kube_client.delete("cm/stuck", wait=False)
    kube_cluster.inject(Fault(500))
    kube_client.get("deploy/web")


@pytest.mark.kubeling(node=1)
def test_with_a_slip(kube_cluster):
    pytest.fail("it must not run")
