"""One attempt at a real container, from its start to its exit: its output, its hooks, its probes and its stop."""

from __future__ import annotations

import asyncio
import contextlib
import signal
import time
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kubeling._apimachinery.objects import Obj, dig
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.logs import Log, Logs
from kubeling._cri.runtime import LEAST_GRACE, Check, ContainerStatus, ContainerWarning, GracePeriod
from kubeling._cri.streams import STDOUT, StreamOptions
from kubeling._oci import probes
from kubeling._oci.handlers import Handlers
from kubeling._oci.launch import Launch
from kubeling._oci.network.pod_network import PodNetwork
from kubeling._oci.node import children, containers
from kubeling._oci.node.process import NodeProcess
from kubeling._oci.node.rpc import NodeCallError
from kubeling._oci.pipes import Pipe, ProcessPipes
from kubeling._oci.streams import ContainerAttachment, ContainerCommand
from kubeling._util.clock import Timer
from kubeling._util.environment import Environment
from kubeling._util.tasks import Tasks

# For how long after its start a container may not yet have a handler for its stop signal, and how often to look.
_STARTING_SECONDS, _POLL_SECONDS = 5, 0.1


class ContainerHost(Struct, frozen=True):
    """What a container needs of its runtime."""

    node: NodeProcess
    network: PodNetwork
    environment: Environment
    logs: Logs
    # Where containers' cgroups go, if they have any.
    cgroup: Path | None


