"""The node's side of volumes: it makes their folders, fills them, and finds paths in them that no link leads out of."""

from __future__ import annotations

import contextlib
import datetime
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from msgspec import Struct

from kubeling._oci.node import filesystem, linux
from kubeling._oci.node.filesystem import HOST, STATE
from kubeling._oci.node.rpc import NodeCallError

# These outlive the node process: pods' emptyDirs, the data of PersistentVolumes, and what hostPath volumes show.
PODS, CLAIMS, _HOST_FILES = STATE / "pods", STATE / "volumes", STATE / "host"
_HOST_FOLDERS = ("etc", "mnt", "opt", "run", "var/lib", "var/log", "tmp")
_HOST_PATH_TYPES = {
    "Directory": (stat.S_ISDIR, "a directory"),
    "File": (stat.S_ISREG, "a file"),
    "Socket": (stat.S_ISSOCK, "a socket file"),
    "CharDevice": (stat.S_ISCHR, "a character device"),
    "BlockDevice": (stat.S_ISBLK, "a block device"),
}


class VolumeSource(Struct, frozen=True):
    """A file or folder that a container mounts."""

    folder: Path
    # A path in the folder, whose links are followed as if that were the root.
    path: str = "/"
    # A path below that, which no link may lead out of.
    sub_path: str = ""


class FileToWrite(Struct, frozen=True, array_like=True):
    """One file of a volume that the kubelet fills."""

    content: bytes
    mode: int
    owner: int = 0


def prepare_host(shared: dict[str, Path], etc: dict[str, bytes]) -> None:
    """Mounts the node's files as pods know them, with the shared folders at these paths."""
    _HOST_FILES.mkdir(exist_ok=True)
    linux.bind(_HOST_FILES, HOST)
    _fill_host(etc)
    for path, folder in sorted({"/proc": Path("/proc"), "/sys": Path("/sys"), "/dev": Path("/dev"), **shared}.items()):
        with opened(VolumeSource(HOST, path)) as target:
            linux.bind(folder, target)


def _fill_host(etc: dict[str, bytes]) -> None:
    """Makes what every node has, and leaves alone what a pod has put in its place."""
    for name in _HOST_FOLDERS:
        with contextlib.suppress(OSError), opened(VolumeSource(_HOST_FILES, name)) as folder:
            folder.chmod(0o1777 if name == "tmp" else 0o755)
    for name, content in etc.items():
        with (
            contextlib.suppress(OSError),
            opened(VolumeSource(_HOST_FILES, "etc")) as folder,
            (folder / name).open("xb") as file,
        ):
            file.write(content)


@contextlib.contextmanager
def opened(source: VolumeSource, *, creates: bool = True) -> Iterator[Path]:
    """A path that stays with the source, whatever a container renames meanwhile. Missing folders are made."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, found := os.open(source.folder, os.O_PATH))
        for path, as_root in ((source.path.lstrip("/"), True), (source.sub_path, False)):
            if path:
                if creates:
                    _make_folders(found, path, as_root)
                stack.callback(os.close, found := linux.open_inside(found, path, as_root=as_root))
        yield Path(f"/proc/self/fd/{found}")


def _make_folders(root: int, path: str, as_root: bool) -> None:
    """The folders of a subPath get the mode of their volume, so that whoever may write there may write in them."""
    mode = 0o755 if as_root else stat.S_IMODE(os.fstat(root).st_mode)
    for part in (*reversed(PurePosixPath(path).parents), PurePosixPath(path))[1:]:
        parent = linux.open_inside(root, str(part.parent), as_root=as_root)
        try:
            with contextlib.suppress(FileExistsError):
                os.mkdir(part.name, dir_fd=parent)
                _change(part.name, parent, mode=mode)
        finally:
            os.close(parent)


def make_folder(folder: Path, group: int | None, only_on_mismatch: bool = False) -> None:
    """Makes a volume that any user may write to, unless it exists, and gives what it holds to a pod's fsGroup."""
    if not folder.exists():
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o777)
    if group is None:
        return
    found, wanted = folder.stat(), 0o770 | stat.S_ISGID
    if only_on_mismatch and found.st_gid == group and found.st_mode & wanted == wanted:
        return
    # The root comes last, so that it matches only once all is done.
    for _, _, files, parent in os.fwalk(folder, topdown=False):
        for name in (*files, "."):
            with contextlib.suppress(FileNotFoundError):
                _change(name, parent, group=group)


