"""Jobs: the writes that carry out what the other modules here decide."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, is_terminating, uid_of
from kubeling._apimachinery.resources import JOBS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue
from kubeling._controllers.job.backoff import BackoffRecord
from kubeling._controllers.job.manage_pods import PodActions, staff
from kubeling._controllers.job.progress import JobOutcome, deadline_of, judge, measure
from kubeling._controllers.job.status import done_with, next_status
from kubeling._controllers.job.tracking_finalizer import untrack
from kubeling._controllers.job.utils import TRACKING, ending_of, is_managed_elsewhere, is_tracked, true_condition
from kubeling._controllers.util.burst_limit import let_changes_gather, refusal_of
from kubeling._controllers.util.controllerutil import write_status
from kubeling._controllers.util.owned_pods import OwnedPodsByOwner, by_name
from kubeling._controllers.util.pod_control import create_pod, delete_pod
from kubeling._helpers.pods import is_finished
from kubeling._util.concurrency import in_batches

_UNSETTLED = "unsettled"


class _JobReconciler:
    def __init__(self) -> None:
        self.rosters = OwnedPodsByOwner(JOBS, by_name)
        self._streaks: dict[Ref, BackoffRecord] = {}

    async def run(self, job: Obj, ctx: ReconcileContext) -> Requeue | None:
        if is_managed_elsewhere(job) or ending_of(job):
            await self.forget(ctx)
            return None
        pods = self.rosters.of(job, _traits, ctx)
        if await pods.claim(job, ctx, finalizers=[TRACKING]):
            return None
        progress, now = measure(job, list(pods.having(_UNSETTLED).values())), ctx.clock.now()
        verdict = judge(job, progress, now)
        streak = self._streaks.get(ctx.ref)
        streak = streak if streak and streak.job_uid == uid_of(job) else BackoffRecord(uid_of(job))
        streak = self._streaks[ctx.ref] = streak.after(progress.newly_succeeded, progress.newly_failed)
        if verdict:
            plan = PodActions(stop=progress.active)
        else:
            plan = PodActions() if is_terminating(job) else staff(job, progress, streak.retry_at, now)

        started: list[Obj] = []
        await in_batches(lambda pod: _stop(pod, job, verdict, ctx), plan.stop)
        refusal = await refusal_of(in_batches(lambda pod: _start(pod, job, started, ctx), plan.start, slow_start=True))
        status = next_status(job, progress, verdict, PodActions(started, plan.stop), ctx.clock.timestamp())
        written = await write_status(job, status, ctx)
        _announce(job, written, ctx)
        await in_batches(lambda pod: untrack(pod, ctx), done_with(job, progress, verdict))
        await let_changes_gather(len(progress.pods))
        due = [each for each in (plan.retry_at, deadline_of(written, now)) if each and not verdict]
        if refusal and not due:
            raise refusal
        return Requeue(at=min(due), failure=refusal) if due else None

    async def forget(self, ctx: ReconcileContext) -> None:
        self._streaks.pop(ctx.ref, None)
        await self.rosters.forget(ctx)


def _traits(_job: Obj, pod: Obj, _is_available: bool) -> list[str]:
    """Once a pod has ended and been counted, the status tells all that matters of it."""
    return [_UNSETTLED] if is_tracked(pod) or not is_finished(pod) else []


async def _start(pod: Obj, job: Obj, started: list[Obj], ctx: ReconcileContext) -> None:
    started.append(await create_pod(pod, job, ctx))


async def _stop(pod: Obj, job: Obj, verdict: JobOutcome | None, ctx: ReconcileContext) -> None:
    """A pod that is merely not needed loses its finalizer first, so that it is not counted as a failure."""
    await delete_pod(pod if verdict else await untrack(pod, ctx), job, ctx)


def _announce(before: Obj, job: Obj, ctx: ReconcileContext) -> None:
    was_suspended, is_suspended = true_condition(before, "Suspended"), true_condition(job, "Suspended")
    if is_suspended and not was_suspended:
        ctx.events.normal(job, "Suspended", "Job suspended")
    elif was_suspended and not is_suspended:
        ctx.events.normal(job, "Resumed", "Job resumed")
    if failed := true_condition(job, "Failed"):
        ctx.events.warning(job, failed["reason"], failed["message"])
    elif true_condition(job, "Complete"):
        ctx.events.normal(job, "Completed", "Job completed")


def job_controller() -> Controller:
    keeper = _JobReconciler()
    return Controller("job", JOBS, keeper.run, reconcile_absent=keeper.forget, watches=keeper.rosters.watches)
