"""Decides which of a pod's containers to start and to stop (the kubelet's computePodActions). No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct, field

from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.objects import Obj, dig, is_terminating
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import format_time, parse_time
from kubeling._cri.container_config import ContainerType, next_attempt, state_of
from kubeling._cri.runtime import GracePeriod
from kubeling._kubelet.pod_state import SANDBOX_READY, Container, PodState, Waiting, describe
from kubeling._util.flowcontrol import Backoff

PULL_FAILED, PULL_BACKOFF = "ErrImagePull", "ImagePullBackOff"
_BACKOFF, _BACKOFF_RESETS_AFTER = Backoff(10, 300), timedelta(minutes=10)
# How long a pull that is tried again shows as failed.
_PULL_FAILS_FOR = timedelta(seconds=10)


class ContainerToStart(NamedTuple):
    """An attempt at a container whose turn has come."""

    container: Container
    attempt: int
    due_at: str
    # The backoff between restarts is to count from this attempt.
    resets_backoff: bool
    # If this is set, an absent image is not pulled now, and this is the reason.
    pull_backoff: Waiting | None


class ContainerToStop(NamedTuple):
    """A running container that must stop, and the message of the event that says so."""

    container: Container
    grace: GracePeriod
    message: str


class PodActions(Struct):
    """What one sync is to do (the kubelet's podActions)."""

    now: datetime
    create_sandbox: bool = False
    start: list[ContainerToStart] = field(default_factory=list)
    stop: list[ContainerToStop] = field(default_factory=list)
    backing_off: list[tuple[Container, Waiting]] = field(default_factory=list)
    is_past_deadline: bool = False
    requeue_at: datetime | None = None

    def is_due(self, moment: datetime) -> bool:
        """Whether the moment has come. If it has not, the pod is synced again then."""
        if moment > self.now:
            self.requeue_at = min(self.requeue_at or moment, moment)
        return moment <= self.now


def compute_pod_actions(state: PodState, now: datetime, backoff_resets: Mapping[str, int]) -> PodActions:
    """`backoff_resets` has, by container, the attempt from which its backoff counts, if that is not the second."""
    actions, pod = PodActions(now), state.pod
    if grace := _pod_grace_period(state, actions):
        for container in _next_to_stop(state):
            actions.stop.append(ContainerToStop(container, grace, f"Stopping container {container.name}"))
        return actions
    actions.create_sandbox = not state.address
    for container, turn in _containers_in_turn(state, now):
        if container.is_running:
            if container.status["image"] != container.spec["image"]:
                message = f"Container {container.name} definition changed, will be restarted"
                actions.stop.append(ContainerToStop(container, _grace_period(pod, now), message))
        # An exit is reported before the restart, which makes it the status's `lastState`.
        elif not container.has_unreported_exit and not state.final_exit(container):
            _start_or_back_off(pod, container, turn, backoff_resets.get(container.name, 1), actions)
    return actions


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


def _grace_period(pod: Obj, start: datetime) -> GracePeriod:
    seconds = min(pod["spec"].get("terminationGracePeriodSeconds", 0), 2**31)
    return GracePeriod(start, start + timedelta(seconds=seconds))


def _next_to_stop(state: PodState) -> list[Container]:
    """Sidecars stop last, one at a time and in reverse order."""
    running = [container for container in (*state.init, *state.main, *state.ephemeral) if container.is_running]
    return [container for container in running if container.type is not ContainerType.SIDECAR] or running[-1:]


def _containers_in_turn(state: PodState, now: datetime) -> Iterator[tuple[Container, str]]:
    """The containers that no init container holds back, each with the timestamp of when its turn came."""
    sandbox = find_condition(conditions_of(state.pod), SANDBOX_READY)
    turn = (sandbox and sandbox["status"] == "True" and sandbox.get("lastTransitionTime")) or format_time(now)
    is_held, was_initialized = False, any(container.has_run for container in state.main)
    for container in state.init:
        # A sidecar that is down holds back only what has yet to start.
        if not is_held or container.has_run:
            yield container, turn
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
        resets_backoff = lasted >= _BACKOFF_RESETS_AFTER or status["image"] != container.spec["image"]
        seconds = 0 if resets_backoff or attempt <= backoff_from else _BACKOFF.delay(attempt - backoff_from)
        if seconds and not actions.is_due(finished + timedelta(seconds=seconds)):
            delay = f"{seconds // 60}m{seconds % 60}s".removeprefix("0m")
            message = f"back-off {delay} restarting failed container={name} pod={describe(pod)}"
            warning = "BackOff", f"Back-off restarting failed container {name} in pod {describe(pod)}"
            actions.backing_off.append((container, Waiting("CrashLoopBackOff", message, warning)))
            return
        due_at = format_time(finished + timedelta(seconds=seconds))
    pull_backoff = _pull_backoff(container, due_at, actions)
    actions.start.append(ContainerToStart(container, attempt, due_at, resets_backoff, pull_backoff))


def _pull_backoff(container: Container, first_pull: str, actions: PodActions) -> Waiting | None:
    waiting = state_of(container.status, "waiting") or {}
    if waiting.get("reason") not in (PULL_FAILED, PULL_BACKOFF):
        return None
    message, prefix = waiting.get("message", ""), f"Back-off pulling image {quote(container.spec['image'])}: "
    if waiting["reason"] == PULL_FAILED:
        message = f"{prefix}{PULL_FAILED}: {message}"
    # A message with another prefix is about an image that has been replaced since.
    if not message.startswith(prefix) or _is_time_to_pull(parse_time(first_pull), actions):
        return None
    return Waiting(PULL_BACKOFF, message, ("Failed", f"Error: {PULL_BACKOFF}"))


def _is_time_to_pull(failed_at: datetime, actions: PodActions) -> bool:
    """The retries follow from the time of the first pull, so that they go on as before after a restart."""
    for seconds in _BACKOFF.delays():
        backoff = timedelta(seconds=seconds)
        if seconds == _BACKOFF.longest:
            # From here on every round is as long as the last.
            failed_at = actions.now - (actions.now - failed_at) % (backoff + _PULL_FAILS_FOR)
        if not actions.is_due(failed_at + backoff):
            break
        if not actions.is_due(failed_at := failed_at + backoff + _PULL_FAILS_FOR):
            return True
    return False
