"""The node's side of a pod's sandbox: its host name, its IPC namespace, its sysctls and its files in /etc."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
from pathlib import Path

from kubeling._oci.node import filesystem, linux, volumes
from kubeling._oci.node.rpc import NodeCallError

# In memory, so that no Secret or token reaches the disk.
SANDBOXES = Path("/run/pods")
NODE_SHM = Path("/dev/shm")
_SHM_OPTIONS = "mode=1777,size=65536k"

# The descriptors that keep each pod's namespaces.
_held: dict[str, list[int]] = {}


def prepare_node(shared: dict[str, Path], etc: dict[str, bytes]) -> None:
    NODE_SHM.mkdir()
    linux.mount("shm", NODE_SHM, "tmpfs", linux.MS_NOSUID | linux.MS_NODEV, "mode=1777")
    volumes.prepare_host(shared, etc)


def create(
    uid: str, hostname: str, network: str, has_own_ipc: bool, sysctls: dict[str, str], etc: dict[str, str]
) -> dict[str, str]:
    """Returns the path of each namespace that the pod's containers join, by its type in an OCI configuration."""
    (folder := SANDBOXES / uid).mkdir(parents=True, exist_ok=True)
    for name, text in etc.items():
        (folder / name).write_text(text)
    kinds = {"uts": linux.CLONE_NEWUTS} | ({"ipc": linux.CLONE_NEWIPC} if has_own_ipc else {})
    linux.unshare(sum(kinds.values()))
    _held[uid] = [os.open(f"/proc/thread-self/ns/{kind}", os.O_RDONLY) for kind in kinds]
    socket.sethostname(hostname)
    if has_own_ipc:
        (folder / "shm").mkdir()
        linux.mount("shm", folder / "shm", "tmpfs", linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOEXEC, _SHM_OPTIONS)
    if sysctls:
        _set_sysctls(network, sysctls)
    return {"network": network} | {kind: f"/proc/1/fd/{held}" for kind, held in zip(kinds, _held[uid], strict=True)}


def _set_sysctls(network: str, sysctls: dict[str, str]) -> None:
    with Path(network).open("rb") as namespace:
        linux.setns(namespace.fileno(), linux.CLONE_NEWNET)
    for name, value in sysctls.items():
        # Whichever of the two comes first separates the name's parts, and the other is part of a name.
        is_dotted = "." in name.partition("/")[0]
        try:
            Path("/proc/sys", name.translate(str.maketrans("./", "/.")) if is_dotted else name).write_text(value)
        except OSError as error:
            raise NodeCallError(f"cannot set the sysctl {name}: {error.strerror}") from None


def remove(uid: str, keeps_empty_dirs: bool) -> None:
    """The pod's containers must have ended. It need not be known."""
    for descriptor in _held.pop(uid, ()):
        os.close(descriptor)
    folder = SANDBOXES / uid
    for mounted in (folder / "shm", *folder.glob("memory/*")):
        with contextlib.suppress(OSError):
            linux.unmount(mounted)
    shutil.rmtree(folder, ignore_errors=True)
    if not keeps_empty_dirs and (volumes.PODS / uid).exists():
        filesystem.remove_tree(volumes.PODS / uid)
