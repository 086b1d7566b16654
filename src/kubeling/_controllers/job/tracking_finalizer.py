"""Removes the finalizer that keeps a pod until it is counted, also from pods that no Job will count (syncOrphanPod)."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

from kubeling._apimachinery.api import PatchType
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, controller_of, finalizers_of, namespace_of, uid_of
from kubeling._apimachinery.resources import JOBS, PODS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.event import InformerEvent, never
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.job.utils import TRACKING_FINALIZER, finished_condition, is_managed_elsewhere, is_tracked
from kubeling._controllers.util.controller_ref_manager import controlled_by
from kubeling._controllers.util.controllerutil import read_live, remove_finalizer


async def remove_tracking_finalizer(pod: Obj, ctx: ReconcileContext) -> Obj:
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
