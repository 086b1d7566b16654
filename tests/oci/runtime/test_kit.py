"""What the test kit's calls mean with real containers, and the images and pods that are not real."""

import base64
import json
import sys
import venv
from datetime import UTC, datetime, timedelta

import pytest

import kubeling
from kubeling.testing import Behaviour
from tests.oci.runtime.namespace import Namespace, claim, of_claim
from tests.support.containers import busybox_pod, mounting, real_cluster, require_containers
from tests.support.processes import up
from tests.support.programs import Kubectl
from tests.testkit.run_pytest import run_pytest

TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"


@pytest.fixture
def frozen():
    with real_cluster(frozen_at=datetime.now(UTC)) as cluster, Namespace(cluster.kubeconfig, "default") as pods:
        yield cluster, pods


def test_settle_waits_for_starts_and_for_files_but_not_for_processes(frozen, tmp_path):
    (cluster, pods), kubectl = frozen, Kubectl(frozen[0].kubeconfig, tmp_path)
    pods.create("ConfigMap", "conf", data={"level": "1"})
    pods.start("p", **mounting({"configMap": {"name": "conf"}}))
    pods.start("unready", container={"readinessProbe": {"exec": {"command": ["false"]}, "periodSeconds": 1}})
    assert cluster.settle() == {}
    assert [pods.status(name)["phase"] for name in ("p", "unready")] == ["Running", "Running"]
    pods.client.patch("configmap/conf", {"data": {"level": "2"}})
    cluster.settle()
    assert kubectl("exec", "p", "--", "cat", "/v/level") == "2"


def test_the_clock_ends_a_grace_period_and_a_backoff(frozen):
    cluster, pods = frozen
    pods.start("deaf", "exec sleep 1000", terminationGracePeriodSeconds=600)
    pods.start("crashes", "exit 1")
    pods.state("crashes", "waiting", "CrashLoopBackOff")
    restarts = pods.container("crashes")["restartCount"]
    pods.client.delete("pod/deaf", wait=False)
    cluster.clock.advance(10)
    assert pods.container("crashes")["restartCount"] == restarts + 1
    pods.client.delete("pod/crashes", wait=False)
    cluster.clock.advance(589)
    assert "running" in pods.container("deaf")["state"]
    cluster.clock.advance(1)
    assert pods.client.list("pods") == []


def test_the_clock_renews_tokens(frozen, tmp_path):
    (cluster, pods), kubectl = frozen, Kubectl(frozen[0].kubeconfig, tmp_path)

    def issued_at():
        claims = kubectl("exec", "p", "--", "cat", TOKEN).split(".")[1]
        return json.loads(base64.urlsafe_b64decode(claims + "=="))["iat"]

    pods.start("p")
    cluster.settle()
    first = issued_at()
    cluster.clock.advance(timedelta(minutes=45))
    assert issued_at() == first
    cluster.clock.advance(timedelta(minutes=60))
    assert 2 * 48 * 60 <= issued_at() - first < 2 * 49 * 60


def test_a_snapshot_is_of_a_cluster_with_no_container_and_no_data(frozen):
    cluster, pods = frozen
    pods.client.create(claim())
    before, host = cluster.snapshot(), mounting({"hostPath": {"path": "/var/lib/app"}})
    pods.start("p")
    with pytest.raises(kubeling.KubelingError, match="a snapshot cannot hold the real containers of"):
        cluster.snapshot()
    cluster.restore(before)
    for volume in (mounting(of_claim()), host):
        pods.output("touch /v/file", **volume)
        with pytest.raises(kubeling.KubelingError, match="cannot hold the files that pods have written"):
            cluster.snapshot()
        cluster.restore(before)
        assert pods.client.list("pods") == []
        assert pods.output("ls /v; echo empty", **volume) == "empty\n"


