"""The kubelet's pod controller, and the list of all that runs for simulated nodes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, finalizers_of, is_terminating, uid_of
from kubeling._apimachinery.resources import NODES, PODS, SERVICES, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.load_balancer import load_balancer
from kubeling._controllers.util.replacement_pacer import ReplacementPacer
from kubeling._cri.runtime import ContainerRuntime
from kubeling._helpers.node_annotations import has_live_kubelet
from kubeling._helpers.pods import by_node, is_finished, node_of
from kubeling._kubelet.attached_volumes import ATTACHMENT_WATCHES
from kubeling._kubelet.device_claims import RESERVATION_WATCH
from kubeling._kubelet.node_lease import NODE_LEASE_CONTROLLER
from kubeling._kubelet.node_registration import NodeRegistrar
from kubeling._kubelet.node_status import node_status_controller
from kubeling._kubelet.pod_admission import PodAdmitter, PodAllocation
from kubeling._kubelet.pod_dependencies import DEPENDENCY_RESOURCES, by_dependency
from kubeling._kubelet.pod_events import PodEvent, PodEventRecorder
from kubeling._kubelet.pod_status import rejected_status
from kubeling._kubelet.pod_worker import PodWorker, PodWorkerState
from kubeling._util.clock import Clock


def node_controllers(registrar: NodeRegistrar, runtime: ContainerRuntime, clock: Clock) -> list[Controller]:
    return [
        Kubelet(runtime, clock).controller(),
        node_status_controller(registrar.configuration),
        NODE_LEASE_CONTROLLER,
        load_balancer(),
    ]


class Kubelet:
    """Admits pods, keeps their containers as their specs ask, reports their status, and lets deleted pods go."""

    def __init__(
        self,
        runtime: ContainerRuntime,
        clock: Clock,
        *,
        serves: Callable[[Obj | None], bool] = has_live_kubelet,
        is_rehearsal: bool = False,
    ) -> None:
        """`serves` says whether a node is this kubelet's.

        In a rehearsal it admits every pod, since the node's own settings are unknown, and records only first warnings.
        """
        self._runtime, self._serves = runtime, serves
        self._admitter = None if is_rehearsal else PodAdmitter()
        self._events = PodEventRecorder(clock, only_first_warnings=is_rehearsal)
        self._rejections = ReplacementPacer()
        # By the pod's UID. Most pods never need one.
        self._worker_states: dict[str, PodWorkerState] = {}
        # The UIDs of deleted pods whose sandboxes are yet to be removed.
        self._deleted: dict[Ref, list[str]] = {}

    def controller(self) -> Controller:
        return Controller(
            "kubelet",
            PODS,
            self._sync_pod,
            predicate=lambda event: node_of(event.latest),
            reconcile_absent=self._remove_deleted,
            watches=(
                Watch(PODS, self._release, lambda event: event.is_delete or is_finished(event.latest)),
                Watch(NODES, self._pods_of_changed_node),
                *(Watch(resource, self._dependent_pods, skip_if_empty=PODS) for resource in DEPENDENCY_RESOURCES),
                *ATTACHMENT_WATCHES,
                RESERVATION_WATCH,
            ),
            reads=(SERVICES,),
            loops=self._rejections.loops,
            source=self._runtime.subscribe,
            field_manager="kubelet",
            component="kubelet",
        )

    async def _sync_pod(self, pod: Obj, ctx: ReconcileContext) -> Requeue | None:
        if self._deleted:
            await self._remove_deleted(ctx)
        node = ctx.informers[NODES].get("", node_of(pod))
        with contextlib.suppress(NotFoundError):
            if not is_finished(pod):
                if not node or not self._serves(node):
                    self._events.forget(uid_of(pod))
                    self._rejections.forget(uid_of(pod))
                    return None
                pod, requeue = await self._sync_containers(pod, node, ctx)
                if not is_finished(pod):
                    return requeue
            self._forget(uid_of(pod))
            await self._runtime.stop_pod_sandbox(uid_of(pod))
            # A pod with no grace period and no finalizer is gone already, unless its delete was cut short.
            awaits_kubelet = pod["metadata"].get("deletionGracePeriodSeconds") or not finalizers_of(pod)
            if is_terminating(pod) and awaits_kubelet and self._serves(node):
                await ctx.api.delete(ctx.ref, Preconditions.same_object(pod), grace_seconds=0)
        return None

    async def _sync_containers(self, pod: Obj, node: Obj, ctx: ReconcileContext) -> tuple[Obj, Requeue | None]:
        if self._admitter and (refusal := self._admitter.admit(pod, node)):
            if self._rejections.holds_back(pod, f"{refusal.reason}: {refusal.message}", ctx):
                return pod, self._rejections.requeue(pod, ctx)
            self._events.record(pod, [PodEvent(*refusal, is_warning=True)], ctx)
            status, requeue_at = rejected_status(pod, refusal, ctx.clock.timestamp()), None
        else:
            self._rejections.forget(uid_of(pod))
            memory = self._worker_states.get(uid_of(pod)) or PodWorkerState()
            worker = PodWorker(self._runtime, pod, self._allocate(pod, node, ctx), memory, ctx)
            status, requeue_at = await worker.sync(node)
            if memory:
                self._worker_states[uid_of(pod)] = memory
            else:
                self._worker_states.pop(uid_of(pod), None)
            self._events.record(pod, worker.events, ctx)
        # Each write wakes this controller again, which takes the pod one step further.
        if status != pod["status"]:
            pod = await ctx.api.update(PODS, {**pod, "status": status}, subresource="status")
        return pod, Requeue(at=requeue_at) if requeue_at else None

    def _allocate(self, pod: Obj, node: Obj, ctx: ReconcileContext) -> PodAllocation:
        if not self._admitter:
            return PodAllocation(pod["spec"])
        allocation, may_fit = self._admitter.allocate(pod, node)
        for ref in may_fit:
            ctx.enqueue(ref)
        return allocation

    async def _remove_deleted(self, ctx: ReconcileContext) -> None:
        for uid in self._deleted.pop(ctx.ref, ()):
            self._forget(uid)
            await self._runtime.remove_pod_sandbox(uid)

    def _forget(self, uid: str) -> None:
        self._worker_states.pop(uid, None)
        self._events.forget(uid)
        self._rejections.forget(uid)

    def _release(self, event: InformerEvent, _informers: Informers) -> Sequence[Ref]:
        if event.is_delete and node_of(event.latest):
            self._deleted.setdefault(event.ref, []).append(uid_of(event.latest))
        if not self._admitter:
            return ()
        return [*self._admitter.release(event.latest), *self._rejections.first_on(node_of(event.latest))]

    def _pods_of_changed_node(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        if self._serves(event.new) and not self._serves(event.old):
            yield from map(PODS.ref, informers[PODS].find(by_node, event.ref.name))
        elif self._admitter:
            yield from self._admitter.pending_resizes(event.ref.name)
            yield from self._rejections.first_on(event.ref.name)

    def _dependent_pods(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        self._runtime.source_changed(event.ref)
        return map(PODS.ref, informers[PODS].find(by_dependency, event.ref))
