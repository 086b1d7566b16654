"""The errors of the toolkit's operations, other than a refusal by the server."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from kubeling._apimachinery.errors import ApiError, ErrorGroup, KubelingError, raise_all

if TYPE_CHECKING:
    from kubeling._toolkit.changes import Change

E = TypeVar("E", bound=KubelingError)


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


def reworded(error: E, message: str) -> E:
    """An error of the same type, with another message."""
    if isinstance(error, ApiError):
        return type(error)(message, error.details, code=error.code, reason=error.reason)
    return type(error)(message)


def raise_together(errors: Sequence[KubelingError]) -> None:
    """As `raise_all`. A group whose failures are all of one type is of that type too, so that one `except` does."""
    try:
        raise_all(errors)
    except ErrorGroup as group:
        failures: list[Any] = list(group.exceptions)
        class_, *others = set(map(type, failures))
        if others:
            raise
        uniform = _group_of(class_)(group.message, failures)
        vars(uniform).update(vars(failures[0]))
        raise uniform from None


@functools.cache
def _group_of(class_: type) -> type[ErrorGroup]:
    return type(ErrorGroup.__name__, (ErrorGroup, class_), {"__module__": __name__})


def with_remark(error: KubelingError, remark: str) -> KubelingError:
    """The error with one more line, which in a group goes to the last of its failures."""
    if not isinstance(error, ErrorGroup):
        return reworded(error, f"{error}\n{remark}")
    failures: list[Any] = list(error.exceptions)
    return error.derive([*failures[:-1], with_remark(failures[-1], remark)])