class RunningContainer:
    """A container that was started. Its `status` is always the present one."""

    def __init__(
        self,
        host: ContainerHost,
        config: ContainerConfig,
        launch: Launch,
        pipes: ProcessPipes,
        status: ContainerStatus,
        notify: Callable[[ContainerWarning | None], None],
    ) -> None:
        """`notify` says that the status has changed, or that there is this warning."""
        self._notify = notify
        self._host, self._config, self.launch, self.pipes = host, config, launch, pipes
        self._spec, self._clock = config.spec, host.environment.clock
        self._handlers = Handlers(config.pod, config.spec, host.network, self.command)
        self._attached: set[ContainerAttachment] = set()
        # Its hooks, probes and signals. They end with it.
        self._tasks, self._started_at = Tasks(), time.monotonic()
        self._grace_end: datetime | None = None
        self._signalled_at: datetime | None = None
        self._timer: Timer | None = None
        self._is_killed = self._has_ended = False
        has_hook = bool(dig(self._spec, "lifecycle", "postStart"))
        self.status = replace(status, awaits_post_start=has_hook, **({} if has_hook else self._first_results()))
        self._checks = self._tasks.spawn(self._run_checks())

    async def run(self, log: Log) -> None:
        """Returns when the container has exited, and nothing is left of it in the node."""
        node, name, pumps = self._host.node, self.launch.name, Tasks()
        try:
            copies = [pumps.spawn(self._copy(stream, pipe, log)) for stream, pipe in self.pipes.outputs.items()]
            code, message = await self.pipes.wait(), b""
            self._has_ended = True
            if self._timer:
                self._timer.cancel()
            with self._host.environment.pending_work:
                # A probe that fails only because the container has ended is not reported.
                await self._tasks.close()
                with contextlib.suppress(NodeCallError):
                    message = await node.call(containers.finish, name, self.launch.shares_processes)
                self.pipes.end_output()
                for attachment in self._attached:
                    attachment.take_the_rest()
                await asyncio.wait(copies)
                self._host.logs.end(log.pod, log, self._clock.now())
                self._exited(code, message)
        finally:
            self._has_ended = True
            self.pipes.close()
            for attachment in list(self._attached):
                attachment.end()
            if self._timer:
                self._timer.cancel()
            if self._is_killed:
                self._host.environment.pending_work.finish()
            await self._tasks.close()
            await pumps.close()
        with contextlib.suppress(NodeCallError):
            await node.call(containers.remove, name)
        if self.launch.cgroup:
            self.launch.cgroup.remove()

    def command(self, words: Sequence[str], options: StreamOptions) -> ContainerCommand:
        return ContainerCommand(self._host.node, self._host.environment.tasks, self.launch, words, options)

    def attachment(self, options: StreamOptions) -> ContainerAttachment:
        return ContainerAttachment(self.pipes, self._attached, options, stdin_once=self._spec.get("stdinOnce", False))

    def stop(self, grace: GracePeriod) -> None:
        if self._has_ended or (self._grace_end and grace.end >= self._grace_end):
            return
        is_first, self._grace_end = not self._grace_end, grace.end
        self._set_timer(grace.end)
        self._checks.cancel()
        if is_first and grace.end > grace.start and (hook := dig(self._spec, "lifecycle", "preStop")):
            self._tasks.spawn(self._run_pre_stop(hook))
        elif is_first:
            self._send_stop_signal()

    def kill(self) -> None:
        """What follows is sure and quick, so `settle` waits for it."""
        if not self._is_killed and not self._has_ended:
            self._is_killed = True
            self._host.environment.pending_work.begin()
            self._tasks.spawn(self._signal(signal.SIGKILL))

    async def _run_pre_stop(self, hook: Obj) -> None:
        if await probes.hook_failure(hook, self._handlers) is not None:
            self._warn("FailedPreStopHook", "PreStopHook failed")
        self._send_stop_signal()

    def _send_stop_signal(self) -> None:
        if self._grace_end and not self._signalled_at:
            self._signalled_at = self._clock.now()
            self._set_timer(self._grace_end)
            pending_work = self._host.environment.pending_work
            pending_work.begin()
            self._tasks.spawn(self._signal_stop()).add_done_callback(lambda _: pending_work.finish())

    async def _signal_stop(self) -> None:
        with contextlib.suppress(NodeCallError):
            is_caught = await self._host.node.call(children.send_stop_signal, self.pipes.pid, self.launch.stop_signal)
            if not is_caught and not self.launch.shares_processes:
                self._tasks.spawn(self._signal_once_caught())

    async def _signal_once_caught(self) -> None:
        """The first process of a namespace misses a signal that it has no handler for yet.

        That is rare on a real node, which takes a second to show a container as running. Here it would be common.
        """
        with contextlib.suppress(NodeCallError):
            while time.monotonic() < self._started_at + _STARTING_SECONDS:
                await asyncio.sleep(_POLL_SECONDS)
                if await self._host.node.call(children.has_handler, self.pipes.pid, self.launch.stop_signal):
                    await self._signal(self.launch.stop_signal)
                    return

    def _set_timer(self, grace_end: datetime) -> None:
        """The end of the grace period cuts a preStop hook short, or else kills the container."""
        if self._timer:
            self._timer.cancel()
        if self._signalled_at:
            self._timer = self._clock.call_at(max(grace_end, self._signalled_at + LEAST_GRACE), self.kill)
        else:
            self._timer = self._clock.call_at(grace_end, self._send_stop_signal)

    async def _signal(self, number: int) -> None:
        with contextlib.suppress(NodeCallError):
            await self._host.node.call(children.send_signal, self.pipes.pid, number)

    async def _copy(self, stream: int, pipe: Pipe, log: Log) -> None:
        while piece := await pipe.read():
            self._host.logs.write(log.pod, log, self._clock.now(), piece, "stdout" if stream == STDOUT else "stderr")
            for attachment in list(self._attached):
                await attachment.offer(stream, piece)

    def _exited(self, code: int, message: bytes) -> None:
        ended = {"finished_at": self._clock.timestamp(), "exit_code": code, "message": message.decode(errors="replace")}
        is_oom_killed = code and self.launch.cgroup and self.launch.cgroup.has_run_out_of_memory()
        ended["reason"] = "OOMKilled" if is_oom_killed else ""
        self._update(is_started=False, is_ready=False, awaits_post_start=False, **ended)

    def _first_results(self) -> dict[str, Any]:
        is_started = "startupProbe" not in self._spec
        return {"is_started": is_started, "is_ready": is_started and "readinessProbe" not in self._spec}

    async def _run_checks(self) -> None:
        """Runs what can fail the container. None of that has a say once it is being stopped."""
        if self.status.awaits_post_start:
            if await probes.hook_failure(self._spec["lifecycle"]["postStart"], self._handlers) is not None:
                self._warn("FailedPostStartHook", "PostStartHook failed")
                self._update(failed_check=Check.POST_START_HOOK)
                return
            self._update(awaits_post_start=False, **self._first_results())
        if "startupProbe" in self._spec:
            if not await anext(self._verdicts("Startup")):
                self._update(failed_check=Check.STARTUP_PROBE)
                return
            self._update(is_started=True, is_ready="readinessProbe" not in self._spec)
        if "readinessProbe" in self._spec:
            self._tasks.spawn(self._check_readiness())
        if "livenessProbe" in self._spec:
            async for is_alive in self._verdicts("Liveness"):
                if not is_alive:
                    self._update(failed_check=Check.LIVENESS_PROBE)
                    return

    async def _check_readiness(self) -> None:
        async for is_ready in self._verdicts("Readiness"):
            self._update(is_ready=is_ready)

    def _verdicts(self, kind: str) -> AsyncIterator[bool]:
        probe = probes.with_variables(self._spec[f"{kind.lower()}Probe"], self._spec)
        return probes.verdicts(kind, probe, self._handlers, self._started_at, partial(self._warn, "Unhealthy"))

    def _warn(self, reason: str, message: str) -> None:
        self._notify(ContainerWarning(self._config.name, reason, message))

    def _update(self, **changes: Any) -> None:
        if (status := replace(self.status, **changes)) != self.status:
            self.status = status
            self._notify(None)
