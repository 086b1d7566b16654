"""One sync of a pod's containers: observe, decide, act and generate the status (the kubelet's SyncPod)."""

from __future__ import annotations

from datetime import datetime
from functools import partial
from typing import NamedTuple

from msgspec import Struct, field

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import PODS
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.runtime import ContainerConfigError, ContainerRuntime, ContainerStatus, ImagePullError, PodStatus
from kubeling._helpers.ip_allocator import by_pod_address, node_addresses
from kubeling._kubelet.pod_actions import PULL_BACKOFF, PULL_FAILED, ContainerToStart, PodActions, compute_pod_actions
from kubeling._kubelet.pod_dependencies import check_config, lookup_for, mount_errors
from kubeling._kubelet.pod_state import CREATING, Container, PodState, Waiting, pod_state
from kubeling._kubelet.pod_status import PAST_DEADLINE, generate_status


class PodEvent(NamedTuple):
    """An event to record about a pod."""

    reason: str
    message: str
    field_path: str = ""
    is_warning: bool = False


class PodWorkerState(Struct):
    """What the kubelet knows of a pod besides its status. As with a real kubelet, a restart loses it."""

    # By container, the attempt that followed its last long run.
    backoff_resets: dict[str, int] = field(default_factory=dict)
    # The IDs of the containers whose `Killing` event has been recorded.
    stopping: set[str] = field(default_factory=set)


class PodWorker:
    """Carries out one sync of one pod, and gathers its events."""

    def __init__(self, runtime: ContainerRuntime, pod: Obj, memory: PodWorkerState, ctx: ReconcileContext) -> None:
        self._runtime, self._pod, self._memory, self._ctx = runtime, pod, memory, ctx
        self._lookup = lookup_for(ctx)
        self._waiting: dict[str, Waiting] = {}
        self.events: list[PodEvent] = []

    async def sync(self, node: Obj) -> tuple[Obj, datetime | None]:
        """Returns the pod's new status, and when to sync again."""
        if "hostIP" not in self._pod["status"] and (addresses := node_addresses(node)):
            self._set_address("hostIP", addresses[0])
        observed = await self._runtime.pod_status(self._pod, self._lookup)
        self._set_address("podIP", observed.address)
        state = pod_state(self._pod, observed)
        actions = compute_pod_actions(state, self._ctx.clock.now(), self._memory.backoff_resets)
        if actions.create_sandbox or actions.start or actions.stop or actions.backing_off:
            state = await self._act(actions, observed)
        status = generate_status(state, self._ctx.clock.timestamp(), is_past_deadline=actions.is_past_deadline)
        if actions.is_past_deadline and status["phase"] == "Failed":
            self.events.append(PodEvent(PAST_DEADLINE["reason"], PAST_DEADLINE["message"]))
        return status, actions.requeue_at

    async def _act(self, actions: PodActions, observed: PodStatus) -> PodState:
        containers = dict(observed.containers)
        for container, grace, message in actions.stop:
            if container.status["containerID"] not in self._memory.stopping:
                self._memory.stopping.add(container.status["containerID"])
                self.events.append(PodEvent("Killing", message, container.field_path))
            config = self._config(container, container.status["restartCount"])
            containers[container.name] = await self._runtime.stop_container(config, grace)
        for container, waiting in actions.backing_off:
            self._wait(container, waiting)
        address = await self._create_sandbox() if actions.create_sandbox else observed.address
        for start in actions.start if address else ():
            if isinstance(result := await self._start(start), Waiting):
                self._wait(start.container, result)
            else:
                containers[start.container.name] = result
        return pod_state(self._pod, PodStatus(address, containers), self._waiting)

    async def _create_sandbox(self) -> str:
        """Returns the pod's address, or nothing while a volume cannot be mounted."""
        informers = self._ctx.informers
        if errors := list(mount_errors(self._pod, self._lookup)):
            self.events += (PodEvent("FailedMount", error, is_warning=True) for error in errors)
            return ""
        is_used = partial(informers[PODS].find, by_pod_address)
        address = await self._runtime.run_pod_sandbox(self._pod, self._lookup, is_used)
        self._set_address("podIP", address)
        return address

    async def _start(self, start: ContainerToStart) -> ContainerStatus | Waiting:
        container, name, image = start.container, start.container.name, quote(start.container.spec["image"])
        config = self._config(container, start.attempt, start.due_at)
        if start.resets_backoff:
            self._memory.backoff_resets[name] = start.attempt
        try:
            if not await self._runtime.has_image(config):
                if start.pull_backoff:
                    return start.pull_backoff
                if not await self._runtime.pull_image(config):
                    # While a pull is tried again, the last failure stays on show.
                    old = dig(container.status, "state", "waiting", default={})
                    is_retry = old.get("reason") in (PULL_FAILED, PULL_BACKOFF)
                    return Waiting(old["reason"], old.get("message")) if is_retry else Waiting(CREATING)
            check_config(config)
            status = await self._runtime.start_container(config)
        except ImagePullError as error:
            return Waiting(PULL_FAILED, str(error), ("Failed", f"Failed to pull image {image}: {error}"))
        except ContainerConfigError as error:
            return Waiting("CreateContainerConfigError", str(error), ("Failed", f"Error: {error}"))
        field_path = container.field_path
        self.events += (
            PodEvent("Pulled", f"Container image {image} already present on machine", field_path),
            PodEvent("Created", f"Created container: {name}", field_path),
            PodEvent("Started", f"Started container {name}", field_path),
        )
        return status

    def _wait(self, container: Container, waiting: Waiting) -> None:
        self._waiting[container.name] = waiting
        if waiting.warning and waiting.state != container.status["state"]:
            self.events.append(PodEvent(*waiting.warning, container.field_path, is_warning=True))

    def _config(self, container: Container, attempt: int, due_at: str = "") -> ContainerConfig:
        return ContainerConfig(self._pod, container.spec, container.type, self._lookup, attempt, due_at)

    def _set_address(self, key: str, address: str) -> None:
        """Addresses join the status before containers start, since a container's environment may name them."""
        if address and self._pod["status"].get(key) != address:
            self._pod = {**self._pod, "status": {**self._pod["status"], key: address, f"{key}s": [{"ip": address}]}}
