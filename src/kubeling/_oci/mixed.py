"""The runtime of a cluster with real containers, in which system pods and scripted pods stay simulated."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kubeling._apimachinery.objects import Obj, uid_of
from kubeling._apimachinery.resources import Ref
from kubeling._cri.container_config import ContainerConfig, containers_with_status
from kubeling._cri.lookup import Lookup
from kubeling._cri.runtime import ContainerRuntime, ContainerStats, ContainerStatus, GracePeriod, PodStatus
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._cri.streams import PodConnection, ProcessStreams, StreamOptions
from kubeling._helpers.system_pods import is_system_pod
from kubeling._oci.sandbox import ID_PREFIX

_NO_OBJECTS = Lookup(lambda _: None)


class MixedRuntime:
    """A `ContainerRuntime` that gives each pod, as a whole, to one of two. It stays where it first ran."""

    def __init__(self, real: ContainerRuntime, has_started: Callable[[str], bool], simulated: SimulatedRuntime) -> None:
        """`has_started` says whether the pod of this UID has started a real container."""
        self._has_started = has_started
        self.logs, self._real, self._simulated = real.logs, real, simulated
        self._chosen: dict[str, ContainerRuntime] = {}

    def subscribe(self, on_event: Callable[[Ref], None]) -> None:
        self._real.subscribe(on_event)
        self._simulated.subscribe(on_event)

    async def pod_status(self, pod: Obj, lookup: Lookup) -> PodStatus:
        uid = uid_of(pod)
        # A pod that waits, perhaps for an image that does not exist, can still be given a script.
        if self._chosen.get(uid) is self._real and not self._has_started(uid) and self._is_simulated(pod):
            await self.stop_pod_sandbox(uid)
        if uid not in self._chosen:
            self._chosen[uid] = self._runtime_of(pod)
        return await self._chosen[uid].pod_status(pod, lookup)

    async def run_pod_sandbox(self, pod: Obj, lookup: Lookup, is_address_used: Callable[[str], object]) -> str:
        return await self._runtime_of(pod).run_pod_sandbox(pod, lookup, is_address_used)

    def source_changed(self, ref: Ref) -> None:
        self._real.source_changed(ref)
        self._simulated.source_changed(ref)

    async def stop_pod_sandbox(self, uid: str) -> None:
        await self._real.stop_pod_sandbox(uid)
        await self._simulated.stop_pod_sandbox(uid)
        self._chosen.pop(uid, None)

    async def remove_pod_sandbox(self, uid: str) -> None:
        await self._real.remove_pod_sandbox(uid)
        await self._simulated.remove_pod_sandbox(uid)
        self._chosen.pop(uid, None)

    async def has_image(self, container: ContainerConfig) -> bool:
        return await self._runtime_of(container.pod).has_image(container)

    async def pull_image(self, container: ContainerConfig) -> int | None:
        return await self._runtime_of(container.pod).pull_image(container)

    async def start_container(self, container: ContainerConfig) -> ContainerStatus | None:
        return await self._runtime_of(container.pod).start_container(container)

    async def stop_container(self, container: ContainerConfig, grace: GracePeriod) -> ContainerStatus:
        return await self._runtime_of(container.pod).stop_container(container, grace)

    async def resize_container(self, container: ContainerConfig) -> None:
        await self._runtime_of(container.pod).resize_container(container)

    async def exec(self, container: ContainerConfig, command: Sequence[str], options: StreamOptions) -> ProcessStreams:
        return await self._runtime_of(container.pod).exec(container, command, options)

    async def attach(self, container: ContainerConfig, options: StreamOptions) -> ProcessStreams:
        return await self._runtime_of(container.pod).attach(container, options)

    async def dial(self, pod: Obj, port: int, *, on_loopback: bool) -> PodConnection:
        return await self._runtime_of(pod).dial(pod, port, on_loopback=on_loopback)

    async def container_stats(self, container: ContainerConfig) -> ContainerStats | None:
        return await self._runtime_of(container.pod).container_stats(container)

    async def reset(self) -> None:
        await self._real.reset()
        await self._simulated.reset()
        self._chosen.clear()

    def _runtime_of(self, pod: Obj) -> ContainerRuntime:
        return self._chosen.get(uid_of(pod)) or (self._simulated if self._is_simulated(pod) else self._real)

    def _is_simulated(self, pod: Obj) -> bool:
        """The annotation that tells simulated containers what to do is ignored, as a real node ignores it."""
        entries = list(containers_with_status(pod))
        if any(status.get("containerID", "").startswith(ID_PREFIX) for _, _, status in entries):
            return False
        containers = (ContainerConfig(pod, spec, type_, _NO_OBJECTS) for spec, type_, _ in entries)
        return is_system_pod(pod) or any(
            script.chooses(container) for container in containers for script in self._simulated.scripts.containers
        )
