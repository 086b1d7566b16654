"""Tells an error that the machine's lack of something caused, and that passes by itself, from a fault."""

from __future__ import annotations

import errno
import os

_CODES = (errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ENOMEM)


def shortage_in(error: BaseException | None) -> str:
    """The system's words for what is lacking, or ""."""
    if isinstance(error, OSError) and error.errno in _CODES:
        return os.strerror(error.errno)
    # Modules load on first use, and the loader of a compiled one gives only text.
    if isinstance(error, ImportError):
        return next((text for text in map(os.strerror, _CODES) if str(error).endswith(text)), "")
    return ""
