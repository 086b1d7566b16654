"""One sync of a pod's containers: observe, decide, act and generate the status (the kubelet's SyncPod)."""

from __future__ import annotations

from datetime import datetime, timedelta
from functools import partial

import msgspec
from msgspec import Struct, field

from kubeling._apimachinery.objects import Obj, uid_of, without_empty
from kubeling._apimachinery.resources import PODS, VOLUME_ATTACHMENTS
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.runtime import (
    ContainerConfigError,
    ContainerRuntime,
    ContainerStatus,
    GracePeriod,
    MountError,
    PodStatus,
    SandboxError,
)
from kubeling._helpers.ip_allocator import by_pod_address, node_addresses
from kubeling._helpers.pod_resize import reported_resources, with_resources
from kubeling._helpers.pods import STATUS_LISTS
from kubeling._kubelet.attached_volumes import awaits_attachment
from kubeling._kubelet.device_claims import unprepared_claim
from kubeling._kubelet.image_manager import ImageManager, ImagePull
from kubeling._kubelet.pod_actions import ContainerToStart, ContainerToStop, PodActions, compute_pod_actions
from kubeling._kubelet.pod_admission import PodAllocation
from kubeling._kubelet.pod_dependencies import check_config, lookup_for, mount_errors, pull_secrets_warning
from kubeling._kubelet.pod_events import AT_EACH_MOUNT, AT_EACH_RETRY, AT_EACH_SYNC, PodEvent, every
from kubeling._kubelet.pod_state import CREATING, Container, PodState, Waiting, describe, pod_state, without_sandbox
from kubeling._kubelet.pod_status import PAST_DEADLINE, generate_status

# How much of its log stands in for a failed container's termination message.
_MESSAGE_LINES, _MESSAGE_BYTES = 80, 2048


class PodWorkerState(Struct):
    """What the kubelet knows of a pod besides its status. As with a real kubelet, a restart loses it."""

    # By container, the attempt that followed its last long run.
    backoff_resets: dict[str, int] = field(default_factory=dict)
    # By container, the attempt that has been told to stop, and its grace period.
    stopping: dict[str, tuple[int, GracePeriod]] = field(default_factory=dict)
    pulls: dict[str, ImagePull] = field(default_factory=dict)
    # By container, its status between two images. That is kept until the pod's status no longer shows the old attempt.
    replaced: dict[str, Obj] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.backoff_resets or self.stopping or self.pulls or self.replaced)


