"""The columns of `kubectl get pods`, and those that describe a template."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from kubeling._apimachinery.conditions import condition_is_true, conditions_of, find_condition
from kubeling._apimachinery.objects import Obj, dig, is_terminating
from kubeling._apis.columns import AGE, NAME, Cell, Column, age, derived, label_list, value_at
from kubeling._helpers.pods import is_finished, is_ready, is_sidecar, phase_of


class _Summary(NamedTuple):
    """What a pod's row says of its containers: the status text, the ready count, and whose restarts count."""

    reason: str
    ready: int
    # The statuses whose restarts are counted.
    counted: list[Obj]


def _sidecars(pod: Obj) -> set[str]:
    return {container["name"] for container in pod["spec"].get("initContainers", ()) if is_sidecar(container)}


def _exit_reason(terminated: Obj) -> str:
    code = f"Signal:{terminated['signal']}" if "signal" in terminated else f"ExitCode:{terminated['exitCode']}"
    return str(terminated.get("reason", code))


def _initialization(pod: Obj) -> _Summary:
    """Summarizes the init containers. The reason is empty once none of them blocks the pod."""
    statuses, sidecars, ready = pod["status"].get("initContainerStatuses", []), _sidecars(pod), 0
    for index, status in enumerate(statuses):
        terminated, waiting = status["state"].get("terminated"), dig(status, "state", "waiting", "reason")
        if terminated and terminated["exitCode"] == 0:
            continue
        if status["name"] in sidecars and status.get("started"):
            ready += status["ready"]
            continue
        progress = f"{index}/{len(pod['spec'].get('initContainers', ()))}"
        reason = _exit_reason(terminated) if terminated else progress if waiting == "PodInitializing" else waiting
        return _Summary(f"Init:{reason or progress}", ready, statuses[: index + 1])
    return _Summary("", ready, statuses)


def _summary(pod: Obj) -> _Summary:
    reason, ready, counted = _initialization(pod)
    if reason and not condition_is_true(pod, "Initialized"):
        return _Summary(reason, ready, counted)
    is_gated = dig(find_condition(conditions_of(pod), "PodScheduled"), "reason") == "SchedulingGated"
    reason = reason or ("SchedulingGated" if is_gated else pod["status"].get("reason", phase_of(pod)))
    statuses, running = pod["status"].get("containerStatuses", []), 0
    for status in reversed(statuses):
        if waiting := dig(status, "state", "waiting", "reason"):
            reason = waiting
        elif terminated := status["state"].get("terminated"):
            reason = _exit_reason(terminated)
        elif status["ready"] and "running" in status["state"]:
            running += 1
    if reason == "Completed" and running:
        reason = "Running" if is_ready(pod) else "NotReady"
    sidecars = _sidecars(pod)
    return _Summary(reason, ready + running, [status for status in counted if status["name"] in sidecars] + statuses)


def _ready(pod: Obj) -> str:
    return f"{_summary(pod).ready}/{len(pod['spec']['containers']) + len(_sidecars(pod))}"


def _status(pod: Obj) -> str:
    if is_terminating(pod) and pod["status"].get("reason") == "NodeLost":
        return "Unknown"
    return "Terminating" if is_terminating(pod) and not is_finished(pod) else _summary(pod).reason


def _restarts(pod: Obj, now: datetime) -> str:
    counted = _summary(pod).counted
    restarts = sum(status["restartCount"] for status in counted)
    last = max((dig(status, "lastState", "terminated", "finishedAt", default="") for status in counted), default="")
    return f"{restarts} ({age(last, now)} ago)" if restarts and last else str(restarts)


def _readiness_gates(pod: Obj) -> str:
    gates = pod["spec"].get("readinessGates")
    return f"{sum(condition_is_true(pod, gate['conditionType']) for gate in gates)}/{len(gates)}" if gates else "<none>"


def completion(pod: Obj) -> list[Obj]:
    """The table row condition of a finished pod."""
    if not is_finished(pod):
        return []
    message = "The pod failed." if phase_of(pod) == "Failed" else "The pod has completed successfully."
    return [{"type": "Completed", "status": "True", "reason": phase_of(pod), "message": message}]


def container_columns(template: str, priority: int = 1) -> tuple[Column, Column]:
    """`template` is the path of a pod template."""
    keys = (*template.split("."), "spec", "containers")

    def joined(field: str) -> Cell:
        return lambda obj, _now: ",".join(container.get(field, "") for container in dig(obj, *keys, default=()))

    return Column("Containers", joined("name"), priority=priority), Column("Images", joined("image"), priority=priority)


POD_COLUMNS = (
    NAME,
    Column("Ready", derived(_ready)),
    Column("Status", derived(_status)),
    Column("Restarts", _restarts),
    AGE,
    Column("IP", value_at("status.podIP", "<none>"), priority=1),
    Column("Node", value_at("spec.nodeName", "<none>"), priority=1),
    Column("Nominated Node", value_at("status.nominatedNodeName", "<none>"), priority=1),
    Column("Readiness Gates", derived(_readiness_gates), priority=1),
)
TEMPLATE_COLUMNS = (
    NAME,
    *container_columns("template", priority=0),
    Column("Pod Labels", derived(lambda obj: label_list(dig(obj, "template", "metadata", "labels")))),
)
