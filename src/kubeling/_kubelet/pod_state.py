"""A pod as the kubelet sees it: what the runtime reports, laid over the status that was last written. No I/O."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.objects import NOTHING, Obj, dig, edited, is_terminating, name_of, namespace_of, uid_of
from kubeling._cri.container_config import ContainerType, containers_with_status, next_attempt, state_of
from kubeling._cri.runtime import KILLED, Check, ContainerStatus, PodStatus
from kubeling._helpers.image_reference import full_image_name, is_same_image
from kubeling._helpers.pod_resources import parse_resource_list

SANDBOX_READY, CREATING = "PodReadyToStartContainers", "ContainerCreating"
NOT_FOUND = {
    "exitCode": KILLED,
    "reason": "ContainerStatusUnknown",
    "message": "The container could not be located when the pod was terminated",
    "startedAt": None,
    "finishedAt": None,
}


class Waiting(NamedTuple):
    """Why a container whose turn has come does not run (a failed SyncResult)."""

    reason: str
    message: str | None = None
    # When time alone will change this.
    until: datetime | None = None

    @property
    def state(self) -> Obj:
        return {"waiting": edited({"reason": self.reason}, message=self.message)}


class Container(Struct, frozen=True):
    """One container of a pod, with its status as the API spells it."""

    spec: Obj
    type: ContainerType
    status: Obj
    # The pod's status still shows it running, or does not show this attempt at all.
    has_unreported_exit: bool
    # Its latest attempt, if the runtime runs that. The status does not show it while its postStart hook runs.
    running: ContainerStatus | None

    @property
    def name(self) -> str:
        return self.spec["name"]  # type: ignore[no-any-return]

    @property
    def field_path(self) -> str:
        lists = {ContainerType.MAIN: "containers", ContainerType.EPHEMERAL: "ephemeralContainers"}
        return f"spec.{lists.get(self.type, 'initContainers')}{{{self.name}}}"

    @property
    def is_resizing(self) -> bool:
        """Whether it has other resources than those that are allocated to it."""
        return "resources" in self.status and self.status["resources"] != self.spec.get("resources", {})

    @property
    def was_stopped_for_new_image(self) -> bool:
        """Whether that is news, which the pod's status does not have yet."""
        is_waiting = self.has_unreported_exit and "waiting" in self.status["state"]
        return is_waiting and not is_same_image(self.status["image"], self.spec["image"])

    @property
    def has_run(self) -> bool:
        return "waiting" not in self.status["state"] or bool(self.status.get("lastState"))

    @property
    def exit(self) -> Obj | None:
        return state_of(self.status, "terminated")

    @property
    def has_succeeded(self) -> bool:
        return bool(dig(self.exit, "exitCode") == 0)

    @property
    def is_initialized(self) -> bool:
        """Whether an init container lets the next container start."""
        return bool(self.status.get("started")) if self.type is ContainerType.SIDECAR else self.has_succeeded


class PodState(Struct, frozen=True):
    """A pod, the address of its sandbox if it has one, and its containers in the order of `STATUS_LISTS`."""

    pod: Obj
    address: str
    init: list[Container]
    main: list[Container]
    ephemeral: list[Container]

    @property
    def containers(self) -> Iterator[Container]:
        return itertools.chain(self.init, self.main, self.ephemeral)

    def final_exit(self, container: Container) -> Obj | None:
        return _final_exit(self.pod, container.type, container.status)

    def final_exits(self) -> list[Obj]:
        """The exits that settle the pod's outcome, once there are such."""
        if failed := [ended for ended in map(self.final_exit, self.init) if ended and ended["exitCode"]]:
            return failed
        exits = [ended for ended in map(self.final_exit, self.main) if ended]
        return exits if len(exits) == len(self.main) else []


def pod_state(
    pod: Obj,
    observed: PodStatus,
    waiting: Mapping[str, Waiting] = NOTHING,
    resized: Collection[str] = (),
    log_of: Callable[[ContainerStatus], str] = lambda _container: "",
) -> PodState:
    """`waiting` and `resized` are the results of this sync's actions. `log_of` gives the end of a container's log."""
    state, is_deleted = PodState(pod, observed.address, [], [], []), is_terminating(pod)
    for spec, type_, reported in containers_with_status(pod):
        name = spec["name"]
        old, latest = reported if reported.get("state") else _first_status(pod, spec), observed.containers.get(name)
        if latest and "running" not in old["state"] and latest.attempt < next_attempt(old):
            latest = None
        status = _observed_status(spec, type_, old, latest, log_of)
        has_unreported_exit = status is not old and "terminated" in status["state"]
        if name in resized:
            status = {**status, "resources": spec.get("resources", {})}
        if has_unreported_exit and not is_deleted and _was_stopped_to_restart(pod, spec, type_, status, latest):
            status = _waiting_status(status, Waiting(CREATING))
        elif name in waiting:
            status = _waiting_status(status, waiting[name])
        elif is_deleted and "waiting" in status["state"] and status.get("lastState"):
            status = {**status, "state": status["lastState"], "lastState": {}}
        if "containerID" in status:
            status = _with_allocation(status, spec)
        elif status["image"] != spec["image"]:
            status = {**status, "image": spec["image"]}
        if type_ is ContainerType.EPHEMERAL:
            status = edited(status, started=None)
        elif status.get("lastState") and _final_exit(pod, type_, status):
            # A kubelet keeps only the latest of a container's dead attempts.
            status = {**status, "lastState": {}}
        group = state.main if type_ is ContainerType.MAIN else state.init
        group = state.ephemeral if type_ is ContainerType.EPHEMERAL else group
        running = latest if latest and not latest.finished_at else None
        group.append(Container(spec, type_, status, has_unreported_exit, running))
    return state


