"""The system calls for mounts and namespaces that Python 3.11 lacks. Each raises `OSError`."""

from __future__ import annotations

import contextlib
import ctypes
import os
import stat
import struct
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWNET = 0x00020000, 0x04000000, 0x08000000, 0x40000000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_BIND, MS_REC, MS_PRIVATE = 1 << 12, 1 << 14, 1 << 18

_MNT_DETACH, _AT_FDCWD, _AT_RECURSIVE, _RESOLVE_IN_ROOT, _RESOLVE_BENEATH = 2, -100, 0x8000, 0x10, 0x08
# Calls this recent have one number on every architecture.
_SYS_OPEN_TREE, _SYS_MOVE_MOUNT, _SYS_OPENAT2, _SYS_MOUNT_SETATTR = 428, 429, 437, 442
SYS_KEYCTL = {"x86_64": 250, "aarch64": 219, "riscv64": 219, "armv7l": 311, "ppc64le": 271, "s390x": 280}
_AT_EMPTY_PATH, _OPEN_TREE_CLONE, _MOUNT_ATTR_IDMAP = 0x1000, 1, 0x100000
# The source is a descriptor, and a link at the target is followed.
_MOVE_FLAGS = 0x04 | 0x10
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
    attach(copy_mount(source, read_only=read_only), target)


def copy_mount(source: str | Path, *, read_only: bool = False, user_namespace: int = 0) -> int:
    """A mount that is attached nowhere. With a user namespace, an id on disk is the same number in that namespace."""
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC
    tree = _call("syscall", _SYS_OPEN_TREE, _AT_FDCWD, os.fsencode(source), flags, path=source)
    added = (MS_RDONLY | MS_NOSUID if read_only else 0) | (_MOUNT_ATTR_IDMAP if user_namespace else 0)
    attributes = struct.pack("4Q", added, 0, MS_PRIVATE, user_namespace)
    try:
        _call("syscall", _SYS_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH | _AT_RECURSIVE, attributes, len(attributes))
    except OSError:
        os.close(tree)
        raise
    return tree


def attach(tree: int, target: str | Path) -> None:
    """Mounts what `copy_mount` returned, and closes that. The target is made if it is missing."""
    try:
        if not (target := Path(target)).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.mkdir() if stat.S_ISDIR(os.fstat(tree).st_mode) else target.touch()
        _call("syscall", _SYS_MOVE_MOUNT, tree, b"", _AT_FDCWD, os.fsencode(target), _MOVE_FLAGS, path=target)
    finally:
        os.close(tree)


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


def leave_session_keyring() -> None:
    """Takes a new and empty keyring in place of the user's, which may hold their Kerberos tickets."""
    with contextlib.suppress(OSError):
        # Where keyrings are forbidden or not built in, the user's are out of reach anyway.
        _call("syscall", SYS_KEYCTL[os.uname().machine], 1, 0)


def _call(name: str, *arguments: int | bytes, path: str | Path | None = None) -> int:
    result: int = getattr(_libc, name)(*(ctypes.c_long(word) if isinstance(word, int) else word for word in arguments))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), *([] if path is None else [str(path)]))
    return result
