"""The status that the kubelet reports for a pod (the kubelet's generateAPIPodStatus). No I/O."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.objects import Obj, edited, generation_of, is_terminating, without_empty
from kubeling._apimachinery.text import quote
from kubeling._cri.container_config import ContainerType
from kubeling._helpers.pods import STATUS_LISTS
from kubeling._kubelet.pod_state import SANDBOX_READY, Container, PodState

PAST_DEADLINE = {
    "reason": "DeadlineExceeded",
    "message": "Pod was active on the node longer than the specified deadline",
}
_OWN_CONDITIONS = (SANDBOX_READY, "Initialized", "Ready", "ContainersReady", "PodScheduled")

# Whether a condition holds, and the reason and the message that go with it.
_ConditionValue = tuple[bool, str, str]
_HOLDS: _ConditionValue = (True, "", "")


def generate_status(state: PodState, now: str, *, is_past_deadline: bool) -> Obj:
    pod, old, phase = state.pod, state.pod["status"], _phase(state, is_past_deadline)
    status = {**old, "observedGeneration": generation_of(pod), "phase": phase, "startTime": old.get("startTime") or now}
    if is_past_deadline and phase == "Failed":
        status |= PAST_DEADLINE
    for key, containers in zip(STATUS_LISTS.values(), (state.init, state.main, state.ephemeral), strict=True):
        if containers:
            status[key] = [container.status for container in containers]
    status["conditions"] = _conditions(pod, _condition_values(state, phase), now)
    return status


def _phase(state: PodState, is_past_deadline: bool) -> str:
    is_running = any(container.is_running for container in (*state.init, *state.main))
    if not is_running and (is_past_deadline or is_terminating(state.pod) or state.final_exits()):
        went_well = all(container.has_succeeded for container in state.main)
        return "Succeeded" if went_well and not is_past_deadline else "Failed"
    return "Running" if all(container.has_run for container in state.main) else "Pending"


def _condition_values(state: PodState, phase: str) -> Sequence[_ConditionValue]:
    """The values are in the order of `_OWN_CONDITIONS`."""
    if phase == "Succeeded":
        completed = (False, "PodCompleted", "")
        return (False, "", ""), (True, "PodCompleted", ""), completed, completed, _HOLDS
    incomplete = [container for container in state.init if not container.is_initialized]
    if incomplete and any("containerID" in container.status for container in state.main):
        incomplete = []
    initialized = _unless_any(incomplete, "ContainersNotInitialized", "incomplete")
    if phase == "Failed":
        failed = (False, "PodFailed", "")
        return (False, "", ""), initialized, failed, failed, _HOLDS
    serving = (container for container in (*state.init, *state.main) if container.type is not ContainerType.INIT)
    unready = [container for container in serving if not container.status["ready"]]
    containers = _unless_any(unready, "ContainersNotReady", "unready")
    return (bool(state.address), "", ""), initialized, containers if unready else _gates(state.pod), containers, _HOLDS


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


def _conditions(pod: Obj, values: Sequence[_ConditionValue], now: str) -> list[Obj]:
    known = {condition["type"]: condition for condition in conditions_of(pod)}
    own = []
    for type_, (holds, reason, message) in zip(_OWN_CONDITIONS, values, strict=True):
        old = known.pop(type_, {})
        since = old.get("lastTransitionTime") if old.get("status") == str(holds) else None
        condition = {
            "type": type_,
            "observedGeneration": generation_of(pod),
            "status": "True" if holds else "False",
            "lastProbeTime": None,
            "lastTransitionTime": since or now,
            **without_empty(reason=reason, message=message),
        }
        own.append(old if old == condition else condition)
    return [*known.values(), *own]


def rejected_status(pod: Obj, reason: str, message: str, now: str) -> Obj:
    """The status of a pod that its node will not run."""
    return edited(pod["status"], phase="Failed", reason=reason, message=f"Pod was rejected: {message}", startTime=now)
