"""The TTL-after-finished controller: deletes a finished Job when its `ttlSecondsAfterFinished` is up."""

from __future__ import annotations

from datetime import timedelta

from kubeling._apimachinery.api import Propagation
from kubeling._apimachinery.objects import Obj, dig, is_terminating
from kubeling._apimachinery.resources import JOBS
from kubeling._apimachinery.times import parse_time
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue
from kubeling._controllers.job.utils import finished_condition
from kubeling._controllers.util.controllerutil import delete_unchanged


async def _expire_job(job: Obj, ctx: ReconcileContext) -> Requeue | None:
    ttl, finished = job["spec"].get("ttlSecondsAfterFinished"), dig(finished_condition(job), "lastTransitionTime")
    if ttl is None or finished is None or is_terminating(job):
        return None
    due = parse_time(finished) + timedelta(seconds=ttl)
    if ctx.clock.now() < due:
        return Requeue(at=due)
    await delete_unchanged(ctx.ref.resource, job, ctx, Propagation.FOREGROUND)
    return None


TTL_AFTER_FINISHED_CONTROLLER = Controller(
    "ttl-after-finished", JOBS, _expire_job, predicate=lambda event: "ttlSecondsAfterFinished" in event.latest["spec"]
)
