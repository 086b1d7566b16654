"""The errors of the toolkit's operations, other than a refusal by the server."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kubeling._apimachinery.errors import ApiError, ErrorGroup, KubelingError

if TYPE_CHECKING:
    from kubeling._toolkit.changes import Change


class UsageError(KubelingError, ValueError):
    """The arguments make no sense, whatever the cluster holds."""


class ManifestError(KubelingError):
    """The input cannot be read or applied. The message names the file, the line and the cause."""


class UnknownKindError(KubelingError):
    """The server does not serve this kind."""


class UnsupportedKindError(KubelingError):
    """This kind cannot be stopped, scaled, paused or rolled back."""


class RefusedError(KubelingError):
    """The operation would be wrong or unsafe, as the cluster stands."""


class ConsentError(RefusedError):
    """A prune suggests the wrong input. `reason` says how, and `changes` has what would be pruned."""

    reason: str = ""
    changes: tuple[Change, ...] = ()


class WaitFailedError(KubelingError):
    """What was awaited can no longer happen."""


class WaitTimeoutError(KubelingError, TimeoutError):
    """Time ran out. The message says what was last seen, and why it did not count."""


def reworded(error: KubelingError, message: str) -> KubelingError:
    """An error of the same type, with another message."""
    if isinstance(error, ApiError):
        return type(error)(message, error.details, code=error.code, reason=error.reason)
    return type(error)(message)


def with_remark(error: KubelingError, remark: str) -> KubelingError:
    """The error with one more line, which in a group goes to the last of its failures."""
    if not isinstance(error, ErrorGroup):
        return reworded(error, f"{error}\n{remark}")
    failures: list[Any] = list(error.exceptions)
    return error.derive([*failures[:-1], with_remark(failures[-1], remark)])
