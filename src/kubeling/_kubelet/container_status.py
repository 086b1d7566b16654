"""The next status of one container, from its last. No I/O: nearly all that a kubelet knows is in the pod's status."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cached_property
from itertools import count
from typing import NamedTuple

from msgspec import Struct, field

from kubeling._apimachinery.objects import Obj, dig, edited, name_of, namespace_of, uid_of
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import format_time, parse_time
from kubeling._cri.simulated.timeline import (
    AT_ONCE,
    KILLED,
    TERMINATED,
    ContainerAttempt,
    ContainerTimeline,
    ContainerType,
    RunOf,
    digest,
)
from kubeling._util.flowcontrol import Backoff

_BACKOFF, _FORGIVEN_AFTER = Backoff(10, 300), timedelta(minutes=10)
# How long a pull that is tried again shows as failed.
_PULL_FAILS_FOR = timedelta(seconds=10)
_NEVER_STARTED = {
    "exitCode": KILLED,
    "reason": "ContainerStatusUnknown",
    "message": "The container could not be located when the pod was terminated",
    "startedAt": None,
    "finishedAt": None,
}


class PodEvent(NamedTuple):
    """An event to record about the pod."""

    reason: str
    message: str
    field_path: str = ""
    is_warning: bool = False


class Stop(Struct, frozen=True):
    asked: datetime
    forced: datetime


class PodWorkerState(Struct):
    """The little that a pod's status cannot hold, by container. As with a real kubelet, a restart loses it."""

    # The attempt that followed its last long run. Backoff counts from there.
    forgiven_at: dict[str, int] = field(default_factory=dict)
    told_to_stop: set[str] = field(default_factory=set)


class PodSync(Struct, dict=True):
    """One look at a pod. It gathers what to say, and when to look again."""

    pod: Obj
    run_of: RunOf
    now: datetime
    # Why a container's configuration cannot be put together, or nothing.
    config_error: Callable[[Obj], str]
    # By the pod's UID. Most pods never need one.
    memories: defaultdict[str, PodWorkerState]
    notices: list[PodEvent] = field(default_factory=list)
    running: list[tuple[ContainerAttempt, ContainerTimeline]] = field(default_factory=list)
    again: datetime | None = None

    @cached_property
    def stamp(self) -> str:
        return format_time(self.now)

    @property
    def memory(self) -> PodWorkerState:
        return self.memories[uid_of(self.pod)]

    def has_come(self, since: datetime | str, delay: timedelta | None = AT_ONCE) -> bool:
        """If that time is still ahead, the pod is looked at again then."""
        if delay is None:
            return False
        # A timestamp from the status is in the past, and need not be parsed to tell.
        if delay == AT_ONCE and isinstance(since, str):
            return True
        moment = (parse_time(since) if isinstance(since, str) else since) + delay
        if moment > self.now:
            self.again = min(self.again or moment, moment)
        return moment <= self.now


def state_of(status: Obj, state: str) -> Obj | None:
    return dig(status, "state", state)  # type: ignore[no-any-return]


def restarts(pod: Obj, role: ContainerType, exit_code: int) -> bool:
    if role in (ContainerType.SIDECAR, ContainerType.EPHEMERAL):
        return role is ContainerType.SIDECAR
    policy: str = pod["spec"]["restartPolicy"]
    return policy != "Never" if exit_code else policy == "Always" and role is ContainerType.MAIN


