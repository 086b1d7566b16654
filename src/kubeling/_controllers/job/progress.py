"""How far a Job has come, and whether that decides its outcome.

A pod that ends is counted exactly once, in three steps: its UID enters `uncountedTerminatedPods`, it loses its
finalizer, and the UID gives way to a higher count.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, dig, uid_of
from kubeling._apimachinery.times import parse_time
from kubeling._controllers.job.indexes import Indexes
from kubeling._controllers.job.policies import met_success_rule, ruling_on
from kubeling._controllers.job.utils import (
    FAILURES,
    annotated_number,
    belongs,
    earlier_failures,
    finished_at,
    has_failed,
    has_succeeded,
    index_of,
    is_indexed,
    is_tracked,
    true_condition,
)
from kubeling._helpers.pods import is_active, phase_of

SUCCESS, FAILURE = "SuccessCriteriaMet", "FailureTarget"
# A deadline may be further off than a datetime reaches.
_LONGEST_SECONDS = 2**33


class JobOutcome(Struct, frozen=True):
    """The condition that a Job has while its last pods end."""

    type: str
    reason: str
    message: str


class Progress(Struct, frozen=True):
    # All but those that have ended and been counted.
    pods: Sequence[Obj]
    active: Sequence[Obj]
    # Pods that have ended, and that the status does not tell of yet.
    newly_succeeded: Sequence[Obj]
    newly_failed: Sequence[Obj]
    # These include the pods above.
    succeeded: int
    failed: int
    completed_indexes: Indexes
    failed_indexes: Indexes
    # With a limit per index: the pod that keeps its finalizer until a replacement takes over its count of failures.
    awaiting_retry: Mapping[int, Obj]


def uncounted(job: Obj, outcome: str) -> Sequence[str]:
    return dig(job, "status", "uncountedTerminatedPods", outcome, default=())  # type: ignore[no-any-return]


def measure(job: Obj, pods: Sequence[Obj]) -> Progress:
    spec, status = job["spec"], job.get("status", {})
    active = [pod for pod in pods if is_active(pod)]
    tracked = [pod for pod in pods if is_tracked(pod) and belongs(pod, job)]
    noted = {*uncounted(job, "succeeded"), *uncounted(job, "failed")}
    newly_succeeded = [pod for pod in tracked if has_succeeded(pod) and uid_of(pod) not in noted]
    newly_failed = [pod for pod in tracked if has_failed(pod, job) and uid_of(pod) not in noted]
    succeeded = status.get("succeeded", 0) + len(uncounted(job, "succeeded")) + len(newly_succeeded)
    failed = status.get("failed", 0) + len(uncounted(job, "failed"))
    failed += sum(ruling_on(pod, job).action != "Ignore" for pod in newly_failed)

    completed, lost, awaiting_retry = Indexes(), Indexes(), {}
    if is_indexed(job):
        lost = Indexes.parse(status.get("failedIndexes", ""), spec["completions"])
        completed = Indexes.parse(status.get("completedIndexes", ""), spec["completions"])
        completed = completed.plus(index for index in map(index_of, newly_succeeded) if index not in lost)
        succeeded = len(completed)
    if "backoffLimitPerIndex" in spec:
        failures = [pod for pod in tracked if has_failed(pod, job) and index_of(pod) not in completed]
        lost = lost.plus(index_of(pod) for pod in failures if _fails_its_index(pod, job))
        taken = lost.plus(index_of(pod) for pod in active if belongs(pod, job))
        failures.sort(key=lambda pod: (earlier_failures(pod), finished_at(pod)))
        awaiting_retry = {index_of(pod): pod for pod in failures if index_of(pod) not in taken}
    return Progress(pods, active, newly_succeeded, newly_failed, succeeded, failed, completed, lost, awaiting_retry)


def _fails_its_index(pod: Obj, job: Obj) -> bool:
    action = ruling_on(pod, job).action
    is_last_try: bool = annotated_number(pod, FAILURES) >= job["spec"]["backoffLimitPerIndex"]
    return action == "FailIndex" or (action != "Ignore" and is_last_try)


def deadline_of(job: Obj, now: datetime) -> datetime | None:
    """It counts from the Job's start, and afresh when the Job is resumed."""
    seconds, start = job["spec"].get("activeDeadlineSeconds"), dig(job, "status", "startTime")
    if seconds is None or job["spec"].get("suspend"):
        return None
    is_starting = not start or true_condition(job, "Suspended")
    return (now if is_starting else parse_time(start)) + timedelta(seconds=min(seconds, _LONGEST_SECONDS))


def judge(job: Obj, progress: Progress, now: datetime) -> JobOutcome | None:
    """A verdict stands once it is in the status. Until then a failure comes before a success."""
    if given := true_condition(job, SUCCESS, FAILURE):
        return JobOutcome(given["type"], given.get("reason", ""), given.get("message", ""))
    if failure := _failure(job, progress, now):
        return JobOutcome(FAILURE, *failure)
    if (rule := met_success_rule(job, progress.completed_indexes)) is not None:
        return JobOutcome(SUCCESS, "SuccessPolicy", f"Matched rules at index {rule}")
    if progress.succeeded >= job["spec"].get("completions", 1) and not progress.active:
        return JobOutcome(SUCCESS, "CompletionsReached", "Reached expected number of succeeded pods")
    return None


def _failure(job: Obj, progress: Progress, now: datetime) -> tuple[str, str] | None:
    spec, lost = job["spec"], len(progress.failed_indexes)
    for pod in progress.pods if "podFailurePolicy" in spec else ():
        if has_failed(pod, job) and (ruling := ruling_on(pod, job)).action == "FailJob":
            return "PodFailurePolicy", ruling.message
    if progress.failed > spec["backoffLimit"] or _has_restarted_too_often(job, progress.pods):
        return "BackoffLimitExceeded", "Job has reached the specified backoff limit"
    if (deadline := deadline_of(job, now)) and deadline <= now:
        return "DeadlineExceeded", "Job was active longer than specified deadline"
    if lost > spec.get("maxFailedIndexes", lost):
        return "MaxFailedIndexesExceeded", "Job has exceeded the specified maximal number of failed indexes"
    if lost and lost + progress.succeeded >= spec["completions"]:
        return "FailedIndexes", "Job has failed indexes"
    return None


def _has_restarted_too_often(job: Obj, pods: Sequence[Obj]) -> bool:
    if job["spec"]["template"]["spec"]["restartPolicy"] != "OnFailure":
        return False
    restarts = sum(
        status["restartCount"]
        for pod in pods
        if phase_of(pod) in ("Pending", "Running")
        for field in ("initContainerStatuses", "containerStatuses")
        for status in pod["status"].get(field, ())
    )
    return bool(restarts >= max(job["spec"]["backoffLimit"], 1))
