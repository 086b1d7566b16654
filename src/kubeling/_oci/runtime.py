"""The container runtime whose containers really run."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence, Set
from functools import partial
from ipaddress import IPv4Address, IPv4Network

from kubeling._apimachinery.errors import internal_error
from kubeling._apimachinery.objects import Obj, uid_of
from kubeling._apimachinery.resources import PODS, Ref
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.lookup import Lookup
from kubeling._cri.runtime import ContainerRuntime, ContainerStats, ContainerStatus, GracePeriod, PodStatus
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._cri.streams import PodConnection, ProcessStreams, StreamOptions
from kubeling._helpers.ip_allocator import IPAllocator
from kubeling._oci.cgroups import UnenforcedLimits
from kubeling._oci.container import ContainerHost, RunningContainer
from kubeling._oci.image_service import ImageService
from kubeling._oci.mixed import MixedRuntime
from kubeling._oci.network.addresses import as_ipv4
from kubeling._oci.network.pod_files import NODE_ETC
from kubeling._oci.node import sandboxes, volumes
from kubeling._oci.persistent_volumes import volume_data_controller
from kubeling._oci.sandbox import PodSandbox
from kubeling._oci.usage import UsageMeter
from kubeling._util.concurrency import together

# A part of the pods' range, far from where the addresses of a mixed cluster's simulated pods begin.
_REAL_POD_RANGE = "10.244.0.0/16"


class OciRuntime:
    """A `ContainerRuntime` on crun. It adopts nothing, since no container outlives the cluster's process."""

    def __init__(self, host: ContainerHost, images: ImageService) -> None:
        self.logs, self.node, self.network = host.logs, host.node, host.network
        self._host, self._images, self._meter = host, images, UsageMeter(host.node)
        self._addresses, self._unenforced = IPAllocator(_REAL_POD_RANGE), UnenforcedLimits()
        # More at once would be no sooner, and would keep probes and commands waiting for the node process.
        self._starting = asyncio.Semaphore(min(2 * (os.cpu_count() or 1), 16))
        self._sandboxes: dict[str, PodSandbox] = {}
        # The pods whose emptyDirs an earlier sandbox has left.
        self._left: set[str] = set()
        self._subscribers: list[Callable[[Ref], None]] = []

    def controllers(self, simulated: SimulatedRuntime) -> list[Controller]:
        return [*self.network.controllers(simulated), volume_data_controller(self.node), self._unenforced.controller()]

    def mixed_with(self, simulated: SimulatedRuntime) -> ContainerRuntime:
        return MixedRuntime(self, self.has_containers, simulated)

    def has_containers(self, uid: str) -> bool:
        return uid in self._sandboxes and bool(self._sandboxes[uid].statuses())

    def scripts_changed(self) -> None:
        """A pod that has started no container may now be one to simulate."""
        for uid, sandbox in self._sandboxes.items():
            if not self.has_containers(uid):
                self._notify(sandbox.ref)

    async def keep_only(self, pods: Set[str]) -> None:
        """Removes what pods other than these, by UID, have left from an earlier run."""
        self._left = await self.node.call(volumes.remove_other_pods, set(pods))

    async def unrecorded_state(self) -> str:
        """What there is that a snapshot cannot hold, if there is any."""
        for sandbox in self._sandboxes.values():
            if sandbox.statuses():
                return f"the real containers of {sandbox.ref}"
        holds_data = await self.node.call(volumes.holds_data, NODE_ETC)
        return "the files that pods have written to volumes" if holds_data else ""

    async def remove_data(self) -> None:
        """Removes all that pods have written, once none runs."""
        await self.node.call(volumes.remove_data, NODE_ETC)

    def subscribe(self, on_event: Callable[[Ref], None]) -> None:
        self._subscribers.append(on_event)

    async def pod_status(self, pod: Obj, lookup: Lookup) -> PodStatus:
        if not (sandbox := self._sandboxes.get(uid_of(pod))):
            return PodStatus("", {})
        await sandbox.volumes.refresh(pod, lookup)
        warnings = tuple(sandbox.warnings)
        sandbox.warnings.clear()
        return PodStatus(sandbox.address, sandbox.statuses(), warnings)

    async def run_pod_sandbox(self, pod: Obj, lookup: Lookup, is_address_used: Callable[[str], object]) -> str:
        on_host = pod["spec"].get("hostNetwork")
        address = pod["status"].get("hostIP", "") if on_host else self._address_for(pod, is_address_used)
        sandbox = self._sandboxes[uid := uid_of(pod)] = PodSandbox(pod, address, self._host, self._notify)
        try:
            async with self._starting:
                await sandbox.create(pod, lookup, self._images.local.system)
        except Exception:
            await self._stop(uid, keeps_empty_dirs=True)
            raise
        if not self._host.cgroup:
            self._unenforced.report(pod)
        return address

    def source_changed(self, ref: Ref) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.volumes.source_changed(ref)

    async def stop_pod_sandbox(self, uid: str) -> None:
        await self._stop(uid, keeps_empty_dirs=False)

    async def remove_pod_sandbox(self, uid: str) -> None:
        await self.stop_pod_sandbox(uid)
        self.logs.remove(uid)

    async def has_image(self, container: ContainerConfig) -> bool:
        return await self._images.has(container.spec["image"])

    async def pull_image(self, container: ContainerConfig) -> int | None:
        return self._images.pull(container, partial(self._notify, PODS.ref(container.pod)))

    async def start_container(self, container: ContainerConfig) -> ContainerStatus:
        image = await self._images.root_image(container.spec["image"])
        async with self._starting:
            return await self._sandboxes[uid_of(container.pod)].start(container, image)

    async def stop_container(self, container: ContainerConfig, grace: GracePeriod) -> ContainerStatus:
        if running := self._running(container):
            running.stop(grace)
        return self._sandboxes[uid_of(container.pod)].statuses()[container.name]

    async def resize_container(self, container: ContainerConfig) -> None:
        if (running := self._running(container)) and running.launch.cgroup:
            running.launch.cgroup.limit(container.pod, container.spec)

    async def exec(self, container: ContainerConfig, command: Sequence[str], options: StreamOptions) -> ProcessStreams:
        return self._required(container).command(command, options)

    async def attach(self, container: ContainerConfig, options: StreamOptions) -> ProcessStreams:
        return self._required(container).attachment(options)

    async def dial(self, pod: Obj, port: int, *, on_loopback: bool) -> PodConnection:
        return await asyncio.open_connection(sock=await self.network.dial(pod, port, on_loopback=on_loopback))

    async def container_stats(self, container: ContainerConfig) -> ContainerStats | None:
        running = self._running(container)
        return await self._meter.stats(running.launch.name) if running else None

    async def reset(self) -> None:
        self._subscribers.clear()
        await together(self._stop(uid, keeps_empty_dirs=True) for uid in list(self._sandboxes))

    async def _stop(self, uid: str, *, keeps_empty_dirs: bool) -> None:
        self._images.forget(uid)
        if sandbox := self._sandboxes.get(uid):
            await sandbox.remove(keeps_empty_dirs=keeps_empty_dirs)
            del self._sandboxes[uid]
        elif uid in self._left and not keeps_empty_dirs:
            await self.node.call(sandboxes.remove, uid, False)
        (self._left.add if keeps_empty_dirs else self._left.discard)(uid)

    def _address_for(self, pod: Obj, is_used: Callable[[str], object]) -> str:
        """A pod keeps its address through a restart, unless a client has written another into its status."""
        taken, former = {sandbox.address for sandbox in self._sandboxes.values()}, as_ipv4(pod["status"].get("podIP"))
        if former and former not in taken and IPv4Address(former) in IPv4Network(_REAL_POD_RANGE):
            return former
        return self._addresses.take(lambda address: address in taken or is_used(address))

    def _running(self, container: ContainerConfig) -> RunningContainer | None:
        sandbox = self._sandboxes.get(uid_of(container.pod))
        return sandbox.running(container.name) if sandbox else None

    def _required(self, container: ContainerConfig) -> RunningContainer:
        if not (running := self._running(container)):
            raise internal_error(f"unable to upgrade connection: container not found ({quote(container.name)})")
        return running

    def _notify(self, ref: Ref) -> None:
        for on_event in self._subscribers:
            on_event(ref)
