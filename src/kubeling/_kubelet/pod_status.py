"""The status that the kubelet reports for a pod (the kubelet's generateAPIPodStatus). No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import itemgetter

from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.objects import Obj, generation_of, is_terminating, without_empty
from kubeling._apimachinery.text import quote
from kubeling._cri.container_config import ContainerType
from kubeling._helpers.pod_resize import RESIZE_IN_PROGRESS, RESIZE_PENDING
from kubeling._helpers.pods import STATUS_LISTS
from kubeling._kubelet.pod_admission import Refusal
from kubeling._kubelet.pod_state import NOT_FOUND, SANDBOX_READY, Container, PodState

PAST_DEADLINE = {
    "reason": "DeadlineExceeded",
    "message": "Pod was active on the node longer than the specified deadline",
}
_USUAL_CONDITIONS = (SANDBOX_READY, "Initialized", "Ready", "ContainersReady", "PodScheduled")
_OWN_CONDITIONS = frozenset((RESIZE_PENDING, RESIZE_IN_PROGRESS, *_USUAL_CONDITIONS))

# Whether a condition holds, and the reason and the message that go with it.
_ConditionValue = tuple[bool, str, str]
_HOLDS: _ConditionValue = (True, "", "")


def generate_status(state: PodState, now: str, *, is_past_deadline: bool, pending_resize: Refusal | None = None) -> Obj:
    pod, old, phase = state.pod, state.pod["status"], _phase(state, is_past_deadline)
    status = {**old, "observedGeneration": generation_of(pod), "startTime": old.get("startTime") or now}
    status["conditions"] = _conditions(state, phase, pending_resize, now)
    has_ended = not any(container.running for container in (*state.init, *state.main)) and (
        phase in ("Succeeded", "Failed") or is_terminating(pod)
    )
    if has_ended:
        status["phase"] = "Succeeded" if phase == "Succeeded" else "Failed"
        status |= PAST_DEADLINE if is_past_deadline else {}
    elif phase in ("Pending", "Running"):
        status["phase"] = phase
    for key, containers in zip(STATUS_LISTS.values(), (state.init, state.main, state.ephemeral), strict=True):
        if containers:
            statuses = [_last_status(state, container) if has_ended else container.status for container in containers]
            status[key] = statuses if containers is state.init else sorted(statuses, key=itemgetter("name"))
    return status


def _phase(state: PodState, is_past_deadline: bool) -> str:
    """The phase that the conditions follow. The status shows a final one only when no container runs."""
    if is_past_deadline:
        return "Failed"
    have_run = all(container.has_run for container in state.main)
    is_running = any(container.running for container in (*state.init, *state.main))
    if not is_running and (state.final_exits() or (have_run and is_terminating(state.pod))):
        return "Succeeded" if all(container.has_succeeded for container in state.main) else "Failed"
    return "Running" if have_run else "Pending"


def _last_status(state: PodState, container: Container) -> Obj:
    """In a pod that has ended, a container still waits only if its turn never came."""
    if container.exit or container.type is ContainerType.EPHEMERAL:
        return {**container.status, "lastState": {}}
    has_initialized = all(init.is_initialized for init in state.init) or any(main.has_run for main in state.main)
    if container.has_run or (container.type is ContainerType.MAIN and has_initialized):
        return {**container.status, "state": {"terminated": NOT_FOUND}}
    return container.status


def _condition_values(state: PodState, phase: str) -> Sequence[_ConditionValue]:
    """The values are in the order of `_USUAL_CONDITIONS`."""
    is_over = phase in ("Succeeded", "Failed") or is_terminating(state.pod)
    has_sandbox = state.address and (not is_over or any(container.running for container in state.containers))
    sandbox = (bool(has_sandbox), "", "")
    if phase == "Succeeded":
        completed = (False, "PodCompleted", "")
        return sandbox, (True, "PodCompleted", ""), completed, completed, _HOLDS
    incomplete = [container for container in state.init if not container.is_initialized]
    if incomplete and any("containerID" in container.status for container in state.main):
        incomplete = []
    initialized = _unless_any(incomplete, "ContainersNotInitialized", "incomplete")
    if phase == "Failed":
        failed = (False, "PodFailed", "")
        return sandbox, initialized, failed, failed, _HOLDS
    serving = (container for container in (*state.init, *state.main) if container.type is not ContainerType.INIT)
    unready = [container for container in serving if not container.status["ready"]]
    containers = _unless_any(unready, "ContainersNotReady", "unready")
    return sandbox, initialized, containers if unready else _gates(state.pod), containers, _HOLDS


def _unless_any(containers: list[Container], reason: str, adjective: str) -> _ConditionValue:
    names = containers and " ".join(container.name for container in containers)
    return (False, reason, f"containers with {adjective} status: [{names}]") if containers else _HOLDS


def _gates(pod: Obj) -> _ConditionValue:
    closed = []
    for gate in pod["spec"].get("readinessGates", ()):
        condition, name = find_condition(conditions_of(pod), gate["conditionType"]), quote(gate["conditionType"])
        if condition is None:
            closed.append(f"corresponding condition of pod readiness gate {name} does not exist.")
        elif condition["status"] != "True":
            closed.append(f'the status of pod readiness gate {name} is not "True", but {condition["status"]}')
    return (False, "ReadinessGatesNotReady", ", ".join(closed)) if closed else _HOLDS


def _conditions(state: PodState, phase: str, pending_resize: Refusal | None, now: str) -> list[Obj]:
    known, generation = (
        {condition["type"]: condition for condition in conditions_of(state.pod)},
        generation_of(state.pod),
    )
    conditions = [condition for type_, condition in known.items() if type_ not in _OWN_CONDITIONS]
    usual = zip(_USUAL_CONDITIONS, _condition_values(state, phase), strict=True)
    for type_, (holds, reason, message) in (*_resize_values(state, pending_resize), *usual):
        old = known.get(type_, {})
        since = old.get("lastTransitionTime") if old.get("status") == str(holds) else None
        condition = {
            "type": type_,
            "observedGeneration": generation,
            "status": "True" if holds else "False",
            "lastProbeTime": None if type_ in _USUAL_CONDITIONS else since or now,
            "lastTransitionTime": since or now,
            **without_empty(reason=reason, message=message),
        }
        conditions.append(old if old == condition else condition)
    return conditions


def _resize_values(state: PodState, pending_resize: Refusal | None) -> Iterator[tuple[str, _ConditionValue]]:
    if pending_resize:
        yield RESIZE_PENDING, (True, *pending_resize)
    if any(container.is_resizing for container in state.containers):
        yield RESIZE_IN_PROGRESS, _HOLDS


def rejected_status(pod: Obj, refusal: Refusal, now: str) -> Obj:
    """The status of a pod that its node will not run."""
    return {
        "observedGeneration": generation_of(pod),
        "phase": "Failed",
        **without_empty(conditions=[entry for entry in conditions_of(pod) if entry["type"] not in _OWN_CONDITIONS]),
        "message": f"Pod was rejected: {refusal.message}",
        "reason": refusal.reason,
        "startTime": now,
        "qosClass": pod["status"].get("qosClass"),
    }
