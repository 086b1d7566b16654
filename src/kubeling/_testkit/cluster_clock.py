"""A `Cluster`'s clock, and the way in which a test waits for its cluster."""

from __future__ import annotations

import math
from collections.abc import Coroutine
from datetime import datetime
from typing import Any, TypeVar

from kubeling._apimachinery.errors import KubelingError
from kubeling._testkit.arguments import seconds
from kubeling._testkit.in_process import SETTLE_SECONDS, InProcessControlPlane
from kubeling._util.clock import Duration, as_timedelta

T = TypeVar("T")

_ADVANCE_SECONDS = 300


class ClusterClock:
    """The time by which a cluster stamps objects and keeps deadlines. It is a `Cluster`'s `clock`."""

    def __init__(self, host: InProcessControlPlane, /) -> None:
        self._host = host

    def now(self) -> datetime:
        """The cluster's time, in UTC."""
        return self._host.read(self._host.plane.environment.clock.now)

    def advance(self, duration: Duration, *, timeout: Duration | None = None) -> None:
        """Moves forward by seconds or a `timedelta`, and settles at each deadline on the way.

        Args:
            timeout: For the whole call, in real time. By default it is five minutes, and 30 s at any one deadline.

        Raises:
            SettleError: The time ran out, and the clock stays as far as it got. Or it got to the end, but a workload
                keeps replacing pods that their node does not take.
        """
        __tracebackhide__ = True
        distance = as_timedelta(duration, "duration")
        limits = (_ADVANCE_SECONDS, SETTLE_SECONDS) if timeout is None else (seconds(timeout, "timeout"), math.inf)
        with self._host.operators.step("advance", "clock"):
            run_checked(self._host, self._host.advance(distance, *limits))


def run_checked(host: InProcessControlPlane, waiting: Coroutine[Any, Any, T]) -> T:
    """An assertion that has failed in a function wins over an error of the wait, which it may have caused."""
    __tracebackhide__ = True
    try:
        result = host.run(waiting)
    except KubelingError:
        host.assertions.raise_any()
        raise
    host.assertions.raise_any()
    return result
