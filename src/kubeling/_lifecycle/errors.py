"""The ways in which a lifecycle operation ends badly, other than a refusal by the server."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kubeling._core.errors import ApiError, KubelingError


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


class WaitFailedError(KubelingError):
    """What was awaited can no longer happen."""


class WaitTimeoutError(KubelingError, TimeoutError):
    """Time ran out. The message says what was last seen, and why it did not count."""


class ErrorGroup(ExceptionGroup[KubelingError], KubelingError):  # noqa: N818  (as in ExceptionGroup)
    """Several objects failed. A single failure is raised as itself, so `except*` handles both."""

    def __str__(self) -> str:
        return "\n  ".join([f"{len(self.exceptions)} failures:", *map(str, self.exceptions)])

    def derive(self, errors: Sequence[KubelingError], /) -> ErrorGroup:  # type: ignore[override]
        return ErrorGroup(self.message, errors)


def raise_all(errors: Sequence[KubelingError]) -> None:
    leaves: list[Any] = [
        leaf for each in errors for leaf in (each.exceptions if isinstance(each, ErrorGroup) else [each])
    ]
    distinct = list({str(each): each for each in leaves}.values())
    if distinct:
        raise distinct[0] if len(distinct) == 1 else ErrorGroup("several objects failed", distinct)


def reworded(error: ApiError, message: str) -> ApiError:
    return type(error)(message, error.details, code=error.code, reason=error.reason)
