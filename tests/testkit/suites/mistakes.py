import os

import pytest

import kubeling
from kubeling.testing import Fault


@pytest.mark.kubeling(nodes=1)
def test_the_marker_alone():
    with kubeling.connect(os.environ["KUBECONFIG"]) as client:
        assert len(client.list("nodes")) == 1


def test_no_marker_and_no_fixture():
    assert os.environ["KUBECONFIG"] == os.devnull


@pytest.mark.kubeling(nodes="2")
def test_a_wrong_option(kube_cluster):
    pytest.fail("it must not start")


@pytest.mark.kubeling(manifests="missing.yaml")
def test_a_missing_manifest(kube_cluster):
    pytest.fail("it must not start")


def test_a_fault_that_matches_nothing(kube_cluster, kube_client):
    with kube_cluster.inject(Fault(404), resource="nodes"), pytest.raises(kubeling.NotFoundError):
        kube_client.get("node/node-1")
    with kube_cluster.inject(Fault(500), resource="deployment", verb="get"), pytest.raises(kubeling.ApiError):
        kube_client.list("deployments")