def test_the_node_has_the_usual_files_in_etc_and_they_are_data_once_changed(frozen):
    cluster, pods = frozen
    before, hosts = cluster.snapshot(), mounting({"hostPath": {"path": "/etc/hosts"}}, "/etc/hosts")
    etc = mounting({"hostPath": {"path": "/etc"}})
    assert pods.output("TZ=/v/localtime date +%Z%z; cut -c-10 /v/resolv.conf", **etc) == "UTC+0000\nnameserver\n"
    for _ in range(2):
        text = pods.output("cat /etc/hosts; echo 10.0.0.1 added >>/etc/hosts", **hosts)
        assert text.startswith("127.0.0.1\tlocalhost\n")
        assert "added" not in text
        with pytest.raises(kubeling.KubelingError, match="cannot hold the files that pods have written"):
            cluster.snapshot()
        cluster.restore(before)


def test_a_script_keeps_its_pods_simulated_and_leaves_real_ones_alone(frozen):
    cluster, pods = frozen
    pods.start("real", "echo real; exec sleep 1000")
    pods.start("waits", container={"image": "database:1", "imagePullPolicy": "Never"})
    cluster.settle()
    with cluster.script(Behaviour(logs="simulated")):
        pods.start("scripted", "echo real")
        cluster.settle()
    cluster.settle()
    logs = {name: pods.printed(name, "\n") for name in ("real", "waits", "scripted")}
    assert logs == {"real": "real\n", "waits": "simulated\n", "scripted": "simulated\n"}
    assert {pods.status(name)["phase"] for name in logs} == {"Running"}
    assert len({pods.status(name)["podIP"] for name in logs}) == 3


def test_a_local_image_has_this_python_and_the_named_folders_and_writes_to_neither(tmp_path):
    (code := tmp_path / "my code").mkdir(mode=0o700)
    (code / "app.py").write_text("import os, sys, msgspec\nprint(sys.prefix, os.getcwd(), sys.argv[1:])")
    (tmp_path / "private").touch()
    options = {"local_images": {"example.test/app": "python -m app", "shell:1": ""}, "local_folders": [code]}
    with real_cluster(**options) as cluster, Namespace(cluster.kubeconfig) as pods:
        app = {"image": "example.test/app:v2", "command": None, "args": ["x"], "imagePullPolicy": "Always"}
        assert pods.output("", container=app) == f"{sys.prefix} {code} ['x']\n"
        script = f"touch new /usr/new {sys.prefix}/bin/new 2>&1 | grep -c Read-only; ls ..; touch /tmp/x /v/x"
        fields = mounting({"emptyDir": {}})
        fields["container"]["image"] = "shell:1"
        assert pods.output(script, **fields) == "3\nmy code\n"
        pods.start("other-tag", container={"image": "shell:2", "imagePullPolicy": "Never"})
        assert pods.state("other-tag", "waiting", "ErrImageNeverPull")


def test_the_commands_local_image_has_the_active_environment_with_its_editable_project(tmp_path, monkeypatch):
    require_containers()
    venv.create(tmp_path / "env", symlinks=True)
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "mine.py").write_text("import sys; print(sys.prefix)")
    (next(tmp_path.glob("env/lib/*/site-packages")) / "mine.pth").write_text(str(tmp_path / "project"))
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    flags = "--store", "memory", "--runtime", "oci", "--local-image", "mine=python -m mine"
    with up(tmp_path / "data", *flags) as cluster, Namespace(cluster.kubeconfig, "default") as pods:
        assert pods.output("", container={"image": "mine", "command": None}) == f"{tmp_path}/env\n"


def test_the_marker_gives_real_containers_with_their_manifests(tmp_path):
    require_containers()
    (tmp_path / "pod.json").write_text(json.dumps(busybox_pod("p", "echo $((6 * 7)); exec sleep 1000")))
    (tmp_path / "test_it.py").write_text(
        "import pytest\n"
        '@pytest.mark.kubeling(runtime="oci", manifests="pod.json")\n'
        "def test_it(kube_cluster, kube_client):\n"
        '    assert kube_cluster.wait_until(lambda: kube_client.logs("p")) == "42\\n"\n'
    )
    status, output = run_pytest(tmp_path, "test_it.py")
    assert (status, "1 passed" in output) == (0, True), output
