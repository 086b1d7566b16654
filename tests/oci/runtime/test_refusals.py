"""What cannot work is said at the start, in one message."""

import os
import subprocess
from datetime import datetime

import pytest

import kubeling
from kubeling._oci.node import preflight
from tests.support.containers import require_containers
from tests.support.processes import run_kubeling
from tests.support.programs import KUBELING


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"runtime": "docker"}, 'runtime must be "simulated" or "oci", not \'docker\''),
        ({"runtime": "simulated", "share": ["."]}, "are for real containers"),
        ({"seed": 1, "frozen_at": datetime(2030, 1, 1)}, "cannot repeat exactly"),
        ({"share": "."}, "share must be a list of folders"),
        ({"share": ["/no/such/folder"]}, '"/no/such/folder" is not a folder'),
        ({"share": [""]}, '"" is not a folder'),
        ({"share": [".:data"]}, "is not FOLDER"),
        ({"share": [".:/a:wr"]}, "is not FOLDER"),
        ({"share": [".:/a/.."]}, "cannot be shared as the node's root"),
        ({"share": [".:/a", "..:/a/:rw"]}, "two folders are shared as /a"),
        ({"local_images": ["app"]}, "local_images must be a dict"),
        ({"local_images": {"My App": ""}}, "is not the name of an image"),
        ({"local_images": {"app": "python 'x"}}, "No closing quotation"),
        ({"local_folders": ["."]}, "none is named"),
    ],
)
def test_bad_arguments(options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        kubeling.Cluster(**{"runtime": "oci", **options})


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--local-image", "app"], "choose the runtime oci"),
        (["--runtime", "oci", "--etcd", "http://127.0.0.1:1"], "cannot be used with etcd"),
    ],
)
def test_bad_flags(flags, complaint, tmp_path):
    done = run_kubeling("up", "--data-dir", tmp_path, *flags)
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr


def in_a_user_namespace(script, tmp_path):
    """What `kubeling run` says after the script has changed a user and mount namespace of its own."""
    require_containers()
    run = [*KUBELING, "run", "--runtime", "oci", "--", "touch", tmp_path / "ran"]
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh", *run]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, (tmp_path / "ran").exists()) == (1, False)
    return done.stderr


def test_a_missing_program_is_named_with_its_package(tmp_path):
    require_containers()
    paths = preflight.find_programs(("crun", "nft")).values()
    hide = "; ".join(f"mount --bind /dev/null {path}" for path in paths)
    assert in_a_user_namespace(hide, tmp_path) == (
        "Error: real containers need crun and nft, which are not installed: "
        "run `sudo apt install crun nftables`, or the like\n"
    )


def test_forbidden_user_namespaces_name_their_setting(tmp_path):
    # This limit belongs to the namespace.
    [line] = in_a_user_namespace("echo 0 >/proc/sys/user/max_user_namespaces", tmp_path).splitlines()
    assert "which this system forbids: run `sudo sysctl user.max_user_namespaces=15000`" in line


def test_a_container_that_hides_parts_of_proc_is_told_what_to_allow(tmp_path):
    [line] = in_a_user_namespace("mount --bind /dev/null /proc/uptime", tmp_path).splitlines()
    assert "Inside a container, start that with --privileged" in line


def test_ubuntus_restriction_is_named_to_a_user(tmp_path, monkeypatch):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel" / "apparmor_restrict_unprivileged_userns").write_text("1\n")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`" in str(preflight.refusal("denied", tmp_path))
