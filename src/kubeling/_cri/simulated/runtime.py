"""The container runtime of simulated nodes."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from kubeling._apimachinery.errors import internal_error
from kubeling._apimachinery.objects import NOTHING, Obj, is_terminating, uid_of
from kubeling._apimachinery.resources import PODS, Ref
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import parse_time
from kubeling._cri import runtime as cri
from kubeling._cri.container_config import ContainerConfig, containers_with_status, next_attempt, state_of
from kubeling._cri.logs import Log, Logs
from kubeling._cri.lookup import Lookup
from kubeling._cri.runtime import Check, ContainerStats, ContainerStatus, ContainerWarning, GracePeriod, PodStatus
from kubeling._cri.simulated.behaviour import AT_ONCE, ContainerTimeline, is_server
from kubeling._cri.simulated.functions import Functions
from kubeling._cri.simulated.port_maps import connect, mapped_ports
from kubeling._cri.simulated.probes import ProbeTimes, hook_sleep, probe_failure, probe_times
from kubeling._cri.simulated.scripts import Scripts
from kubeling._cri.simulated.streams import FunctionStreams, LogStreams, OpenStreams
from kubeling._cri.streams import PodConnection, ProcessStreams, StreamOptions
from kubeling._helpers.image_reference import is_same_image
from kubeling._helpers.ip_allocator import POD_RANGE, IPAllocator
from kubeling._util.clock import Timer
from kubeling._util.environment import Environment


class _Sandbox(Struct):
    """What the simulated runtime knows of one pod."""

    ref: Ref
    address: str = ""
    # By container, the ID of the attempt that has been told to stop.
    stopping: Mapping[str, str] = NOTHING
    containers: dict[str, ContainerStatus] = field(default_factory=dict)
    # The earliest moment at which a timeline moves on.
    timer: Timer | None = None


class SimulatedRuntime:
    """A `ContainerRuntime` whose containers follow timelines on the cluster's clock, or are Python functions.

    Its durable record is the pod's status, from which it adopts the sandbox and the running containers. That is how
    pods carry on after a restart or a restore.
    """

    def __init__(self, environment: Environment, scripts: Scripts | None = None, *, take_turns: bool = False) -> None:
        self.logs, self.scripts = Logs(), scripts or Scripts()
        self._clock = environment.clock
        self.functions = Functions(environment, self.scripts, self._open_log, self._notify, take_turns=take_turns)
        self._addresses, self._open_streams = IPAllocator(POD_RANGE), OpenStreams()
        self._sandboxes: dict[str, _Sandbox] = {}
        self._subscribers: list[Callable[[Ref], None]] = []

    def scripts_changed(self) -> None:
        for sandbox in self._sandboxes.values():
            self._notify(sandbox.ref)

    def subscribe(self, on_event: Callable[[Ref], None]) -> None:
        self._subscribers.append(on_event)

    async def pod_status(self, pod: Obj, lookup: Lookup) -> PodStatus:
        sandbox = self._sandbox(pod)
        sandbox.address = pod["status"].get("podIP") or sandbox.address
        warnings: list[ContainerWarning] = []
        for spec, type_, reported in containers_with_status(pod):
            if status := self._reconciled(sandbox, spec["name"], reported, uid_of(pod)):
                container = ContainerConfig(pod, spec, type_, lookup, status.attempt)
                sandbox.containers[spec["name"]] = self._advanced(sandbox, container, status, warnings)
        return PodStatus(sandbox.address, dict(sandbox.containers), warnings or ())

    async def run_pod_sandbox(self, pod: Obj, lookup: Lookup, is_address_used: Callable[[str], object]) -> str:
        sandbox = self._sandbox(pod)
        host_address = pod["status"].get("hostIP") if pod["spec"].get("hostNetwork") else None
        sandbox.address = host_address or self._addresses.take(is_address_used)
        return sandbox.address

    def source_changed(self, ref: Ref) -> None:
        """A function's files are read from their sources each time, so there is nothing to refresh."""

    async def stop_pod_sandbox(self, uid: str) -> None:
        if sandbox := self._sandboxes.pop(uid, None):
            if sandbox.timer:
                sandbox.timer.cancel()
            self.functions.stop(uid)
            self._open_streams.end(uid)

    async def remove_pod_sandbox(self, uid: str) -> None:
        await self.stop_pod_sandbox(uid)
        self.logs.remove(uid)

    async def has_image(self, container: ContainerConfig) -> bool:
        timeline = self.scripts.timeline_for(container)
        # Under this policy there is no pull to spend `start_after` on, so the container's creation takes that long.
        takes_no_pull = container.spec.get("imagePullPolicy") == "Never"
        is_there = takes_no_pull or self._has_passed(container, container.due_at, timeline.start_after)
        return is_there and not timeline.pull_error

    async def pull_image(self, container: ContainerConfig) -> int | None:
        timeline = self.scripts.timeline_for(container)
        is_done = self._has_passed(container, container.due_at, timeline.start_after)
        if is_done and timeline.pull_error:
            raise cri.ImagePullError(timeline.pull_error)
        return 0 if is_done else None

    async def start_container(self, container: ContainerConfig) -> ContainerStatus | None:
        timeline, image = self.scripts.timeline_for(container), container.spec["image"]
        if timeline.config_error:
            raise cri.ContainerConfigError(timeline.config_error)
        if not self._has_passed(container, container.due_at, timeline.start_after):
            return None
        id_ = _container_id(uid_of(container.pod), container.name, container.attempt)
        status = ContainerStatus(id_, container.attempt, image, f"sha256:{_digest(image)}", self._clock.timestamp())
        self._print_logs(container, id_, timeline)
        status = self._sandbox(container.pod).containers[container.name] = self._probed(container, status, timeline, [])
        return status

    async def stop_container(self, container: ContainerConfig, grace: GracePeriod) -> ContainerStatus:
        sandbox = self._sandbox(container.pod)
        status = sandbox.containers[container.name]
        sandbox.stopping = {**sandbox.stopping, container.name: status.id}
        signalled_at, killed_at = grace
        if sleep := hook_sleep(container.spec, "preStop"):
            signalled_at = min(grace.start + sleep, grace.end)
            killed_at = max(grace.end, signalled_at + cri.LEAST_GRACE)
        # Scripts choose by the new image, so no timeline says how one that is being replaced stops.
        is_replaced = not is_terminating(container.pod) and not is_same_image(status.image, container.spec["image"])
        stop_after = AT_ONCE if is_replaced else self.scripts.timeline_for(container).stop_after
        if self._has_passed(container, signalled_at, stop_after):
            # A server that is told to stop has done nothing wrong. A task has been cut short.
            # So has a server that failed a check and will not restart, or its pod would count as a success.
            has_failed = status.failed_check and container.pod["spec"]["restartPolicy"] == "Never"
            is_clean = is_replaced or (is_server(container) and not has_failed)
            status = self._exited(container, status, 0 if is_clean else cri.TERMINATED)
        elif self._has_passed(container, killed_at, AT_ONCE):
            status = self._exited(container, status, cri.KILLED)
        sandbox.containers[container.name] = status
        return status

    async def resize_container(self, container: ContainerConfig) -> None:
        """A simulated container has no limits to change."""

    async def exec(self, container: ContainerConfig, command: Sequence[str], options: StreamOptions) -> ProcessStreams:
        streams = FunctionStreams(self.functions.command(container, command), options)
        self._open_streams.add(uid_of(container.pod), container.name, streams.end, lambda: streams.is_closed)
        return streams

    async def attach(self, container: ContainerConfig, options: StreamOptions) -> ProcessStreams:
        uid = uid_of(container.pod)
        if not (status := self._running(container)):
            raise internal_error(f"unable to upgrade connection: container not found ({quote(container.name)})")
        streams = LogStreams(self.logs, container, status.id, options)
        self._open_streams.add(uid, container.name, streams.end, lambda: streams.is_closed)
        return streams

    async def dial(self, pod: Obj, port: int, *, on_loopback: bool) -> PodConnection:
        return await connect(self.scripts, self._open_streams, pod, port, self._running)

    def mapped_ports(self, pod: Obj) -> Mapping[int, int]:
        """The pod's ports that `dial` can reach now, each with the port on loopback that stands in for it."""
        found = mapped_ports(self.scripts, pod)
        return {port: local_port for port, container, local_port in found if self._running(container)}

    async def container_stats(self, container: ContainerConfig) -> ContainerStats | None:
        timeline = self.scripts.timeline_for(container)
        return ContainerStats(timeline.nano_cores, timeline.memory_bytes)

    async def reset(self) -> None:
        self._subscribers.clear()
        for uid in list(self._sandboxes):
            await self.stop_pod_sandbox(uid)
        await self.functions.reset()

    def _sandbox(self, pod: Obj) -> _Sandbox:
        uid = uid_of(pod)
        return self._sandboxes.get(uid) or self._sandboxes.setdefault(uid, _Sandbox(PODS.ref(pod)))

    def _running(self, container: ContainerConfig) -> ContainerStatus | None:
        sandbox = self._sandboxes.get(uid_of(container.pod))
        status = sandbox.containers.get(container.name) if sandbox else None
        return status if status and not status.finished_at else None

    def _reconciled(self, sandbox: _Sandbox, name: str, reported: Obj, uid: str) -> ContainerStatus | None:
        """The container, if it runs. The pod's status wins unless it is behind, so two kubelets never fight."""
        known, running = sandbox.containers.get(name), state_of(reported, "running")
        if running is not None:
            attempt = reported["restartCount"]
            if not known or (known.attempt, bool(known.finished_at)) <= (attempt, False):
                id_ = reported.get("containerID") or _container_id(uid, name, attempt)
                started_at = running.get("startedAt") or self._clock.timestamp()
                probes = reported.get("started", False), reported["ready"]
                status = ContainerStatus(id_, attempt, reported["image"], reported["imageID"], started_at, *probes)
                return replace(status, failed_check=known.failed_check) if known and known.failed_check else status
        elif known and known.attempt < next_attempt(reported):
            del sandbox.containers[name]
            self.functions.stop(uid, name)
            self._open_streams.end(uid, name)
            return None
        return known if known and not known.finished_at else None

    def _advanced(
        self, sandbox: _Sandbox, container: ContainerConfig, status: ContainerStatus, warnings: list[ContainerWarning]
    ) -> ContainerStatus:
        """A running container as it is now. Once it is to be stopped, only `stop_container` changes it."""
        is_replaced = not is_same_image(status.image, container.spec["image"])
        if is_replaced or sandbox.stopping.get(container.name) == status.id or is_terminating(container.pod):
            return status
        timeline = self.scripts.timeline_for(container)
        if self._has_passed(container, status.started_at, timeline.exit_after):
            status = self._exited(container, status, cri.KILLED if timeline.out_of_memory else timeline.exit_code)
            return replace(status, reason="OOMKilled" if timeline.out_of_memory else "")
        if (code := self.functions.call(container, timeline)) is not None:
            return self._exited(container, status, code)
        self._print_logs(container, status.id, timeline)
        return self._probed(container, status, timeline, warnings)

    def _probed(
        self,
        container: ContainerConfig,
        status: ContainerStatus,
        timeline: ContainerTimeline,
        warnings: list[ContainerWarning],
    ) -> ContainerStatus:
        spec, has_passed = container.spec, partial(self._has_passed, container, status.started_at)
        hook = hook_sleep(spec, "postStart") if "lifecycle" in spec else AT_ONCE
        if not has_passed(hook):
            return replace(status, awaits_post_start=True)

        def passes(kind: str, times: ProbeTimes) -> bool:
            if has_passed(times.begins_after) and not has_passed(times.succeeds_after):
                warnings.append(probe_failure(container, kind))
            return has_passed(times.passes_after)

        status = replace(status, awaits_post_start=False) if status.awaits_post_start else status
        if "startupProbe" in spec and not status.is_started:
            startup = probe_times(spec["startupProbe"], hook, timeline.ready_after)
            if has_passed(startup.gives_up_after):
                return replace(status, failed_check=Check.STARTUP_PROBE)
            if not passes("startup", startup):
                return status
        if "readinessProbe" in spec:
            is_ready = passes("readiness", probe_times(spec["readinessProbe"], hook, timeline.ready_after))
        else:
            is_ready = has_passed(timeline.ready_after)
        return replace(status, is_started=True, is_ready=is_ready)

    def _exited(self, container: ContainerConfig, status: ContainerStatus, code: int) -> ContainerStatus:
        self.functions.stop(uid := uid_of(container.pod), container.name)
        self._open_streams.end(uid, container.name)
        if log := self.logs.find(uid, status.id):
            self.logs.end(uid, log, self._clock.now())
        return replace(status, is_started=False, is_ready=False, finished_at=self._clock.timestamp(), exit_code=code)

    def _open_log(self, container: ContainerConfig) -> Callable[[bytes], None]:
        uid, output = uid_of(container.pod), self._new_log(container)
        return lambda text: self.logs.write(uid, output, self._clock.now(), text)

    def _print_logs(self, container: ContainerConfig, id_: str, timeline: ContainerTimeline) -> None:
        if timeline.logs and not self.logs.find(uid := uid_of(container.pod), id_):
            text = timeline.logs.removesuffix("\n").encode(errors="backslashreplace") + b"\n"
            self.logs.write(uid, self._new_log(container), self._clock.now(), text)

    def _new_log(self, container: ContainerConfig) -> Log:
        """The log of the attempt before stays, for `kubectl logs --previous`."""
        id_of = partial(_container_id, uid_of(container.pod), container.name)
        return self.logs.begin(uid_of(container.pod), id_of(container.attempt), replaces=id_of(container.attempt - 2))

    def _has_passed(self, container: ContainerConfig, since: datetime | str, delay: timedelta | None) -> bool:
        """Whether the delay is over. If it is not, the pod gets an event when it is."""
        if delay is None:
            return False
        # A timestamp is of the past, and need not be parsed to tell.
        if not delay and isinstance(since, str):
            return True
        moment = (parse_time(since) if isinstance(since, str) else since) + delay
        if moment <= self._clock.now():
            return True
        sandbox = self._sandbox(container.pod)
        if not sandbox.timer or moment < sandbox.timer.deadline:
            if sandbox.timer:
                sandbox.timer.cancel()
            sandbox.timer = self._clock.call_at(moment, partial(self._on_timer, sandbox))
        return False

    def _on_timer(self, sandbox: _Sandbox) -> None:
        sandbox.timer = None
        self._notify(sandbox.ref)

    def _notify(self, ref: Ref) -> None:
        for on_event in self._subscribers:
            on_event(ref)


def _container_id(pod_uid: str, name: str, attempt: int) -> str:
    return "kubeling://" + _digest(f"{pod_uid}/{name}/{attempt}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
