"""The node's own root file system, which holds the programs that it needs and none of the user's files."""

from __future__ import annotations

import fcntl
import os
import socket
import subprocess
from pathlib import Path

from msgspec import Struct

from kubeling._oci.node import linux
from kubeling._oci.node.rpc import OpenDescriptor

# The folder that the cluster gives the node on disk. What is in `SCRATCH` goes when the node process ends. Mount
# points belong under /run, so that removing a folder here can never reach into another.
STATE = Path("/var/lib/kubeling")
SCRATCH = STATE / "scratch"
PROGRAMS = Path("/run/programs")
# What pods know as the node's files: `STATE`'s folder of this name, with the shared folders mounted in it.
HOST = Path("/run/host")

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "net/tun")
_NO_PROGRAMS = linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOEXEC


class NodeMount(Struct, frozen=True):
    """A file or folder of this machine, and where the node sees it."""

    source: Path
    target: Path
    is_writable: bool = False
    # The user's files are to belong to the node's root even if the user is root, whose id is not mapped.
    keeps_owner: bool = False


def enter_root(
    mounts: list[NodeMount], copies: dict[int, OpenDescriptor], programs: dict[str, Path], may_set_groups: bool
) -> None:
    """Becomes the namespace's root user, and leaves the machine's file system for one with only these mounts.

    `copies` has, by their index, the mounts that the cluster's process has copied already.
    """
    devices = [NodeMount(path, path, True) for name in _DEVICES if (path := Path("/dev", name)).exists()]
    trees = {}
    # These are copied first, since the ids that root maps may be unable to enter a home folder.
    for index, mount in enumerate((*mounts, *devices)):
        copy, read_only = copies.get(index), not mount.is_writable
        trees[os.dup(copy.fileno()) if copy else linux.copy_mount(mount.source, read_only=read_only)] = mount
    linux.leave_session_keyring()
    if may_set_groups:
        os.setgroups([])
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)
    linux.clear_ambient_capabilities()
    os.umask(0o022)

    root = Path("/tmp")
    linux.mount("node", root, "tmpfs", options="mode=755")
    for name in ("proc", "sys", "tmp", "run", PROGRAMS.relative_to("/")):
        (root / name).mkdir()
    linux.mount("proc", root / "proc", "proc", _NO_PROGRAMS)
    linux.mount("sysfs", root / "sys", "sysfs", _NO_PROGRAMS)
    # crun wants to find cgroups of one version here, even when it is told to use none.
    linux.mount("tmpfs", root / "sys/fs/cgroup", "tmpfs", _NO_PROGRAMS)
    for tree, mount in sorted(trees.items(), key=lambda entry: entry[1].target):
        target = root / mount.target.relative_to("/")
        # What an earlier mount already shows may be a link, which would be followed out of the new root.
        if mount.is_writable or not os.path.lexists(target):
            linux.attach(tree, target)
        else:
            os.close(tree)
    linux.pivot_root(root)
    for name, path in programs.items():
        (PROGRAMS / name).symlink_to(path)
    socket.sethostname("node")

    # The node process of a cluster that was killed may still be clearing up. The lock lasts as long as this process.
    fcntl.flock(os.open(STATE, os.O_RDONLY), fcntl.LOCK_EX)
    if SCRATCH.exists():
        remove_tree(SCRATCH)
    SCRATCH.mkdir(exist_ok=True)


def remove_tree(folder: Path) -> None:
    """Removes a folder in which nothing is mounted. `shutil` fails on the deep trees that a pod can make."""
    subprocess.run(["rm", "-rf", "--", folder], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)


def clear(is_throwaway: bool) -> None:
    """Removes what is not to outlive the node process."""
    if HOST.is_mount():
        linux.unmount(HOST)
    for folder in STATE.iterdir() if is_throwaway else [SCRATCH]:
        remove_tree(folder)
