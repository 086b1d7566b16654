"""Applies an image's layers to a folder. It runs in the node's user namespace, where owners can be kept."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import shutil
import stat
import tarfile
from collections.abc import Iterable
from typing import IO

from kubeling._apimachinery.text import quote
from kubeling._oci.images.errors import ImageError
from kubeling._oci.images.tar import entries_of

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_XATTR = "SCHILY.xattr."
_MAX_LINKS = 255
_COPY_SIZE = 1 << 20


def unpack(layers: Iterable[str | os.PathLike[str] | int], destination: str | os.PathLike[str]) -> None:
    """Creates the destination, which nothing else may write to meanwhile, from uncompressed layers, lowest first.

    A layer is a path or a descriptor, which stays open. Devices are left out, since a user namespace cannot make them.
    """
    try:
        root = _Root(os.fspath(destination))
        for layer in layers:
            with open(layer, "rb", closefd=not isinstance(layer, int)) as file:
                root.apply(file)
        root.finish()
    except (OSError, tarfile.TarError, ValueError) as error:
        raise ImageError(f"failed to extract layer: {error}") from None


class _Root:
    """A root file system that is being written.

    Every path here is absolute within the root, and has no link before its last part. No call follows that part. So the
    system never follows a link of the image's, which might lead outside.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        # Modes and times of folders are set last, since writing in a folder needs the one and changes the other.
        self._folders: dict[str, tuple[int, float]] = {}
        # The folders that names led to. Removing anything may change where they lead.
        self._resolved: dict[str, str] = {}
        # What the present layer has written, with its parents. Whiteouts hide only what lower layers wrote.
        self._written: set[str] = set()
        self._devices: set[str] = set()
        self._make_folder("/")

    def apply(self, layer: IO[bytes]) -> None:
        self._written = {"/"}
        # Builders write a layer that changes nothing as no bytes at all.
        if not os.fstat(layer.fileno()).st_size:
            return
        with tarfile.open(fileobj=layer, mode="r:") as tar:
            for entry in entries_of(tar):
                try:
                    self._apply_entry(tar, entry)
                except (OSError, ValueError, OverflowError, RecursionError) as error:
                    reason = getattr(error, "strerror", None) or error
                    raise ImageError(f"failed to extract layer: {quote(entry.name)}: {reason}") from None

    def finish(self) -> None:
        for path, (mode, time) in sorted(self._folders.items(), reverse=True):
            os.utime(self._folder + path, (time, time))
            os.chmod(self._folder + path, mode)

    def _apply_entry(self, tar: tarfile.TarFile, entry: tarfile.TarInfo) -> None:
        parent, name = _split(entry.name)
        if name == _OPAQUE:
            folder = self._resolve(parent, create=True)
            self._mark_written(folder)
            self._hide(folder)
        elif name.startswith(_WHITEOUT):
            if (hidden := name.removeprefix(_WHITEOUT)) in ("", ".", ".."):
                raise ValueError("invalid whiteout name")
            self._hide(posixpath.join(self._resolve(parent, create=False), hidden))
        elif not name and not entry.isdir():
            raise ValueError("the root must be a folder")
        else:
            self._write(tar, entry, posixpath.join(self._resolve(parent, create=True), name))

    def _write(self, tar: tarfile.TarFile, entry: tarfile.TarInfo, path: str) -> None:
        target = self._folder + path
        if not (entry.isdir() and path in self._folders):
            self._remove(path)
        linked = self._linked_path(entry) if entry.islnk() else None
        if entry.ischr() or entry.isblk() or linked in self._devices:
            self._devices.add(path)
            return
        self._devices.discard(path)
        self._mark_written(path)
        if linked:
            os.link(self._folder + linked, target, follow_symlinks=False)
            return
        if entry.isdir():
            if path not in self._folders:
                self._make_folder(path)
        elif entry.issym():
            os.symlink(entry.linkname, target)
        elif entry.isfifo():
            os.mkfifo(target, 0o600)
        else:
            content = tar.extractfile(entry)
            assert content
            with open(target, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                shutil.copyfileobj(content, file, _COPY_SIZE)
        self._set_attributes(entry, path)

    def _linked_path(self, hard_link: tarfile.TarInfo) -> str:
        parent, name = _split(hard_link.linkname)
        return posixpath.join(self._resolve(parent, create=False), name)

    def _set_attributes(self, entry: tarfile.TarInfo, path: str) -> None:
        target, mode = self._folder + path, stat.S_IMODE(entry.mode)
        # A change of owner clears the set-ID bits and capabilities, so it comes first.
        if not _try_chown(target, entry.uid, entry.gid) and not entry.isdir():
            mode &= ~(stat.S_ISUID | stat.S_ISGID)
        for key, value in entry.pax_headers.items():
            if key.startswith(_XATTR) and _is_kept(name := key.removeprefix(_XATTR)):
                # Not every file system or kind of file takes attributes.
                with contextlib.suppress(OSError):
                    os.setxattr(target, name, value.encode(errors="surrogateescape"), follow_symlinks=False)
        os.utime(target, (entry.mtime, entry.mtime), follow_symlinks=False)
        if entry.isdir():
            self._folders[path] = mode, entry.mtime
        elif not entry.issym():
            os.chmod(target, mode)

    def _resolve(self, folder: str, *, create: bool) -> str:
        """Where a folder is for a process whose root this is: absolute links start here, and `..` stops here."""
        if known := self._resolved.get(folder):
            return known
        path, parts, links = "/", folder.split("/")[::-1], 0
        while parts:
            step = posixpath.normpath(posixpath.join(path, parts.pop()))
            if step not in self._folders and os.path.islink(self._folder + step):
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                link = os.readlink(self._folder + step)
                parts += link.split("/")[::-1]
                step = "/" if link.startswith("/") else path
            elif step not in self._folders and create:
                self._make_folder(step)
            path = step
        if create:
            self._resolved[folder] = path
        return path

    def _make_folder(self, path: str) -> None:
        os.mkdir(self._folder + path, 0o700)
        self._folders[path] = 0o755, 0

    def _mark_written(self, path: str) -> None:
        while path not in self._written:
            self._written.add(path)
            path = posixpath.dirname(path)

    def _hide(self, path: str) -> None:
        """Removes what lower layers have at a path and under it."""
        if path not in self._written:
            self._remove(path)
        elif path in self._folders:
            for name in os.listdir(self._folder + path):
                self._hide(posixpath.join(path, name))

    def _remove(self, path: str) -> None:
        if path in self._folders:
            for name in os.listdir(self._folder + path):
                self._remove(posixpath.join(path, name))
            os.rmdir(self._folder + path)
            del self._folders[path]
        elif os.path.lexists(self._folder + path):
            os.unlink(self._folder + path)
        else:
            return
        self._resolved.clear()


def _split(name: str) -> tuple[str, str]:
    """An entry's folder and last part. As in containerd, `..` is taken before links are, and stops at the root."""
    return posixpath.split(posixpath.normpath("/" + name.lstrip("/")))


def _try_chown(path: str, uid: int, gid: int) -> bool:
    """An ID that the user namespace does not map leaves the file with its root user."""
    try:
        os.chown(path, uid, gid, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EPERM):
            raise
        return False
    return True


def _is_kept(attribute: str) -> bool:
    """The overlay file system would take its own attributes for instructions."""
    is_users = attribute.startswith("user.") and not attribute.startswith("user.overlay.")
    return is_users or attribute == "security.capability"
