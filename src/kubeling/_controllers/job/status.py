"""A Job's next status, in the steps that the API server's validation allows."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.objects import Obj, dig, is_terminating, uid_of, without_empty
from kubeling._controllers.job.manage_pods import JobPodActions
from kubeling._controllers.job.progress import (
    FAILURE,
    SUCCESS,
    JobOutcome,
    JobProgress,
    match_failure_policy,
    uncounted,
)
from kubeling._controllers.job.utils import (
    has_failed,
    has_succeeded,
    has_valid_index,
    is_indexed,
    is_tracked,
    true_condition,
)
from kubeling._controllers.util.pod_control import BURST_REPLICAS
from kubeling._helpers.pods import is_finished, is_ready, phase_of


def pods_to_untrack(job: Obj, progress: JobProgress, outcome: JobOutcome | None) -> list[Obj]:
    """The pods that lose their tracking finalizer once the status lists them."""
    tracked = [pod for pod in progress.pods if is_tracked(pod)]
    if not outcome and not is_terminating(job):
        kept = set(map(uid_of, progress.awaiting_retry.values()))
        tracked = [pod for pod in tracked if (has_succeeded(pod) or has_failed(pod, job)) and uid_of(pod) not in kept]
    return tracked[:BURST_REPLICAS]


def next_status(job: Obj, progress: JobProgress, outcome: JobOutcome | None, done: JobPodActions, now: str) -> Obj:
    """`done` holds the pods that were started and stopped since the progress was measured."""
    stopped = set(map(uid_of, done.stop))
    running = [pod for pod in progress.active if uid_of(pod) not in stopped]
    terminating = len(stopped) + sum(is_terminating(pod) and not is_finished(pod) for pod in progress.pods)
    counts = _counts(job, progress, outcome)
    has_pods = running or terminating or counts["uncountedTerminatedPods"] or any(map(is_tracked, progress.pods))
    conditions, start = conditions_of(job), dig(job, "status", "startTime")
    is_suspended, was_suspended = bool(job["spec"].get("suspend")), bool(true_condition(job, "Suspended"))

    def add(type_: str, reason: str, message: str, status: str = "True") -> Sequence[Obj]:
        condition = {"type": type_, "status": status, "lastProbeTime": now, "reason": reason, "message": message}
        return with_condition(conditions, condition, now)

    if outcome:
        if not true_condition(job, outcome.type):
            conditions = add(outcome.type, outcome.reason, outcome.message)
        if not has_pods:
            conditions = add("Complete" if outcome.type == SUCCESS else "Failed", outcome.reason, outcome.message)
    elif is_suspended != was_suspended and not is_terminating(job):
        if is_suspended:
            conditions = add("Suspended", "JobSuspended", "Job suspended")
        else:
            conditions, start = add("Suspended", "JobResumed", "Job resumed", "False"), now
    present = without_empty(
        conditions=conditions,
        startTime=start or (not is_suspended and now),
        completionTime=outcome and outcome.type == SUCCESS and not has_pods and now,
        active=len(running) + len(done.start),
    )
    return {**present, **counts, "terminating": terminating, "ready": sum(map(is_ready, running))}


def _counts(job: Obj, progress: JobProgress, outcome: JobOutcome | None) -> Obj:
    tracked = {uid_of(pod) for pod in progress.pods if is_tracked(pod)}
    counts, uids = {}, {}
    for counter in ("succeeded", "failed"):
        uids[counter] = [uid for uid in uncounted(job, counter) if uid in tracked]
        counts[counter] = dig(job, "status", counter, default=0) + len(uncounted(job, counter)) - len(uids[counter])
    known = {*uids["succeeded"], *uids["failed"]}
    for pod in pods_to_untrack(job, progress, outcome):
        if uid_of(pod) not in known and (counter := _counter_of(pod, job, outcome)):
            uids[counter].append(uid_of(pod))
    if is_indexed(job):
        counts.update(succeeded=progress.succeeded, completedIndexes=str(progress.completed_indexes))
    failed_indexes = {"failedIndexes": str(progress.failed_indexes)} if "backoffLimitPerIndex" in job["spec"] else {}
    return {**without_empty(**counts), **failed_indexes, "uncountedTerminatedPods": without_empty(**uids)}


def _counter_of(pod: Obj, job: Obj, outcome: JobOutcome | None) -> str:
    """The count that a pod adds to, if any. An Indexed Job's successes are counted by its list of indexes."""
    if has_succeeded(pod):
        return "" if is_indexed(job) else "succeeded"
    # A pod that is stopped because the Job failed counts as failed.
    failed = (outcome.type == FAILURE or phase_of(pod) == "Failed") if outcome else has_failed(pod, job)
    is_counted = failed and has_valid_index(pod, job) and match_failure_policy(pod, job).action != "Ignore"
    return "failed" if is_counted else ""
