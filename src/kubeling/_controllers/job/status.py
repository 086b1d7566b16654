"""A Job's next status, in the steps that the API server's validation allows."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.objects import Obj, dig, is_terminating, uid_of, without_empty
from kubeling._controllers.job.manage_pods import PodActions
from kubeling._controllers.job.policies import ruling_on
from kubeling._controllers.job.progress import FAILURE, SUCCESS, JobOutcome, Progress, uncounted
from kubeling._controllers.job.utils import belongs, has_failed, has_succeeded, is_indexed, is_tracked, true_condition
from kubeling._controllers.util.burst_limit import BURST
from kubeling._helpers.pods import is_finished, is_ready, phase_of


def done_with(job: Obj, progress: Progress, verdict: JobOutcome | None) -> list[Obj]:
    """The pods that lose their finalizer, once the status has noted them."""
    tracked = [pod for pod in progress.pods if is_tracked(pod)]
    if not verdict and not is_terminating(job):
        kept = set(map(uid_of, progress.awaiting_retry.values()))
        tracked = [pod for pod in tracked if (has_succeeded(pod) or has_failed(pod, job)) and uid_of(pod) not in kept]
    return tracked[:BURST]


def next_status(job: Obj, progress: Progress, verdict: JobOutcome | None, done: PodActions, now: str) -> Obj:
    """`done` holds the pods that were started and stopped since the progress was measured."""
    stopped = set(map(uid_of, done.stop))
    running = [pod for pod in progress.active if uid_of(pod) not in stopped]
    terminating = len(stopped) + sum(is_terminating(pod) and not is_finished(pod) for pod in progress.pods)
    counts = _counts(job, progress, verdict)
    is_quiet = not (running or terminating or counts["uncountedTerminatedPods"] or any(map(is_tracked, progress.pods)))
    conditions, start = conditions_of(job), dig(job, "status", "startTime")
    is_suspended, was_suspended = bool(job["spec"].get("suspend")), bool(true_condition(job, "Suspended"))

    def add(type_: str, reason: str, message: str, status: str = "True") -> Sequence[Obj]:
        condition = {"type": type_, "status": status, "lastProbeTime": now, "reason": reason, "message": message}
        return with_condition(conditions, condition, now)

    if verdict:
        if not true_condition(job, verdict.type):
            conditions = add(verdict.type, verdict.reason, verdict.message)
        if is_quiet:
            conditions = add("Complete" if verdict.type == SUCCESS else "Failed", verdict.reason, verdict.message)
    elif is_suspended != was_suspended and not is_terminating(job):
        if is_suspended:
            conditions = add("Suspended", "JobSuspended", "Job suspended")
        else:
            conditions, start = add("Suspended", "JobResumed", "Job resumed", "False"), now
    present = without_empty(
        conditions=conditions,
        startTime=start or (not is_suspended and now),
        completionTime=verdict and verdict.type == SUCCESS and is_quiet and now,
        active=len(running) + len(done.start),
    )
    return {**present, **counts, "terminating": terminating, "ready": sum(map(is_ready, running))}


def _counts(job: Obj, progress: Progress, verdict: JobOutcome | None) -> Obj:
    tracked = {uid_of(pod) for pod in progress.pods if is_tracked(pod)}
    counts, noted = {}, {}
    for outcome in ("succeeded", "failed"):
        noted[outcome] = [uid for uid in uncounted(job, outcome) if uid in tracked]
        counts[outcome] = dig(job, "status", outcome, default=0) + len(uncounted(job, outcome)) - len(noted[outcome])
    known = {*noted["succeeded"], *noted["failed"]}
    for pod in done_with(job, progress, verdict):
        if uid_of(pod) not in known and (outcome := _outcome(pod, job, verdict)):
            noted[outcome].append(uid_of(pod))
    if is_indexed(job):
        counts.update(succeeded=progress.succeeded, completedIndexes=str(progress.completed_indexes))
    lost = {"failedIndexes": str(progress.failed_indexes)} if "backoffLimitPerIndex" in job["spec"] else {}
    return {**without_empty(**counts), **lost, "uncountedTerminatedPods": without_empty(**noted)}


def _outcome(pod: Obj, job: Obj, verdict: JobOutcome | None) -> str:
    """The count that a pod adds to, if any. An Indexed Job's successes are counted by its list of indexes."""
    if has_succeeded(pod):
        return "" if is_indexed(job) else "succeeded"
    # A pod that the verdict cuts short shares its Job's fate.
    failed = (verdict.type == FAILURE or phase_of(pod) == "Failed") if verdict else has_failed(pod, job)
    return "failed" if failed and belongs(pod, job) and ruling_on(pod, job).action != "Ignore" else ""
