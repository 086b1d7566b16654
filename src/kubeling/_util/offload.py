"""Keeps long computations off the event loop, so that one costly request does not hold up the rest."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# A step is about a microsecond's work. Steps are counted and not timed, so that a seeded run repeats.
_STEPS_ON_LOOP = 20_000


class _Budget(threading.local):
    """The steps left to the work that is running on this thread's loop, or None if there is no such work."""

    steps_left: int | None = None


_budget = _Budget()


class _BudgetExceeded(BaseException):
    """Work has used up its steps on the loop. It is no `Exception`, so the work's own handlers let it through."""


def spend(steps: int) -> None:
    """Counts the steps of work whose cost is not known beforehand. Work that takes too many restarts in a thread."""
    if (left := _budget.steps_left) is not None:
        if steps > left:
            raise _BudgetExceeded
        _budget.steps_left = left - steps


class CpuOffloader:
    """A runner of computations: short ones on the loop, and long ones in a thread, one at a time."""

    def __init__(self) -> None:
        # Jobs run one at a time, because each busy thread makes the loop wait longer for the GIL.
        self._thread_lock = asyncio.Lock()

    async def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments, is_long: bool = False) -> T:
        """The work must only compute, since it may run in another thread, and twice."""
        if not is_long:
            _budget.steps_left = _STEPS_ON_LOOP
            try:
                return work(*arguments)
            except _BudgetExceeded:
                pass
            finally:
                _budget.steps_left = None
        async with self._thread_lock:
            return await asyncio.to_thread(work, *arguments)
