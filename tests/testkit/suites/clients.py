"""Every client is imported, and some are configured, while the default cluster is still the developer's."""

import logging
import os
import subprocess

import kopf
import kr8s
import kubernetes
import kubernetes_asyncio
import lightkube
import pytest
from lightkube.resources.core_v1 import Node

import kubeling

kubernetes.config.load_kube_config()
TOO_EARLY = kubernetes.client.CoreV1Api()
CACHED = kr8s.api()
USUAL = dict(os.environ)


@pytest.fixture(params=["first", "second"])
def node(request, kube_cluster):
    """The name of a node that only this test's cluster has."""
    return kube_cluster.add_node(kubeling.Node(request.param))


@pytest.fixture
def kube_options():
    return {"nodes": 0}


def names(nodes):
    return [node.metadata.name for node in nodes]


def test_official(node):
    assert names(kubernetes.client.CoreV1Api().list_node().items) == [node]
    with pytest.raises(kubernetes.config.ConfigException):
        kubernetes.config.load_incluster_config()
    kubernetes.config.load_config()
    assert names(kubernetes.client.CoreV1Api().list_node().items) == [node]


@pytest.mark.asyncio
async def test_asynchronous(node, kube_client):
    await kubernetes_asyncio.config.load_kube_config()
    async with kubernetes_asyncio.client.ApiClient() as api:
        assert names((await kubernetes_asyncio.client.CoreV1Api(api).list_node()).items) == [node]
    async with kubeling.connect_async() as client:
        assert await client.list("nodes") == kube_client.list("nodes")


def test_kr8s_and_lightkube(node):
    assert names(kr8s.get("nodes")) == [node]
    assert names(lightkube.Client().list(Node)) == [node]
    in_a_pod = lightkube.KubeConfig.from_env(service_account=os.environ["ACCOUNT_FOLDER"])
    assert names(lightkube.Client(in_a_pod).list(Node)) == [node]


def test_kopf(node, kube_cluster):
    login = kopf.login_via_client(logger=logging.getLogger(), settings=kopf.OperatorSettings())
    assert login.server in kube_cluster.kubeconfig.read_text()


def test_subprocesses(node, kube_cluster):
    assert subprocess.check_output(["kubectl", "get", "nodes", "-o", "name"], text=True) == f"node/{node}\n"
    subprocess.run(["helm", "list"], check=True)
    assert kube_cluster.requests.where(agent="Helm", resource="secrets")


def test_a_client_from_before_the_fixture_is_stopped(kube_cluster):
    with pytest.raises(kubeling.KubelingError, match="is one of your own clusters"):
        TOO_EARLY.list_node()


def test_afterwards_all_is_as_it_was():
    assert {**os.environ, "PYTEST_CURRENT_TEST": ""} == {**USUAL, "PYTEST_CURRENT_TEST": ""}
    assert USUAL["KUBECONFIG"] == kubernetes.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION
    assert kubernetes.client.Configuration.get_default_copy().host == TOO_EARLY.api_client.configuration.host
