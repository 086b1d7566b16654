"""Waits for work that a cluster cannot count, because another thread or process does it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from kubeling._core.errors import NotFoundError
from kubeling._lifecycle.errors import WaitTimeoutError

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05


def wait_until(condition: Callable[[], T], timeout: float) -> T:
    if not callable(condition):
        raise TypeError(f"the condition must be a function, such as a lambda, not {type(condition).__name__}")
    deadline, pause = time.monotonic() + timeout, _FIRST_PAUSE
    while True:
        cause: Exception | None = None
        try:
            if result := condition():
                return result
            last = f"returned {result!r}"
        except (AssertionError, LookupError, NotFoundError) as error:
            last, cause = f"raised {type(error).__name__}: {error}", error
        if time.monotonic() >= deadline:
            raise WaitTimeoutError(f"the condition did not hold in {timeout:g} s: it last {last}") from cause
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