def _change(name: str, parent: int, *, mode: int | None = None, group: int | None = None) -> None:
    """Sets a mode, or else lets a group read and write. A link is left alone."""
    descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
    try:
        if stat.S_ISLNK(found := os.fstat(descriptor).st_mode):
            return
        path = Path(f"/proc/self/fd/{descriptor}")
        if group is not None:
            os.chown(path, -1, group)
        path.chmod(mode or stat.S_IMODE(found) | (0o770 | stat.S_ISGID if stat.S_ISDIR(found) else 0o660))
    finally:
        os.close(descriptor)


def mount_memory(folder: Path, size: int, group: int | None) -> None:
    """A size of 0 is the kernel's default, which is half of the memory."""
    folder.mkdir(parents=True)
    linux.mount("tmpfs", folder, "tmpfs", options=f"size={size}" if size else "")
    make_folder(folder, group)


def check_host_path(path: str, kind: str) -> None:
    """Makes what a hostPath volume's type says to make, and refuses what is not of that type."""
    with contextlib.suppress(OSError):
        if kind == "FileOrCreate":
            with opened(VolumeSource(HOST, str(PurePosixPath(path).parent)), creates=False) as parent:
                os.mknod(parent / PurePosixPath(path).name, 0o644)
    mode = 0
    with contextlib.suppress(OSError), opened(VolumeSource(HOST, path), creates=kind == "DirectoryOrCreate") as found:
        mode = found.stat().st_mode
    if kind and not (expected := _HOST_PATH_TYPES[kind.removesuffix("OrCreate")])[0](mode):
        raise NodeCallError(f"hostPath type check failed: {path} is not {expected[1]}")


def write_files(folder: Path, files: dict[str, FileToWrite], group: int | None) -> None:
    """Replaces a volume's files all at once, by the link `..data`, which programs that reload their files watch."""
    if not folder.exists():
        folder.mkdir(parents=True)
        folder.chmod(0o777)
        if group is not None:
            os.chown(folder, -1, group)
            folder.chmod(0o777 | stat.S_ISGID)
    stamp = datetime.datetime.now(datetime.UTC).strftime("..%Y_%m_%d_%H_%M_%S.")
    fresh = Path(tempfile.mkdtemp(prefix=stamp, dir=folder))
    fresh.chmod(0o755 | (0 if group is None else stat.S_ISGID))
    for name, file in files.items():
        (path := fresh / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.content)
        os.chown(path, file.owner, -1)
        path.chmod(file.mode | (0 if group is None else 0o440))
    (folder / "..data_tmp").unlink(missing_ok=True)
    (folder / "..data_tmp").symlink_to(fresh.name)
    (folder / "..data_tmp").replace(folder / "..data")
    visible = {path.name for path in fresh.iterdir()}
    for name in visible:
        with contextlib.suppress(FileExistsError):
            (folder / name).symlink_to(f"..data/{name}")
    for path in folder.iterdir():
        if path.is_symlink() and path.name not in (*visible, "..data"):
            path.unlink()
        elif path.name.startswith("..2") and path != fresh:
            shutil.rmtree(path)


def remove_other_pods(uids: set[str]) -> set[str]:
    """Removes the emptyDirs of pods that went while the node was not running, and returns the pods that have some."""
    for folder in PODS.glob("*"):
        if folder.name not in uids:
            filesystem.remove_tree(folder)
    return {folder.name for folder in PODS.glob("*")}


def holds_data(etc: dict[str, bytes]) -> bool:
    """Whether a pod has left a file in a PersistentVolume or in a hostPath."""
    given = {_HOST_FILES / "etc" / name: content for name, content in etc.items()}
    paths = (Path(parent, name) for top in (CLAIMS, _HOST_FILES) for parent, _, files in os.walk(top) for name in files)
    return any(path not in given or not _has_content(path, given[path]) for path in paths)


def _has_content(path: Path, content: bytes) -> bool:
    found = path.lstat()
    return stat.S_ISREG(found.st_mode) and found.st_size == len(content) and path.read_bytes() == content


def remove_data(etc: dict[str, bytes]) -> None:
    """The shared folders are not mounted below these paths, so they are left as they are."""
    for folder in (PODS, CLAIMS, *_HOST_FILES.iterdir()):
        filesystem.remove_tree(folder)
    _fill_host(etc)
