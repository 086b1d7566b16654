import threading
from pathlib import Path

import kopf
import pytest
import websites  # noqa: F401  (registers the handlers)

from kubeling import conditions
from kubeling.testing import Fault

pytestmark = pytest.mark.kubeling(manifests=Path(__file__).with_name("crd.yaml"))


def website(name, **spec):
    spec = {"image": "nginx:1", **spec}
    return {"apiVersion": "example.com/v1", "kind": "Website", "metadata": {"name": name}, "spec": spec}


@pytest.fixture(autouse=True)
def operator(kube_cluster):
    stop = threading.Event()
    thread = threading.Thread(target=kopf.run, kwargs={"clusterwide": True, "standalone": True, "stop_flag": stop})
    thread.start()
    yield
    stop.set()
    thread.join()


def test_a_website_owns_its_deployment(kube_cluster, kube_client):
    kube_client.apply(website("blog", replicas=2))
    kube_cluster.wait_until(lambda: kube_client.get("deploy/blog")["status"]["availableReplicas"] == 2)

    kube_client.delete("website/blog")
    kube_client.wait("deploy/blog", conditions.deleted)


def test_the_finalizer_holds_a_website_until_it_is_unlisted(kube_cluster, kube_client):
    kube_client.apply(website("blog"))
    kube_cluster.wait_until(lambda: kube_client.get("cm/directory")["data"] == {"blog": "nginx:1"})

    with kube_cluster.inject(Fault(500), verb="patch", resource="configmaps"):
        kube_client.delete("website/blog", wait=False)
        kube_cluster.wait_until(lambda: any(request.fault for request in kube_cluster.requests))
        assert kube_client.get("website/blog")["metadata"]["finalizers"]

    kube_client.wait("website/blog", conditions.deleted)
    assert "data" not in kube_client.get("cm/directory")


def test_it_catches_up_after_a_410(kube_cluster, kube_client):
    kube_cluster.wait_until(lambda: kube_cluster.requests.where(verb="watch", resource="websites"))

    # The operator's watch never delivers this Website, and cannot resume: only a new list finds it.
    with kube_cluster.inject(Fault(watch_lag="until lifted"), agent="kopf"):
        kube_client.apply(website("shop"))
        kube_cluster.expire_history()

    kube_cluster.wait_until(lambda: kube_client.get("deploy/shop"))
    assert len(kube_cluster.requests.where(verb="list", resource="websites", agent="kopf")) == 2
