"""What "ready" means: a rule for each built-in kind that has one, and the common conditions for all others."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import StrEnum

from kubeling._apimachinery.conditions import find_condition
from kubeling._apimachinery.objects import Obj, dig, edited, is_terminating
from kubeling._apimachinery.resources import split_api_version
from kubeling._helpers.pods import container_statuses, is_finished, is_ready, phase_of
from kubeling._toolkit.managed_fields import STOP_MANAGER, entries_with
from kubeling._toolkit.wait.verdicts import Failed, Met, Pending, Verdict, staleness

_CIRCUMSTANCE = "kubeling.dev/circumstance"
_LEFT_BY_STOP = {
    ("paused",): "paused",
    ("replicas",): "with no replicas",
    ("suspend",): "suspended",
    ("template", "spec", "nodeSelector"): "with a node selector that no node matches",
}
# Custom kinds have no common vocabulary. These are the words whose meaning is beyond doubt.
_FAILED_PHASES = ("failed", "failure", "error")
_PENDING_PHASES = ("pending", "creating", "provisioning", "initializing", "starting", "progressing", "degraded")


class Circumstance(StrEnum):
    """What another object shows about the meaning of this one's status."""

    OUTDATED_DEADLINE = "the passed progress deadline is that of an earlier rollout"
    NO_CONSUMER = "it is bound once a pod uses it"
    STATUS_EXPECTED = "its controller has not written a status yet"


def under(circumstance: Circumstance, obj: Obj) -> Obj:
    """A copy that carries the circumstance, since a condition sees nothing but one object."""
    return {**obj, _CIRCUMSTANCE: circumstance}


def without_circumstance(obj: Obj) -> Obj:
    return edited(obj, **{_CIRCUMSTANCE: None}) if _CIRCUMSTANCE in obj else obj


def left_by_stop(obj: Obj) -> str:
    """The state in which an unfinished `stop` has left a workload, in words. Empty if there was none."""
    stopped = (
        words
        for path, words in _LEFT_BY_STOP.items()
        if any(entry.get("manager") == STOP_MANAGER for entry in entries_with(obj, "spec", *path))
    )
    return " and ".join(stopped)


def passed_deadline(deployment: Obj) -> str:
    """The condition that says that a rollout has passed its progress deadline, in words, if there is one."""
    stall = reported(deployment, "Progressing", "False")
    return stall if "ProgressDeadlineExceeded" in stall else ""


def lacks_status(obj: Obj) -> bool:
    """Whether the object has no status, or only the empty values that a CRD's defaults give a new one."""
    status = obj.get("status")
    return not any(value and value != -1 for value in status.values()) if isinstance(status, dict) else not status


def readiness(obj: Obj) -> Verdict:
    if is_terminating(obj):
        return Failed("it is being deleted")
    if state := left_by_stop(obj):
        return Failed(f"a stop that did not finish has left it {state}")
    return _RULES.get((split_api_version(obj.get("apiVersion", ""))[0], obj.get("kind", "")), _by_conditions)(obj)


def count(obj: Obj, field: str) -> int:
    return int(dig(obj, "status", field, default=0))


def wanted_replicas(obj: Obj) -> int:
    return int(dig(obj, "spec", "replicas", default=1))


def conditions_of(obj: Obj) -> list[Obj]:
    """The well-formed entries of `status.conditions`, where a custom kind may keep anything."""
    found = dig(obj, "status", "conditions")
    return [condition for condition in found if isinstance(condition, dict)] if isinstance(found, list) else []


def reported(obj: Obj, type_: str, status: str = "True") -> str:
    """The condition in words, if the object has it with this status, and for its present generation."""
    condition = find_condition(conditions_of(obj), type_)
    if condition and condition.get("status") == status and not staleness(obj, condition):
        return in_words(condition)
    return ""


def in_words(condition: Obj) -> str:
    cause = ": ".join(str(condition[key]) for key in ("reason", "message") if condition.get(key))
    return f"{condition['type']} is {condition.get('status')}" + (f" ({cause})" if cause else "")


def terminal_failure(obj: Obj) -> Failed | None:
    """Why a Job, Deployment or Pod will make no more progress, if it will not."""
    kind = obj.get("kind")
    if kind == "Job" and (failure := reported(obj, "Failed") or reported(obj, "FailureTarget")):
        return Failed(f"the Job has failed: {failure}")
    if kind == "Deployment" and _CIRCUMSTANCE not in obj and (stall := passed_deadline(obj)):
        return Failed(f"it exceeded its progress deadline: {stall}")
    if kind == "Pod" and is_finished(obj):
        return Failed(f"the pod has completed: {pod_state(obj)}")
    return None


def pending_unless_failed(obj: Obj, message: str) -> Verdict:
    return Pending(message) if (failure := terminal_failure(obj)) is None else failure


def pod_state(pod: Obj) -> str:
    details = [f"its phase is {phase_of(pod) or 'unknown'}", reported(pod, "PodScheduled", "False")]
    unready = (status for status in container_statuses(pod) if not status.get("ready"))
    details += [f"container {status['name']} is {container_state(status)}" for status in unready]
    return ", ".join(filter(None, details))


def container_state(status: Obj) -> str:
    if (ended := dig(status, "state", "terminated")) is not None:
        return f"terminated with exit code {ended.get('exitCode', 0)}"
    if dig(status, "state", "running") is not None:
        return "running but not ready"
    return f"waiting ({dig(status, 'state', 'waiting', 'reason', default='no reason given')})"


def pod_readiness(pod: Obj) -> Verdict:
    if phase_of(pod) == "Running" and is_ready(pod):
        return Met("running and ready")
    return pending_unless_failed(pod, f"not ready: {pod_state(pod)}")


