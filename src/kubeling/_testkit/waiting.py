"""Waits for work that a cluster cannot count, because another thread or process does it."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable
from typing import TypeVar

from kubeling._apimachinery.errors import NotFoundError
from kubeling._testkit.assertions import FailedAssertions
from kubeling._toolkit.errors import WaitTimeoutError
from kubeling._util.clock import Duration, as_timedelta
from kubeling._util.flowcontrol import Backoff

T = TypeVar("T")

_BACKOFF = Backoff(0.002, 0.05)


def wait_until(
    condition: Callable[[], T],
    timeout: Duration,
    assertions: FailedAssertions | None = None,
    ends_wait: Callable[[bool], bool] = bool,
) -> T:
    """An assertion that has failed in a function ends the wait, also if the condition is what raises it.

    `ends_wait` is told whether the time is up, and decides whether the wait fails now.
    """
    __tracebackhide__ = True
    assertions = assertions or FailedAssertions()
    if not callable(condition):
        raise TypeError(f"the condition must be a function, such as a lambda, not {type(condition).__name__}")
    limit = as_timedelta(timeout, "timeout").total_seconds()
    deadline, delays = time.monotonic() + limit, _BACKOFF.delays()
    while True:
        cause: Exception | None = None
        try:
            if result := _evaluate(condition):
                assertions.raise_any()
                return result
            last = f"returned {result!r}"
        except (AssertionError, LookupError, NotFoundError) as error:
            if assertions.has_raised(error):
                raise
            last, cause = f"raised {type(error).__name__}: {error}", error
        assertions.raise_any()
        if ends_wait(time.monotonic() >= deadline):
            raise WaitTimeoutError(f"the condition did not hold in {limit:g} s: it last {last}") from cause
        time.sleep(next(delays))


def _evaluate(condition: Callable[[], T]) -> T:
    result = condition()
    # Any awaitable is true, so the wait would end at once.
    if inspect.isawaitable(result):
        if inspect.iscoroutine(result):
            result.close()
        raise TypeError("the condition must not be async: use kube_client in it, and wait in asyncio.to_thread")
    return result
