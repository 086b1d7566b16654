"""Which pods a running Job creates and deletes, and how long it waits after a failure (manageJob)."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from msgspec import Struct

from kubeling._apimachinery.names import MAX_GENERATED_NAME_PREFIX
from kubeling._apimachinery.objects import Obj, annotations_of, finalizers_of, labels_of, name_of, uid_of, with_metadata
from kubeling._apimachinery.times import parse_time
from kubeling._controllers.job import utils
from kubeling._controllers.job.status import JobProgress, match_failure_policy
from kubeling._controllers.util.pod_control import BURST_REPLICAS, pod_from
from kubeling._helpers.pods import is_finished, is_ready, node_of, phase_of
from kubeling._util.flowcontrol import Backoff

_INDEX_VARIABLE = "JOB_COMPLETION_INDEX"
_BACKOFF = Backoff(timedelta(seconds=10), timedelta(minutes=10))
# This many consecutive failures reach the longest delay.
_MOST_FAILURES = 7


class JobPodActions(Struct, frozen=True):
    """The pods that a Job creates and deletes in one reconcile."""

    start: Sequence[Obj] = ()
    stop: Sequence[Obj] = ()
    # When a pod that is held back after a failure may start.
    retry_at: datetime | None = None


def manage_pods(job: Obj, progress: JobProgress, retry_at: datetime | None, now: datetime) -> JobPodActions:
    spec, active = job["spec"], progress.active
    if spec.get("suspend"):
        return JobPodActions(stop=active[:BURST_REPLICAS])
    if "completions" in spec:
        wanted = max(0, min(spec["parallelism"], spec["completions"] - progress.succeeded))
    else:
        # The pods of a work queue finish by themselves once one of them has found it empty.
        wanted = len(active) if progress.succeeded else spec["parallelism"]
    if surplus := _pods_to_remove(job, active, wanted):
        return JobPodActions(stop=surplus[:BURST_REPLICAS])

    present = [pod for pod in progress.pods if not is_finished(pod)] if utils.waits_for_pods_to_end(job) else active
    missing = min(wanted - len(present), BURST_REPLICAS)
    if missing <= 0:
        return JobPodActions()
    if retry_at and retry_at > now and "backoffLimitPerIndex" not in spec:
        return JobPodActions(retry_at=retry_at)
    pod = pod_from(spec["template"], job)
    pod = with_metadata(pod, finalizers=list(dict.fromkeys([*finalizers_of(pod), utils.TRACKING_FINALIZER])))
    if not utils.is_indexed(job):
        return JobPodActions([pod] * missing)

    done = progress.completed_indexes | progress.failed_indexes
    taken = done.plus(utils.index_of(other) for other in present if utils.has_valid_index(other, job))
    start, waits = [], []
    for index in islice(taken.missing(spec["completions"]), missing):
        failed = progress.awaiting_retry.get(index)
        due = utils.finished_at(failed) + _BACKOFF.delay(utils.earlier_failures(failed) + 1) if failed else now
        if due > now:
            waits.append(due)
        else:
            start.append(_for_index(pod, job, index, failed))
    return JobPodActions(start, retry_at=min(waits, default=None))


def _pods_to_remove(job: Obj, active: Sequence[Obj], wanted: int) -> list[Obj]:
    """The pods whose index is invalid or has a better pod, and then those that have made the least progress."""
    if not utils.is_indexed(job):
        return sorted(active, key=_progress_rank, reverse=True)[wanted:][::-1] if len(active) > wanted else []
    best, rest = {}, []
    for pod in sorted(active, key=_progress_rank, reverse=True):
        if utils.has_valid_index(pod, job) and utils.index_of(pod) not in best:
            best[utils.index_of(pod)] = pod
        else:
            rest.append(pod)
    return rest + [best[index] for index in sorted(best)[: max(0, len(best) - wanted)]]


def _progress_rank(pod: Obj) -> tuple[Any, ...]:
    created = parse_time(pod["metadata"]["creationTimestamp"])
    return bool(node_of(pod)), phase_of(pod) == "Running", is_ready(pod), -created.timestamp()


def _for_index(pod: Obj, job: Obj, index: int, failed_pod: Obj | None) -> Obj:
    spec, suffix = {**pod["spec"], "hostname": f"{name_of(job)}-{index}"}, f"-{index}-"
    for field in ("initContainers", "containers"):
        if field in spec:
            spec[field] = [_with_index_variable(container) for container in spec[field]]
    counts = _failure_counts(failed_pod, job) if "backoffLimitPerIndex" in job["spec"] else {}
    return with_metadata(
        {**pod, "spec": spec},
        # The server would cut a longer prefix, and the name would lose its index.
        generateName=name_of(job)[: MAX_GENERATED_NAME_PREFIX - len(suffix)] + suffix,
        labels={**labels_of(pod), utils.INDEX: str(index)},
        annotations={**annotations_of(pod), utils.INDEX: str(index), **counts},
    )


def _with_index_variable(container: Obj) -> Obj:
    variables = container.get("env", ())
    if any(variable["name"] == _INDEX_VARIABLE for variable in variables):
        return container
    source = {"fieldRef": {"fieldPath": f"metadata.labels['{utils.INDEX}']"}}
    return {**container, "env": [*variables, {"name": _INDEX_VARIABLE, "valueFrom": source}]}


def _failure_counts(failed_pod: Obj | None, job: Obj) -> dict[str, str]:
    if not failed_pod:
        return {utils.FAILURES: "0"}
    counts = {key: utils.annotated_number(failed_pod, key) for key in (utils.FAILURES, utils.IGNORED_FAILURES)}
    counts[utils.IGNORED_FAILURES if match_failure_policy(failed_pod, job).action == "Ignore" else utils.FAILURES] += 1
    return {key: str(count) for key, count in counts.items() if count or key == utils.FAILURES}


class BackoffRecord(Struct, frozen=True):
    """A Job's failures since its last success (backoffRecord), remembered because failed pods may be deleted."""

    job_uid: str
    # Each pod's UID and its end, in order of time.
    failures: tuple[tuple[str, datetime], ...] = ()

    def after(self, succeeded: Sequence[Obj], failed: Sequence[Obj]) -> BackoffRecord:
        """The record with these finished pods added. A pod that is added twice counts once."""
        ends = {uid_of(pod): utils.finished_at(pod) for pod in failed}
        if succeeded:
            last_success = max(map(utils.finished_at, succeeded))
            ends = {uid: end for uid, end in ends.items() if end > last_success}
        else:
            ends.update(self.failures)
        return BackoffRecord(self.job_uid, tuple(sorted(ends.items(), key=lambda item: item[1])[-_MOST_FAILURES:]))

    @property
    def retry_at(self) -> datetime | None:
        return self.failures[-1][1] + _BACKOFF.delay(len(self.failures)) if self.failures else None
