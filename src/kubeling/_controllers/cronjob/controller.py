"""CronJobs: a Job for each time on the schedule, and a short history of them."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from kubeling._apimachinery.api import Preconditions, Propagation
from kubeling._apimachinery.errors import AlreadyExistsError, ApiError, NotFoundError
from kubeling._apimachinery.objects import Obj, controller_of, dig, is_terminating, name_of, uid_of, without_empty
from kubeling._apimachinery.resources import CRON_JOBS, JOBS, Ref
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import format_time
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue
from kubeling._controllers.cronjob.schedule import Timetable, beyond_history, consult, job_for
from kubeling._controllers.job.utils import ending_of
from kubeling._controllers.util.controller_ref_manager import controlled_by
from kubeling._controllers.util.controllerutil import read_live, write_status
from kubeling._controllers.util.object_reference import reference_to
from kubeling._controllers.util.pod_control import is_namespace_terminating
from kubeling._helpers.cron import parse_schedule


async def _keep_schedule(cron_job: Obj, ctx: ReconcileContext) -> Requeue | None:
    jobs = list(controlled_by(cron_job, JOBS, ctx.informers))
    # Written before anything is deleted, or the time of a success could go with its Job.
    cron_job = await _take_stock(cron_job, jobs, ctx)
    for job in beyond_history(cron_job, jobs):
        await _delete(reference_to(job), cron_job, ctx)
    if is_terminating(cron_job) or cron_job["spec"].get("suspend") or not (timetable := _timetable(cron_job, ctx)):
        return None
    if timetable.missed_many:
        message = "too many missed start times. Set or decrease .spec.startingDeadlineSeconds or check clock skew"
        ctx.events.warning(cron_job, "TooManyMissedTimes", message)
    if timetable.due:
        await _run(cron_job, timetable.due, ctx)
    return Requeue(at=timetable.next) if timetable.next else None


def _active(cron_job: Obj) -> Sequence[Obj]:
    return dig(cron_job, "status", "active", default=())  # type: ignore[no-any-return]


async def _update(cron_job: Obj, ctx: ReconcileContext, **fields: object) -> Obj:
    return await write_status(cron_job, without_empty(**{**cron_job.get("status", {}), **fields}), ctx)


async def _take_stock(cron_job: Obj, jobs: Sequence[Obj], ctx: ReconcileContext) -> Obj:
    by_uid, active, news = {uid_of(job): job for job in jobs}, [], []
    for reference in _active(cron_job):
        name, uid = reference.get("name", ""), reference.get("uid", "")
        job = name and (by_uid.get(uid) or await read_live(Ref(JOBS, ctx.ref.namespace, name), ctx))
        if not job or uid_of(job) != uid:
            news.append(("MissingJob", f"Active job went missing: {name}"))
        elif ending := ending_of(job):
            news.append(("SawCompletedJob", f"Saw completed job: {name}, condition: {ending['type']}"))
        else:
            active.append(reference)
    successes = [dig(cron_job, "status", "lastSuccessfulTime"), *(dig(job, "status", "completionTime") for job in jobs)]
    written = await _update(cron_job, ctx, active=active, lastSuccessfulTime=max(filter(None, successes), default=None))
    for reason, message in news:
        ctx.events.normal(cron_job, reason, message)
    known = {each["uid"] for each in active}
    for job in jobs:
        if uid_of(job) not in known and not ending_of(job) and not is_terminating(job):
            message = f"Saw a job that the controller did not create or forgot: {name_of(job)}"
            ctx.events.warning(cron_job, "UnexpectedJob", message)
    return written


def _timetable(cron_job: Obj, ctx: ReconcileContext) -> Timetable | None:
    text = cron_job["spec"]["schedule"]
    try:
        schedule = parse_schedule(text, cron_job["spec"].get("timeZone"))
    except ValueError as error:
        # Another server may know a time zone that this machine does not.
        ctx.events.warning(cron_job, "UnparseableSchedule", f"unparseable schedule: {quote(text)} : {error}")
        return None
    return consult(cron_job, schedule, ctx.clock.now())


async def _run(cron_job: Obj, due: datetime, ctx: ReconcileContext) -> None:
    policy, wanted, active = cron_job["spec"]["concurrencyPolicy"], job_for(cron_job, due), _active(cron_job)
    if any(each["name"] == name_of(wanted) for each in active):
        return
    if active and policy == "Forbid":
        message = "Not starting job because prior execution is running and concurrency policy is Forbid"
        ctx.events.normal(cron_job, "JobAlreadyActive", message)
        return
    if policy == "Replace":
        for reference in active:
            await _delete(reference, cron_job, ctx)
        active = ()
    if job := await _create(wanted, cron_job, ctx):
        await _update(cron_job, ctx, active=[*active, reference_to(job)], lastScheduleTime=format_time(due))


async def _create(wanted: Obj, cron_job: Obj, ctx: ReconcileContext) -> Obj | None:
    try:
        job = await ctx.api.create(JOBS, wanted)
    except AlreadyExistsError:
        # It is this CronJob's own if the write of the status failed last time.
        job = await ctx.api.get(JOBS.ref(wanted))
        return job if dig(controller_of(job), "uid") == uid_of(cron_job) else None
    except ApiError as error:
        if is_namespace_terminating(error):
            return None
        ctx.events.warning(cron_job, "FailedCreate", f"Error creating job: {error}")
        raise
    ctx.events.normal(cron_job, "SuccessfulCreate", f"Created job {name_of(job)}")
    return job


async def _delete(reference: Obj, cron_job: Obj, ctx: ReconcileContext) -> None:
    ref = Ref(JOBS, ctx.ref.namespace, reference["name"])
    try:
        await ctx.api.delete(ref, Preconditions(reference["uid"]), propagation=Propagation.BACKGROUND)
    except NotFoundError:
        return
    except ApiError as error:
        ctx.events.warning(cron_job, "FailedDelete", f"Deleted job: {error}")
        raise
    ctx.events.normal(cron_job, "SuccessfulDelete", f"Deleted job {ref.name}")


CRONJOB_CONTROLLER = Controller("cronjob", CRON_JOBS, _keep_schedule, owns=(JOBS,))
