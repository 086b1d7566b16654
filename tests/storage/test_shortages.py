"""A server that runs out of disk or of descriptors, or may not write to its folder."""

import contextlib
import gzip
import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.objects import config_map, definition
from tests.support.processes import up
from tests.support.programs import KUBELING
from tests.support.sessions import MAPS, Session
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they need Linux's namespaces and prlimit")

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
PODS = "/api/v1/namespaces/default/pods"
SCRIPT = {"containers": [{"name": "talker", "logs": "hello\n"}]}


@pytest.fixture
def unshare():
    """A command that runs another as root of a user and a mount namespace of its own."""
    command = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("this machine has no user namespaces")
    return command


def audit_flags(tmp_path, log):
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]}
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    return "--audit-policy-file", tmp_path / "policy.json", "--audit-log-path", log


def test_a_full_disk_is_named_once_and_service_returns_with_room(unshare, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    command = [*unshare, "sh", "-c", 'mount -t tmpfs -o size=16m small "$0" && exec "$@"', disk, *KUBELING]
    flags = "--kubeconfig", tmp_path / "kubeconfig", *audit_flags(tmp_path, disk / "audit.log")
    with up(disk / "data", *flags, command=command) as server, Session(server.kubeconfig) as call:
        inside = Path(f"/proc/{server.process.pid}/root{disk}")
        call("POST", MAPS, config_map("before"))
        with pytest.raises(OSError, match="No space left"):
            (inside / "filler").write_bytes(bytes(16 * 2**20))
        for number in range(20):
            refusal = call.attempt("POST", MAPS, config_map(f"refused-{number}", {"text": "x" * 500_000}))
            assert (refusal.code, "database or disk is full" in refusal.body["message"]) == (500, True)
        assert call.code(f"{MAPS}/before") == 200

        (inside / "filler").unlink()
        until(lambda: call.code("/readyz") == 200)
        call("POST", MAPS, config_map("after"))
        assert '"name":"after"' in (inside / "audit.log").read_text()
        status, log = server.stop()
    assert (status, "Traceback" in log, log.count("audit events are being lost")) == (0, False, 1)
    assert "the database takes writes again" in log


def test_a_read_only_folder_stops_a_start_and_not_a_running_server(unshare, tmp_path):
    # Root heeds a folder's mode only without its capabilities.
    command = [*unshare, "setpriv", "--bounding-set=-all", *KUBELING]
    (folder := tmp_path / "data").mkdir()
    with up(folder, command=command) as server, Session(server.kubeconfig) as call:
        folder.chmod(0o500)
        call("POST", MAPS, config_map("read-only"))
        folder.chmod(0)
        assert "cannot be reached (Permission denied)" in call.attempt("POST", MAPS, config_map("no")).body["message"]
        folder.chmod(0o500)
        call("POST", MAPS, config_map("again"))
        assert server.stop()[0] == 0
    refusal = subprocess.run([*command, "up", "--data-dir", folder], capture_output=True, text=True, timeout=60)
    assert refusal.stderr.startswith(f"Error: cannot use the data folder {folder}: Permission denied")
    folder.chmod(0o700)
    with up(folder) as server, Session(server.kubeconfig) as call:
        assert [call.code(f"{MAPS}/{name}") for name in ("read-only", "no", "again")] == [200, 404, 200]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_read_only_disk_can_be_backed_up(ending, unshare, tmp_path):
    folder, backup = tmp_path / "data", tmp_path / "backup"
    with up(folder) as server, Session(server.kubeconfig) as call:
        call("POST", MAPS, config_map("kept"))
        if ending == "stop":
            server.stop()
    read_only = [*unshare, "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', folder]
    subprocess.run([*read_only, *KUBELING, "backup", backup, "--data-dir", folder], check=True, timeout=60)
    assert b'"name":"kept"' in gzip.decompress(backup.read_bytes())


def test_a_command_whose_output_finds_no_room_says_so(cluster, tmp_path):
    (tmp_path / "new.json").write_text(json.dumps(config_map("new")))
    for arguments, status in ((["get", "nodes"], 1), (["diff", "-f", tmp_path / "new.json"], 2)):
        with Path("/dev/full").open("w") as full:
            command = [*KUBELING, *arguments, "--kubeconfig", cluster.kubeconfig]
            done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (status, "Error: No space left on device\n")


def test_a_start_with_too_few_descriptors_says_so(tmp_path):
    command = ["sh", "-c", 'ulimit -n 11 && exec "$@"', "sh", *KUBELING, "up", "--data-dir", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1
    assert done.stderr == "Error: the limit on open files is 11, and a cluster needs 32 or more\n"


def test_no_descriptors_left(tmp_path):
    def allow(count):
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (count, hard))

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    (tmp_path / "script.json").write_text(json.dumps(SCRIPT))
    with up(tmp_path / "data", "--script", tmp_path / "script.json") as server, Session(server.kubeconfig) as call:
        call("POST", PODS, {"metadata": {"name": "talker"}, "spec": {"containers": [{"name": "a", "image": "a"}]}})
        until(lambda: call.attempt("GET", f"{PODS}/talker/log").body == "hello\n")
        allow(8)
        call("POST", MAPS, config_map("needs-no-file"))
        for request in [("GET", f"{PODS}/talker/log"), ("POST", DEFINITIONS, definition("a.example", "A"))] * 3:
            reply = call.attempt(*request)
            assert (reply.code, reply.body["message"].endswith(": Too many open files")) == (500, True)

        # Idle connections give way before they have taken every descriptor.
        allow(128)
        with contextlib.ExitStack() as stack:
            for _ in range(128):
                assert stack.enter_context(Session(server.kubeconfig)).code("/readyz") == 200
            with Session(server.kubeconfig) as late:
                late("POST", DEFINITIONS, definition("a.example", "A"))
                assert late("GET", f"{PODS}/talker/log") == "hello\n"
        allow(soft)
        status, log = server.stop()
    assert (status, "Traceback" in log, log.count("Too many open files")) == (0, False, 1)
