"""Clusters with real containers, as this user and as an unprivileged one, and the pods that tests run in them."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

import kubeling
from kubeling._oci.node.preflight import find_programs
from tests.support.images import busybox_archive, load_busybox
from tests.support.processes import up
from tests.support.programs import KUBELING

FOREVER = "trap 'exit 0' TERM; while :; do sleep 0.1; done"
USER_ID, FIRST_SUBORDINATE_ID = 61234, 900_000


def require_programs(*names):
    """Skips the test if one is missing, except in CI, where it fails."""
    try:
        find_programs(names)
    except kubeling.KubelingError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def require_containers():
    require_programs("crun", "ip", "nft")
    load_busybox()


def real_cluster(**options):
    require_containers()
    return kubeling.Cluster(**{"runtime": "oci", "nodes": 1, **options})


def busybox_pod(name, script=FOREVER, container=None, **spec):
    main = {"name": "main", "image": "busybox:1", "command": ["sh", "-c", script], **(container or {})}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [main], **spec}}


def mounting(volume, path="/v"):
    """The arguments of `busybox_pod` for one volume."""
    return {"container": {"volumeMounts": [{"name": "v", "mountPath": path}]}, "volumes": [{"name": "v", **volume}]}


@dataclass
class User:
    """An unprivileged user, who has a home folder and has loaded busybox."""

    home: Path
    # What starts Kubeling as this user, and the variables to start it with.
    command: list[str]
    env: dict[str, str]

    def up(self, *flags):
        flags = "--runtime", "oci", "--nodes", 1, *flags
        # Linux shares the CPU out by session, so a test's many clients do not starve a cluster that has its own.
        options = {"env": self.env, "cwd": self.home, "start_new_session": True}
        return up(self.home / "data", *flags, command=self.command, **options)


@contextlib.contextmanager
def unprivileged_user(*, has_subordinate_ids=True):
    """For root, one that exists only in the mount namespace of each command. Anybody else is such a user already."""
    require_containers()
    require_programs("newuidmap")
    home = Path(tempfile.mkdtemp(prefix="kubeling-user-", dir="/tmp"))
    env = {name: os.environ[name] for name in ("PYTHONPATH", "KUBELING_OFFLINE") if name in os.environ}
    # With no newuidmap on its PATH, a user has one id. Kubeling finds its other programs in the system's folders.
    env |= {"HOME": str(home), "PATH": os.defpath if has_subordinate_ids else str(home)}
    command = KUBELING
    if os.geteuid() == 0:
        os.chown(home, USER_ID, USER_ID)
        become = [sys.executable, Path(__file__).with_name("become_user.py"), USER_ID, FIRST_SUBORDINATE_ID]
        command = [shutil.which("unshare"), "--mount", *map(str, become), *KUBELING]
    try:
        archive = shutil.copy(busybox_archive(), home)
        subprocess.run([*command, "image", "load", archive], env=env, cwd=home, check=True, capture_output=True)
        yield User(home, command, env)
    finally:
        mapped = ["unshare", "--map-auto", "--map-root-user"] if os.geteuid() else []
        subprocess.run([*mapped, "rm", "-rf", home], check=True)
