"""Where a page may be written."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from pathlib import Path

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import quote

_MAX_STEM = 120


def page_name(test_id: str) -> str:
    """A name that any file system takes. Its digest tells apart ids that differ only in case or in what was cut."""
    without_folder = re.sub(r"^[^:]*?([^/:]*)\.py::", r"\1-", test_id)
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", without_folder)
    digest = hashlib.sha256(test_id.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{stem[:_MAX_STEM].strip('-')}-{digest}.html"


def writable_path(given: str | os.PathLike[str]) -> Path:
    """Checks before a run that its page can be written afterwards, wherever the working folder is by then.

    Raises:
        KubelingError: It cannot.
    """
    try:
        # The page takes the place of what is there, which must not be a link or a device.
        path = Path(os.path.realpath(os.path.expanduser(given)))  # noqa: PTH111
        if path.exists() and not path.is_file():
            raise unwritable(given, "it is a folder" if path.is_dir() else "it is not a regular file")
        if path.exists() and not os.access(path, os.W_OK):
            raise unwritable(given, "it is read-only")
        tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.").close()
    except OSError as error:
        raise unwritable(given, error.strerror) from None
    return path


def unwritable(path: str | os.PathLike[str], cause: str | None) -> KubelingError:
    return KubelingError(f"cannot write the timeline to {quote(os.fspath(path))}: {cause}")
