"""What a cluster is given instead of reaching for globals: time, randomness, tasks and a count of its work."""

from __future__ import annotations

import asyncio
import logging
import random
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec import Struct, field

from kubeling._util.clock import Clock
from kubeling._util.offload import CpuOffloader

log = logging.getLogger("kubeling")

# No vowels, nor digits that look like them, so that a generated name spells no word.
NAME_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_LETTER_OF_BYTE = (NAME_ALPHABET * 10)[:256].encode()
_UUID_RANDOM_BITS = 0xFFFFFFFF_FFFF_0FFF_3FFF_FFFFFFFFFFFF
_UUID_VERSION_4 = 0x00000000_0000_4000_8000_000000000000


class Randomness(random.Random):
    """For names, UIDs and choices, which a seed may repeat. Never for secrets."""

    def uid(self) -> str:
        digits = f"{self.getrandbits(128) & _UUID_RANDOM_BITS | _UUID_VERSION_4:032x}"
        return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"

    def suffix(self) -> str:
        return self.randbytes(5).translate(_LETTER_OF_BYTE).decode()


class PendingWork:
    """Counts outstanding work: requests, commits, undelivered events, queued keys and running reconciles.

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
        if not self._count:
            self._run_dry()

    def _run_dry(self) -> None:
        while not self._count and self._deferred:
            self._deferred.popleft()()
        if not self._count:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    def defer(self, begin_work: Callable[[], None]) -> None:
        """Calls it once all other work is done, and before anyone is told so."""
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


class Tasks:
    """The owner of a cluster's tasks."""

    def __init__(self) -> None:
        # In order, so that a seeded run repeats.
        self._running: dict[asyncio.Task[Any], None] = {}

    def spawn(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.get_running_loop().create_task(coroutine)
        self._running[task] = None
        task.add_done_callback(self._ended)
        return task

    async def close(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        if not task.cancelled() and (error := task.exception()):
            log.error("a background task failed", exc_info=error)


class Environment(Struct, frozen=True):
    clock: Clock = field(default_factory=Clock)
    random: Randomness = field(default_factory=Randomness)
    activity: PendingWork = field(default_factory=PendingWork)
    tasks: Tasks = field(default_factory=Tasks)
    workshop: CpuOffloader = field(default_factory=CpuOffloader)
