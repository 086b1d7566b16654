"""Which pods an undecided Job starts, and which it stops."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from msgspec import Struct

from kubeling._apimachinery.names import MAX_GENERATED_NAME_PREFIX
from kubeling._apimachinery.objects import Obj, annotations_of, finalizers_of, labels_of, name_of, with_metadata
from kubeling._apimachinery.times import parse_time
from kubeling._controllers.job.backoff import retry_time
from kubeling._controllers.job.policies import ruling_on
from kubeling._controllers.job.progress import Progress
from kubeling._controllers.job.utils import (
    FAILURES,
    IGNORED_FAILURES,
    INDEX,
    TRACKING,
    annotated_number,
    belongs,
    earlier_failures,
    finished_at,
    index_of,
    is_indexed,
    waits_for_pods_to_end,
)
from kubeling._controllers.util.burst_limit import BURST
from kubeling._controllers.util.pod_control import pod_from
from kubeling._helpers.pods import is_finished, is_ready, node_of, phase_of

_INDEX_VARIABLE = "JOB_COMPLETION_INDEX"
# The server cuts a longer `generateName`, which would lose the index.


class PodActions(Struct, frozen=True):
    start: Sequence[Obj] = ()
    stop: Sequence[Obj] = ()
    # When a pod that is held back after a failure may start.
    retry_at: datetime | None = None


def staff(job: Obj, progress: Progress, retry_at: datetime | None, now: datetime) -> PodActions:
    spec, active = job["spec"], progress.active
    if spec.get("suspend"):
        return PodActions(stop=active[:BURST])
    if "completions" in spec:
        wanted = max(0, min(spec["parallelism"], spec["completions"] - progress.succeeded))
    else:
        # The pods of a work queue finish by themselves once one of them has found it empty.
        wanted = len(active) if progress.succeeded else spec["parallelism"]
    if surplus := _surplus(job, active, wanted):
        return PodActions(stop=surplus[:BURST])

    present = [pod for pod in progress.pods if not is_finished(pod)] if waits_for_pods_to_end(job) else active
    missing = min(wanted - len(present), BURST)
    if missing <= 0:
        return PodActions()
    if retry_at and retry_at > now and "backoffLimitPerIndex" not in spec:
        return PodActions(retry_at=retry_at)
    pod = pod_from(spec["template"], job)
    pod = with_metadata(pod, finalizers=list(dict.fromkeys([*finalizers_of(pod), TRACKING])))
    if not is_indexed(job):
        return PodActions([pod] * missing)

    done = progress.completed_indexes | progress.failed_indexes
    taken = done.plus(index_of(each) for each in present if belongs(each, job))
    start, waits = [], []
    for index in islice(taken.missing(spec["completions"]), missing):
        last_try = progress.awaiting_retry.get(index)
        if last_try and (due := retry_time(earlier_failures(last_try) + 1, finished_at(last_try))) > now:
            waits.append(due)
        else:
            start.append(_for_index(pod, job, index, last_try))
    return PodActions(start, retry_at=min(waits, default=None))


def _surplus(job: Obj, active: Sequence[Obj], wanted: int) -> list[Obj]:
    """Pods whose index is gone or has a better pod, and then those that have come least far."""
    if not is_indexed(job):
        return sorted(active, key=_advance, reverse=True)[wanted:] if len(active) > wanted else []
    best, rest = {}, []
    for pod in sorted(active, key=_advance, reverse=True):
        if belongs(pod, job) and index_of(pod) not in best:
            best[index_of(pod)] = pod
        else:
            rest.append(pod)
    return rest + [best[index] for index in sorted(best)[: max(0, len(best) - wanted)]]


def _advance(pod: Obj) -> tuple[Any, ...]:
    created = parse_time(pod["metadata"]["creationTimestamp"])
    return bool(node_of(pod)), phase_of(pod) == "Running", is_ready(pod), -created.timestamp()


def _for_index(pod: Obj, job: Obj, index: int, last_try: Obj | None) -> Obj:
    spec, suffix = {**pod["spec"], "hostname": f"{name_of(job)}-{index}"}, f"-{index}-"
    for field in ("initContainers", "containers"):
        if field in spec:
            spec[field] = [_knowing_its_index(each) for each in spec[field]]
    counts = _failure_counts(last_try, job) if "backoffLimitPerIndex" in job["spec"] else {}
    return with_metadata(
        {**pod, "spec": spec},
        generateName=name_of(job)[: MAX_GENERATED_NAME_PREFIX - len(suffix)] + suffix,
        labels={**labels_of(pod), INDEX: str(index)},
        annotations={**annotations_of(pod), INDEX: str(index), **counts},
    )


def _knowing_its_index(container: Obj) -> Obj:
    variables = container.get("env", ())
    if any(each["name"] == _INDEX_VARIABLE for each in variables):
        return container
    source = {"fieldRef": {"fieldPath": f"metadata.labels['{INDEX}']"}}
    return {**container, "env": [*variables, {"name": _INDEX_VARIABLE, "valueFrom": source}]}


def _failure_counts(last_try: Obj | None, job: Obj) -> dict[str, str]:
    if not last_try:
        return {FAILURES: "0"}
    counts = {key: annotated_number(last_try, key) for key in (FAILURES, IGNORED_FAILURES)}
    counts[IGNORED_FAILURES if ruling_on(last_try, job).action == "Ignore" else FAILURES] += 1
    return {key: str(count) for key, count in counts.items() if count or key == FAILURES}