class PodWorker:
    """Carries out one sync of one pod, and gathers its events."""

    def __init__(
        self,
        runtime: ContainerRuntime,
        pod: Obj,
        allocation: PodAllocation,
        memory: PodWorkerState,
        ctx: ReconcileContext,
    ) -> None:
        self._runtime, self._allocation, self._memory, self._ctx = runtime, allocation, memory, ctx
        self._pod = pod if allocation.spec is pod["spec"] else {**pod, "spec": allocation.spec}
        self._lookup = lookup_for(ctx)
        self._waiting: dict[str, Waiting] = {}
        self.events: list[PodEvent] = []

    async def sync(self, node: Obj, *, is_repeat: bool = False) -> tuple[Obj, datetime | None]:
        """Returns the pod's new status, and when to sync again."""
        if self._memory.replaced:
            self._show_replaced()
        if "hostIP" not in self._pod["status"] and (addresses := node_addresses(node)):
            self._set_address("hostIP", addresses[0])
        observed = await self._runtime.pod_status(self._pod, self._lookup)
        self._set_address("podIP", observed.address)
        if not observed.address:
            self._pod = without_sandbox(self._pod)
        state = self._state(observed)
        actions = compute_pod_actions(state, self._ctx.clock.now(), self._memory.backoff_resets)
        was_resizing = with_resources(self._pod["spec"], reported_resources(self._pod)) is not self._pod["spec"]
        if observed.warnings:
            self._warn_of_checks(state, observed)
        if actions.create_sandbox or actions.start or actions.stop or actions.resize or actions.backing_off:
            state = await self._act(actions, observed)
        replaced = {entry.name: entry.status for entry in state.containers if entry.was_stopped_for_new_image}
        if replaced and not is_repeat:
            # A kubelet starts the new image in the sync that stops the old one, so the pod can stay ready throughout.
            self._memory.replaced |= replaced
            return await self.sync(node, is_repeat=True)
        if not actions.is_stopping and (message := pull_secrets_warning(self._pod, self._lookup)):
            self.events.append(PodEvent("FailedToRetrieveImagePullSecret", message, "", True, AT_EACH_SYNC))
        status = generate_status(
            state,
            self._ctx.clock.timestamp(),
            is_past_deadline=actions.is_past_deadline,
            pending_resize=self._allocation.pending_resize,
        )
        if actions.is_past_deadline and status.get("reason") != self._pod["status"].get("reason"):
            self.events.append(PodEvent(PAST_DEADLINE["reason"], PAST_DEADLINE["message"]))
        if was_resizing and not any(container.is_resizing for container in state.containers):
            self.events.append(PodEvent("ResizeCompleted", f"Pod resize completed: {_resource_summary(self._pod)}"))
        return status, actions.requeue_at

    def _show_replaced(self) -> None:
        known, self._memory.replaced, status = self._memory.replaced, {}, dict(self._pod["status"])
        for key in filter(status.__contains__, STATUS_LISTS.values()):
            for shown in status[key]:
                waiting = known.get(shown["name"])
                if waiting and "running" in shown["state"] and shown["restartCount"] == waiting["restartCount"]:
                    self._memory.replaced[shown["name"]] = waiting
            status[key] = [self._memory.replaced.get(shown["name"], shown) for shown in status[key]]
        self._pod = {**self._pod, "status": status}

    async def _act(self, actions: PodActions, observed: PodStatus) -> PodState:
        containers = dict(observed.containers)
        for stop in actions.stop:
            containers[stop.container.name] = await self._stop(stop)
        for container in actions.resize:
            await self._runtime.resize_container(self._config(container, container.status["restartCount"]))
        for container, waiting in actions.backing_off:
            self._waiting[container.name] = waiting
            message = f"Back-off restarting failed container {container.name} in pod {describe(self._pod)}"
            self.events.append(PodEvent("BackOff", message, container.field_path, True, AT_EACH_RETRY))
        address = await self._create_sandbox(actions) if actions.create_sandbox else observed.address
        for start in actions.start if address else ():
            if isinstance(result := await self._start(start, actions.now), Waiting):
                self._waiting[start.container.name] = result
                if result.until:
                    actions.sync_again_at(result.until)
            else:
                containers[start.container.name] = result
                # A kubelet starts a pod's containers in order, and a hook holds back those that follow.
                if result.awaits_post_start:
                    break
        return self._state(PodStatus(address, containers), {container.name for container in actions.resize})

    async def _create_sandbox(self, actions: PodActions) -> str:
        """Returns the pod's address, or nothing if there is no sandbox yet. The recurring event brings the retry."""
        if awaits_attachment(self._pod, self._ctx.informers):
            # No event would tell of a detach that the server refuses.
            if self._ctx.informers[VOLUME_ATTACHMENTS].assumed_deleted:
                actions.sync_again_at(actions.now + timedelta(seconds=1))
            return ""
        if "resourceClaims" in self._pod["spec"] and (warning := await unprepared_claim(self._pod, self._ctx)):
            self.events.append(warning)
            return ""
        if not (errors := list(mount_errors(self._pod, self._lookup))):
            is_used = partial(self._ctx.informers[PODS].find, by_pod_address)
            try:
                address = await self._runtime.run_pod_sandbox(self._pod, self._lookup, is_used)
            except MountError as error:
                errors.append(str(error))
            except SandboxError as error:
                message = f"Failed to create pod sandbox: {error}"
                self.events.append(PodEvent("FailedCreatePodSandBox", message, "", True, AT_EACH_RETRY))
            else:
                self._set_address("podIP", address)
                return address
        self.events += (PodEvent("FailedMount", error, "", True, AT_EACH_MOUNT) for error in errors)
        return ""

    async def _start(self, start: ContainerToStart, now: datetime) -> ContainerStatus | Waiting:
        container, name, field_path = start.container, start.container.name, start.container.field_path
        config = self._config(container, start.attempt, start.due_at)
        images = ImageManager(self._runtime, self._memory.pulls, self.events, now)
        if start.resets_backoff:
            self._memory.backoff_resets[name] = start.attempt
        if waiting := await images.ensure_image(container, config):
            return waiting
        try:
            check_config(config)
            status = await self._runtime.start_container(config)
        except ContainerConfigError as error:
            failed = PodEvent("Failed", f"Error: {error}", field_path, is_warning=True)
            self.events += (event._replace(recurs=AT_EACH_RETRY) for event in (*images.if_present(container), failed))
            return Waiting("CreateContainerConfigError", str(error))
        if not status:
            return Waiting(CREATING)
        self.events += (
            *images.if_present(container),
            PodEvent("Created", f"Created container: {name}", field_path),
            PodEvent("Failed", f"Error: {status.message}", field_path, is_warning=True)
            if status.reason == "StartError"
            else PodEvent("Started", f"Started container {name}", field_path),
        )
        images.forget(container)
        return status

    async def _stop(self, stop: ContainerToStop) -> ContainerStatus:
        """A later call may bring the end of the grace period forward, and never begins it anew."""
        container, attempt, grace, message = stop
        known_attempt, known = self._memory.stopping.get(container.name, (None, grace))
        if known_attempt == attempt:
            grace = GracePeriod(known.start, min(known.end, grace.end))
        else:
            self.events.append(PodEvent("Killing", message, container.field_path))
        self._memory.stopping[container.name] = attempt, grace
        return await self._runtime.stop_container(self._config(container, attempt), grace)

    def _state(self, observed: PodStatus, resized: set[str] | None = None) -> PodState:
        return pod_state(self._pod, observed, self._waiting, resized or (), self._log_as_message)

    def _log_as_message(self, container: ContainerStatus) -> str:
        text = self._runtime.logs.tail(uid_of(self._pod), container.id, _MESSAGE_LINES)
        return text[-_MESSAGE_BYTES:].decode(errors="replace")

    def _warn_of_checks(self, state: PodState, observed: PodStatus) -> None:
        paths = {container.name: container.field_path for container in state.containers}
        for name, reason, message, period in observed.warnings:
            self.events.append(PodEvent(reason, message, paths[name], True, every(period) if period else None))

    def _config(self, container: Container, attempt: int, due_at: str = "") -> ContainerConfig:
        return ContainerConfig(self._pod, container.spec, container.type, self._lookup, attempt, due_at)

    def _set_address(self, key: str, address: str) -> None:
        """Addresses join the status before containers start, since a container's environment may name them."""
        if address and self._pod["status"].get(key) != address:
            self._pod = {**self._pod, "status": {**self._pod["status"], key: address, f"{key}s": [{"ip": address}]}}


def _resource_summary(pod: Obj) -> str:
    summary = {
        key: [{"name": spec["name"], "resources": spec.get("resources", {})} for spec in pod["spec"].get(key, ())]
        for key in ("initContainers", "containers")
    }
    return msgspec.json.encode(without_empty(**summary)).decode()
