"""Which run of a CronJob is due, the Job for that run, and which old Jobs exceed the history limits."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, dig, is_terminating, name_of
from kubeling._apimachinery.resources import JOBS
from kubeling._apimachinery.times import parse_time
from kubeling._controllers.job.utils import true_condition
from kubeling._controllers.util.controller_ref_manager import child_metadata
from kubeling._helpers.cron import Schedule, load_zone

_SCHEDULED_AT = "batch.kubernetes.io/cronjob-scheduled-timestamp"
_MANY_RUNS = 100
_HISTORY_LIMITS = {"Complete": "successfulJobsHistoryLimit", "Failed": "failedJobsHistoryLimit"}


class ScheduleTimes(Struct, frozen=True):
    """The run that is due and the next one (mostRecentScheduleTime and nextScheduleTime)."""

    # Only the latest of the missed runs is started.
    due: datetime | None
    next: datetime | None
    missed_many: bool = False


def schedule_times(cron_job: Obj, schedule: Schedule, now: datetime) -> ScheduleTimes:
    last = parse_time(dig(cron_job, "status", "lastScheduleTime") or cron_job["metadata"]["creationTimestamp"])
    since, deadline = last, cron_job["spec"].get("startingDeadlineSeconds")
    if deadline is not None and deadline < (now - last).total_seconds():
        since = now - timedelta(seconds=deadline)
    due = schedule.latest_between(since, now)
    upcoming = schedule.next_after(schedule.latest_between(last, now) or last)
    # As in Kubernetes, the number of missed runs is estimated from the first two.
    first = schedule.next_after(since) if due else None
    second = schedule.next_after(first) if first else None
    return ScheduleTimes(due, upcoming, bool(first and second and now - first >= _MANY_RUNS * (second - first)))


def job_for(cron_job: Obj, due: datetime) -> Obj:
    """The Job's name is derived from the scheduled time, so no run is created twice."""
    template, zone = cron_job["spec"]["jobTemplate"], load_zone(cron_job["spec"].get("timeZone", "UTC"))
    scheduled_at = due.astimezone(zone).isoformat(timespec="seconds").replace("+00:00", "Z")
    name = f"{name_of(cron_job)}-{int(due.timestamp()) // 60}"
    annotations = {**dig(template, "metadata", "annotations", default={}), _SCHEDULED_AT: scheduled_at}
    metadata = child_metadata(cron_job, template, name=name, annotations=annotations)
    return JOBS.typed(metadata=metadata, spec=template["spec"])


def jobs_beyond_history(cron_job: Obj, jobs: Sequence[Obj]) -> list[Obj]:
    surplus = []
    for condition_type, limit in _HISTORY_LIMITS.items():
        ended = sorted((job for job in jobs if true_condition(job, condition_type)), key=_by_start_time)
        surplus += ended[: max(0, len(ended) - cron_job["spec"][limit])]
    return [job for job in surplus if not is_terminating(job)]


def _by_start_time(job: Obj) -> tuple[bool, str, str]:
    start = dig(job, "status", "startTime", default="")
    return not start, start, name_of(job)
