"""Keeps long computations off the event loop, so that one costly request does not hold up the rest."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# A step is about a microsecond's work. They are counted and not timed, so that a seeded run repeats.
_STEPS_ON_LOOP = 20_000
_steps_left: ContextVar[int | None] = ContextVar("steps_left", default=None)


class _Outgrown(BaseException):
    """Not an `Exception`, so that the work's own handlers let it through."""


def spend(steps: int) -> None:
    """For work that cannot know its cost beforehand. If it has grown too long for the loop, it starts again off it."""
    if (left := _steps_left.get()) is not None:
        if steps > left:
            raise _Outgrown
        _steps_left.set(left - steps)


class CpuOffloader:
    def __init__(self) -> None:
        # Each busy thread would take its own turn at the interpreter before the loop got the next.
        self._bench = asyncio.Lock()

    async def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments, is_long: bool = False) -> T:
        """The work must only compute, since it may run in another thread, and twice."""
        if not is_long:
            token = _steps_left.set(_STEPS_ON_LOOP)
            try:
                return work(*arguments)
            except _Outgrown:
                pass
            finally:
                _steps_left.reset(token)
        async with self._bench:
            return await asyncio.to_thread(lambda: work(*arguments))
