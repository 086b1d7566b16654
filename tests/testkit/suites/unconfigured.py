"""kopf is imported with no kubeconfig and no client to log in through, and the official client only inside a test."""

import importlib
import sys
import threading

import pytest

sys.modules.update(kubernetes=None, kubernetes_asyncio=None)
kopf = importlib.import_module("kopf")
del sys.modules["kubernetes"], sys.modules["kubernetes_asyncio"]


def test_kopf(kube_cluster):
    stop = threading.Event()
    thread = threading.Thread(target=kopf.run, kwargs={"clusterwide": True, "standalone": True, "stop_flag": stop})
    thread.start()
    try:
        assert kube_cluster.wait_until(lambda: kube_cluster.requests.where(agent="kopf", user="kubernetes-admin"))
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("turn", range(2))
def test_a_late_import(kube_cluster, turn):
    from kubernetes import client, config

    config.load_kube_config()
    client.CoreV1Api().list_node()
    assert len(kube_cluster.requests.where(resource="nodes")) == 1
