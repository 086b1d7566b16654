"""Runs the functions that stand in for containers. An exit becomes part of the behaviour, so the status stays pure."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from kubeling._core.environment import Environment, log
from kubeling._core.objects import Obj, uid_of
from kubeling._nodes.behaviour import AT_ONCE, Launch, Run
from kubeling._nodes.containers import describe

_Key = tuple[str, int]


class Programs:
    """A running program counts as outstanding work, so the cluster does not settle before it returns."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._by_pod: dict[str, dict[_Key, asyncio.Task[int]]] = {}

    def with_exit(self, launch: Launch, run: Run) -> Run:
        task = self._by_pod.get(uid_of(launch.pod), {}).get(_key(launch)) if run.program else None
        if task and task.done() and not task.cancelled():
            return replace(run, exit_after=AT_ONCE, exit_code=task.result())
        return run

    def keep_running(self, pod: Obj, running: Sequence[tuple[Launch, Run]], on_exit: Callable[[], None]) -> None:
        """Starts those of these launches that are new, and cancels the pod's others."""
        old = self._by_pod.pop(uid_of(pod), {})
        new = {
            _key(launch): old.get(_key(launch)) or self._start(launch, run.program, on_exit)
            for launch, run in running
            if run.program
        }
        for key in old.keys() - new.keys():
            old[key].cancel()
        if new:
            self._by_pod[uid_of(pod)] = new

    def _start(
        self, launch: Launch, program: Callable[[Launch], Awaitable[int]], on_exit: Callable[[], None]
    ) -> asyncio.Task[int]:
        async def run() -> int:
            try:
                return await program(launch)
            except Exception:
                log.exception("the container %s of %s raised", launch.container["name"], describe(launch.pod))
                return 1

        def ended(task: asyncio.Task[int]) -> None:
            if not task.cancelled():
                on_exit()
            self._environment.activity.finish()

        self._environment.activity.begin()
        task = self._environment.tasks.spawn(run())
        task.add_done_callback(ended)
        return task


def _key(launch: Launch) -> _Key:
    return launch.container["name"], launch.attempt
