"""Keeps containers' logs, and the functions that stand in for them. An exit joins the run, so the status stays pure."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from kubeling._apimachinery.objects import Obj, uid_of
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._cri.simulated.timeline import AT_ONCE, ContainerAttempt, ContainerTimeline
from kubeling._cri.streams import Log, Logs
from kubeling._util.environment import Environment
from kubeling._util.log import log
from kubeling._util.tasks import PendingWork

if TYPE_CHECKING:
    from kubeling._cri.simulated.function_thread import Execution, Turn
    from kubeling._cri.simulated.process import Program

# A function that waits for its turn goes ahead after this long, since the one that has it may be waiting for it.
_TURN_SECONDS = 5
_EXIT_SECONDS = 2


class _RunningFunction(Struct):
    program: Program
    execution: Execution
    exit_code: int | None = None


class Programs:
    def __init__(self, environment: Environment, logs: Logs) -> None:
        self._environment, self._logs = environment, logs
        # By the pod's UID, then by the container's ID.
        self._by_pod: dict[str, dict[str, _RunningFunction]] = {}
        # By the pod's UID, each with the name of its container, with which it ends.
        self._commands: dict[str, list[tuple[str, Execution]]] = {}
        self._executions: list[Execution] = []
        # For a run that must repeat exactly: a function runs only while nothing else does.
        self.take_turns = False

    def with_exit(self, launch: ContainerAttempt, run: ContainerTimeline) -> ContainerTimeline:
        running = self._by_pod.get(uid_of(launch.pod), {}).get(launch.container_id) if run.program else None
        if running and running.exit_code is not None:
            return replace(run, exit_after=AT_ONCE, exit_code=running.exit_code)
        return run

    def keep_running(
        self,
        pod: Obj,
        launches: Sequence[tuple[ContainerAttempt, ContainerTimeline]],
        informers: Informers,
        on_exit: Callable[[], None],
    ) -> None:
        """Starts those of these launches that are new, and stops whatever else runs in the pod."""
        uid, new = uid_of(pod), {}
        old = self._by_pod.pop(uid, {})
        for launch, run in launches:
            if run.program:
                key = launch.container_id
                if key in old and old[key].program is run.program:
                    new[key] = old.pop(key)
                else:
                    new[key] = self._start(launch._replace(pod=pod), run.program, informers, on_exit)
            elif run.logs and not self._logs.find(uid, launch.container_id):
                text = run.logs.removesuffix("\n").encode(errors="backslashreplace") + b"\n"
                self._logs.write(uid, self._new_log(launch), self._environment.clock.now(), text)
        for running in old.values():
            running.execution.stop()
        if new:
            self._by_pod[uid] = new
        for name, command in self._commands.pop(uid, ()):
            if not command.is_over and any(launch.container["name"] == name for launch, _ in launches):
                self._commands.setdefault(uid, []).append((name, command))
            else:
                command.stop()

    def command(
        self, program: Program, launch: ContainerAttempt, informers: Informers, arguments: Sequence[str]
    ) -> Execution:
        """It waits on its client, so it is not counted as the cluster's work."""
        uncounted = replace(self._environment, pending_work=PendingWork())
        command = self._execution(program, launch, informers, uncounted, lambda proceed: proceed(), arguments)
        self._commands.setdefault(uid_of(launch.pod), []).append((launch.container["name"], command))
        return command

    def working(self) -> list[str]:
        return [
            each.execution.name for pod in self._by_pod.values() for each in pod.values() if each.execution.is_working
        ]

    async def stop(self) -> None:
        """Stops every function, and gives each a moment to return."""
        executions, self._executions, self._by_pod, self._commands = self._executions, [], {}, {}
        for execution in executions:
            execution.stop()
        deadline = time.monotonic() + _EXIT_SECONDS
        for execution in executions:
            if execution.thread.is_alive():
                await asyncio.to_thread(execution.thread.join, deadline - time.monotonic())
            if execution.thread.is_alive():
                log.warning("the function for %s has not returned: wait in process.sleep, which ends", execution.name)

    def _start(
        self, launch: ContainerAttempt, program: Program, informers: Informers, on_exit: Callable[[], None]
    ) -> _RunningFunction:
        def printed(_channel: int, text: bytes) -> None:
            self._logs.write(uid_of(launch.pod), output, self._environment.clock.now(), text)

        def exited(code: int) -> None:
            if self._by_pod.get(uid_of(launch.pod), {}).get(launch.container_id) is running:
                running.exit_code = code
                on_exit()

        output = self._new_log(launch)
        running = _RunningFunction(
            program, self._execution(program, launch, informers, self._environment, self._in_turn)
        )
        running.execution.feed(b"")
        running.execution.start(printed, exited)
        return running

    def _execution(
        self,
        program: Program,
        launch: ContainerAttempt,
        informers: Informers,
        environment: Environment,
        in_turn: Turn,
        arguments: Sequence[str] | None = None,
    ) -> Execution:
        from kubeling._cri.simulated.function_thread import Execution

        self._executions = [each for each in self._executions if not each.is_over]
        self._executions.append(Execution(program, launch, informers, environment, in_turn, arguments))
        return self._executions[-1]

    def _new_log(self, launch: ContainerAttempt) -> Log:
        before_last = launch._replace(attempt=launch.attempt - 2)
        return self._logs.begin(uid_of(launch.pod), launch.container_id, replaces=before_last.container_id)

    def _in_turn(self, proceed: Callable[[], None]) -> None:
        if not self.take_turns:
            proceed()
            return
        waiting = [proceed]

        def once() -> None:
            patience.cancel()
            if waiting:
                waiting.pop()()

        patience = asyncio.get_running_loop().call_later(_TURN_SECONDS, once)
        self._environment.pending_work.defer(once)
