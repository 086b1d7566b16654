"""The system calls for mounts and namespaces that Python 3.11 lacks. Each raises `OSError`."""

from __future__ import annotations

import ctypes
import os
import struct
from pathlib import Path

CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWNET = 0x04000000, 0x08000000, 0x40000000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_BIND, MS_REC, MS_UNBINDABLE, MS_PRIVATE = 1 << 12, 1 << 14, 1 << 17, 1 << 18

_MNT_DETACH, _AT_FDCWD, _AT_RECURSIVE, _RESOLVE_IN_ROOT, _RESOLVE_BENEATH = 2, -100, 0x8000, 0x10, 0x08
# Calls this recent have one number on every architecture.
_SYS_OPENAT2, _SYS_MOUNT_SETATTR = 437, 442
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL = 47, 4

_libc = ctypes.CDLL(None, use_errno=True)


def unshare(flags: int) -> None:
    """Gives the calling thread new namespaces."""
    _call("unshare", flags)


def setns(descriptor: int, kind: int = 0) -> None:
    """Moves the calling thread into a namespace."""
    _call("setns", descriptor, kind)


def mount(source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, os.fsencode(options), path=target)


def bind(source: str | Path, target: str | Path, *, read_only: bool = False) -> None:
    """Mounts a file or a folder, with all that is mounted in it. The target is made if it is missing."""
    if not (target := Path(target)).exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir() if Path(source).is_dir() else target.touch()
    mount(source, target, flags=MS_BIND | MS_REC)
    if read_only:
        attributes = struct.pack("4Q", MS_RDONLY | MS_NOSUID, 0, 0, 0)
        arguments = _AT_FDCWD, os.fsencode(target), _AT_RECURSIVE, attributes, len(attributes)
        _call("syscall", _SYS_MOUNT_SETATTR, *arguments, path=target)


def unmount(target: str | Path) -> None:
    """Takes a mount away at once, with all that is mounted in it."""
    _call("umount2", os.fsencode(target), _MNT_DETACH, path=target)


def pivot_root(folder: Path) -> None:
    """Makes a mount the root, and drops the old root."""
    os.chdir(folder)
    _call("pivot_root", b".", b".")
    unmount(".")
    os.chdir("/")


def open_inside(folder: int, path: str, flags: int = os.O_PATH, *, as_root: bool) -> int:
    """Opens a path that no link leads out of a folder. It fails with EXDEV, or `as_root` takes the folder for `/`."""
    how = struct.pack("3Q", flags | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT if as_root else _RESOLVE_BENEATH)
    for _ in range(100):
        try:
            return _call("syscall", _SYS_OPENAT2, folder, os.fsencode(path), how, len(how), path=path)
        except BlockingIOError as error:
            # The kernel gives up on `..` if anything is mounted or renamed meanwhile.
            failure = error
    raise failure


def clear_ambient_capabilities() -> None:
    _call("prctl", _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)


def _call(name: str, *arguments: int | bytes, path: str | Path | None = None) -> int:
    result: int = getattr(_libc, name)(*(ctypes.c_long(word) if isinstance(word, int) else word for word in arguments))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), *([] if path is None else [str(path)]))
    return result
