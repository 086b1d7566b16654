"""Checks what a test passes to a `Cluster`, so that a mistake is named at the call that made it."""

from __future__ import annotations

import inspect
from datetime import UTC, datetime
from types import UnionType

from kubeling._util.clock import Duration, as_timedelta


def require(name: str, value: object, kind: type | UnionType, wanted: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {value!r}")


def seconds(duration: Duration, name: str) -> float:
    return as_timedelta(duration, name).total_seconds()


def in_utc(moment: datetime | None) -> datetime | None:
    require("frozen_at", moment, datetime | None, "a datetime")
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)


def require_program(function: object, wanted: str) -> None:
    """Checks the signature now, because a TypeError at the later call would only look like a crashed container."""
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"{wanted}, not {function!r}")
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except ValueError:
        # Some built-in functions do not tell their signature.
        return
    except TypeError:
        raise TypeError(
            f"{getattr(function, '__name__', 'the function')} must take one argument, the Process"
        ) from None
