"""Facts that are read from one Job, or from one of its pods."""

from __future__ import annotations

from datetime import datetime, timedelta

from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.objects import Obj, annotations_of, dig, finalizers_of, is_terminating
from kubeling._apimachinery.times import parse_time
from kubeling._helpers.pods import container_statuses, is_sidecar, phase_of

# A pod keeps this finalizer until its Job has counted it.
TRACKING_FINALIZER = "batch.kubernetes.io/job-tracking"
INDEX = "batch.kubernetes.io/job-completion-index"
FAILURES = "batch.kubernetes.io/job-index-failure-count"
IGNORED_FAILURES = "batch.kubernetes.io/job-index-ignored-failure-count"
_THIS_CONTROLLER = "kubernetes.io/job-controller"


def true_condition(job: Obj, *types: str) -> Obj | None:
    return next((entry for entry in conditions_of(job) if entry["type"] in types and entry["status"] == "True"), None)


def finished_condition(job: Obj) -> Obj | None:
    """The Complete or Failed condition, if the Job has one."""
    return true_condition(job, "Complete", "Failed")


def is_managed_elsewhere(job: Obj) -> bool:
    return bool(job["spec"].get("managedBy", _THIS_CONTROLLER) != _THIS_CONTROLLER)


def is_indexed(job: Obj) -> bool:
    return bool(job["spec"].get("completionMode") == "Indexed")


def waits_for_pods_to_end(job: Obj) -> bool:
    """If this is false, a pod counts as failed and is replaced as soon as it is deleted."""
    return job["spec"].get("podReplacementPolicy") == "Failed" or "podFailurePolicy" in job["spec"]


def is_tracked(pod: Obj) -> bool:
    return TRACKING_FINALIZER in finalizers_of(pod)


def has_succeeded(pod: Obj) -> bool:
    return phase_of(pod) == "Succeeded"


def has_failed(pod: Obj, job: Obj) -> bool:
    is_given_up = is_terminating(pod) and not has_succeeded(pod) and not waits_for_pods_to_end(job)
    return phase_of(pod) == "Failed" or is_given_up


def annotated_number(pod: Obj, key: str, default: int = 0) -> int:
    text = annotations_of(pod).get(key, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= 10 else default


def index_of(pod: Obj) -> int:
    """The pod's completion index, or -1 if it has none."""
    return annotated_number(pod, INDEX, -1)


def has_valid_index(pod: Obj, job: Obj) -> bool:
    """An Indexed Job that shrinks ignores the pods of the indexes that it no longer has."""
    return not is_indexed(job) or 0 <= index_of(pod) < job["spec"]["completions"]


def earlier_failures(pod: Obj) -> int:
    """How often this pod's index failed before it, counted or not."""
    return annotated_number(pod, FAILURES) + annotated_number(pod, IGNORED_FAILURES)


def finished_at(pod: Obj) -> datetime:
    """When the pod's last container ended, or else the nearest time that the pod records (getFinishedTime)."""
    plain_inits = {init["name"] for init in pod["spec"].get("initContainers", ()) if not is_sidecar(init)}
    statuses = [status for status in container_statuses(pod) if status["name"] not in plain_inits]
    ends = [dig(status, "state", "terminated", "finishedAt") for status in statuses]
    if ends and all(ends):
        return max(map(parse_time, ends))
    ready, metadata = find_condition(conditions_of(pod), "Ready"), pod["metadata"]
    if ready and ready["status"] == "False" and ready.get("lastTransitionTime"):
        return parse_time(ready["lastTransitionTime"])
    if is_terminating(pod):
        grace = timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0))
        return parse_time(metadata["deletionTimestamp"]) - grace
    return parse_time(metadata["creationTimestamp"])
