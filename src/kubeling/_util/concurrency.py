"""The ways to run many calls at once, with a bound on how many."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from kubeling._apimachinery.errors import KubelingError, TransportError, raise_all

T = TypeVar("T")
R = TypeVar("R")

# Enough to fill a group commit, and few enough that other requests get their turn between batches.
BATCH_SIZE = 128


async def in_batches(call: Callable[[T], Awaitable[R]], items: Sequence[T], *, slow_start: bool = False) -> list[R]:
    """Calls in batches (slowStartBatch). A failure is raised once its batch has ended, and no later batch starts.

    With `slow_start` the batches grow from one, so that a call that is bound to fail is not made a thousand times.
    """
    results: list[R] = []
    size = 1 if slow_start else BATCH_SIZE
    while batch := items[len(results) : len(results) + size]:
        if len(batch) == 1:
            results.append(await call(batch[0]))
        else:
            for result in await asyncio.gather(*map(call, batch), return_exceptions=True):
                if isinstance(result, BaseException):
                    raise result
                results.append(result)
        size = min(2 * size, BATCH_SIZE)
    return results


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[R]], workers: int = 16) -> list[R]:
    """Works on several items at once, and raises all their errors at the end. Results are in the items' order."""
    queue = list(enumerate(items))[::-1]
    results: dict[int, R] = {}
    errors: dict[int, KubelingError] = {}

    async def worker() -> None:
        while queue:
            index, item = queue.pop()
            try:
                results[index] = await work(item)
            except KubelingError as error:
                errors[index] = error
                if isinstance(error, TransportError):
                    queue.clear()  # Each of the rest would take just as long to fail in the same way.

    await together(worker() for _ in range(min(workers, len(queue))))
    raise_all([errors[index] for index in sorted(errors)])
    return [results[index] for index in sorted(results)]


async def together(work: Iterable[Awaitable[R]]) -> list[R]:
    """Awaits all of them at once. The first error cancels the others, and is raised as itself."""
    tasks = [asyncio.ensure_future(call) for call in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def flatten(lists: Iterable[Iterable[T]]) -> list[T]:
    return [item for items in lists for item in items]


class PerTickLimiter:
    """A gate that lets a limited number of callers through in each turn of the event loop, in order of arrival.

    Sockets are read between turns, so this bounds how long a request waits behind many ready tasks.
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
