"""The kubelet's pod controller, and the list of all that runs for simulated nodes."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, finalizers_of, is_terminating, uid_of
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import NODES, PODS, SERVICES, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.load_balancer import load_balancer
from kubeling._cri.runtime import ContainerRuntime
from kubeling._helpers.node_affinity import selects_node
from kubeling._helpers.node_annotations import has_live_kubelet
from kubeling._helpers.pod_resources import node_allocatable, pod_requested
from kubeling._helpers.pods import by_node, is_finished, node_of
from kubeling._kubelet.node_lease import NODE_LEASE_CONTROLLER
from kubeling._kubelet.node_registration import NodeRegistrar
from kubeling._kubelet.node_status import node_status_controller
from kubeling._kubelet.pod_dependencies import DEPENDENCY_RESOURCES, by_dependency
from kubeling._kubelet.pod_status import rejected_status
from kubeling._kubelet.pod_worker import PodEvent, PodWorker, PodWorkerState
from kubeling._util.clock import Clock
from kubeling._util.flowcontrol import TokenBucket

# A real kubelet drops events beyond a rate too. Without that, they would be most of a large cluster's writes.
_EVENT_BURST, _EVENT_INTERVAL = 1500, timedelta(seconds=0.1)


def node_controllers(registrar: NodeRegistrar, runtime: ContainerRuntime, clock: Clock) -> list[Controller]:
    return [
        Kubelet(runtime, clock).controller(),
        node_status_controller(registrar.addresses, registrar.joining),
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
        checks_fit: bool = True,
        event_burst: int = _EVENT_BURST,
    ) -> None:
        """`serves` says whether a node is this kubelet's. `event_burst` limits normal events, and not warnings."""
        self._runtime, self._serves, self._checks_fit = runtime, serves, checks_fit
        self._admitter, self._event_limit = _PodAdmitter(), TokenBucket(event_burst, _EVENT_INTERVAL, clock.now())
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
                Watch(NODES, self._pods_of_revived_node),
                *(Watch(resource, self._dependent_pods, skip_if_empty=PODS) for resource in DEPENDENCY_RESOURCES),
            ),
            reads=(SERVICES,),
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
                    return None
                pod, requeue = await self._sync_containers(pod, node, ctx)
                if not is_finished(pod):
                    return requeue
            await self._runtime.stop_pod_sandbox(uid_of(pod))
            # A pod with no grace period and no finalizer is gone already, unless its delete was cut short.
            awaits_kubelet = pod["metadata"].get("deletionGracePeriodSeconds") or not finalizers_of(pod)
            if is_terminating(pod) and awaits_kubelet and self._serves(node):
                await ctx.api.delete(ctx.ref, Preconditions.same_object(pod), grace_seconds=0)
        return None

    async def _sync_containers(self, pod: Obj, node: Obj, ctx: ReconcileContext) -> tuple[Obj, Requeue | None]:
        if self._checks_fit and (rejection := self._admitter.admit(pod, node)):
            self._record(pod, [PodEvent(*rejection, is_warning=True)], ctx)
            status, requeue_at = rejected_status(pod, *rejection, ctx.clock.timestamp()), None
        else:
            memory = self._worker_states.get(uid_of(pod)) or PodWorkerState()
            worker = PodWorker(self._runtime, pod, memory, ctx)
            status, requeue_at = await worker.sync(node)
            if memory.backoff_resets or memory.stopping:
                self._worker_states[uid_of(pod)] = memory
            if worker.events:
                self._record(pod, worker.events, ctx)
        # Each write wakes this controller again, which takes the pod one step further.
        if status != pod["status"]:
            pod = await ctx.api.update(PODS, {**pod, "status": status}, subresource="status")
        return pod, Requeue(at=requeue_at) if requeue_at else None

    def _record(self, pod: Obj, events: Sequence[PodEvent], ctx: ReconcileContext) -> None:
        is_allowed = self._event_limit.try_take(ctx.clock.now(), sum(not event.is_warning for event in events))
        for reason, message, field_path, is_warning in events:
            if is_warning or is_allowed:
                record = ctx.events.warning if is_warning else ctx.events.normal
                record(pod, reason, message, field_path=field_path, host=node_of(pod))

    async def _remove_deleted(self, ctx: ReconcileContext) -> None:
        for uid in self._deleted.pop(ctx.ref, ()):
            self._worker_states.pop(uid, None)
            await self._runtime.remove_pod_sandbox(uid)

    def _release(self, event: InformerEvent, _informers: Informers) -> Sequence[Ref]:
        self._admitter.release(event.latest)
        if event.is_delete and node_of(event.latest):
            self._deleted.setdefault(event.ref, []).append(uid_of(event.latest))
        return ()

    def _pods_of_revived_node(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        if self._serves(event.new) and not self._serves(event.old):
            yield from map(PODS.ref, informers[PODS].find(by_node, event.ref.name))

    def _dependent_pods(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        self._runtime.source_changed(event.ref)
        return map(PODS.ref, informers[PODS].find(by_dependency, event.ref))


class _PodAdmitter:
    """The requests of the pods that each node has admitted (the kubelet's predicateAdmitHandler).

    The check catches the pods that name their node, and so pass no scheduler.
    """

    def __init__(self) -> None:
        self._admitted: dict[str, dict[str, int]] = {}
        self._used: dict[str, Counter[str]] = {}

    def admit(self, pod: Obj, node: Obj) -> tuple[str, str] | None:
        """Counts the pod in, or returns the reason and the message of its rejection."""
        if uid_of(pod) in self._admitted:
            return None
        requested, used = pod_requested(pod["spec"]), self._used.setdefault(node_of(pod), Counter())
        if not condition_is_true(pod, "PodScheduled") and (rejection := _rejection(pod, node, requested, used)):
            return rejection
        self._admitted[uid_of(pod)] = requested
        used.update(requested)
        return None

    def release(self, pod: Obj) -> None:
        if requested := self._admitted.pop(uid_of(pod), None):
            self._used[node_of(pod)].subtract(requested)
            if not self._used[node_of(pod)]["pods"]:
                del self._used[node_of(pod)]


def _rejection(pod: Obj, node: Obj, requested: dict[str, int], used: Counter[str]) -> tuple[str, str] | None:
    allocatable = node_allocatable(node)
    for name, wanted in requested.items():
        if used[name] + wanted > allocatable.get(name, 0):
            figures = (Quantity(nanos) for nanos in (wanted, used[name], allocatable.get(name, 0)))
            asked, in_use, capacity = (figure.millis if name == "cpu" else figure.value for figure in figures)
            shown = f"requested: {asked}, used: {in_use}, capacity: {capacity}"
            return f"OutOf{name}", f"Node didn't have enough resource: {name}, {shown}"
    if not selects_node(pod["spec"], node):
        return "NodeAffinity", "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"
    return None
