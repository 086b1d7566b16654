"""The CronJob controller: creates a Job for each time on the schedule, and keeps a short history of Jobs."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from kubeling._apimachinery.api import Preconditions, Propagation
from kubeling._apimachinery.errors import AlreadyExistsError, ApiError, ConflictError, NotFoundError
from kubeling._apimachinery.objects import Obj, dig, is_terminating, name_of, uid_of, without_empty
from kubeling._apimachinery.resources import CRON_JOBS, JOBS, Ref
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import format_time, parse_time
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue
from kubeling._controllers.job.utils import finished_condition, true_condition
from kubeling._controllers.util.controller_ref_manager import child_metadata, controlled_by, is_controlled_by
from kubeling._controllers.util.controllerutil import (
    is_namespace_terminating,
    object_reference,
    read_live,
    write_status,
)
from kubeling._helpers.cron import Schedule, load_zone, parse_schedule

_SCHEDULED_AT = "batch.kubernetes.io/cronjob-scheduled-timestamp"
_MANY_RUNS = 100
_HISTORY_LIMITS = {"Complete": "successfulJobsHistoryLimit", "Failed": "failedJobsHistoryLimit"}


async def _sync_cron_job(cron_job: Obj, ctx: ReconcileContext) -> Requeue | None:
    jobs = list(controlled_by(cron_job, JOBS, ctx.informers))
    # The status is written before any Job is deleted, or the time of a success could be lost with its Job.
    cron_job = await _sync_active_jobs(cron_job, jobs, ctx)
    for job in _jobs_beyond_history(cron_job, jobs):
        await _delete_job(job, cron_job, ctx)
    if is_terminating(cron_job) or cron_job["spec"].get("suspend"):
        return None
    text = cron_job["spec"]["schedule"]
    try:
        schedule = parse_schedule(text, cron_job["spec"].get("timeZone"))
    except ValueError as error:
        # Another server may know a time zone that this machine does not.
        ctx.events.warning(cron_job, "UnparseableSchedule", f"unparseable schedule: {quote(text)} : {error}")
        return None
    return await _follow_schedule(cron_job, schedule, ctx)


async def _follow_schedule(cron_job: Obj, schedule: Schedule, ctx: ReconcileContext) -> Requeue | None:
    """Starts only the latest of the runs that are due, and waits for the next (mostRecentScheduleTime)."""
    last = parse_time(dig(cron_job, "status", "lastScheduleTime") or cron_job["metadata"]["creationTimestamp"])
    since, now, deadline = last, ctx.clock.now(), cron_job["spec"].get("startingDeadlineSeconds")
    if deadline is not None and deadline < (now - last).total_seconds():
        since = now - timedelta(seconds=deadline)
    if due := schedule.latest_between(since, now):
        # As in Kubernetes, the number of missed runs is estimated from the first two.
        first = schedule.next_after(since)
        if first and (second := schedule.next_after(first)) and now - first >= _MANY_RUNS * (second - first):
            message = "too many missed start times. Set or decrease .spec.startingDeadlineSeconds or check clock skew"
            ctx.events.warning(cron_job, "TooManyMissedTimes", message)
        await _start_job(cron_job, due, ctx)
    upcoming = schedule.next_after(schedule.latest_between(last, now) or last)
    return Requeue(at=upcoming) if upcoming else None


def _active(cron_job: Obj) -> Sequence[Obj]:
    return dig(cron_job, "status", "active", default=())  # type: ignore[no-any-return]


async def _update_status(cron_job: Obj, ctx: ReconcileContext, **fields: object) -> Obj:
    return await write_status(cron_job, without_empty(**{**cron_job.get("status", {}), **fields}), ctx)


async def _sync_active_jobs(cron_job: Obj, jobs: Sequence[Obj], ctx: ReconcileContext) -> Obj:
    by_uid, active, events = {uid_of(job): job for job in jobs}, [], []
    for reference in _active(cron_job):
        name, uid = reference.get("name", ""), reference.get("uid", "")
        job = name and (by_uid.get(uid) or await read_live(Ref(JOBS, ctx.ref.namespace, name), ctx))
        if not job or uid_of(job) != uid:
            events.append(("MissingJob", f"Active job went missing: {name}"))
        elif finished := finished_condition(job):
            events.append(("SawCompletedJob", f"Saw completed job: {name}, condition: {finished['type']}"))
        else:
            active.append(reference)
    successes = [dig(cron_job, "status", "lastSuccessfulTime"), *(dig(job, "status", "completionTime") for job in jobs)]
    last_success = max(filter(None, successes), default=None)
    written = await _update_status(cron_job, ctx, active=active, lastSuccessfulTime=last_success)
    for reason, message in events:
        ctx.events.normal(cron_job, reason, message)
    known = {reference["uid"] for reference in active}
    for job in jobs:
        if uid_of(job) not in known and not finished_condition(job) and not is_terminating(job):
            message = f"Saw a job that the controller did not create or forgot: {name_of(job)}"
            ctx.events.warning(cron_job, "UnexpectedJob", message)
    return written


async def _start_job(cron_job: Obj, due: datetime, ctx: ReconcileContext) -> None:
    policy, wanted, active = cron_job["spec"]["concurrencyPolicy"], _job_for(cron_job, due), _active(cron_job)
    if any(reference["name"] == name_of(wanted) for reference in active):
        return
    if active and policy == "Forbid":
        message = "Not starting job because prior execution is running and concurrency policy is Forbid"
        ctx.events.normal(cron_job, "JobAlreadyActive", message)
        return
    if policy == "Replace":
        for reference in active:
            running = await read_live(Ref(JOBS, ctx.ref.namespace, reference["name"]), ctx)
            if running and uid_of(running) == reference["uid"] and is_controlled_by(running, cron_job):
                await _delete_job(running, cron_job, ctx)
        active = ()
    if job := await _create_job(wanted, cron_job, ctx):
        await _update_status(cron_job, ctx, active=[*active, object_reference(job)], lastScheduleTime=format_time(due))


async def _create_job(wanted: Obj, cron_job: Obj, ctx: ReconcileContext) -> Obj | None:
    try:
        job = await ctx.api.create(JOBS, wanted)
    except AlreadyExistsError:
        # The Job is this CronJob's own if the last reconcile failed to write the status.
        job = await ctx.api.get(JOBS.ref(wanted))
        return job if is_controlled_by(job, cron_job) else None
    except ApiError as error:
        if is_namespace_terminating(error):
            return None
        ctx.events.warning(cron_job, "FailedCreate", f"Error creating job: {error}")
        raise
    ctx.events.normal(cron_job, "SuccessfulCreate", f"Created job {name_of(job)}")
    return job


async def _delete_job(job: Obj, cron_job: Obj, ctx: ReconcileContext) -> None:
    """Only as it was read, since it may have been orphaned."""
    try:
        await ctx.api.delete(JOBS.ref(job), Preconditions.unchanged(job), propagation=Propagation.BACKGROUND)
    except NotFoundError:
        return
    except ConflictError:
        raise
    except ApiError as error:
        ctx.events.warning(cron_job, "FailedDelete", f"Deleted job: {error}")
        raise
    ctx.events.normal(cron_job, "SuccessfulDelete", f"Deleted job {name_of(job)}")


def _job_for(cron_job: Obj, due: datetime) -> Obj:
    """The Job's name is derived from the scheduled time, so no run is created twice."""
    template, zone = cron_job["spec"]["jobTemplate"], load_zone(cron_job["spec"].get("timeZone", "UTC"))
    scheduled_at = due.astimezone(zone).isoformat(timespec="seconds").replace("+00:00", "Z")
    name = f"{name_of(cron_job)}-{int(due.timestamp()) // 60}"
    annotations = {**dig(template, "metadata", "annotations", default={}), _SCHEDULED_AT: scheduled_at}
    metadata = child_metadata(cron_job, template, name=name, annotations=annotations)
    return JOBS.typed(metadata=metadata, spec=template["spec"])


def _jobs_beyond_history(cron_job: Obj, jobs: Sequence[Obj]) -> list[Obj]:
    surplus = []
    for condition_type, limit in _HISTORY_LIMITS.items():
        ended = sorted((job for job in jobs if true_condition(job, condition_type)), key=_by_start_time)
        surplus += ended[: max(0, len(ended) - cron_job["spec"][limit])]
    return [job for job in surplus if not is_terminating(job)]


def _by_start_time(job: Obj) -> tuple[bool, str, str]:
    start = dig(job, "status", "startTime", default="")
    return not start, start, name_of(job)


CRONJOB_CONTROLLER = Controller("cronjob", CRON_JOBS, _sync_cron_job, owns=(JOBS,))
