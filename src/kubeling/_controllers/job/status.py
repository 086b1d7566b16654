"""A Job's counts of pods, the outcome that they and its policies give it, and its next status.

A pod that ends is counted exactly once, in three steps: its UID enters `uncountedTerminatedPods`, it loses its
finalizer, and the UID gives way to a higher count. The API server's validation allows only these steps.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Self

from msgspec import Struct

from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.objects import Obj, dig, is_terminating, name_of, namespace_of, uid_of, without_empty
from kubeling._apimachinery.times import parse_time
from kubeling._controllers.job import utils
from kubeling._controllers.util.pod_control import BURST_REPLICAS, PodChanges
from kubeling._helpers.pods import container_statuses, is_active, is_finished, is_ready, phase_of

_SPAN = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")
_SUCCESS, _FAILURE = "SuccessCriteriaMet", "FailureTarget"
# A deadline may be further off than a datetime reaches.
_LONGEST_SECONDS = 2**33


class Indexes(Struct, frozen=True):
    """A set of completion indexes, as in `0,2-5` (orderedIntervals). It keeps ranges, since one may hold billions."""

    spans: tuple[range, ...] = ()

    @classmethod
    def parse(cls, text: str, limit: int) -> Self:
        """Leaves out what is malformed, and every index from `limit` on."""
        matches = filter(None, map(_SPAN.fullmatch, text.split(",")))
        return cls._merged(range(int(match[1]), min(int(match[2] or match[1]) + 1, limit)) for match in matches)

    @classmethod
    def _merged(cls, spans: Iterable[range]) -> Self:
        merged: list[range] = []
        for span in sorted(filter(None, spans), key=lambda span: span.start):
            if merged and span.start <= merged[-1].stop:
                merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
            else:
                merged.append(span)
        return cls(tuple(merged))

    def plus(self, indexes: Iterable[int]) -> Self:
        return self._merged([*self.spans, *(range(index, index + 1) for index in indexes)])

    def missing(self, limit: int) -> Iterator[int]:
        start = 0
        for span in self.spans:
            yield from range(start, span.start)
            start = span.stop
        yield from range(start, limit)

    def __or__(self, other: Indexes) -> Self:
        return self._merged([*self.spans, *other.spans])

    def __contains__(self, index: int) -> bool:
        position = bisect.bisect_right(self.spans, index, key=lambda span: span.start)
        return position > 0 and index in self.spans[position - 1]

    def __len__(self) -> int:
        return sum(map(len, self.spans))

    def __str__(self) -> str:
        parts = (f"{span.start}-{span[-1]}" if len(span) > 2 else ",".join(map(str, span)) for span in self.spans)
        return ",".join(parts)


class JobOutcome(Struct, frozen=True):
    """The SuccessCriteriaMet or FailureTarget condition, which a Job has while its last pods end."""

    type: str
    reason: str
    message: str


class JobProgress(Struct, frozen=True):
    """A Job's pods and its counts, from its status and from the pods that the status does not count yet."""

    # Every pod except those that have finished and been counted.
    pods: Sequence[Obj]
    active: Sequence[Obj]
    # The finished pods that are not in the status yet.
    newly_succeeded: Sequence[Obj]
    newly_failed: Sequence[Obj]
    # These totals include the pods above.
    succeeded: int
    failed: int
    completed_indexes: Indexes
    failed_indexes: Indexes
    # With a limit per index: the pod that keeps its finalizer until a replacement takes over its count of failures.
    awaiting_retry: Mapping[int, Obj]


def _uncounted(job: Obj, counter: str) -> Sequence[str]:
    return dig(job, "status", "uncountedTerminatedPods", counter, default=())  # type: ignore[no-any-return]


def progress_of(job: Obj, pods: Sequence[Obj]) -> JobProgress:
    spec, status = job["spec"], job.get("status", {})
    active = [pod for pod in pods if is_active(pod)]
    tracked = [pod for pod in pods if utils.is_tracked(pod) and utils.has_valid_index(pod, job)]
    listed = {*_uncounted(job, "succeeded"), *_uncounted(job, "failed")}
    newly_succeeded = [pod for pod in tracked if utils.has_succeeded(pod) and uid_of(pod) not in listed]
    newly_failed = [pod for pod in tracked if utils.has_failed(pod, job) and uid_of(pod) not in listed]
    succeeded = status.get("succeeded", 0) + len(_uncounted(job, "succeeded")) + len(newly_succeeded)
    failed = status.get("failed", 0) + len(_uncounted(job, "failed"))
    failed += sum(match_failure_policy(pod, job).action != "Ignore" for pod in newly_failed)

    completed, given_up, awaiting_retry = Indexes(), Indexes(), {}
    if utils.is_indexed(job):
        given_up = Indexes.parse(status.get("failedIndexes", ""), spec["completions"])
        completed = Indexes.parse(status.get("completedIndexes", ""), spec["completions"])
        completed = completed.plus(index for index in map(utils.index_of, newly_succeeded) if index not in given_up)
        succeeded = len(completed)
    if "backoffLimitPerIndex" in spec:
        failures = [pod for pod in tracked if utils.has_failed(pod, job) and utils.index_of(pod) not in completed]
        given_up = given_up.plus(utils.index_of(pod) for pod in failures if _fails_its_index(pod, job))
        taken = given_up.plus(utils.index_of(pod) for pod in active if utils.has_valid_index(pod, job))
        failures.sort(key=lambda pod: (utils.earlier_failures(pod), utils.finished_at(pod)))
        awaiting_retry = {utils.index_of(pod): pod for pod in failures if utils.index_of(pod) not in taken}
    return JobProgress(
        pods, active, newly_succeeded, newly_failed, succeeded, failed, completed, given_up, awaiting_retry
    )


