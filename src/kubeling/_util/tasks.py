"""Who owns a cluster's background tasks, and how it knows that its work is done."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from kubeling._util.log import log


class Tasks:
    """A group of background tasks, which are cancelled together."""

    def __init__(self) -> None:
        # A dict keeps their order, so that a seeded run repeats.
        self._running: dict[asyncio.Task[Any], None] = {}

    def spawn(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.get_running_loop().create_task(coroutine)
        self._running[task] = None
        task.add_done_callback(self._on_done)
        return task

    async def close(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        if not task.cancelled() and (error := task.exception()):
            log.error("a background task failed", exc_info=error)


class PendingWork:
    """A count of unfinished work: requests, commits, undelivered events, queued keys and running reconciles.

    Whatever causes more work begins that work's count before finishing its own, so zero means that all is done.
    """

    def __init__(self) -> None:
        self._count = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._deferred: deque[Callable[[], None]] = deque()

    def begin(self) -> None:
        self._count += 1

    def finish(self) -> None:
        self._count -= 1
        while not self._count and self._deferred:
            self._deferred.popleft()()
        if not self._count:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    def defer(self, begin_work: Callable[[], None]) -> None:
        """Calls `begin_work` once all other work is done, and before `idle` returns."""
        with self:
            self._deferred.append(begin_work)

    def __enter__(self) -> None:
        self.begin()

    def __exit__(self, *_: object) -> None:
        self.finish()

    @property
    def busy(self) -> bool:
        return self._count > 0

    async def idle(self) -> None:
        while self._count:
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            await waiter
