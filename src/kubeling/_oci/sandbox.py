"""One real pod: its namespaces, its volumes and the latest attempt at each of its containers."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import itertools
import signal
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from kubeling._apimachinery.objects import Obj, dig, uid_of
from kubeling._apimachinery.resources import PODS, Ref
from kubeling._apimachinery.text import quote
from kubeling._cri.container_config import ContainerConfig, ContainerType, hostname_of
from kubeling._cri.lookup import Lookup
from kubeling._cri.runtime import ContainerConfigError, ContainerStatus, ContainerWarning, MountError, SandboxError
from kubeling._oci.cgroups import ContainerCgroup
from kubeling._oci.container import ContainerHost, RunningContainer
from kubeling._oci.container_spec import oci_config, stop_signal_of
from kubeling._oci.launch import Launch
from kubeling._oci.network.pod_files import hosts, resolv_conf
from kubeling._oci.node import children, containers, sandboxes
from kubeling._oci.node.containers import ContainerMount, StartedProcess
from kubeling._oci.node.rpc import NodeCallError
from kubeling._oci.node.volumes import VolumeSource
from kubeling._oci.pipes import ProcessPipes
from kubeling._oci.pod_volumes import PodVolumes
from kubeling._oci.root_image import RootImage
from kubeling._util.tasks import Tasks

ID_PREFIX = "crun://"
_START_ERROR_CODE, _MAX_WARNINGS = 128, 64
# The first process of a shared PID namespace. It ignores SIGCHLD, so the kernel reaps the orphans that it inherits.
_PAUSE = ("env", "--ignore-signal=CHLD", "sleep", "infinity")
_NOBODY = 65534

_names = map(str, itertools.count(1))


class PodSandbox:
    """A pod in the node. `remove` must follow `create`, even if that fails."""

    def __init__(self, pod: Obj, address: str, host: ContainerHost, on_event: Callable[[Ref], None]) -> None:
        self.address, self._uid, self.ref, self._on_event = address, uid_of(pod), PODS.ref(pod), on_event
        self._host, self._node = host, host.node
        self.volumes = PodVolumes(host.node, host.environment.clock, self._notify)
        self.warnings: deque[ContainerWarning] = deque(maxlen=_MAX_WARNINGS)
        # A container that could not start is only a status.
        self._containers: dict[str, RunningContainer | ContainerStatus] = {}
        self._namespaces: dict[str, str | None] = {}
        self._pause: tuple[str, ProcessPipes] | None = None
        self._runs: set[asyncio.Task[None]] = set()
        self._tasks = Tasks()

    def statuses(self) -> dict[str, ContainerStatus]:
        return {
            name: found.status if isinstance(found, RunningContainer) else found
            for name, found in self._containers.items()
        }

    def running(self, name: str) -> RunningContainer | None:
        found = self._containers.get(name)
        return found if isinstance(found, RunningContainer) and not found.status.finished_at else None

    async def create(self, pod: Obj, lookup: Lookup, system: RootImage) -> None:
        spec, hostname = pod["spec"], hostname_of(pod)
        etc = {"hosts": hosts(pod, self.address), "resolv.conf": resolv_conf(pod), "hostname": f"{hostname}\n"}
        sysctls = {entry["name"]: entry["value"] for entry in dig(spec, "securityContext", "sysctls", default=())}
        try:
            await self.volumes.set_up(pod, lookup)
            network = str(await self._host.network.add(pod, self.address))
            own_ipc = not spec.get("hostIPC")
            self._namespaces |= await self._node.call(
                sandboxes.create, self._uid, hostname, network, own_ipc, sysctls, etc
            )
            if not spec.get("hostPID"):
                self._namespaces["pid"] = None
            if spec.get("shareProcessNamespace"):
                await self._start_pause(pod, system)
        except (NodeCallError, OSError) as error:
            raise SandboxError(str(error)) from None

    async def remove(self, *, keeps_empty_dirs: bool = False) -> None:
        self.volumes.close()
        for container in filter(None, map(self.running, self._containers)):
            container.kill()
        if self._runs:
            await asyncio.wait(self._runs)
        # If the node process has ended, all of this has gone with it.
        with contextlib.suppress(NodeCallError):
            if self._pause:
                (name, pipes), self._pause = self._pause, None
                pipes.close()
                await self._node.call(children.send_signal, pipes.pid, signal.SIGKILL)
                await self._node.call(containers.remove, name)
            await self._host.network.remove(self._uid)
            await self._node.call(sandboxes.remove, self._uid, keeps_empty_dirs)

    async def start(self, container: ContainerConfig, image: RootImage) -> ContainerStatus:
        try:
            await self.volumes.set_up(container.pod, container.lookup)
        except MountError as error:
            raise ContainerConfigError(str(error)) from None
        namespaces, clock, name = self._namespaces_for(container), self._host.environment.clock, next(_names)
        config, mounts = oci_config(container, image, namespaces, self._node.ids), self._mounts(container, image)
        id_, replaced = (self._id(container.name, container.attempt - back) for back in (0, 2))
        status = ContainerStatus(id_, container.attempt, container.spec["image"], image.id, clock.timestamp())
        try:
            with contextlib.ExitStack() as on_failure:
                if cgroup := ContainerCgroup(self._host.cgroup / name) if self._host.cgroup else None:
                    on_failure.callback(cgroup.remove)
                    cgroup.limit(container.pod, container.spec)
                started = await self._launch(name, container, image, config, mounts, cgroup)
                on_failure.pop_all()
        except (NodeCallError, OSError) as error:
            message = f"failed to create container: OCI runtime create failed: {error}"
            self._containers[container.name] = status = replace(
                status, finished_at=clock.timestamp(), exit_code=_START_ERROR_CODE, reason="StartError", message=message
            )
            self._host.logs.begin(self._uid, id_, replaces=replaced)
            return status
        launch = Launch(name, config["process"], stop_signal_of(image), namespaces.get("pid", "") is not None, cgroup)
        running = RunningContainer(self._host, container, launch, ProcessPipes(started), status, self._notify)
        self._containers[container.name] = running
        self._runs.add(run := self._tasks.spawn(running.run(self._host.logs.begin(self._uid, id_, replaces=replaced))))
        run.add_done_callback(self._runs.discard)
        return running.status

    async def _launch(
        self,
        name: str,
        container: ContainerConfig,
        image: RootImage,
        config: Obj,
        mounts: list[ContainerMount],
        cgroup: ContainerCgroup | None = None,
    ) -> StartedProcess:
        spec = container.spec
        arguments = image.root, config, mounts, spec.get("terminationMessagePath", ""), spec.get("stdin", False)
        try:
            with cgroup.open_members() if cgroup else contextlib.nullcontext() as members:
                process, failure = await self._node.call(containers.start, name, *arguments, members)
            if failure and (mount := failure.mount).source and mount.source.sub_path:
                where = f"volumeMount {quote(mount.volume)} of container {quote(container.name)}"
                raise ContainerConfigError(f"failed to prepare subPath for {where}")
            if failure:
                raise NodeCallError(f"cannot mount {failure.mount.destination}: {failure.cause}")
        except (NodeCallError, OSError, ContainerConfigError):
            # It may have started, and only its pipes have failed to arrive.
            await self._node.call(containers.finish, name, True)
            await self._node.call(containers.remove, name)
            raise
        assert process
        return process

    async def _start_pause(self, pod: Obj, system: RootImage) -> None:
        user = _NOBODY if self._node.ids.user_count > _NOBODY else 0
        security = {"runAsUser": user, "runAsGroup": 0, "capabilities": {"drop": ["ALL"]}}
        spec = {"name": "pause", "command": _PAUSE, "securityContext": security}
        container = ContainerConfig(
            {"metadata": pod["metadata"], "spec": {}}, spec, ContainerType.MAIN, Lookup(lambda _: None)
        )
        config, name = oci_config(container, system, self._namespaces, self._node.ids), next(_names)
        pipes = ProcessPipes(await self._launch(name, container, system, config, list(system.mounts)))
        self._pause, self._namespaces["pid"] = (name, pipes), f"/proc/{pipes.pid}/ns/pid"

    def _namespaces_for(self, container: ContainerConfig) -> dict[str, str | None]:
        namespaces = self._namespaces | ({"cgroup": None} if self._host.cgroup else {})
        if not (name := container.spec.get("targetContainerName")) or namespaces.get("pid", "") is not None:
            return namespaces
        if not (target := self.running(name)):
            raise ContainerConfigError(f"the target container {quote(name)} is not running")
        return {**namespaces, "pid": f"/proc/{target.pipes.pid}/ns/pid"}

    def _mounts(self, container: ContainerConfig, image: RootImage) -> list[ContainerMount]:
        """Of several mounts at one path, the pod's own wins."""
        is_read_only = dig(container.spec, "securityContext", "readOnlyRootFilesystem", default=False)
        folder = sandboxes.SANDBOXES / self._uid
        shm = folder / "shm" if "ipc" in self._namespaces else sandboxes.NODE_SHM
        mounts: Sequence[ContainerMount] = (
            *image.mounts,
            *(ContainerMount(path, None) for path in image.config.volumes or () if is_read_only),
            ContainerMount("/dev/shm", VolumeSource(shm)),
            *(
                ContainerMount(f"/etc/{name}", VolumeSource(folder / name), is_read_only and name != "hosts")
                for name in ("hosts", "hostname", "resolv.conf")
            ),
            *self.volumes.mounts(container),
        )
        return list({Path("/", mount.destination): mount for mount in mounts}.values())

    def _id(self, name: str, attempt: int) -> str:
        return ID_PREFIX + hashlib.sha256(f"{self._uid}/{name}/{attempt}".encode()).hexdigest()

    def _notify(self, warning: ContainerWarning | None = None) -> None:
        self.warnings.extend([warning] if warning else [])
        self._on_event(self.ref)
