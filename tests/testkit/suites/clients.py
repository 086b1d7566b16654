"""Every client is imported, and some are configured, while the default cluster is still the developer's."""

import asyncio
import logging
import os
import socket
import subprocess
from pathlib import Path

import kopf
import kr8s
import kubernetes
import kubernetes_asyncio
import lightkube
import pytest
import uvloop
from lightkube.resources.core_v1 import Node

import kubeling

kubernetes.config.load_kube_config()
TOO_EARLY = kubernetes.client.CoreV1Api()
CACHED = kr8s.api()
OURS_TOO_EARLY = kubeling.connect()
USUAL = dict(os.environ)
OTHER = USUAL["KUBERNETES_SERVICE_HOST"], int(USUAL["KUBERNETES_SERVICE_PORT"])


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


def test_so_is_one_on_uvloop(kube_cluster):
    async def connect_socket():
        with socket.socket() as sock:
            await asyncio.get_running_loop().sock_connect(sock, OTHER)

    for attempt in (lambda: asyncio.open_connection(*OTHER), connect_socket):
        with pytest.raises(kubeling.KubelingError, match="is one of your own clusters"):
            uvloop.run(attempt())
    with pytest.raises(kubeling.KubelingError, match="is one of your own clusters"):
        OURS_TOO_EARLY.list("nodes")


async def output_of(command, **options):
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, **options)
    return (await process.communicate())[0]


def test_a_subprocess_with_variables_of_its_own_gets_the_tests_cluster(kube_cluster):
    kube_cluster.add_node(kubeling.Node("mine"))
    command, few = ["kubectl", "get", "nodes", "-o", "name"], {name: USUAL[name] for name in ("PATH", "HOME")}
    assert subprocess.check_output(command, env=USUAL) == b"node/mine\n"
    assert uvloop.run(output_of(command, env=few)) == b"node/mine\n"


def test_a_subprocess_that_names_another_cluster_is_not_started(kube_cluster):
    path, server = Path.home() / ".kube" / "config", "https://{}:{}".format(*OTHER)
    for attempt in (
        lambda: subprocess.run(["kubectl", "--kubeconfig", path, "get", "nodes"]),
        lambda: subprocess.run(["kubectl", "--kubeconfig=config", "get", "nodes"], cwd=path.parent),
        lambda: subprocess.run("KUBECONFIG=~/.kube/config kubectl get nodes", shell=True),
        lambda: subprocess.run('kubectl get nodes --kubeconfig "$HOME/.kube/config"', shell=True),
        lambda: subprocess.run(["kubectl", "get", "nodes"], env={**os.environ, "KUBECONFIG": str(path)}),
        lambda: subprocess.run(["kubectl", "-s", server, "get", "nodes"]),
        lambda: os.system(f"kubectl get nodes --server={server}"),
        lambda: asyncio.run(output_of(["helm", "list", "--kubeconfig", path])),
        lambda: uvloop.run(output_of(["helm", "list", "--kubeconfig", path])),
    ):
        with pytest.raises(kubeling.KubelingError, match="is one of your own clusters"):
            attempt()
    subprocess.run(["kubectl", "--kubeconfig", kube_cluster.kubeconfig, "get", "nodes"], check=True)


def test_afterwards_all_is_as_it_was():
    assert {**os.environ, "PYTEST_CURRENT_TEST": ""} == {**USUAL, "PYTEST_CURRENT_TEST": ""}
    assert USUAL["KUBECONFIG"] == kubernetes.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION
    assert kubernetes.client.Configuration.get_default_copy().host == TOO_EARLY.api_client.configuration.host
