"""A pod as the kubelet sees it: what the runtime reports, laid over the status that was last written. No I/O."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.objects import NOTHING, Obj, dig, edited, is_terminating, name_of, namespace_of, uid_of
from kubeling._cri.container_config import ContainerType, containers_with_status, next_attempt, state_of
from kubeling._cri.runtime import KILLED, ContainerStatus, PodStatus

SANDBOX_READY, CREATING = "PodReadyToStartContainers", "ContainerCreating"
_NOT_FOUND = {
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
    # The reason and the message of the event that announces this state.
    warning: tuple[str, str] | None = None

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

    @property
    def name(self) -> str:
        return self.spec["name"]  # type: ignore[no-any-return]

    @property
    def field_path(self) -> str:
        lists = {ContainerType.MAIN: "containers", ContainerType.EPHEMERAL: "ephemeralContainers"}
        return f"spec.{lists.get(self.type, 'initContainers')}{{{self.name}}}"

    @property
    def is_running(self) -> bool:
        return "running" in self.status["state"]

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

    def final_exit(self, container: Container) -> Obj | None:
        """The container's exit, unless a restart is to follow it."""
        if not (ended := container.exit) or container.type is ContainerType.SIDECAR:
            return None
        policy = "Never" if container.type is ContainerType.EPHEMERAL else self.pod["spec"]["restartPolicy"]
        if ended["exitCode"]:
            return ended if policy == "Never" else None
        return None if policy == "Always" and container.type is ContainerType.MAIN else ended

    def final_exits(self) -> list[Obj]:
        """The exits that settle the pod's outcome, once there are such."""
        if failed := [ended for ended in map(self.final_exit, self.init) if ended and ended["exitCode"]]:
            return failed
        exits = [ended for ended in map(self.final_exit, self.main) if ended]
        return exits if len(exits) == len(self.main) else []


def pod_state(pod: Obj, observed: PodStatus, waiting: Mapping[str, Waiting] = NOTHING) -> PodState:
    state, is_deleted = PodState(pod, observed.address, [], [], []), is_terminating(pod)
    for spec, type_, reported in containers_with_status(pod):
        old = reported if reported.get("state") else _first_status(pod, spec)
        status = _observed_status(spec, type_, old, observed.containers.get(spec["name"]))
        has_unreported_exit = status is not old and "terminated" in status["state"]
        if has_unreported_exit and status["image"] != spec["image"] and not is_deleted:
            # A container that was stopped for a new image starts again whatever the restart policy says.
            status = _waiting_status(status, Waiting(CREATING))
        elif spec["name"] in waiting:
            status = _waiting_status(status, waiting[spec["name"]])
        elif is_deleted and "waiting" in status["state"]:
            ended = dig(status, "lastState", "terminated", default=_NOT_FOUND)
            status = {**status, "state": {"terminated": ended}, "lastState": {}}
        group = state.main if type_ is ContainerType.MAIN else state.init
        group = state.ephemeral if type_ is ContainerType.EPHEMERAL else group
        group.append(Container(spec, type_, status, has_unreported_exit))
    return state


def _first_status(pod: Obj, spec: Obj) -> Obj:
    return {
        "name": spec["name"],
        "state": {"waiting": {"reason": "PodInitializing" if "initContainers" in pod["spec"] else CREATING}},
        "lastState": {},
        "ready": False,
        "restartCount": 0,
        "image": spec["image"],
        "imageID": "",
        "started": False,
    }


def _observed_status(spec: Obj, type_: ContainerType, old: Obj, observed: ContainerStatus | None) -> Obj:
    if "running" in old["state"]:
        if not observed:
            return {**old, "state": {"terminated": _NOT_FOUND}, "ready": False, "started": False}
    elif not observed or observed.attempt < next_attempt(old):
        return old
    status = {
        **old,
        "state": {"running": {"startedAt": observed.started_at}},
        "ready": observed.is_ready and type_ in (ContainerType.MAIN, ContainerType.SIDECAR),
        "restartCount": observed.attempt,
        "image": observed.image,
        "imageID": observed.image_id,
        "containerID": observed.id,
        "started": observed.is_started,
    }
    if "terminated" in old["state"]:
        status["lastState"] = old["state"]
    if not observed.finished_at:
        # A resize takes effect at once.
        resources = spec.get("resources", {})
        return edited(status, allocatedResources=resources.get("requests"), resources=resources)
    ended = {
        "exitCode": observed.exit_code,
        "reason": observed.reason or ("Error" if observed.exit_code else "Completed"),
        "startedAt": observed.started_at,
        "finishedAt": observed.finished_at,
        "containerID": observed.id,
    }
    return {**status, "state": {"terminated": ended}, "ready": type_ is ContainerType.INIT and not observed.exit_code}


def _waiting_status(old: Obj, waiting: Waiting) -> Obj:
    last = {"lastState": old["state"]} if "terminated" in old["state"] else {}
    return {**old, **last, "state": waiting.state, "ready": False, "started": False}


def describe(pod: Obj) -> str:
    """The pod as a kubelet's messages name it."""
    return f"{name_of(pod)}_{namespace_of(pod)}({uid_of(pod)})"