def _fails_its_index(pod: Obj, job: Obj) -> bool:
    action = match_failure_policy(pod, job).action
    is_last_try: bool = utils.annotated_number(pod, utils.FAILURES) >= job["spec"]["backoffLimitPerIndex"]
    return action == "FailIndex" or (action != "Ignore" and is_last_try)


def deadline_of(job: Obj, now: datetime) -> datetime | None:
    """The active deadline counts from the Job's start, and starts again when the Job is resumed."""
    seconds, start = job["spec"].get("activeDeadlineSeconds"), dig(job, "status", "startTime")
    if seconds is None or job["spec"].get("suspend"):
        return None
    is_starting = not start or utils.true_condition(job, "Suspended")
    return (now if is_starting else parse_time(start)) + timedelta(seconds=min(seconds, _LONGEST_SECONDS))


def outcome_of(job: Obj, progress: JobProgress, now: datetime) -> JobOutcome | None:
    """An outcome is final once it is in the status. Until then, a failure takes precedence over a success."""
    if given := utils.true_condition(job, _SUCCESS, _FAILURE):
        return JobOutcome(given["type"], given.get("reason", ""), given.get("message", ""))
    if failure := _failure(job, progress, now):
        return JobOutcome(_FAILURE, *failure)
    if (rule := _met_success_rule(job, progress.completed_indexes)) is not None:
        return JobOutcome(_SUCCESS, "SuccessPolicy", f"Matched rules at index {rule}")
    if progress.succeeded >= job["spec"].get("completions", 1) and not progress.active:
        return JobOutcome(_SUCCESS, "CompletionsReached", "Reached expected number of succeeded pods")
    return None


def _failure(job: Obj, progress: JobProgress, now: datetime) -> tuple[str, str] | None:
    spec, failed_count = job["spec"], len(progress.failed_indexes)
    for pod in progress.pods if "podFailurePolicy" in spec else ():
        if utils.has_failed(pod, job) and (match := match_failure_policy(pod, job)).action == "FailJob":
            return "PodFailurePolicy", match.message
    if progress.failed > spec["backoffLimit"] or _has_restarted_too_often(job, progress.pods):
        return "BackoffLimitExceeded", "Job has reached the specified backoff limit"
    if (deadline := deadline_of(job, now)) and deadline <= now:
        return "DeadlineExceeded", "Job was active longer than specified deadline"
    if failed_count > spec.get("maxFailedIndexes", failed_count):
        return "MaxFailedIndexesExceeded", "Job has exceeded the specified maximal number of failed indexes"
    if failed_count and failed_count + progress.succeeded >= spec["completions"]:
        return "FailedIndexes", "Job has failed indexes"
    return None


def _has_restarted_too_often(job: Obj, pods: Sequence[Obj]) -> bool:
    if job["spec"]["template"]["spec"]["restartPolicy"] != "OnFailure":
        return False
    running = (pod for pod in pods if phase_of(pod) in ("Pending", "Running"))
    restarts = sum(status["restartCount"] for pod in running for status in container_statuses(pod))
    return bool(restarts >= max(job["spec"]["backoffLimit"], 1))


class FailurePolicyMatch(Struct, frozen=True):
    """The action of the pod failure policy's rule that matched a pod, and a message that says why."""

    action: str
    message: str = ""


def match_failure_policy(pod: Obj, job: Obj) -> FailurePolicyMatch:
    """The first rule that matches a failed pod. If none does, the failure is counted."""
    for number, rule in enumerate(dig(job, "spec", "podFailurePolicy", "rules", default=())):
        if codes := rule.get("onExitCodes"):
            cause = _exit_code_match(pod, codes)
        else:
            cause = _condition_match(pod, rule.get("onPodConditions") or [])
        if cause:
            return FailurePolicyMatch(rule["action"], f"{cause} matching {rule['action']} rule at index {number}")
    return FailurePolicyMatch("Count")


def _exit_code_match(pod: Obj, wanted: Obj) -> str:
    for field in ("containerStatuses", "initContainerStatuses"):
        for status in dig(pod, "status", field, default=()):
            name, code = status["name"], dig(status, "state", "terminated", "exitCode")
            is_listed = code in wanted["values"]
            if code and wanted.get("containerName", name) == name and is_listed == (wanted["operator"] == "In"):
                return f"Container {name} for pod {namespace_of(pod)}/{name_of(pod)} failed with exit code {code}"
    return ""


