"""Keeps the functions and the commands that run in simulated containers, and ends each with its container."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from kubeling._apimachinery.objects import uid_of
from kubeling._apimachinery.resources import PODS, Ref
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.lookup import Lookup
from kubeling._cri.simulated.behaviour import ContainerTimeline
from kubeling._cri.simulated.function_thread import FunctionHost, FunctionThread, FunctionThreads
from kubeling._cri.simulated.scripts import Scripts
from kubeling._util.environment import Environment

# Begins the log of an attempt at a container, and returns what writes to it.
OpenLog = Callable[[ContainerConfig], Callable[[bytes], None]]


class _Running(Struct):
    """The threads of one container."""

    function: FunctionThread | None = None
    commands: list[FunctionThread] = field(default_factory=list)


class Functions:
    """The functions and the commands of one runtime. `notify` is told of each pod whose function has returned."""

    def __init__(
        self,
        environment: Environment,
        scripts: Scripts,
        open_log: OpenLog,
        notify: Callable[[Ref], None],
        *,
        take_turns: bool,
    ) -> None:
        self._scripts, self._open_log, self._notify = scripts, open_log, notify
        self.host = FunctionHost()
        self._threads = FunctionThreads(environment, self.host, take_turns)
        # The kubelet's, for commands: the API server's own lookup has no Services and no tokens.
        self._lookup: Lookup | None = None
        # By the pod's UID, then by the container's name.
        self._pods: dict[str, dict[str, _Running]] = {}

    def busy(self) -> list[str]:
        """The containers whose function neither sleeps nor has returned."""
        threads = (running.function for pod in self._pods.values() for running in pod.values())
        return [thread.name for thread in threads if thread and thread.is_working]

    def call(self, container: ContainerConfig, timeline: ContainerTimeline) -> int | None:
        """Has the timeline's function run, in place of any other, and returns its exit code once it has one."""
        self._lookup = container.lookup
        if not timeline.function and uid_of(container.pod) not in self._pods:
            return None
        running = self._running(container)
        if thread := running.function:
            if thread.function is timeline.function:
                return None if timeline.outlives_function and not thread.exit_code else thread.exit_code
            thread.stop()
            running.function = None
        # A function starts only here, after its start was reported, so that it finds its pod running.
        if timeline.function and "podIP" in container.pod["status"]:
            write, ref = self._open_log(container), PODS.ref(container.pod)
            if timeline.function_logs:
                write(timeline.function_logs.removesuffix("\n").encode(errors="backslashreplace") + b"\n")
            thread = running.function = self._threads.new(timeline.function, container)
            thread.feed(b"")
            thread.start(lambda _, text: write(text), lambda _: self._notify(ref))
        return None

    def command(self, container: ContainerConfig, command: Sequence[str]) -> FunctionThread:
        """Prepares a command for the handler that is scripted for this container. Raises `ApiError`."""
        handler = self._scripts.exec_handler_for(container, command)
        thread = self._threads.new(handler, replace(container, lookup=self._lookup or container.lookup), command)
        running = self._running(container)
        running.commands = [*(other for other in running.commands if not other.is_over), thread]
        return thread

    def stop(self, pod_uid: str, container: str | None = None) -> None:
        """Stops what runs in one container, or else in the whole pod."""
        if pod := self._pods.get(pod_uid):
            for name in [name for name in pod if container in (None, name)]:
                running = pod.pop(name)
                for thread in filter(None, (running.function, *running.commands)):
                    thread.stop()
            if not pod:
                del self._pods[pod_uid]

    async def reset(self) -> None:
        self._pods.clear()
        self._lookup = None
        await self._threads.stop()

    def _running(self, container: ContainerConfig) -> _Running:
        return self._pods.setdefault(uid_of(container.pod), {}).setdefault(container.name, _Running())
