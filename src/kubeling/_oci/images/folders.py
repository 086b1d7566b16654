"""Folders that processes hold with locks, which the system drops when a process ends, however that happens."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def locked(folder: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Each call has a descriptor of its own, so threads exclude one another as processes do."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def make_folder(folder: Path, mode: int) -> None:
    """Creates a folder unless it exists, with a mode that the umask has no part in."""
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode)
        folder.chmod(mode)


def remove_tree(folder: Path) -> None:
    """Removes read-only folders too. Raises `PermissionError` for those of subordinate IDs, outside their namespace."""
    for parent, children, _ in os.walk(folder):
        for child in (Path(parent, name) for name in children):
            if not child.is_symlink() and not os.access(child, os.R_OK | os.W_OK | os.X_OK):
                child.chmod(stat.S_IRWXU)
    shutil.rmtree(folder)