def _condition_match(pod: Obj, patterns: list[Obj]) -> str:
    wanted = {(pattern["type"], pattern["status"]) for pattern in patterns}
    for condition in conditions_of(pod):
        if (condition["type"], condition["status"]) in wanted:
            return f"Pod {namespace_of(pod)}/{name_of(pod)} has condition {condition['type']}"
    return ""


def _met_success_rule(job: Obj, completed: Indexes) -> int | None:
    """The position of the first rule that these indexes satisfy."""
    for number, rule in enumerate(dig(job, "spec", "successPolicy", "rules", default=())):
        have, needed = len(completed), rule.get("succeededCount")
        if "succeededIndexes" in rule:
            listed = Indexes.parse(rule["succeededIndexes"], job["spec"]["completions"])
            have, needed = len(completed) + len(listed) - len(completed | listed), needed or len(listed)
        if needed and have >= needed:
            return number
    return None


def pods_to_untrack(job: Obj, progress: JobProgress, outcome: JobOutcome | None) -> list[Obj]:
    """The pods that lose their tracking finalizer once the status lists them."""
    tracked = [pod for pod in progress.pods if utils.is_tracked(pod)]
    if not outcome and not is_terminating(job):
        kept = set(map(uid_of, progress.awaiting_retry.values()))
        ended = (pod for pod in tracked if utils.has_succeeded(pod) or utils.has_failed(pod, job))
        tracked = [pod for pod in ended if uid_of(pod) not in kept]
    return tracked[:BURST_REPLICAS]


def next_status(job: Obj, progress: JobProgress, outcome: JobOutcome | None, done: PodChanges[Obj], now: str) -> Obj:
    """`done` holds the pods that were created and deleted since the progress was measured."""
    stopped = set(map(uid_of, done.delete))
    running = [pod for pod in progress.active if uid_of(pod) not in stopped]
    terminating = len(stopped) + sum(is_terminating(pod) and not is_finished(pod) for pod in progress.pods)
    counts = _counts(job, progress, outcome)
    has_pods = running or terminating or counts["uncountedTerminatedPods"] or any(map(utils.is_tracked, progress.pods))
    conditions, start = conditions_of(job), dig(job, "status", "startTime")
    is_suspended, was_suspended = bool(job["spec"].get("suspend")), bool(utils.true_condition(job, "Suspended"))

    def add(type_: str, reason: str, message: str, status: str = "True") -> Sequence[Obj]:
        condition = {"type": type_, "status": status, "lastProbeTime": now, "reason": reason, "message": message}
        return with_condition(conditions, condition, now)

    if outcome:
        if not utils.true_condition(job, outcome.type):
            conditions = add(outcome.type, outcome.reason, outcome.message)
        if not has_pods:
            conditions = add("Complete" if outcome.type == _SUCCESS else "Failed", outcome.reason, outcome.message)
    elif is_suspended != was_suspended and not is_terminating(job):
        if is_suspended:
            conditions = add("Suspended", "JobSuspended", "Job suspended")
        else:
            conditions, start = add("Suspended", "JobResumed", "Job resumed", "False"), now
    present = without_empty(
        conditions=conditions,
        startTime=start or (not is_suspended and now),
        completionTime=outcome and outcome.type == _SUCCESS and not has_pods and now,
        active=len(running) + len(done.create),
    )
    return {**present, **counts, "terminating": terminating, "ready": sum(map(is_ready, running))}


def _counts(job: Obj, progress: JobProgress, outcome: JobOutcome | None) -> Obj:
    tracked = {uid_of(pod) for pod in progress.pods if utils.is_tracked(pod)}
    counts, uids = {}, {}
    for counter in ("succeeded", "failed"):
        uids[counter] = [uid for uid in _uncounted(job, counter) if uid in tracked]
        counts[counter] = dig(job, "status", counter, default=0) + len(_uncounted(job, counter)) - len(uids[counter])
    known = {*uids["succeeded"], *uids["failed"]}
    for pod in pods_to_untrack(job, progress, outcome):
        if uid_of(pod) not in known and (counter := _counter_of(pod, job, outcome)):
            uids[counter].append(uid_of(pod))
    if utils.is_indexed(job):
        counts.update(succeeded=progress.succeeded, completedIndexes=str(progress.completed_indexes))
    failed_indexes = {"failedIndexes": str(progress.failed_indexes)} if "backoffLimitPerIndex" in job["spec"] else {}
    return {**without_empty(**counts), **failed_indexes, "uncountedTerminatedPods": without_empty(**uids)}


def _counter_of(pod: Obj, job: Obj, outcome: JobOutcome | None) -> str:
    """The count that a pod adds to, if any. An Indexed Job's successes are counted by its list of indexes."""
    if utils.has_succeeded(pod):
        return "" if utils.is_indexed(job) else "succeeded"
    # A pod that is stopped because the Job failed counts as failed.
    failed = (outcome.type == _FAILURE or phase_of(pod) == "Failed") if outcome else utils.has_failed(pod, job)
    is_counted = failed and utils.has_valid_index(pod, job) and match_failure_policy(pod, job).action != "Ignore"
    return "failed" if is_counted else ""