class Container:
    """Each method returns the next status. A start and an exit are each reported before what follows them."""

    def __init__(self, step: PodSync, spec: Obj, role: ContainerType, status: Obj | None) -> None:
        self._step, self._spec, self.role = step, spec, role
        if not status or not status.get("state"):
            reason = "PodInitializing" if "initContainers" in step.pod["spec"] else "ContainerCreating"
            status = {
                "name": spec["name"],
                "state": {"waiting": {"reason": reason}},
                "lastState": {},
                "ready": False,
                "restartCount": 0,
                "image": spec["image"],
                "imageID": "",
                "started": False,
            }
        self.status = status
        is_between_runs = state_of(status, "waiting") is not None and bool(dig(status, "lastState", "terminated"))
        self._launch = ContainerAttempt(step.pod, spec, role, status["restartCount"] + is_between_runs)

    def advanced(self, turn_began: str) -> Obj:
        if (running := state_of(self.status, "running")) is not None:
            return self._while_running(running.get("startedAt") or self._step.stamp)
        if ended := state_of(self.status, "terminated"):
            if not restarts(self._step.pod, self.role, ended["exitCode"]):
                return self.status
            self.status = {**self.status, "lastState": {"terminated": ended}}
            self._launch = self._launch._replace(attempt=self._launch.attempt + 1)
        return self._while_waiting(turn_began)

    def stopped(self, stop: Stop) -> Obj:
        if state_of(self.status, "waiting") is not None:
            ended = dig(self.status, "lastState", "terminated", default=_NEVER_STARTED)
            return {**self.status, "state": {"terminated": ended}, "lastState": {}}
        if state_of(self.status, "running") is None:
            return self.status
        step, run, name = self._step, self._step.run_of(self._launch), self._spec["name"]
        if name not in step.memory.told_to_stop:
            step.memory.told_to_stop.add(name)
            self._say("Killing", f"Stopping container {name}")
        if step.has_come(stop.asked, run.stop_after):
            # A server that is told to stop has done nothing wrong. A task has been cut short.
            code = 0 if restarts(step.pod, self.role, 0) else TERMINATED
        elif step.has_come(stop.forced):
            code = KILLED
        else:
            step.running.append((self._launch, run))
            return self.status
        return self._exited(code)

    def _while_waiting(self, turn_began: str) -> Obj:
        step, image = self._step, self._spec["image"]
        since: datetime | str = turn_began
        if (last := dig(self.status, "lastState", "terminated")) and last.get("finishedAt"):
            backoff = self._backoff(last)
            since = parse_time(last["finishedAt"]) + timedelta(seconds=backoff)
            if backoff and not step.has_come(since):
                return self._backing_off(backoff)
        run = step.run_of(self._launch)
        if run.start_after != AT_ONCE and not step.has_come(since, run.start_after):
            return self._waiting("ContainerCreating")
        if run.pull_error:
            return self._failed_to_pull(run.pull_error, since)
        if error := run.config_error or step.config_error(self._spec):
            return self._waiting("CreateContainerConfigError", error, ("Failed", f"Error: {error}"))

        self._say("Pulled", f"Container image {quote(image)} already present on machine")
        self._say("Created", f"Created container: {self._spec['name']}")
        self._say("Started", f"Started container {self._spec['name']}")
        self.status = {
            **self.status,
            "state": {"running": {"startedAt": step.stamp}},
            "restartCount": self._launch.attempt,
            "image": image,
            "imageID": f"sha256:{digest(image)}",
            "containerID": self._launch.container_id,
        }
        return self._running(run, step.stamp)

    def _while_running(self, started: str) -> Obj:
        if self.status["image"] != self._spec["image"]:
            self._say("Killing", f"Container {self._spec['name']} definition changed, will be restarted")
            return {**self._waiting("ContainerCreating"), "lastState": self._exited(0)["state"]}
        run = self._step.run_of(self._launch)
        if self._step.has_come(started, run.exit_after):
            return self._exited(KILLED, "OOMKilled") if run.out_of_memory else self._exited(run.exit_code)
        return self._running(run, started)

    def _running(self, run: ContainerTimeline, started: str) -> Obj:
        self._step.running.append((self._launch, run))
        is_up = self._step.has_come(started, run.ready_after)
        resources = self._spec.get("resources", {})
        return edited(
            self.status,
            ready=is_up and self.role in (ContainerType.MAIN, ContainerType.SIDECAR),
            started=is_up or "startupProbe" not in self._spec,
            # A resize takes effect at once.
            allocatedResources=resources.get("requests"),
            resources=resources,
        )

    def _exited(self, code: int, reason: str = "") -> Obj:
        ended = edited(
            {"exitCode": code, "reason": reason or ("Error" if code else "Completed")},
            startedAt=dig(self.status, "state", "running", "startedAt"),
            finishedAt=self._step.stamp,
            containerID=self.status.get("containerID"),
        )
        is_done = self.role is ContainerType.INIT and not code
        return {**self.status, "state": {"terminated": ended}, "ready": is_done, "started": False}

    def _backoff(self, last: Obj) -> int:
        """In seconds. There is none before the first restart, after a long run, or for a new image."""
        lasted = parse_time(last["finishedAt"]) - parse_time(last.get("startedAt") or last["finishedAt"])
        forgiven_at, name = self._step.memory.forgiven_at, self._spec["name"]
        if lasted >= _FORGIVEN_AFTER or self.status["image"] != self._spec["image"]:
            forgiven_at[name] = self._launch.attempt
        failures = self._launch.attempt - forgiven_at.get(name, 1)
        return _BACKOFF.delay(failures) if failures > 0 else 0

    def _backing_off(self, seconds: int) -> Obj:
        name, pod = self._spec["name"], describe(self._step.pod)
        delay = f"{seconds // 60}m{seconds % 60}s".removeprefix("0m")
        return self._waiting(
            "CrashLoopBackOff",
            f"back-off {delay} restarting failed container={name} pod={pod}",
            ("BackOff", f"Back-off restarting failed container {name} in pod {pod}"),
        )

    def _failed_to_pull(self, error: str, since: datetime | str) -> Obj:
        image = quote(self._spec["image"])
        has_failed = dig(self.status, "state", "waiting", "reason") in ("ErrImagePull", "ImagePullBackOff")
        if has_failed and not self._is_pulling_again(parse_time(since) if isinstance(since, str) else since):
            message = f"Back-off pulling image {image}: ErrImagePull: {error}"
            return self._waiting("ImagePullBackOff", message, ("Failed", "Error: ImagePullBackOff"))
        return self._waiting("ErrImagePull", error, ("Failed", f"Failed to pull image {image}: {error}"))

    def _is_pulling_again(self, failed_at: datetime) -> bool:
        for failures in count(1):
            backoff = timedelta(seconds=_BACKOFF.delay(failures))
            if backoff.seconds == _BACKOFF.longest:
                # From here on every round is as long as the last.
                failed_at = self._step.now - (self._step.now - failed_at) % (backoff + _PULL_FAILS_FOR)
            retry = failed_at + backoff
            if not self._step.has_come(retry):
                break
            if not self._step.has_come(failed_at := retry + _PULL_FAILS_FOR):
                return True
        return False

    def _waiting(self, reason: str, message: str | None = None, warning: tuple[str, str] | None = None) -> Obj:
        state = {"waiting": edited({"reason": reason}, message=message)}
        if warning and state != self.status["state"]:
            self._step.notices.append(PodEvent(*warning, self._launch.field_path, is_warning=True))
        return {**self.status, "state": state, "ready": False, "started": False}

    def _say(self, reason: str, message: str) -> None:
        self._step.notices.append(PodEvent(reason, message, self._launch.field_path))


def describe(pod: Obj) -> str:
    """As a kubelet's messages name a pod."""
    return f"{name_of(pod)}_{namespace_of(pod)}({uid_of(pod)})"
