"""The threads of the functions that stand in for containers and commands."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kubeling._cri.container_config import ContainerConfig
from kubeling._util.environment import Environment
from kubeling._util.log import log
from kubeling._util.tasks import PendingWork

if TYPE_CHECKING:
    from kubeling._cri.simulated.function_thread import FunctionThread
    from kubeling._cri.simulated.process import Program

# A function that waits for its turn goes ahead after this long, since the one that has the turn may be waiting for it.
_TURN_SECONDS = 5
_EXIT_SECONDS = 2


class FunctionThreads:
    """The owner of a runtime's threads. With `take_turns`, a function runs only while nothing else does."""

    def __init__(self, environment: Environment, take_turns: bool) -> None:
        self._environment, self._take_turns = environment, take_turns
        self._threads: list[FunctionThread] = []

    def new(
        self, function: Program, container: ContainerConfig, command: Sequence[str] | None = None
    ) -> FunctionThread:
        from kubeling._cri.simulated.function_thread import FunctionThread

        if command is None:
            thread = FunctionThread(function, container, self._environment, self._in_turn)
        else:
            # A command waits on its client, so it is not counted as the cluster's work.
            uncounted = replace(self._environment, pending_work=PendingWork())
            thread = FunctionThread(function, container, uncounted, lambda proceed: proceed(), command)
        self._threads = [*(other for other in self._threads if not other.is_over), thread]
        return thread

    async def stop(self) -> None:
        """Stops every function, and gives them a moment to return."""
        functions, self._threads = self._threads, []
        for function in functions:
            function.stop()
        deadline = time.monotonic() + _EXIT_SECONDS
        for function in functions:
            if function.thread.is_alive():
                await asyncio.to_thread(function.thread.join, deadline - time.monotonic())
            if function.thread.is_alive():
                log.warning("the function for %s has not returned: wait in process.sleep, which ends", function.name)

    def _in_turn(self, proceed: Callable[[], None]) -> None:
        if not self._take_turns:
            proceed()
            return
        waiting = [proceed]

        def once() -> None:
            timeout.cancel()
            if waiting:
                waiting.pop()()

        timeout = asyncio.get_running_loop().call_later(_TURN_SECONDS, once)
        self._environment.pending_work.defer(once)
