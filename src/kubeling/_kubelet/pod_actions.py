"""Decides which of a pod's containers to start and to stop (the kubelet's computePodActions). No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct, field

from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.objects import Obj, dig, is_terminating
from kubeling._apimachinery.times import format_duration, format_time, parse_time
from kubeling._cri.container_config import ContainerType, next_attempt
from kubeling._cri.runtime import Check, ContainerStatus, GracePeriod
from kubeling._helpers.image_reference import is_same_image
from kubeling._kubelet.pod_state import SANDBOX_READY, Container, PodState, Waiting, describe, resize_needs_restart
from kubeling._util.flowcontrol import Backoff

_BACKOFF, _BACKOFF_RESETS_AFTER = Backoff(timedelta(seconds=10), timedelta(minutes=5)), timedelta(minutes=10)


class ContainerToStart(NamedTuple):
    """An attempt at a container whose turn has come."""

    container: Container
    attempt: int
    due_at: str
    # The backoff between restarts is to count from this attempt.
    resets_backoff: bool


class ContainerToStop(NamedTuple):
    """A running container that must stop, and the message of the event that says so."""

    container: Container
    attempt: int
    grace: GracePeriod
    message: str


class PodActions(Struct):
    """What one sync is to do (the kubelet's podActions)."""

    now: datetime
    create_sandbox: bool = False
    start: list[ContainerToStart] = field(default_factory=list)
    stop: list[ContainerToStop] = field(default_factory=list)
    resize: list[Container] = field(default_factory=list)
    backing_off: list[tuple[Container, Waiting]] = field(default_factory=list)
    is_stopping: bool = False
    is_past_deadline: bool = False
    requeue_at: datetime | None = None

    def is_due(self, moment: datetime) -> bool:
        """Whether the moment has come. If it has not, the pod is synced again then."""
        if moment > self.now:
            self.sync_again_at(moment)
        return moment <= self.now

    def sync_again_at(self, moment: datetime) -> None:
        self.requeue_at = min(self.requeue_at or moment, moment)


def compute_pod_actions(state: PodState, now: datetime, backoff_resets: Mapping[str, int]) -> PodActions:
    """`backoff_resets` has, by container, the attempt from which its backoff counts, if that is not the second."""
    actions, pod = PodActions(now), state.pod
    if grace := _pod_grace_period(state, actions):
        actions.is_stopping = True
        for container, attempt in _next_to_stop(state):
            actions.stop.append(ContainerToStop(container, attempt, grace, f"Stopping container {container.name}"))
        return actions
    actions.create_sandbox = not state.address
    for container, turn in _containers_in_turn(state, now):
        if running := container.running:
            _keep_or_stop(state, container, running, actions)
            if running.awaits_post_start:
                break
        # An exit is reported before the restart, which makes it the status's `lastState`.
        elif not container.has_unreported_exit and not state.final_exit(container):
            _start_or_back_off(pod, container, turn, backoff_resets.get(container.name, 1), actions)
    return actions


def _keep_or_stop(state: PodState, container: Container, running: ContainerStatus, actions: PodActions) -> None:
    pod, spec, probe, name = state.pod, container.spec, None, container.name
    if not is_same_image(running.image, spec["image"]):
        message = f"Container {name} definition changed, will be restarted"
    elif running.failed_check is Check.POST_START_HOOK:
        message = "FailedPostStartHook"
    elif running.failed_check:
        restarts = container.type is ContainerType.SIDECAR or pod["spec"]["restartPolicy"] != "Never"
        message = f"Container {name} failed {running.failed_check.value} probe" + ", will be restarted" * restarts
        if not restarts and not any(other.running for other in state.main if other is not container):
            message = f"Stopping container {name}"
        probe = spec.get(f"{running.failed_check.value}Probe")
    elif not container.is_resizing:
        return
    elif resize_needs_restart(spec, container.status):
        message = f"Container {name} resize requires restart"
    else:
        actions.resize.append(container)
        return
    actions.stop.append(ContainerToStop(container, running.attempt, _grace_period(pod, actions.now, probe), message))


def _pod_grace_period(state: PodState, actions: PodActions) -> GracePeriod | None:
    """A pod is stopped when it is deleted, when its deadline passes, and when only sidecars are left to run."""
    pod, start = state.pod, None
    if seconds := pod["spec"].get("activeDeadlineSeconds"):
        start = parse_time(pod["status"].get("startTime") or format_time(actions.now)) + timedelta(seconds=seconds)
        actions.is_past_deadline = actions.is_due(start)
    if is_terminating(pod):
        end = parse_time(pod["metadata"]["deletionTimestamp"])
        return GracePeriod(end - timedelta(seconds=pod["metadata"].get("deletionGracePeriodSeconds", 0)), end)
    if start and actions.is_past_deadline:
        return _grace_period(pod, start)
    exits = state.final_exits()
    times = [parse_time(ended["finishedAt"]) if ended.get("finishedAt") else actions.now for ended in exits]
    return _grace_period(pod, max(times)) if times else None


def _grace_period(pod: Obj, start: datetime, probe: Obj | None = None) -> GracePeriod:
    seconds = dig(probe, "terminationGracePeriodSeconds") or pod["spec"].get("terminationGracePeriodSeconds", 0)
    return GracePeriod(start, start + timedelta(seconds=min(seconds, 2**31)))


def _next_to_stop(state: PodState) -> list[tuple[Container, int]]:
    """Each with its attempt. Sidecars stop last, one at a time and in reverse order."""
    running = [(container, container.running.attempt) for container in state.containers if container.running]
    return [entry for entry in running if entry[0].type is not ContainerType.SIDECAR] or running[-1:]


def _containers_in_turn(state: PodState, now: datetime) -> Iterator[tuple[Container, str]]:
    """The containers that no init container holds back, each with the timestamp of when its turn came."""
    sandbox = find_condition(conditions_of(state.pod), SANDBOX_READY)
    turn = (sandbox and sandbox["status"] == "True" and sandbox.get("lastTransitionTime")) or format_time(now)
    is_held, was_initialized = False, any(container.has_run for container in state.main)
    for container in state.init:
        # A sidecar that is down holds back only what has yet to start.
        if not is_held or container.has_run:
            yield container, turn
        # In a new sandbox, all that follows waits for an init container to run again.
        if was_initialized and container.type is ContainerType.INIT and not container.is_initialized:
            return
        is_held = is_held or not (was_initialized or container.is_initialized)
        passed_at = dig(container.exit, "finishedAt") or dig(container.status, "state", "running", "startedAt")
        turn = max(turn, passed_at or turn)
    for container in state.ephemeral if is_held else (*state.main, *state.ephemeral):
        yield container, turn


def _start_or_back_off(pod: Obj, container: Container, due_at: str, backoff_from: int, actions: PodActions) -> None:
    """There is no backoff before the first restart, after a long run, or for a new image."""
    status, name, attempt, resets_backoff = container.status, container.name, next_attempt(container.status), False
    if (last := container.exit or dig(status, "lastState", "terminated")) and last.get("finishedAt"):
        finished = parse_time(last["finishedAt"])
        lasted = finished - parse_time(last.get("startedAt") or last["finishedAt"])
        resets_backoff = lasted >= _BACKOFF_RESETS_AFTER or not is_same_image(status["image"], container.spec["image"])
        delay = timedelta() if resets_backoff or attempt <= backoff_from else _BACKOFF.delay(attempt - backoff_from)
        if delay and not actions.is_due(finished + delay):
            message = f"back-off {format_duration(delay)} restarting failed container={name} pod={describe(pod)}"
            actions.backing_off.append((container, Waiting("CrashLoopBackOff", message)))
            return
        due_at = format_time(finished + delay)
    actions.start.append(ContainerToStart(container, attempt, due_at, resets_backoff))
