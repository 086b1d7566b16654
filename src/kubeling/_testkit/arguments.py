"""Checks what a test passes to a `Cluster`, and notes where it did."""

from __future__ import annotations

import inspect
import sys
from types import UnionType

from kubeling._cri.simulated.choice import Choice
from kubeling._cri.simulated.scripts import ScriptOrigin
from kubeling._util.clock import Duration, as_timedelta


def call_site(method: str, choice: Choice) -> ScriptOrigin:
    """Where the test has called the method that calls this."""
    caller, keywords = sys._getframe(2), (f"{key}={value!r}" for key, value in choice.items())
    return ScriptOrigin(caller.f_code.co_filename, caller.f_lineno, f"{method}({', '.join(('...', *keywords))})")


def require(name: str, value: object, kind: type | UnionType, wanted: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {value!r}")


def seconds(duration: Duration, name: str) -> float:
    return as_timedelta(duration, name).total_seconds()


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
        name = getattr(function, "__name__", "the function")
        raise TypeError(f"{name} must take one argument, the Process") from None
