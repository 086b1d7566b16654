import os
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

import kubeling
from tests.support.objects import config_map, deployment
from tests.support.programs import Kubectl


def test_settle_returns_with_all_consequences_carried_out(cluster):
    client = cluster.client()
    client.create(deployment("web", 30))
    assert cluster.settle() == {}
    assert client.get("deploy/web")["status"]["availableReplicas"] == 30
    client.patch("deploy/web", {"spec": {"replicas": 0}})
    cluster.settle()
    assert client.list("pods") == []


def test_settle_reports_what_waits_for_a_retry(cluster):
    owner = {"apiVersion": "nowhere.example/v1", "kind": "Mystery", "name": "m", "uid": "1"}
    cluster.client().create(config_map("a", ownerReferences=[owner]))
    assert cluster.settle() == {
        "garbagecollector: configmaps default/a": "its owner's kind is not served: Mystery in nowhere.example/v1"
    }


def test_settle_names_the_keys_of_work_that_does_not_end(cluster):
    cluster.client().create(deployment("web", 1_000_000, schedulerName="manual"))
    with pytest.raises(
        kubeling.SettleError, match=r"(?s)did not settle in 0.3 s:.*replicaset: replicasets.apps default/web-"
    ):
        cluster.settle(timeout=0.3)


def test_advancing_the_clock_reaches_a_deadline_and_not_before(cluster):
    def progress():
        return next(
            condition
            for condition in client.get("deploy/web")["status"]["conditions"]
            if condition["type"] == "Progressing"
        )

    client, start = cluster.client(), cluster.clock.now()
    client.create(deployment("web", 1, schedulerName="manual"))
    cluster.clock.advance(timedelta(seconds=550))
    assert progress()["status"] == "True"
    cluster.clock.advance(timedelta(days=1))
    assert progress()["reason"] == "ProgressDeadlineExceeded"
    assert progress()["lastTransitionTime"] < f"{start + timedelta(seconds=660):%FT%TZ}"
    with pytest.raises(ValueError, match="only moves forward"):
        cluster.clock.advance(timedelta(seconds=-1))


def test_clusters_share_nothing(cluster):
    with kubeling.Cluster() as other:
        other.client().create(config_map("theirs"))
    with pytest.raises(kubeling.NotFoundError):
        cluster.client().get("configmap/theirs")


def test_a_controller_can_be_switched_off():
    with kubeling.Cluster(controllers="*,-replicaset") as cluster:
        client = cluster.client()
        client.create(deployment("web", 1))
        cluster.settle()
        assert (len(client.list("replicasets")), client.list("pods")) == (1, [])


@pytest.mark.parametrize("kept", [["token"], ["client-certificate-data", "client-key-data"]])
def test_the_admin_has_both_a_token_and_a_certificate(kept, cluster, tmp_path):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {key: config["users"][0]["user"][key] for key in kept}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    user = Kubectl(tmp_path / "config", tmp_path)(
        "auth", "whoami", "-o", "jsonpath={.status.userInfo['username', 'groups']}"
    )
    assert user == 'kubernetes-admin ["system:masters","system:authenticated"]'


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts open files through /proc")
def test_a_closed_cluster_leaves_nothing_behind():
    def use_and_close():
        with kubeling.Cluster() as cluster:
            cluster.client().create(deployment("web", 2))
        return cluster

    use_and_close()
    threads, files = threading.active_count(), len(list(Path("/proc/self/fd").iterdir()))
    cluster = use_and_close()
    assert threading.active_count() <= threads
    assert len(list(Path("/proc/self/fd").iterdir())) <= files
    assert not cluster.kubeconfig.parent.exists()
    cluster.close()
    with pytest.raises(kubeling.KubelingError, match="closed"):
        cluster.settle()


def test_a_cluster_that_is_never_closed_lets_its_program_end_quietly(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", "import kubeling; kubeling.Cluster()"], capture_output=True, env=environment
    )
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, b"", [])
