"""Many calls side by side, a bounded number at a time."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Enough to fill a group commit, and few enough that other requests get their turn between batches.
BATCH_SIZE = 128


async def in_batches(call: Callable[[T], Awaitable[R]], items: Sequence[T], *, slow_start: bool = False) -> list[R]:
    """A failure is raised once its batch has ended, and no later batch starts.

    With `slow_start` the batches grow from one, so that a call that is bound to fail is not made a thousand times.
    """
    results: list[R] = []
    size = 1 if slow_start else BATCH_SIZE
    while batch := items[len(results) : len(results) + size]:
        if len(batch) == 1:
            results.append(await call(batch[0]))
        else:
            for outcome in await asyncio.gather(*map(call, batch), return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
                results.append(outcome)
        size = min(2 * size, BATCH_SIZE)
    return results


class PerTickLimiter:
    """Lets a limited number of callers through in each turn of the event loop, in the order in which they came.

    Sockets are read between turns, so this bounds how long a request waits behind a crowd of tasks.
    """

    def __init__(self, per_turn: int) -> None:
        self._per_turn, self._passed = per_turn, 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self) -> None:
        if self._passed == self._per_turn:
            self._waiting.append(asyncio.get_running_loop().create_future())
            await self._waiting[-1]
        else:
            if not self._passed:
                asyncio.get_running_loop().call_soon(self._next_turn)
            self._passed += 1

    def _next_turn(self) -> None:
        self._passed = 0
        while self._waiting and self._passed < self._per_turn:
            if not (waiter := self._waiting.popleft()).done():
                waiter.set_result(None)
                self._passed += 1
        if self._passed:
            asyncio.get_running_loop().call_soon(self._next_turn)
