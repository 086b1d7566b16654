import os
import signal
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import kubeling
from kubeling._controlplane.data_folder import DataFolder
from kubeling._controlplane.front_proxy import front_proxy_authority
from tests.support.processes import run_kubeling, up
from tests.support.programs import KUBELING, Kubectl, program


def refusal(*arguments):
    done = run_kubeling(*arguments)
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    return line


def test_up_keeps_its_files_private_and_leaves_the_users_kubeconfig_alone(tmp_path):
    own = tmp_path / "own-config"
    own.write_text("mine")
    with up(tmp_path / "data", env={**os.environ, "KUBECONFIG": str(own), "HOME": str(tmp_path)}) as cluster:
        assert cluster.kubeconfig == tmp_path / "data" / "kubeconfig"
        assert {path.stat().st_mode & 0o077 for path in [tmp_path / "data", *(tmp_path / "data").iterdir()]} == {0}
    assert own.read_text() == "mine"
    assert not (tmp_path / ".kube").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_with_one_line(how, tmp_path):
    with up(tmp_path, "--store", "memory") as cluster:
        status, errors = cluster.stop(how)
    assert (status, errors.splitlines()[1:]) == (0, ["Stopped. Nothing is kept."])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_first_start_has_its_keys_made_by_another_process(tmp_path):
    with up(tmp_path) as cluster, kubeling.connect(cluster.kubeconfig) as client:
        trust = client.get("configmap/extension-apiserver-authentication", namespace="kube-system")["data"]
        assert "cryptography" not in Path(f"/proc/{cluster.process.pid}/maps").read_text()
    authority = DataFolder(tmp_path).read_credentials().authority
    assert trust["client-ca-file"] == authority.certificate
    assert trust["requestheader-client-ca-file"] == front_proxy_authority(authority.key)


def test_keys_that_cannot_be_made_are_reported_with_the_cause(tmp_path):
    (tmp_path / "cryptography.py").write_text("raise ImportError('it is broken')")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    result = run_kubeling("up", "--data-dir", tmp_path / "data", env=environment)
    assert result.returncode == 1
    assert result.stderr == "Error: cannot make the cluster's keys: ImportError: it is broken\n"


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} on 127.0.0.1 is in use" in refusal("up", "--data-dir", tmp_path, "--port", port)
    assert not (tmp_path / "kubeconfig").exists()


def test_a_remembered_port_that_is_taken_gives_way(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        (tmp_path / "port").write_text(str(taken.getsockname()[1]))
        with up(tmp_path) as cluster:
            assert str(taken.getsockname()[1]) not in cluster.kubeconfig.read_text().partition("certificate")[0]
            assert "so the cluster moves" in cluster.stop()[1]


def test_a_data_folder_serves_one_cluster(tmp_path):
    with up(tmp_path):
        assert f"another Kubeling is using {tmp_path}" in refusal("up", "--data-dir", tmp_path)


def test_an_unusable_data_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert refusal("up", "--data-dir", tmp_path / "file").endswith("not a folder. Choose another --data-dir")
    assert "cannot use the data folder" in refusal("up", "--data-dir", tmp_path / "file" / "below")


@pytest.mark.parametrize("flag", ["--data-dir", "--kubeconfig"])
def test_an_empty_path_does_not_mean_the_present_folder(flag):
    done = run_kubeling("run", flag, "", "--", "true")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (2, f"Error: Invalid value for '{flag}': it is empty")


def test_an_unknown_controller_is_named(tmp_path):
    assert 'no controller is named "-jobs"' in refusal("up", "--data-dir", tmp_path, "--controllers", "*,-jobs")


@pytest.mark.parametrize("content", ["not: [yaml", "clusters: [{name: production}]\n", "\x00\x01"])
def test_a_kubeconfig_of_someone_elses_is_not_overwritten(content, tmp_path):
    theirs = tmp_path / "config"
    theirs.write_text(content)
    assert "holds what Kubeling did not write" in refusal("up", "--data-dir", tmp_path / "data", "--kubeconfig", theirs)
    assert theirs.read_text() == content


def test_what_kubectl_adds_to_our_kubeconfig_is_never_lost(tmp_path):
    config = tmp_path / "config"
    with up(tmp_path / "data", "--kubeconfig", config):
        Kubectl(config, tmp_path / "cache")("config", "set-cluster", "other", "--server=https://127.0.0.1:1")
    edited = config.read_text()
    with up(tmp_path / "data", "--kubeconfig", config):
        assert config.read_text() == edited
    assert "holds what" in refusal("up", "--data-dir", tmp_path / "another", "--kubeconfig", config)


@pytest.mark.parametrize(
    ("pragma", "cause"),
    [("user_version = 2", "has format 2, and this release reads up to 1"), ("application_id = 7", "is not a Kubeling")],
)
def test_a_database_that_is_not_ours_to_open_is_left_untouched(pragma, cause, tmp_path):
    with up(tmp_path) as cluster:
        cluster.stop()
    database = tmp_path / "kubeling.db"
    connection = sqlite3.connect(database)
    connection.execute(f"PRAGMA {pragma}")
    connection.close()
    before = database.read_bytes()
    assert cause in refusal("up", "--data-dir", tmp_path)
    assert database.read_bytes() == before


def test_an_acknowledged_write_survives_a_kill(tmp_path):
    with up(tmp_path) as cluster, kubeling.connect(kubeconfig=cluster.kubeconfig) as client:
        made = client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kept"}})
        cluster.stop(signal.SIGKILL)
    with up(tmp_path) as cluster, kubeling.connect(kubeconfig=cluster.kubeconfig) as client:
        assert client.get("configmap/kept") == made
        later = client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "later"}})
        assert int(later["metadata"]["resourceVersion"]) > int(made["metadata"]["resourceVersion"])


