"""The status that a kubelet reports next: a pure function of the pod, its behaviour and the time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.objects import Obj, dig, edited, generation_of, is_terminating, without_empty
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import parse_time
from kubeling._cri.simulated.timeline import ContainerType
from kubeling._helpers.pods import STATUS_LISTS, is_sidecar
from kubeling._kubelet.container_status import Container, PodEvent, PodSync, Stop, restarts, state_of

SANDBOX_READY = "PodReadyToStartContainers"
_OWN_CONDITIONS = (SANDBOX_READY, "Initialized", "Ready", "ContainersReady", "PodScheduled")
_OVERDUE = {"reason": "DeadlineExceeded", "message": "Pod was active on the node longer than the specified deadline"}

# Whether a condition holds, and the reason and the message that go with it.
_Finding = tuple[bool, str, str]
_HOLDS: _Finding = (True, "", "")


def every_container(pod: Obj) -> Iterator[Obj]:
    for key in STATUS_LISTS:
        yield from pod["spec"].get(key, ())


def container_statuses(pod: Obj) -> Iterator[Obj]:
    for key in STATUS_LISTS.values():
        yield from pod["status"].get(key, ())


def next_status(step: PodSync, *, has_sandbox: bool) -> Obj:
    """Containers start only in a sandbox, which needs every volume. Addresses are for the caller to add."""
    pod, old = step.pod, step.pod["status"]
    started = old.get("startTime") or step.stamp
    inits, mains, guests = (_containers(step, key) for key in STATUS_LISTS)
    deadline = _passed_deadline(step, started)
    stop = _stop(step, deadline, inits, mains)
    if stop:
        _stop_all(stop, inits, [*mains, *guests], keep_waiting=not is_terminating(pod))
    elif has_sandbox:
        sandbox = find_condition(conditions_of(pod), SANDBOX_READY)
        since = sandbox.get("lastTransitionTime") if sandbox and sandbox["status"] == "True" else None
        _advance_all(since or step.stamp, inits, mains, guests)

    phase = _phase(pod, inits, mains, is_stopping=stop is not None, is_overdue=deadline is not None)
    status = {**old, "observedGeneration": generation_of(pod), "phase": phase, "startTime": started}
    if deadline and phase == "Failed":
        status |= _OVERDUE
        step.notices.append(PodEvent(_OVERDUE["reason"], _OVERDUE["message"]))
    for key, containers in zip(STATUS_LISTS.values(), (inits, mains, guests), strict=True):
        if containers:
            status[key] = [each.status for each in containers]
    status["conditions"] = _conditions(step, _findings(pod, phase, inits, mains, has_sandbox))
    return status


def _containers(step: PodSync, key: str) -> list[Container]:
    known = {each["name"]: each for each in step.pod["status"].get(STATUS_LISTS[key], ())}
    role = {"containers": ContainerType.MAIN, "ephemeralContainers": ContainerType.EPHEMERAL}.get(key)
    return [
        Container(
            step,
            each,
            role or (ContainerType.SIDECAR if is_sidecar(each) else ContainerType.INIT),
            known.get(each["name"]),
        )
        for each in step.pod["spec"].get(key, ())
    ]


def _passed_deadline(step: PodSync, started: str) -> datetime | None:
    if seconds := step.pod["spec"].get("activeDeadlineSeconds"):
        deadline = parse_time(started) + timedelta(seconds=seconds)
        return deadline if step.has_come(deadline) else None
    return None


def _stop(step: PodSync, deadline: datetime | None, inits: list[Container], mains: list[Container]) -> Stop | None:
    """A pod is stopped when it is deleted, when its deadline passes, and when only sidecars are left to run."""
    pod, metadata = step.pod, step.pod["metadata"]
    if is_terminating(pod):
        forced = parse_time(metadata["deletionTimestamp"])
        return Stop(forced - timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0)), forced)
    asked = deadline
    if not asked and (ends := _final_exits(pod, inits, mains)):
        asked = max(parse_time(each.get("finishedAt") or step.stamp) for each in ends)
    grace = min(pod["spec"].get("terminationGracePeriodSeconds", 0), 2**31)
    return Stop(asked, asked + timedelta(seconds=grace)) if asked else None


def _final_exits(pod: Obj, inits: list[Container], mains: list[Container]) -> list[Obj]:
    """The exits that settle the pod's outcome, once there are such."""

    def final(container: Container) -> Obj | None:
        ended = state_of(container.status, "terminated")
        return ended if ended and not restarts(pod, container.role, ended["exitCode"]) else None

    if failed := [ended for ended in map(final, inits) if ended and ended["exitCode"]]:
        return failed
    ends = [ended for ended in map(final, mains) if ended]
    return ends if len(ends) == len(mains) else []