def without_sandbox(pod: Obj) -> Obj:
    """The pod with its init containers waiting to run again, as they do in a new sandbox after a node's reboot."""
    key = "initContainerStatuses"
    if key not in pod["status"] or is_terminating(pod):
        return pod
    state = pod_state(pod, PodStatus("", {}))
    done = {init.name for init in state.init if init.type is ContainerType.INIT and init.has_succeeded}
    if not done or state.final_exits():
        return pod
    again = Waiting("PodInitializing")
    statuses = [_waiting_status(status, again) if status["name"] in done else status for status in pod["status"][key]]
    return {**pod, "status": {**pod["status"], key: statuses}}


def resize_needs_restart(spec: Obj, status: Obj) -> bool:
    """Whether a resource has changed whose policy is to restart the container."""
    return "resources" in status and any(
        _amounts(status, policy["resourceName"]) != _amounts(spec, policy["resourceName"])
        for policy in spec.get("resizePolicy", ())
        if policy["restartPolicy"] == "RestartContainer"
    )


def _final_exit(pod: Obj, type_: ContainerType, status: Obj) -> Obj | None:
    """A container's exit, unless a restart is to follow it."""
    if not (ended := state_of(status, "terminated")) or type_ is ContainerType.SIDECAR:
        return None
    policy = "Never" if type_ is ContainerType.EPHEMERAL else pod["spec"]["restartPolicy"]
    if ended["exitCode"]:
        return ended if policy == "Never" else None
    return None if policy == "Always" and type_ is ContainerType.MAIN else ended


def _amounts(container: Obj, resource: str) -> list[object]:
    return [parse_resource_list(dig(container, "resources", bound)).get(resource) for bound in ("requests", "limits")]


def _was_stopped_to_restart(
    pod: Obj, spec: Obj, type_: ContainerType, status: Obj, latest: ContainerStatus | None
) -> bool:
    """Such a container starts again, even where its exit code and the restart policy would have it stay down."""
    if not is_same_image(status["image"], spec["image"]) or resize_needs_restart(spec, status):
        return True
    failed_probe = latest and latest.failed_check in (Check.LIVENESS_PROBE, Check.STARTUP_PROBE)
    return bool(failed_probe) and type_ is ContainerType.MAIN and pod["spec"]["restartPolicy"] == "OnFailure"


def _first_status(pod: Obj, spec: Obj) -> Obj:
    status = {
        "name": spec["name"],
        "state": {"waiting": {"reason": "PodInitializing" if "initContainers" in pod["spec"] else CREATING}},
        "lastState": {},
        "ready": False,
        "restartCount": 0,
        "image": spec["image"],
        "imageID": "",
        "started": False,
    }
    if mounts := spec.get("volumeMounts"):
        status["volumeMounts"] = list(map(_mount_status, mounts))
    return status


def _mount_status(mount: Obj) -> Obj:
    status = {"name": mount["name"], "mountPath": mount["mountPath"]}
    if mount.get("readOnly"):
        is_recursive = mount.get("recursiveReadOnly", "Disabled") != "Disabled"
        status |= {"readOnly": True, "recursiveReadOnly": "Enabled" if is_recursive else "Disabled"}
    return status


def _observed_status(
    spec: Obj, type_: ContainerType, old: Obj, latest: ContainerStatus | None, log_of: Callable[[ContainerStatus], str]
) -> Obj:
    was_running = "running" in old["state"]
    if not latest:
        if not was_running:
            return old
        # The ID leads to its log.
        lost = edited(NOT_FOUND, containerID=old.get("containerID"))
        return {**old, "state": {"terminated": lost}, "ready": False, "started": False}
    if latest.awaits_post_start and not latest.finished_at:
        return old
    status = {
        **old,
        "state": {"running": {"startedAt": latest.started_at}},
        "ready": latest.is_ready and type_ in (ContainerType.MAIN, ContainerType.SIDECAR),
        "restartCount": latest.attempt,
        "image": full_image_name(latest.image),
        "imageID": latest.image_id,
        "containerID": latest.id,
        "started": latest.is_started,
    }
    if not was_running and type_ is not ContainerType.EPHEMERAL:
        status["resources"] = spec.get("resources", {})
    if "terminated" in old["state"]:
        status["lastState"] = old["state"]
    if not latest.finished_at:
        return status
    message = latest.message
    if not message and latest.exit_code and spec.get("terminationMessagePolicy") == "FallbackToLogsOnError":
        message = log_of(latest)
    ended = {
        "exitCode": latest.exit_code,
        "reason": latest.reason or ("Error" if latest.exit_code else "Completed"),
        **({"message": message} if message else {}),
        "startedAt": latest.started_at,
        "finishedAt": latest.finished_at,
        "containerID": latest.id,
    }
    return {**status, "state": {"terminated": ended}, "ready": type_ is ContainerType.INIT and not latest.exit_code}


def _with_allocation(status: Obj, spec: Obj) -> Obj:
    """A container that does not run takes its new resources at once."""
    resources = spec.get("resources", {})
    if "resources" in status and "running" not in status["state"] and status["resources"] != resources:
        status = {**status, "resources": resources}
    requests = resources.get("requests")
    return status if status.get("allocatedResources") == requests else edited(status, allocatedResources=requests)


def _waiting_status(old: Obj, waiting: Waiting) -> Obj:
    last = {"lastState": old["state"]} if "terminated" in old["state"] else {}
    return {**old, **last, "state": waiting.state, "ready": False, "started": False}


def describe(pod: Obj) -> str:
    """The pod as a kubelet's messages name it."""
    return f"{name_of(pod)}_{namespace_of(pod)}({uid_of(pod)})"
