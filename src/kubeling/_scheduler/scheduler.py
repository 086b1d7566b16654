"""The scheduler's loop: updates the cache from events, binds pods, and retries those that were unschedulable."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial

from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, dig, edited, is_terminating, labels_of, name_of, uid_of
from kubeling._apimachinery.resources import (
    DEVICE_CLASSES,
    DISRUPTION_BUDGETS,
    NAMESPACES,
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    PODS,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
    Ref,
)
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import write_status
from kubeling._controllers.util.indexers import by_label
from kubeling._controllers.util.persistent_volumes import VOLUME_AND_CLASS_WATCHES, users_by_name
from kubeling._controllers.util.pod_control import delete_as_disrupted, status_with_condition
from kubeling._controllers.util.volume_matching import is_free, labels_to_reach
from kubeling._helpers.pods import by_node, is_active, is_finished, node_of
from kubeling._helpers.resource_claims import MAX_CONSUMERS, allocation_of, by_resource_claim, consumers_of
from kubeling._helpers.storage_class import storage_class_of
from kubeling._scheduler import queueing_hints as hints
from kubeling._scheduler.cache import NodeInfo, SchedulerCache
from kubeling._scheduler.devices.inventory import DeviceInventory, held_devices, slices_with
from kubeling._scheduler.devices.pod_claims import PodResourceClaims, usable_claims
from kubeling._scheduler.filter import CycleState
from kubeling._scheduler.pod_info import PodInfo
from kubeling._scheduler.queue import UnschedulableQueue
from kubeling._scheduler.queueing_hints import ClusterEvent
from kubeling._scheduler.schedule_one import SchedulingCycle, Unschedulable
from kubeling._scheduler.volume_binding import PodVolumeClaims

_NAME = "default-scheduler"
# After a node has changed, every waiting pod is tried once more, so that its message is true. Beyond this many pods
# times nodes that waits a while, or each node that joins would cost a write for every pod.
_MOST_RECHECKED_AT_ONCE, _RECHECK_DELAY = 100, timedelta(seconds=30)
_RECHECK_KEY = Ref(PODS, "", "")


class Scheduler:
    """The scheduler's state and its event handlers (scheduler.Scheduler)."""

    def __init__(self) -> None:
        self._cache = SchedulerCache()
        self._cycle = SchedulingCycle()
        self._queue = UnschedulableQueue(self._cache)
        self._inventory = DeviceInventory()
        self._assumed_volumes: set[str] = set()
        self._recheck_at: datetime | None = None

    def controller(self) -> Controller:
        watches = (
            Watch(PODS, self._pod_changed, _is_assigned_or_ended),
            Watch(NODES, self._node_changed),
            Watch(NAMESPACES, self._namespace_changed),
            Watch(PERSISTENT_VOLUMES, self._volume_changed),
            *(
                Watch(watch.resource, partial(self._claims_changed, watch.map_func))
                for watch in (Watch(PERSISTENT_VOLUME_CLAIMS, lambda event, _: [event.ref]), *VOLUME_AND_CLASS_WATCHES)
            ),
            Watch(RESOURCE_CLAIMS, self._resource_claim_changed),
            Watch(RESOURCE_SLICES, self._slice_changed),
            Watch(DEVICE_CLASSES, lambda *_: self._devices_changed()),
        )
        return Controller(
            "scheduler",
            PODS,
            self._schedule,
            predicate=_needs_attempt,
            reconcile_absent=self._recheck,
            watches=watches,
            reads=(DISRUPTION_BUDGETS,),
            field_manager="kube-scheduler",
            component=_NAME,
        )

    async def _schedule(self, pod: Obj, ctx: ReconcileContext) -> None:
        if not _is_pending(pod) or uid_of(pod) in self._cache.pods:
            return
        uid = uid_of(pod)
        nominated = self._cache.drop_nomination(uid)
        try:
            state = self._cycle_state(pod, nominated, ctx.informers)
            result = state and self._decide(state)
        except Exception:
            # The queue would otherwise wait for this pod's retry to finish.
            _enqueue(self._queue.remove(uid) + self._queue.room_freed(nominated), ctx)
            raise
        if not state:
            _enqueue(self._queue.remove(uid) + self._queue.room_freed(nominated), ctx)
            return
        if result is None:
            _enqueue(self._queue.keep(uid), ctx)
            return
        pod_info, claims, _, _, devices = state
        node = result.nominated if isinstance(result, Unschedulable) else result.name
        if nominated != node:
            _enqueue(self._queue.room_freed(nominated), ctx)
        if isinstance(result, Unschedulable):
            self._add_unschedulable(state, node, result.lacks_room or bool(node), ctx)
            await _handle_failure(pod_info, result, ctx)
            if devices and not node:
                await devices.deallocate(ctx)
        elif claims.are_bound:
            await self._bind(pod_info, node, devices, ctx)
        else:
            # The pod stays nominated to the node while its volumes are provisioned.
            self._add_unschedulable(state, node, False, ctx)
            try:
                await claims.bind(result.node, ctx)
            except Exception:
                # Other pods may have passed over the volumes that this one had chosen.
                _enqueue(self._queue.retry(map(hints.volume_freed, claims.delayed_classes)), ctx)
                raise

    def _cycle_state(self, pod: Obj, nominated: str, informers: Informers) -> CycleState | None:
        """It is None while the pod waits for a ResourceClaim."""
        resource_claims = usable_claims(pod, self._inventory, informers) if "resourceClaims" in pod["spec"] else []
        if resource_claims is None:
            return None
        devices = PodResourceClaims(pod, resource_claims, self._inventory, informers) if resource_claims else None
        pod_info, claims = PodInfo(pod), PodVolumeClaims(pod, informers, self._assumed_volumes)
        pod_info.node = nominated
        return CycleState(pod_info, claims, self._cache, informers, devices)

    def _decide(self, state: CycleState) -> NodeInfo | Unschedulable | None:
        nodes = self._queue.nodes_to_try(state)
        return self._cycle.schedule_pod(state) if nodes is None else self._cycle.schedule_among(state, nodes)

    def _add_unschedulable(self, state: CycleState, nominated: str, lacks_room: bool, ctx: ReconcileContext) -> None:
        state.pod_info.node = nominated
        if nominated:
            self._cache.nominate(state.pod_info)
        _enqueue(self._queue.add(state, lacks_room=lacks_room), ctx)

    async def _recheck(self, ctx: ReconcileContext) -> Requeue | None:
        if ctx.ref != _RECHECK_KEY:
            return None
        now = ctx.clock.now()
        self._recheck_at = self._recheck_at or now + _RECHECK_DELAY
        if now < self._recheck_at and len(self._queue) * len(self._cache.nodes) > _MOST_RECHECKED_AT_ONCE:
            return Requeue(at=self._recheck_at)
        self._recheck_at = None
        _enqueue(self._queue.retry_all(), ctx)
        return None

    async def _bind(
        self, pod_info: PodInfo, node: str, devices: PodResourceClaims | None, ctx: ReconcileContext
    ) -> None:
        _, namespace, name = ctx.ref
        metadata, target = {"name": name, "namespace": namespace, "uid": pod_info.uid}, {"kind": "Node", "name": node}
        binding = {"kind": "Binding", "apiVersion": "v1", "metadata": metadata, "target": target}
        pod, pod_info.node = pod_info.pod, node
        self._cache.add(pod_info)
        _enqueue(self._queue.remove(pod_info.uid), ctx)
        try:
            if devices:
                await devices.bind(node, ctx)
            await ctx.api.create(PODS, binding, subresource="binding")
        except Exception as error:
            if self._cache.pods.get(pod_info.uid) is pod_info and not node_of(pod_info.pod):
                self._cache.remove(pod_info)
                _enqueue(self._queue.pod_changed(pod_info, None), ctx)
            if not isinstance(error, NotFoundError):
                raise
        else:
            ctx.events.normal(pod, "Scheduled", f"Successfully assigned {namespace}/{name} to {node}")

    def _pod_changed(self, event: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        pod, cache, uid = event.new, self._cache, uid_of(event.latest)
        known = cache.pods.get(uid)
        # What a pod takes while it is resized depends on its status too.
        is_placed = pod and known and not known.is_resizing and not is_finished(pod) and known.node == node_of(pod)
        if pod and known and is_placed and _is_alike(known.pod, pod):
            was_assumed = not node_of(known.pod)
            cache.replace_pod(known, pod)
            return self._queue.pod_changed(None, known) if was_assumed else ()
        assigned = PodInfo(pod) if pod and node_of(pod) and not is_finished(pod) else None
        nominated = cache.drop_nomination(uid)
        if known:
            cache.remove(known)
        if assigned:
            cache.add(assigned)
        return self._queue.remove(uid) + self._queue.room_freed(nominated) + self._queue.pod_changed(known, assigned)

    def _node_changed(self, event: InformerEvent, informers: Informers) -> Iterable[Ref]:
        name = event.ref.name
        if not self._cache.set_node(name, event.new) or not self._queue:
            return ()
        moves_pods = _has_new_labels(event) and bool(informers[PODS].find(by_node, name))
        return *self._queue.node_changed(name, moves_pods=moves_pods), _RECHECK_KEY

    def _claims_changed(
        self, claims_of: Callable[[InformerEvent, Informers], Iterable[Ref]], event: InformerEvent, informers: Informers
    ) -> Iterable[Ref]:
        self._cycle.forget_searches()
        claims = claims_of(event, informers) if self._queue else ()
        users = [pod for _, namespace, name in claims for pod in users_by_name(namespace, name, informers)]
        return map(PODS.ref, sorted(filter(_is_pending, users), key=lambda pod: -pod["spec"].get("priority", 0)))

    def _volume_changed(self, event: InformerEvent, informers: Informers) -> Iterable[Ref]:
        self._assumed_volumes.discard(event.ref.name)
        if not is_free(event.new) or not self._queue:
            return ()
        freed = hints.volume_freed(storage_class_of(event.latest))
        if not (labels := labels_to_reach(event.latest)):
            return self._queue.retry([freed])
        nodes = (node for label in labels for node in informers[NODES].find(by_label, ("", *label)))
        return self._queue.retry_on(map(name_of, nodes), freed)

    def _resource_claim_changed(self, event: InformerEvent, informers: Informers) -> Iterable[Ref]:
        retries = self._inventory.confirm(uid_of(event.latest), informers)
        before, after = allocation_of(event.old), allocation_of(event.new)
        if before != after and (freed := held_devices(before)):
            retries += self._devices_changed(slices_with(freed, informers))
        consumers = len(consumers_of(event.old)), len(consumers_of(event.new))
        # With fewer consumers a claim may have room, or be free to move to another node.
        has_opened = consumers[1] < consumers[0] and (consumers[1] <= 1 or consumers[0] == MAX_CONSUMERS)
        if event.is_add or before != after or has_opened:
            retries += map(PODS.ref, filter(_is_pending, informers[PODS].find(by_resource_claim, event.ref)))
        return retries

    def _slice_changed(self, event: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        self._inventory.forget_slice(event.ref.name)
        return self._devices_changed(event.sides)

    def _devices_changed(self, slices: Sequence[Obj] = ()) -> list[Ref]:
        """For a change in these slices, or in any."""
        self._cycle.forget_searches()
        nodes = [found["spec"].get("nodeName", "") for found in slices]
        if not nodes or "" in nodes:
            return self._queue.retry([ClusterEvent.DEVICES])
        return self._queue.retry([ClusterEvent.NODE_DEVICES]) + self._queue.retry_on(nodes, ClusterEvent.DEVICES)

    def _namespace_changed(self, event: InformerEvent, informers: Informers) -> Iterable[Ref]:
        self._cycle.forget_searches()
        self._cache.set_namespace(event.ref.name, event.new)
        moves_pods = self._queue and _has_new_labels(event) and informers[PODS].in_namespace(event.ref.name)
        return self._queue.retry([ClusterEvent.PODS_REGROUPED]) if moves_pods else ()


async def _handle_failure(pod_info: PodInfo, failure: Unschedulable, ctx: ReconcileContext) -> None:
    pod, (message, nominated, victims, reason, _) = pod_info.pod, failure
    for victim in victims:
        if not is_terminating(victim.pod):
            cause = f"{_NAME}: preempting to accommodate a higher priority pod"
            await delete_as_disrupted(victim.pod, "PreemptionByScheduler", cause, ctx)
            ctx.events.normal(victim.pod, "Preempted", f"Preempted by pod {pod_info.uid} on node {nominated}")
    status = status_with_condition(pod, "PodScheduled", "False", reason, message, ctx)
    if await write_status(pod, edited(status, nominatedNodeName=nominated or None), ctx) is not pod:
        ctx.events.warning(pod, "FailedScheduling", message)


def _enqueue(pods: Iterable[Ref], ctx: ReconcileContext) -> None:
    for ref in pods:
        ctx.enqueue(ref)


def _has_new_labels(event: InformerEvent) -> bool:
    return not event.old or not event.new or labels_of(event.old) != labels_of(event.new)


def _is_assigned_or_ended(event: InformerEvent) -> bool:
    pod = event.latest
    return bool(node_of(pod)) or (pod["spec"].get("schedulerName") == _NAME and (event.is_delete or not is_active(pod)))


def _needs_attempt(event: InformerEvent) -> bool:
    old, new = event.old, event.new
    if not new:
        # The reconcile of a deleted pod ends its backoff.
        return event.latest["spec"].get("schedulerName") == _NAME and not node_of(event.latest)
    return _is_pending(new) and not (old and _is_alike(old, new) and _claim_statuses(old) == _claim_statuses(new))


def _claim_statuses(pod: Obj) -> object:
    return dig(pod, "status", "resourceClaimStatuses")


def _is_pending(pod: Obj) -> bool:
    spec = pod["spec"]
    return spec.get("schedulerName") == _NAME and not node_of(pod) and "schedulingGates" not in spec and is_active(pod)


def _is_alike(old: Obj, new: Obj) -> bool:
    """Whether two versions of a pod agree in everything that affects scheduling, apart from `nodeName`."""
    same_spec = old["spec"] is new["spec"] or edited(old["spec"], nodeName=None) == edited(new["spec"], nodeName=None)
    return same_spec and labels_of(old) == labels_of(new) and is_terminating(old) == is_terminating(new)
