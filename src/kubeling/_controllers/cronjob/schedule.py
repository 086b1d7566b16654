"""Which run of a CronJob is due, the Job for it, and which old Jobs its history has no room for."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, dig, is_terminating, name_of, namespace_of, without_empty
from kubeling._apimachinery.times import parse_time
from kubeling._controllers.job.utils import true_condition
from kubeling._controllers.util.controller_ref_manager import controller_reference
from kubeling._helpers.cron import Schedule, load_zone

_SCHEDULED_AT = "batch.kubernetes.io/cronjob-scheduled-timestamp"
_MANY_RUNS = 100
_HISTORY_LIMITS = {"Complete": "successfulJobsHistoryLimit", "Failed": "failedJobsHistoryLimit"}


class Timetable(Struct, frozen=True):
    # Of the runs that were missed only the last is made up for.
    due: datetime | None
    next: datetime | None
    missed_many: bool = False


def consult(cron_job: Obj, schedule: Schedule, now: datetime) -> Timetable:
    last = parse_time(dig(cron_job, "status", "lastScheduleTime") or cron_job["metadata"]["creationTimestamp"])
    since, deadline = last, cron_job["spec"].get("startingDeadlineSeconds")
    if deadline is not None and deadline < (now - last).total_seconds():
        since = now - timedelta(seconds=deadline)
    due = schedule.latest_between(since, now)
    upcoming = schedule.next_after(schedule.latest_between(last, now) or last)
    # As in Kubernetes, the number of missed runs is estimated from the first two.
    first = schedule.next_after(since) if due else None
    second = schedule.next_after(first) if first else None
    return Timetable(due, upcoming, bool(first and second and now - first >= _MANY_RUNS * (second - first)))


def job_for(cron_job: Obj, due: datetime) -> Obj:
    """Its name follows from the time, so no run is made twice."""
    template, zone = cron_job["spec"]["jobTemplate"], load_zone(cron_job["spec"].get("timeZone", "UTC"))
    scheduled_at = due.astimezone(zone).isoformat(timespec="seconds").replace("+00:00", "Z")
    metadata = without_empty(
        name=f"{name_of(cron_job)}-{int(due.timestamp()) // 60}",
        namespace=namespace_of(cron_job),
        labels=dig(template, "metadata", "labels"),
        annotations={**dig(template, "metadata", "annotations", default={}), _SCHEDULED_AT: scheduled_at},
        ownerReferences=[controller_reference(cron_job)],
    )
    return {"kind": "Job", "apiVersion": "batch/v1", "metadata": metadata, "spec": template["spec"]}


def beyond_history(cron_job: Obj, jobs: Sequence[Obj]) -> list[Obj]:
    surplus = []
    for outcome, limit in _HISTORY_LIMITS.items():
        ended = sorted((job for job in jobs if true_condition(job, outcome)), key=_start)
        surplus += ended[: max(0, len(ended) - cron_job["spec"][limit])]
    return [job for job in surplus if not is_terminating(job)]


def _start(job: Obj) -> tuple[bool, str, str]:
    start = dig(job, "status", "startTime", default="")
    return not start, start, name_of(job)
