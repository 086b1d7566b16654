"""The node's side of containers: it mounts each one's root, and has crun start it and commands in it."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from kubeling._apimachinery.text import quote
from kubeling._oci.node import children, filesystem, linux, rpc, volumes
from kubeling._oci.node.rpc import NodeCallError
from kubeling._oci.node.volumes import VolumeSource

_BUNDLES, _CRUN_STATE, _LAYERS_IN_MEMORY = Path("/run/containers"), Path("/run/crun"), Path("/run/layers")
_MAX_MESSAGE_BYTES, _MAX_ACCOUNTS_BYTES = 4096, 10 << 20

# Each container's root. While that is open no other has its device number, which tells the container's processes.
_roots: dict[str, int] = {}


class ContainerMount(Struct, frozen=True):
    """What a container sees at a path. With no source, that is its own root's folder, to be left writable."""

    destination: str
    source: VolumeSource | None
    read_only: bool = False
    # The name of the pod's volume, if it is one.
    volume: str = ""


class StartedProcess(NamedTuple):
    """A container's first process or a command, and our ends of its streams. A terminal is both input and output."""

    child: children.Child
    stdin: io.FileIO | None
    stdout: io.FileIO
    stderr: io.FileIO | None


class MountFailure(NamedTuple):
    """A mount whose source could not be found or made, and why."""

    mount: ContainerMount
    cause: str


class StartResult(NamedTuple):
    """A container that has started, or the mount that kept it from starting."""

    process: StartedProcess | None = None
    failure: MountFailure | None = None


def start(
    name: str,
    image_root: Path,
    config: dict[str, Any],
    mounts: list[ContainerMount],
    message_path: str,
    has_stdin: bool,
    cgroup: io.FileIO | None,
) -> StartResult:
    """Adds the root and these mounts to an OCI configuration, and runs that. `remove` must follow, even on failure."""
    (bundle := _BUNDLES / name).mkdir(parents=True)
    # What is mounted from here on is seen by this thread and the container alone, and goes when they have ended.
    linux.unshare(linux.CLONE_NEWNS)
    _mount_root(name, image_root, root := bundle / "rootfs")
    _roots[name] = os.open(root, os.O_PATH)
    if message_path:
        (message := filesystem.SCRATCH / name / "termination-log").touch()
        message.chmod(0o666)
        mounts = [*mounts, ContainerMount(message_path, VolumeSource(message))]
    for index, mount in enumerate(mounts):
        try:
            with volumes.opened(mount.source or VolumeSource(root, mount.destination)) as source:
                linux.bind(source, bundle / str(index), read_only=mount.read_only)
        except OSError as error:
            return StartResult(failure=MountFailure(mount, error.strerror or str(error)))
        # crun would make a mount writable that its options do not call read-only, such as a shared folder's.
        is_read_only = os.statvfs(bundle / str(index)).f_flag & os.ST_RDONLY
        options = ["rbind", "rprivate", *(["ro", "nosuid"] if is_read_only else [])]
        bind = {"destination": mount.destination, "type": "bind", "source": f"{bundle}/{index}", "options": options}
        config["mounts"].append(bind)
    # A mount would hide those below it that came earlier.
    config["mounts"].sort(key=lambda mount: len(Path("/", mount["destination"]).parts))
    config["root"]["path"] = str(root)
    (bundle / "config.json").write_bytes(msgspec.json.encode(config))
    # A keyring for each container would use up the user's quota of 200. The node process has left the user's own.
    return StartResult(
        _launch(["run", "--no-new-keyring", "--bundle", str(bundle)], name, config["process"], has_stdin, cgroup)
    )


def execute(name: str, process: dict[str, Any], has_stdin: bool, cgroup: io.FileIO | None) -> StartedProcess:
    with tempfile.NamedTemporaryFile() as file:
        file.write(msgspec.json.encode(process))
        file.flush()
        return _launch(["exec", "--process", file.name], name, process, has_stdin, cgroup)


def finish(name: str, shares_processes: bool) -> bytes:
    """Ends what is left of a container whose first process has ended, and returns its termination message."""
    # In a PID namespace of the container's own, the kernel has done this.
    while shares_processes and (left := processes().get(name)):
        for pid in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)
    with contextlib.suppress(FileNotFoundError), (filesystem.SCRATCH / name / "termination-log").open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _MAX_MESSAGE_BYTES, 0))
        return file.read(_MAX_MESSAGE_BYTES)
    return b""


def remove(name: str) -> None:
    if name in _roots:
        os.close(_roots.pop(name))
    # This is all that `crun delete` does for a container with no cgroup of crun's, and it saves starting a program.
    for folder in (_CRUN_STATE, _BUNDLES):
        shutil.rmtree(folder / name, ignore_errors=True)
    for folder in (filesystem.SCRATCH, _LAYERS_IN_MEMORY):
        if (folder / name).exists():
            filesystem.remove_tree(folder / name)


def processes() -> dict[str, list[int]]:
    """The living processes of each container."""
    names, found = {}, dict[str, list[int]]()
    for name, root in list(_roots.items()):
        with contextlib.suppress(OSError):
            names[os.fstat(root).st_dev] = name
    for entry in Path("/proc").iterdir():
        with contextlib.suppress(OSError, KeyError):
            if entry.name.isdecimal():
                found.setdefault(names[(entry / "root").stat().st_dev], []).append(int(entry.name))
    return found


