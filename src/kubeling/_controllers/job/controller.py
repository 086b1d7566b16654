"""The Job controller's reconciles: of a Job (syncJob), and of a tracked pod that no Job will count (syncOrphanPod)."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

from kubeling._apimachinery.api import PatchType
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, controller_of, finalizers_of, is_terminating, namespace_of, uid_of
from kubeling._apimachinery.resources import JOBS, PODS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers, never
from kubeling._controllers.job.manage_pods import BackoffRecord, JobPodActions, manage_pods
from kubeling._controllers.job.status import (
    JobOutcome,
    deadline_of,
    next_status,
    outcome_of,
    pods_to_untrack,
    progress_of,
)
from kubeling._controllers.job.utils import (
    TRACKING_FINALIZER,
    finished_condition,
    is_managed_elsewhere,
    is_tracked,
    true_condition,
)
from kubeling._controllers.util.controller_ref_manager import controlled_by
from kubeling._controllers.util.controllerutil import (
    coalesce_events,
    deferred_error,
    read_live,
    remove_finalizer,
    write_status,
)
from kubeling._controllers.util.owned_pods import OwnedPodsByOwner, by_name
from kubeling._controllers.util.pod_control import PodChanges, create_pod, delete_pod
from kubeling._helpers.pods import is_finished
from kubeling._util.concurrency import in_batches

_UNCOUNTED = "uncounted"


class _JobReconciler:
    """The Job controller, with its index of each Job's pods and its backoff records."""

    def __init__(self) -> None:
        self.owned_pods = OwnedPodsByOwner(JOBS, by_name)
        self._backoffs: dict[Ref, BackoffRecord] = {}

    async def sync(self, job: Obj, ctx: ReconcileContext) -> Requeue | None:
        if is_managed_elsewhere(job) or finished_condition(job):
            await self.forget(ctx)
            return None
        pods = self.owned_pods.of(job, _index_keys, ctx)
        if await pods.claim(job, ctx, finalizers=[TRACKING_FINALIZER]):
            return None
        progress, now = progress_of(job, list(pods.find(_UNCOUNTED).values())), ctx.clock.now()
        outcome = outcome_of(job, progress, now)
        backoff = self._backoffs.get(ctx.ref)
        backoff = backoff if backoff and backoff.job_uid == uid_of(job) else BackoffRecord(uid_of(job))
        backoff = self._backoffs[ctx.ref] = backoff.after(progress.newly_succeeded, progress.newly_failed)
        if outcome:
            actions = JobPodActions(stop=progress.active)
        else:
            actions = JobPodActions() if is_terminating(job) else manage_pods(job, progress, backoff.retry_at, now)

        started: list[Obj] = []
        await in_batches(lambda pod: _stop(pod, job, outcome, ctx), actions.stop)
        creates = in_batches(lambda pod: _start(pod, job, started, ctx), actions.start, slow_start=True)
        error = await deferred_error(creates)
        status = next_status(job, progress, outcome, PodChanges(started, actions.stop), ctx.clock.timestamp())
        written = await write_status(job, status, ctx)
        _record_events(job, written, ctx)
        await in_batches(lambda pod: _remove_tracking_finalizer(pod, ctx), pods_to_untrack(job, progress, outcome))
        await coalesce_events(len(progress.pods))
        due = [time for time in (actions.retry_at, deadline_of(written, now)) if time and not outcome]
        if error and not due:
            raise error
        return Requeue(at=min(due), failure=error) if due else None

    async def forget(self, ctx: ReconcileContext) -> None:
        self._backoffs.pop(ctx.ref, None)
        await self.owned_pods.forget(ctx)


def _index_keys(_job: Obj, pod: Obj, _is_available: bool) -> list[str]:
    """A pod that has finished and been counted is not read again, since the status holds its result."""
    return [_UNCOUNTED] if is_tracked(pod) or not is_finished(pod) else []


async def _start(pod: Obj, job: Obj, started: list[Obj], ctx: ReconcileContext) -> None:
    started.append(await create_pod(pod, job, ctx))


async def _stop(pod: Obj, job: Obj, outcome: JobOutcome | None, ctx: ReconcileContext) -> None:
    """A pod that is only surplus loses its finalizer first, so that it is not counted as a failure."""
    await delete_pod(pod if outcome else await _remove_tracking_finalizer(pod, ctx), job, ctx)


def _record_events(before: Obj, job: Obj, ctx: ReconcileContext) -> None:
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
    reconciler = _JobReconciler()
    watches = reconciler.owned_pods.watches
    return Controller("job", JOBS, reconciler.sync, reconcile_absent=reconciler.forget, watches=watches)


async def _remove_tracking_finalizer(pod: Obj, ctx: ReconcileContext) -> Obj:
    """The kubelet is writing to the same pod, so only its UID is a precondition."""
    if is_tracked(pod):
        with contextlib.suppress(NotFoundError):
            patch = {"metadata": {"uid": uid_of(pod), "$deleteFromPrimitiveList/finalizers": [TRACKING_FINALIZER]}}
            return await ctx.api.patch(PODS.ref(pod), patch, PatchType.STRATEGIC)
    return pod


def _will_count(job: Obj | None, uid: str) -> bool:
    return job is not None and uid_of(job) == uid and (is_managed_elsewhere(job) or not finished_condition(job))


def _seems_orphaned(pod: Obj, informers: Informers) -> bool:
    if not is_tracked(pod):
        return False
    if not (owner := controller_of(pod)):
        return True
    is_of_a_job = (owner["apiVersion"], owner["kind"]) == (JOBS.api_version, JOBS.kind)
    return is_of_a_job and not _will_count(informers[JOBS].get(namespace_of(pod), owner["name"]), owner["uid"])


async def _sync_orphan_pod(pod: Obj, ctx: ReconcileContext) -> None:
    if not _seems_orphaned(pod, ctx.informers):
        return
    # The cache may have the pod before it has the Job.
    owner = controller_of(pod)
    if owner and _will_count(await read_live(Ref(JOBS, namespace_of(pod), owner["name"]), ctx), owner["uid"]):
        return
    await remove_finalizer(PODS, pod, TRACKING_FINALIZER, ctx)


def _orphan_pods(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if event.resource == PODS:
        pods: Collection[Obj] = [event.new] if event.new else []
    else:
        pods = [] if _will_count(event.new, uid_of(event.latest)) else controlled_by(event.latest, PODS, informers)
    return (PODS.ref(pod) for pod in pods if _seems_orphaned(pod, informers))


ORPHAN_POD_CONTROLLER = Controller(
    "job",
    PODS,
    _sync_orphan_pod,
    predicate=never,
    watches=(Watch(PODS, _orphan_pods, lambda event: finalizers_of(event.latest)), Watch(JOBS, _orphan_pods)),
)
