"""What a pod can reach of the machine, and what is left when its cluster has ended."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.oci.runtime.namespace import Namespace, claim, of_claim
from tests.support.containers import (
    FIRST_SUBORDINATE_ID,
    busybox_pod,
    mounting,
    real_cluster,
    require_containers,
    unprivileged_user,
)
from tests.support.process_tree import descendants
from tests.support.processes import run_kubeling, up
from tests.support.programs import KUBELING, ROOT
from tests.support.waiting import until


@pytest.fixture(scope="module")
def user():
    with unprivileged_user() as user:
        yield user


def owners_of(cluster, command):
    """The ids, on this machine, of the cluster's processes that run the command."""
    folders = (Path(f"/proc/{pid}") for pid in descendants(cluster.process.pid))
    found = (folder for folder in folders if (folder / "cmdline").read_text() == command.replace(" ", "\0") + "\0")
    return [int((folder / "status").read_text().partition("\nUid:")[2].split()[0]) for folder in found]


def test_not_even_a_privileged_pod_finds_the_users_files(user):
    (user.home / "private").write_text("the user's own")
    with user.up("--store", "memory") as cluster, Namespace(cluster.kubeconfig) as pods:
        fields = mounting({"hostPath": {"path": "/"}}, "/host")
        fields["container"]["securityContext"] = {"privileged": True}
        places = " ".join(
            f"{root}{path}" for root in ("", "/host", "/proc/1/root") for path in (user.home, "/etc/shadow")
        )
        script = f"ls -d {places} /proc/1/root/run/pods 2>&-"
        assert pods.output(script, hostPID=True, hostIPC=True, hostNetwork=True, **fields) == "/proc/1/root/run/pods\n"


def test_a_pod_with_the_nodes_processes_can_neither_enter_nor_end_the_node(pods):
    assert "denied" in pods.output("kill 1; kill -9 1; kill -INT 1; ls /proc/1/root/", hostPID=True)
    assert pods.output("echo still here") == "still here\n"


def test_no_container_is_the_machines_root(tmp_path):
    require_containers()
    with up(tmp_path, "--runtime", "oci", "--store", "memory") as cluster, Namespace(cluster.kubeconfig) as pods:
        pods.start("p", container={"command": ["sleep", "1234"], "securityContext": {"privileged": True}})
        pods.state("p", "running")
        assert until(lambda: owners_of(cluster, "sleep 1234")) == [os.geteuid() or 0x7000_0000]


def test_a_shared_folder_is_read_only_unless_asked_and_outlasts_the_cluster(tmp_path):
    for name in ("read", "write"):
        (tmp_path / name).mkdir(mode=0o700)
        (tmp_path / name / "file").write_text(name)
    (tmp_path / "write" / "up").symlink_to(tmp_path)
    with real_cluster(share=[tmp_path / "read", f"{tmp_path}/write:/mnt/out:rw"]) as cluster:
        before = cluster.snapshot()
        with Namespace(cluster.kubeconfig) as pods:
            read = mounting({"hostPath": {"path": str(tmp_path / "read")}})
            assert pods.output("cat /v/file; touch /v/new 2>&1", **read) == (
                "readtouch: /v/new: Read-only file system\n"
            )
            assert pods.output("echo made >/v/out/new", **mounting({"hostPath": {"path": "/mnt"}})) == ""
            # The link means the node's folder of that name.
            assert pods.output("ls /v", **mounting({"hostPath": {"path": "/mnt/out/up"}})) == "read\n"
        cluster.restore(before)
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["file", "file", "new", "up"]
    assert (tmp_path / "write" / "new").stat().st_uid == os.geteuid()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_running_and_a_restart_brings_pods_back_with_their_data(user, ending):
    counts = "echo x >>/v/starts; echo x >>/tmp/starts; echo $(wc -l </v/starts) $(wc -l </tmp/starts); exec sleep 1000"
    volumes = {"claimed": of_claim(), "scratch": {"emptyDir": {}}}
    mounts_before = Path("/proc/self/mountinfo").read_text()
    with user.up() as cluster:
        pods = Namespace(cluster.kubeconfig)
        pods.client.create(claim())
        for name, volume in volumes.items():
            pods.start(name, counts, securityContext={"runAsUser": 1000}, **mounting(volume))
            assert pods.printed(name, "\n") == "1 1\n"
        addresses, processes = [pods.status(name)["podIP"] for name in volumes], descendants(cluster.process.pid)
        if os.geteuid() == 0:
            until(lambda: owners_of(cluster, "sleep 1000") == [FIRST_SUBORDINATE_ID + 999] * 2)
        pods.client.close()
        cluster.stop(ending)
    until(lambda: not any(Path(f"/proc/{pid}/ns/mnt").exists() for pid in processes))
    assert Path("/proc/self/mountinfo").read_text() == mounts_before
    assert not (user.home / "data" / "node" / "scratch").exists()
    with user.up() as cluster, Namespace(cluster.kubeconfig, pods.name) as pods:
        for name in volumes:
            pods.container(name, lambda status: status["restartCount"] == 1 and status["ready"])
            assert pods.printed(name, "\n") == "2 1\n"
            assert pods.client.logs(name, previous=True) == "1 1\n"
        assert [pods.status(name)["podIP"] for name in volumes] == addresses
        pods.client.delete("pod", all=True, grace_period=0)
        until(lambda: not any((user.home / "data" / "node" / "pods").iterdir()))