def unpack_image(layers: list[Path], destination: Path) -> None:
    from kubeling._oci.images.unpack import unpack

    unpack(layers, destination)


def read_accounts(image_root: Path) -> tuple[bytes, bytes]:
    """An image's /etc/passwd and /etc/group. One that is missing, or is no file, is empty."""

    def read(path: str) -> bytes:
        with contextlib.suppress(OSError), volumes.opened(VolumeSource(image_root, path), creates=False) as found:
            if stat.S_ISREG(found.stat().st_mode):
                with found.open("rb") as file:
                    return file.read(_MAX_ACCOUNTS_BYTES)
        return b""

    return read("/etc/passwd"), read("/etc/group")


def make_bare_root(root: Path, files: dict[str, str]) -> None:
    """The root of containers that have no image, and mount this machine's programs."""
    for name, mode in {"etc": 0o755, "root": 0o700, "run": 0o755, "var": 0o755, "tmp": 0o1777}.items():
        (root / name).mkdir(parents=True)
        (root / name).chmod(mode)
    (root / "var/run").symlink_to("../run")
    for name, text in files.items():
        (root / name).write_text(text)


def _mount_root(name: str, image_root: Path, root: Path) -> None:
    root.mkdir()
    for layer in (filesystem.SCRATCH / name, _LAYERS_IN_MEMORY / name):
        for part in ("upper", "work"):
            (layer / part).mkdir(parents=True)
        # Without `volatile`, each unmount would wait for the whole disk to be synced.
        options = f"lowerdir={image_root},upperdir={layer}/upper,workdir={layer}/work,userxattr,index=off,volatile"
        try:
            linux.mount("overlay", root, "overlay", options=options)
            return
        except OSError as error:
            # Some file systems cannot hold an overlay's changes, such as NFS and a Docker container's own overlay.
            if error.errno != errno.EINVAL or layer.parent == _LAYERS_IN_MEMORY:
                raise NodeCallError(f"cannot mount an overlay file system: {error.strerror}") from None


def _launch(
    arguments: list[str], name: str, process: dict[str, Any], has_stdin: bool, cgroup: io.FileIO | None
) -> StartedProcess:
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        log, pid_file = Path(folder, "log"), Path(folder, "pid")
        command = ["crun", "--root", str(_CRUN_STATE), "--cgroup-manager", "disabled", "--log", str(log)]
        command += (*arguments, "--detach", "--pid-file", str(pid_file))
        ours: list[io.FileIO | None] = [None, None, None]
        theirs = [subprocess.DEVNULL] * 3
        if process["terminal"]:
            console = stack.enter_context(socket.create_server(f"{folder}/console", family=socket.AF_UNIX))
            command += ("--console-socket", f"{folder}/console")
        else:
            for stream in range(0 if has_stdin else 1, 3):
                ours[stream], theirs[stream] = stack.enter_context(_pipe(stream == 0, process["user"]["uid"]))
        if _call([*command, name], theirs, cgroup):
            raise NodeCallError(_complaint(log, process["args"][0]))
        if process["terminal"]:
            with console.accept()[0] as connection:
                terminal = rpc.receive(connection)[1][0]
            ours[:2] = io.FileIO(os.dup(terminal), "w") if has_stdin else None, io.FileIO(terminal)
        assert ours[1]
        return StartedProcess(children.watch(int(pid_file.read_text()), began), ours[0], ours[1], ours[2])


def _call(command: list[str], streams: list[int], cgroup: io.FileIO | None) -> int:
    """A program that is to be in a cgroup waits to be moved there, so that none of its children begins outside."""
    waiting = ["sh", "-c", 'kill -STOP $$ && exec "$@"', "sh"] if cgroup else []
    with subprocess.Popen([*waiting, *command], stdin=streams[0], stdout=streams[1], stderr=streams[2]) as program:
        if cgroup:
            os.waitid(os.P_PID, program.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            try:
                cgroup.write(str(program.pid).encode())
            except OSError:
                program.kill()
                raise
            program.send_signal(signal.SIGCONT)
    return program.returncode


@contextlib.contextmanager
def _pipe(is_input: bool, owner: int) -> Iterator[tuple[io.FileIO, int]]:
    """Our end, which stays open unless the block fails, and the process's end."""
    ours, theirs = os.pipe()[:: -1 if is_input else 1]
    file = io.FileIO(ours, "r+")
    try:
        # A program that opens /dev/stdout must own the pipe.
        os.fchown(theirs, owner, -1)
        yield file, theirs
    except BaseException:
        file.close()
        raise
    finally:
        os.close(theirs)


def _complaint(log: Path, program: str) -> str:
    """What crun logged. A missing program is said as runc says it, since that is the text that people search for."""
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    text = "; ".join(re.sub(r"^\S+Z: ", "", line) for line in lines) or "crun failed"
    if "executable file" in text and "not found" in text:
        cause = f"stat {program}: no such file or directory" if "/" in program else "executable file not found in $PATH"
        return f"exec: {quote(program)}: {cause}"
    if text.startswith(("open executable", "the path ")) and text.endswith(("not permitted", "denied")):
        return f"exec: {quote(program)}: permission denied"
    return text
