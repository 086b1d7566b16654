import pytest

from kubeling.testing import Behaviour, Fault

POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "p"},
    "spec": {"containers": [{"name": "main", "image": "app:1"}], "restartPolicy": "Never"},
}


def checks_its_name(process):
    assert process.container == "other"


@pytest.fixture
def talking(kube_cluster, kube_client):
    kube_cluster.script(lambda process: print("in set-up") or process.sleep(1) or print("in the call"))
    kube_client.create(POD)
    kube_cluster.settle()


def test_unnoticed(kube_cluster, kube_client):
    kube_cluster.script(checks_its_name)
    kube_client.create(POD)


def test_with_a_later_failure(kube_cluster, kube_client):
    kube_cluster.script(lambda _: pytest.fail("the cause"))
    kube_cluster.script(Behaviour(), image="absent")
    kube_client.create(POD)
    kube_client.wait("pod/p", lambda pod: pod["status"]["phase"] == "Failed")
    pytest.fail("the consequence")


def test_no_crd(kube_cluster):
    kube_cluster.inject(Fault(500), resource="widgets")


def test_unmatched(kube_cluster):
    kube_cluster.script(Behaviour(exit_code=1), image="typo")


def test_printing(talking, kube_cluster, kube_client):
    kube_cluster.clock.advance(1)
    assert kube_client.logs("p") == "in set-up\nin the call\n"