def job_completion(job: Obj) -> Verdict:
    if reported(job, "Complete"):
        return Met("complete")
    state = "suspended" if dig(job, "spec", "suspend") else f"{count(job, 'active')} active"
    return pending_unless_failed(
        job, f"not complete: {state}, {count(job, 'succeeded')} succeeded, {count(job, 'failed')} failed"
    )


def _workload(lacks: Callable[[Obj], Iterator[str]]) -> Callable[[Obj], Verdict]:
    def rule(obj: Obj) -> Verdict:
        if not (lack := next(lacks(obj), "")):
            return Met("rolled out")
        causes = [lack, "it is paused" if dig(obj, "spec", "paused") else "", reported(obj, "ReplicaFailure")]
        return pending_unless_failed(obj, "; ".join(filter(None, causes)))

    return rule


def _short_of(obj: Obj, field: str, wanted: int, state: str) -> Iterator[str]:
    if count(obj, field) < wanted:
        yield f"{count(obj, field)} of {wanted} replicas are {state}"


def _surplus(obj: Obj) -> Iterator[str]:
    if (surplus := count(obj, "replicas") - wanted_replicas(obj)) > 0:
        yield f"{surplus} old replicas are pending termination"


def _replica_set(obj: Obj) -> Iterator[str]:
    yield from _surplus(obj)
    yield from _short_of(obj, "availableReplicas", wanted_replicas(obj), "available")


def _deployment(obj: Obj) -> Iterator[str]:
    yield from _short_of(obj, "updatedReplicas", wanted_replicas(obj), "updated")
    yield from _replica_set(obj)


def _stateful_set(obj: Obj) -> Iterator[str]:
    if _rolls(obj):
        held_back = dig(obj, "spec", "updateStrategy", "rollingUpdate", "partition", default=0)
        yield from _short_of(obj, "updatedReplicas", wanted_replicas(obj) - held_back, "updated")
    yield from _replica_set(obj)


def _daemon_set(obj: Obj) -> Iterator[str]:
    if _rolls(obj):
        yield from _short_of(obj, "updatedNumberScheduled", count(obj, "desiredNumberScheduled"), "updated")
    yield from _short_of(obj, "numberAvailable", count(obj, "desiredNumberScheduled"), "available")


def _rolls(obj: Obj) -> bool:
    return bool(dig(obj, "spec", "updateStrategy", "type") != "OnDelete")


def _service(obj: Obj) -> Verdict:
    if dig(obj, "spec", "type") == "LoadBalancer" and not dig(obj, "status", "loadBalancer", "ingress"):
        return Pending("its load balancer has no address")
    return Met("ready")


def _in_phase(*good: str, lost: str = "") -> Callable[[Obj], Verdict]:
    def rule(obj: Obj) -> Verdict:
        phase = dig(obj, "status", "phase", default="unknown")
        return (Met if phase in good else Failed if phase == lost else Pending)(f"its phase is {phase}")

    return rule


def _claim(obj: Obj) -> Verdict:
    return Met(Circumstance.NO_CONSUMER.value) if _CIRCUMSTANCE in obj else _in_phase("Bound", lost="Lost")(obj)


def _definition(obj: Obj) -> Verdict:
    if clash := reported(obj, "NamesAccepted", "False"):
        return Failed(clash)
    return Met("established") if reported(obj, "Established") else Pending("it is not established")


def _api_service(obj: Obj) -> Verdict:
    if reported(obj, "Available"):
        return Met("available")
    return Pending(reported(obj, "Available", "False") or "not available")


def _by_conditions(obj: Obj) -> Verdict:
    phases = {name: str(dig(obj, "status", name)) for name in ("phase", "state")}
    for failure in (reported(obj, "Stalled"), reported(obj, "Failed"), *_phases_among(phases, _FAILED_PHASES)):
        if failure:
            return Failed(failure)
    for work in (reported(obj, "Reconciling"), reported(obj, "Degraded"), *_phases_among(phases, _PENDING_PHASES)):
        if work:
            return Pending(work)
    for type_ in ("Ready", "Available", "Accepted", "Programmed", "Healthy"):
        if (condition := find_condition(conditions_of(obj), type_)) and not reported(obj, type_):
            return Pending(staleness(obj, condition) or in_words(condition))
    if conditions_of(obj) and all(condition.get("status") == "Unknown" for condition in conditions_of(obj)):
        return Pending("all its conditions are Unknown")
    if dig(obj, "status", "ready") is False:
        return Pending("its status says that it is not ready")
    return Pending(Circumstance.STATUS_EXPECTED.value) if _CIRCUMSTANCE in obj else Met("ready")


def _phases_among(phases: dict[str, str], words: tuple[str, ...]) -> list[str]:
    return [f"its {name} is {phase}" for name, phase in phases.items() if phase.lower() in words]


_RULES: dict[tuple[str, str], Callable[[Obj], Verdict]] = {
    ("", "Namespace"): _in_phase("Active"),
    ("", "PersistentVolume"): _in_phase("Available", "Bound", lost="Failed"),
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Pod"): pod_readiness,
    ("", "ReplicationController"): _workload(_replica_set),
    ("", "Service"): _service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
    ("apiregistration.k8s.io", "APIService"): _api_service,
    ("apps", "DaemonSet"): _workload(_daemon_set),
    ("apps", "Deployment"): _workload(_deployment),
    ("apps", "ReplicaSet"): _workload(_replica_set),
    ("apps", "StatefulSet"): _workload(_stateful_set),
    ("batch", "Job"): job_completion,
}