def _stop_all(stop: Stop, inits: list[Container], others: list[Container], *, keep_waiting: bool) -> None:
    """Sidecars go last, in reverse order."""
    sidecars = [each for each in reversed(inits) if each.role is ContainerType.SIDECAR]
    for group in (
        [*(each for each in inits if each.role is ContainerType.INIT), *others],
        *([each] for each in sidecars),
    ):
        for each in group:
            if _is_running(each) or not keep_waiting:
                each.status = each.stopped(stop)
        if any(map(_is_running, group)):
            return


def _advance_all(turn: str, inits: list[Container], mains: list[Container], guests: list[Container]) -> None:
    is_held, was_initialized = False, any(map(_has_run, mains))
    for each in inits:
        # A sidecar that is down holds back only what has yet to start.
        if not is_held or _has_run(each):
            each.status = each.advanced(turn)
        is_held = is_held or not (was_initialized or _is_through(each))
        state = each.status["state"]
        turn = max(turn, dig(state, "terminated", "finishedAt") or dig(state, "running", "startedAt") or turn)
    for each in guests if is_held else (*mains, *guests):
        each.status = each.advanced(turn)


def _is_running(container: Container) -> bool:
    return state_of(container.status, "running") is not None


def _has_run(container: Container) -> bool:
    return state_of(container.status, "waiting") is None or bool(container.status.get("lastState"))


def _is_through(init: Container) -> bool:
    if init.role is ContainerType.SIDECAR:
        return bool(init.status.get("started"))
    return bool(dig(init.status, "state", "terminated", "exitCode") == 0)


def _phase(pod: Obj, inits: list[Container], mains: list[Container], *, is_stopping: bool, is_overdue: bool) -> str:
    if (is_stopping or _final_exits(pod, inits, mains)) and not any(map(_is_running, (*inits, *mains))):
        went_well = all(dig(each.status, "state", "terminated", "exitCode") == 0 for each in mains)
        return "Succeeded" if went_well and not is_overdue else "Failed"
    return "Running" if all(map(_has_run, mains)) else "Pending"


def _findings(
    pod: Obj, phase: str, inits: list[Container], mains: list[Container], has_sandbox: bool
) -> Sequence[_Finding]:
    """In the order of `_OWN_CONDITIONS`."""
    if phase == "Succeeded":
        completed = (False, "PodCompleted", "")
        return (False, "", ""), (True, "PodCompleted", ""), completed, completed, _HOLDS
    has_started = any("containerID" in each.status for each in mains)
    incomplete = [] if has_started else [each for each in inits if not _is_through(each)]
    initialized = _all_but(incomplete, "ContainersNotInitialized", "incomplete")
    if phase == "Failed":
        failed = (False, "PodFailed", "")
        return (False, "", ""), initialized, failed, failed, _HOLDS
    unready = [each for each in (*inits, *mains) if each.role is not ContainerType.INIT and not each.status["ready"]]
    containers = _all_but(unready, "ContainersNotReady", "unready")
    return (has_sandbox, "", ""), initialized, containers if unready else _gates(pod), containers, _HOLDS


def _all_but(laggards: list[Container], reason: str, adjective: str) -> _Finding:
    names = " ".join(each.status["name"] for each in laggards)
    return (False, reason, f"containers with {adjective} status: [{names}]") if laggards else _HOLDS


def _gates(pod: Obj) -> _Finding:
    closed = []
    for gate in pod["spec"].get("readinessGates", ()):
        condition, name = find_condition(conditions_of(pod), gate["conditionType"]), quote(gate["conditionType"])
        if condition is None:
            closed.append(f"corresponding condition of pod readiness gate {name} does not exist.")
        elif condition["status"] != "True":
            closed.append(f'the status of pod readiness gate {name} is not "True", but {condition["status"]}')
    return (False, "ReadinessGatesNotReady", ", ".join(closed)) if closed else _HOLDS


def _conditions(step: PodSync, findings: Sequence[_Finding]) -> list[Obj]:
    known = {each["type"]: each for each in conditions_of(step.pod)}
    own = []
    for type_, (holds, reason, message) in zip(_OWN_CONDITIONS, findings, strict=True):
        old = known.pop(type_, {})
        since = old.get("lastTransitionTime") if old.get("status") == str(holds) else None
        condition = {
            "type": type_,
            "observedGeneration": generation_of(step.pod),
            "status": "True" if holds else "False",
            "lastProbeTime": None,
            "lastTransitionTime": since or step.stamp,
            **without_empty(reason=reason, message=message),
        }
        own.append(old if old == condition else condition)
    return [*known.values(), *own]


def rejected(pod: Obj, reason: str, message: str, now: str) -> Obj:
    """The status of a pod that its node will not run."""
    return edited(pod["status"], phase="Failed", reason=reason, message=f"Pod was rejected: {message}", startTime=now)