def test_run_gives_its_command_a_cluster_and_then_removes_it(tmp_path):
    script = f'"$0" --kubeconfig "$KUBECONFIG" --cache-dir {tmp_path} get nodes -o name && echo "$KUBECONFIG"'
    done = run_kubeling("run", "--nodes", 2, "--", "sh", "-c", script, program("kubectl"))
    *nodes, kubeconfig = done.stdout.splitlines()
    assert (done.returncode, len(nodes), done.stderr) == (0, 2, "")
    assert not os.path.lexists(kubeconfig)


def test_run_leaves_its_command_no_way_past_the_cluster():
    usual = dict.fromkeys(("HELM_KUBEAPISERVER", "KUBERNETES_MASTER", "HTTPS_PROXY"), "https://127.0.0.1:1")
    usual |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "HELM_NAMESPACE": "shop", "no_proxy": "example.com"}
    done = run_kubeling("run", "--", "env", "-0", env=os.environ | usual)
    given = dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)
    assert usual.keys() - given.keys() == {"HELM_KUBEAPISERVER", "KUBERNETES_MASTER", "KUBERNETES_SERVICE_HOST"}
    assert given["no_proxy"] == given["NO_PROXY"] == "example.com,127.0.0.1"
    assert given["KUBECACHEDIR"] == given["KUBECONFIG"].removesuffix("kubeconfig") + "cache"


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -TERM $$", 143)])
def test_run_passes_on_the_exit_status(script, status):
    assert run_kubeling("run", "--", "sh", "-c", script).returncode == status


def test_a_flag_before_run_is_not_passed_to_its_command(tmp_path):
    done = run_kubeling("--kubeconfig", tmp_path / "config", "run", "--", "sh", "-c", 'echo "$KUBECONFIG" $#', "sh")
    assert done.stdout == f"{tmp_path / 'config'} 0\n"


def test_run_names_a_command_that_is_missing():
    done = run_kubeling("run", "--", "no-such-program")
    assert (done.returncode, done.stderr) == (127, 'Error: cannot run "no-such-program": No such file or directory\n')


def test_run_passes_a_signal_on_to_its_command():
    # Python would miss a signal that came just before one long pause.
    script = """if True:
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
        print(flush=True)
        for _ in range(1000):
            time.sleep(0.05)
    """
    with subprocess.Popen([*KUBELING, "run", "--", sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(30) == 3
