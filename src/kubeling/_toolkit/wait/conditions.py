"""The conditions that `kubeling.conditions` offers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kubeling._apimachinery.jsonpath import JsonPath, JsonPathError, as_text
from kubeling._apimachinery.objects import Obj, dig, finalizers_of, is_terminating
from kubeling._helpers.pods import STATUS_LISTS, is_finished, phase_of
from kubeling._toolkit.errors import UsageError
from kubeling._toolkit.wait import readiness
from kubeling._toolkit.wait.readiness import conditions_of, count, pending_unless_failed, pod_state
from kubeling._toolkit.wait.verdicts import Check, Condition, Failed, Met, Pending, Verdict, staleness


def _only_for(*kinds: str) -> Callable[[Check], Condition]:
    def decorate(check: Check) -> Condition:
        def guarded(obj: Obj) -> Verdict | bool:
            if obj.get("kind", kinds[0]) not in kinds:
                return Failed(f"this condition is for a {' or '.join(kinds)}, not a {obj['kind']}")
            return check(obj)

        condition = Condition(guarded)
        condition.__doc__ = check.__doc__
        return condition

    return decorate


def _still_there(obj: Obj) -> Verdict:
    if not is_terminating(obj):
        return Pending("it exists, and is not being deleted")
    finalizers = ", ".join(finalizers_of(obj))
    return Pending("it is being deleted" + (f", but is held by the finalizers {finalizers}" if finalizers else ""))


ready = Condition(readiness.readiness)
created = Condition(lambda _: Met("it exists"), absent=Pending("it does not exist"), reads_status=False)
deleted = Condition(_still_there, absent=Met("it is gone"), reads_status=False)
job_complete = _only_for("Job")(readiness.job_completion)
pod_ready = _only_for("Pod")(readiness.pod_readiness)


def has_condition(type_: str, /, status: str | bool = True) -> Condition:
    """An entry of `status.conditions` has this status. Case does not matter, as with kubectl."""

    def check(obj: Obj) -> Verdict:
        found = next((entry for entry in conditions_of(obj) if str(entry.get("type")).lower() == type_.lower()), None)
        if found is None:
            return pending_unless_failed(obj, f"it has no {type_} condition")
        if lag := staleness(obj, found):
            return Pending(lag)
        if str(found.get("status")).lower() == str(status).lower():
            return Met(readiness.in_words(found))
        return pending_unless_failed(obj, f"{readiness.in_words(found)}, not {status}")

    def with_job_endings(obj: Obj) -> Verdict:
        verdict = check(obj)
        if verdict or obj.get("kind") != "Job":
            return verdict
        if readiness.reported(obj, "Complete"):
            return Failed("the Job is complete")
        # FailureTarget comes before Failed, and is no reason to give up on that.
        if type_.lower() == "failed" and not readiness.reported(obj, "Failed"):
            return Pending(verdict.message)
        return verdict

    return Condition(with_job_endings)


def jsonpath(path: str, value: Any = None) -> Condition:
    """The path, in kubectl's dialect, leads to exactly this value; or, with no value given, to anything."""
    try:
        parsed = JsonPath(path)
    except JsonPathError as error:
        raise UsageError(str(error)) from None

    def check(obj: Obj) -> Verdict:
        found = [as_text(match) for match in parsed.find(obj) if match is not None]
        if found and (value is None or set(found) == {as_text(value)}):
            return Met(f"{path} matches")
        if not found:
            return Pending(f"{path} matches nothing")
        if obj.get("kind") == "Secret":
            return Pending(f"{path} has another value")
        message = f"{path} is {' '.join(found)}, not {as_text(value)}"
        is_pod_status = obj.get("kind") == "Pod" and "status" in path
        return pending_unless_failed(obj, message) if is_pod_status else Pending(message)

    return Condition(check)


@_only_for("ReplicationController", "ReplicaSet", "StatefulSet", "Deployment")
def replicas_reached(obj: Obj) -> Verdict:
    """It has as many pods as it wants, ready or not."""
    actual, wanted = count(obj, "replicas"), readiness.wanted_replicas(obj)
    message = f"it has {actual} of {wanted} replicas"
    return Met(message) if actual == wanted else pending_unless_failed(obj, message)


@_only_for("Job")
def parallelism_reached(job: Obj) -> Verdict:
    """The Job runs as many pods as it may, given the work that is left."""
    if (failure := readiness.terminal_failure(job)) is not None:
        return failure
    wanted = dig(job, "spec", "parallelism", default=1)
    active, succeeded = count(job, "active"), count(job, "succeeded")
    if dig(job, "spec", "suspend") or readiness.reported(job, "Complete"):
        wanted = 0
    elif (completions := dig(job, "spec", "completions")) is not None:
        wanted = max(0, min(wanted, completions - succeeded))
    elif succeeded:
        wanted = min(wanted, active)  # After its first success, a work queue starts no more pods.
    return (Met if active == wanted else Pending)(f"it has {active} of {wanted} active pods")


@_only_for("Pod")
def pod_running(pod: Obj) -> Verdict:
    """The pod is running, ready or not."""
    return Met("running") if phase_of(pod) == "Running" else pending_unless_failed(pod, pod_state(pod))


@_only_for("Pod")
def pod_not_pending(pod: Obj) -> Verdict:
    """The pod has left the Pending phase, for any other."""
    return (Pending if phase_of(pod) in ("", "Pending") else Met)(pod_state(pod))


@_only_for("Pod")
def pod_completed(pod: Obj) -> Verdict:
    """The pod has succeeded or failed."""
    return (Met if is_finished(pod) else Pending)(pod_state(pod))


def container_running(name: str) -> Condition:
    """The pod's container of this name is running. It may be an init container."""

    def check(pod: Obj) -> Verdict:
        for group, statuses in STATUS_LISTS.items():
            spec = next(
                (container for container in dig(pod, "spec", group, default=()) if container["name"] == name), None
            )
            status: Obj = next(
                (entry for entry in dig(pod, "status", statuses, default=()) if entry["name"] == name), {}
            )
            if dig(status, "state", "running") is not None and not is_finished(pod):
                return Met(f"container {name} is running")
            if spec:
                message = f"container {name} is {readiness.container_state(status)}"
                ended = dig(status, "state", "terminated") is not None
                return Failed(message) if ended else pending_unless_failed(pod, message)
        return Failed(f"the pod has no container {name}")

    return _only_for("Pod")(check)


@_only_for("ServiceAccount")
def has_secrets(account: Obj) -> Verdict:
    """The ServiceAccount lists a secret."""
    return Met("it has secrets") if account.get("secrets") else Pending("it lists no secret")