def test_after_a_restart_init_containers_run_again_in_order_before_the_rest(tmp_path):
    def noting(name, script):
        return {**fields["container"], "name": name, "image": "busybox:1", "command": ["sh", "-c", script]}

    require_containers()
    fields = mounting({"emptyDir": {"medium": "Memory"}})
    setup = [noting("first", "sleep 0.2; echo first >>/v/order"), noting("second", "echo second >>/v/order")]
    for restarts in range(2):
        with up(tmp_path, "--runtime", "oci") as cluster, Namespace(cluster.kubeconfig, "default") as pods:
            if not restarts:
                pods.start("p", "echo $(cat /v/order); exec sleep 1000", initContainers=setup, **fields)
            pods.container(
                "p", lambda status, restarts=restarts: status["restartCount"] == restarts and status["ready"]
            )
            assert pods.printed("p", "\n") == "first second\n"
            pods.client.close()
            cluster.stop()


def test_a_claims_data_goes_only_with_a_volume_that_says_so(user):
    folder = user.home / "data" / "node" / "volumes"
    with user.up() as cluster, Namespace(cluster.kubeconfig) as pods:
        volumes = {}
        for name in ("deleted", "retained"):
            pods.client.create(claim(name))
            pods.output(
                f"mkdir -m 700 /v/own; echo {name} >/v/own/file",
                securityContext={"runAsUser": 7},
                **mounting(of_claim(name)),
            )
            volumes[name] = pods.client.get("pv/" + pods.client.get(f"pvc/{name}")["spec"]["volumeName"])
        deleted, retained = (volume["metadata"]["name"] for volume in volumes.values())
        pods.client.delete("pod", all=True)
        assert pods.output("cat /v/own/file", **mounting(of_claim("deleted"))) == "deleted\n"
        pods.client.patch(f"pv/{retained}", {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
        pods.client.delete("pod", all=True)
        pods.client.delete("pvc", all=True, delete_data=True)
        pods.client.delete(f"pv/{retained}", delete_data=True)
        until(lambda: not (folder / deleted).exists())
    # Neither a cluster that knows nothing of the volume, nor a restart, removes what was retained.
    with user.up("--store", "memory") as cluster:
        cluster.stop()
    with user.up() as cluster, Namespace(cluster.kubeconfig) as pods:
        spec = {key: volumes["retained"]["spec"][key] for key in ("accessModes", "capacity", "csi")}
        pods.create("PersistentVolume", "again", spec=spec)
        pods.client.create({**claim(), "spec": {**claim()["spec"], "volumeName": "again", "storageClassName": ""}})
        assert pods.output("cat /v/own/file", **mounting(of_claim())) == "retained\n"


def test_a_throwaway_cluster_that_is_killed_leaves_no_volume(user):
    (temporary := user.home / "tmp").mkdir(mode=0o777)
    temporary.chmod(0o777)
    user = type(user)(user.home, user.command, {**user.env, "TMPDIR": str(temporary)})
    with user.up("--store", "memory") as cluster:
        pods = Namespace(cluster.kubeconfig)
        pods.client.create(claim())
        pods.output("mkdir -m 700 /v/own; touch /v/own/file", securityContext={"runAsUser": 7}, **mounting(of_claim()))
        pods.client.close()
        assert any(temporary.glob("*/node/volumes/*/own"))
        cluster.stop(signal.SIGKILL)
    until(lambda: not any(temporary.glob("*/node/*")))


def test_with_one_id_root_runs_and_other_users_are_refused_with_advice():
    with unprivileged_user(has_subordinate_ids=False) as user, user.up() as cluster:
        with Namespace(cluster.kubeconfig) as pods:
            pods.client.create(claim())
            assert pods.output("id -u; touch /v/x", **mounting(of_claim())).startswith("0\n")
            assert pods.output("echo shared", shareProcessNamespace=True, container={"tty": True}).startswith("shared")
            pods.start("user", securityContext={"runAsUser": 1000})
            pods.start("group", securityContext={"fsGroup": 2000})
            advice = "cannot be used, since containers here have only the id 0: install newuidmap"
            assert f"the user 1000 {advice}" in pods.state("user", "waiting", "CreateContainerConfigError")["message"]
            assert f"the group 2000 {advice}" in pods.event("group", "FailedMount")
        assert "containers have only the id 0" in cluster.stop()[1]


def test_a_plan_runs_no_container(tmp_path):
    (tmp_path / "out").mkdir()
    with real_cluster(share=[f"{tmp_path}/out:/out:rw"]) as cluster:
        pod = busybox_pod("p", "touch /v/ran; exec sleep 1000", **mounting({"hostPath": {"path": "/out"}}))
        (tmp_path / "pod.json").write_text(json.dumps(pod))
        done = run_kubeling("plan", "apply", "-f", tmp_path / "pod.json", "--kubeconfig", cluster.kubeconfig)
        assert (done.returncode, list((tmp_path / "out").iterdir())) == (0, []), done.stderr
        cluster.client().apply(pod)
        until((tmp_path / "out" / "ran").exists)


FORKS = """
import os, sys, kubeling
from tests.support.containers import busybox_pod, mounting

cluster = kubeling.Cluster(runtime="oci", nodes=1)
pod = busybox_pod("p", "exec sleep 1000", **mounting({"emptyDir": {}}))
cluster.client().create(pod)
cluster.settle()
if not (first := os.fork()):
    sys.exit()
os.waitpid(first, 0)
if lingers := os.fork():
    print(lingers, flush=True)
sys.stdin.read()
os._exit(0)
"""


def test_a_fork_of_the_clusters_process_neither_ends_its_pods_nor_keeps_them(tmp_path):
    require_containers()
    options = {"env": {**os.environ, "TMPDIR": str(tmp_path)}, "cwd": ROOT, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", FORKS], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
    ) as test:
        fork = int(test.stdout.readline())
        of_the_node = set(descendants(test.pid)) - {test.pid, fork}
        assert (len(of_the_node) >= 3, len(list(tmp_path.glob("*/node/pods/*/v")))) == (True, 1)
        test.kill()
        until(lambda: not any(Path(f"/proc/{pid}/ns/mnt").exists() for pid in of_the_node))
        assert Path(f"/proc/{fork}/ns/mnt").exists()


def test_pods_say_so_if_the_node_process_is_killed(tmp_path):
    require_containers()
    with up(tmp_path, "--runtime", "oci") as cluster:
        with Namespace(cluster.kubeconfig, "default") as pods:
            pods.start("p", restartPolicy="Never")
            pods.state("p", "running")
            os.kill(descendants(cluster.process.pid)[2], signal.SIGKILL)
            assert pods.state("p", "terminated")["exitCode"] == 137
            pods.start("next", automountServiceAccountToken=False)
            assert "the node process has ended: start the cluster again" in pods.event("next", "FailedCreatePodSandBox")
        status, errors = cluster.stop()
    assert (status, "Traceback" in errors) == (0, False), errors


def test_a_data_folder_that_cannot_hold_an_overlays_changes_still_runs_containers(tmp_path):
    """The folder is on an overlay, as in a Docker container. This user namespace also gives its root only one id."""
    require_containers()
    for name in ("lower", "upper", "work", "merged"):
        (tmp_path / name).mkdir()
    mount = 'mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,userxattr overlay merged; exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", mount, "sh", *KUBELING]
    with up("merged", "--runtime", "oci", "--kubeconfig", "config", command=command, cwd=tmp_path) as cluster:
        with Namespace(cluster.kubeconfig, "default") as pods:
            assert pods.output("rm /bin/ls; echo written >/file; cat /file") == "written\n"
        assert cluster.stop()[0] == 0
