"""The scheduler's loop: updates the cache from events, binds pods, and retries those that were unschedulable."""

from __future__ import annotations

from collections.abc import Iterable

from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, dig, edited, is_terminating, labels_of, uid_of
from kubeling._apimachinery.resources import (
    DEVICE_CLASSES,
    DISRUPTION_BUDGETS,
    NAMESPACES,
    NODES,
    PODS,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
    Ref,
)
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import write_status
from kubeling._controllers.util.pod_control import delete_as_disrupted, status_with_condition
from kubeling._helpers.pods import is_active, is_finished, node_of
from kubeling._helpers.resource_claims import MAX_CONSUMERS, allocation_of, by_resource_claim, consumers_of
from kubeling._scheduler.cache import SchedulerCache
from kubeling._scheduler.devices.inventory import DeviceInventory, held_devices
from kubeling._scheduler.devices.pod_claims import PodResourceClaims, usable_claims
from kubeling._scheduler.filter import CycleState
from kubeling._scheduler.pod_info import PodInfo
from kubeling._scheduler.queue import ClusterEvent, EquivalenceClass, UnschedulableQueue
from kubeling._scheduler.schedule_one import SchedulingCycle, Unschedulable
from kubeling._scheduler.volume_binding import STORAGE_RESOURCES, PodVolumeClaims

_NAME = "default-scheduler"


class Scheduler:
    """The scheduler's state and its event handlers (scheduler.Scheduler)."""

    def __init__(self) -> None:
        self._cache = SchedulerCache()
        self._cycle = SchedulingCycle()
        self._queue = UnschedulableQueue()
        self._inventory = DeviceInventory()

    def controller(self) -> Controller:
        watches = (
            Watch(PODS, self._pod_changed, _is_assigned_or_ended),
            Watch(NODES, self._node_changed),
            Watch(NAMESPACES, self._namespace_changed),
            *(Watch(resource, lambda *_: self._queue.retry_pods_with_claims()) for resource in STORAGE_RESOURCES),
            Watch(RESOURCE_CLAIMS, self._resource_claim_changed),
            Watch(RESOURCE_SLICES, self._slice_changed),
            Watch(DEVICE_CLASSES, lambda *_: self._queue.retry(ClusterEvent.DEVICES)),
        )
        return Controller(
            "scheduler",
            PODS,
            self._schedule,
            predicate=_needs_attempt,
            watches=watches,
            reads=(DISRUPTION_BUDGETS,),
            field_manager="kube-scheduler",
            component=_NAME,
        )

    async def _schedule(self, pod: Obj, ctx: ReconcileContext) -> None:
        if not _is_pending(pod) or uid_of(pod) in self._cache.pods:
            return
        resource_claims = usable_claims(pod, self._inventory, ctx.informers) if "resourceClaims" in pod["spec"] else []
        if resource_claims is None:
            _enqueue(self._queue.remove(uid_of(pod)), ctx)
            if self._cache.nominated_pods.pop(uid_of(pod), None):
                _enqueue(self._queue.retry(ClusterEvent.NODE_CAPACITY), ctx)
            return
        try:
            pod_info, claims = PodInfo(pod), PodVolumeClaims(pod, ctx.informers)
            devices = (
                PodResourceClaims(pod, resource_claims, self._inventory, ctx.informers) if resource_claims else None
            )
            state = CycleState(pod_info, claims, self._cache, ctx.informers, devices)
            result = self._cycle.schedule_pod(state)
        except Exception:
            # The queue would otherwise wait for this pod's retry to finish.
            _enqueue(self._queue.remove(uid_of(pod)), ctx)
            raise
        node = result.nominated if isinstance(result, Unschedulable) else result.name
        if (nominated_pod := self._cache.nominated_pods.pop(pod_info.uid, None)) and nominated_pod.node != node:
            _enqueue(self._queue.retry(ClusterEvent.NODE_CAPACITY), ctx)
        if isinstance(result, Unschedulable):
            self._add_unschedulable(state, node, result.message, ctx)
            await _handle_failure(pod_info, result, ctx)
            if devices and not node:
                await devices.deallocate(ctx)
        elif claims.are_bound:
            await self._bind(pod_info, node, devices, ctx)
        else:
            # The pod stays nominated to the node while its volumes are provisioned.
            self._add_unschedulable(state, node, "", ctx)
            await claims.bind(result.node, ctx)

    def _add_unschedulable(self, state: CycleState, nominated: str, message: str, ctx: ReconcileContext) -> None:
        pod_info, claims, cache, informers, devices = state
        if nominated:
            pod_info.node = nominated
            cache.nominated_pods[pod_info.uid] = pod_info
        depends_on_other_pods = (
            bool(pod_info.required_affinity or pod_info.required_anti_affinity)
            or "topologySpreadConstraints" in pod_info.pod["spec"]
            or any(cache.anti_affinity_terms.matching(pod_info.pod, informers))
        )
        if nominated or not claims.allow_any_node:
            signature = pod_info.uid.encode()
        else:
            # The pods of a StatefulSet or an Indexed Job differ in their labels, which seldom matter.
            signature = pod_info.signature(with_labels=depends_on_other_pods)
        if devices:
            signature += devices.signature()
        equivalence = EquivalenceClass(pod_info.priority, depends_on_other_pods, bool(devices), signature, message)
        _enqueue(self._queue.add(pod_info, equivalence), ctx)

    async def _bind(
        self, pod_info: PodInfo, node: str, devices: PodResourceClaims | None, ctx: ReconcileContext
    ) -> None:
        _, namespace, name = ctx.ref
        metadata, target = {"name": name, "namespace": namespace, "uid": pod_info.uid}, {"kind": "Node", "name": node}
        binding = {"kind": "Binding", "apiVersion": "v1", "metadata": metadata, "target": target}
        pod, pod_info.node = pod_info.pod, node
        _enqueue(self._queue.remove(pod_info.uid), ctx)
        self._cache.add(pod_info)
        try:
            if devices:
                await devices.bind(node, ctx)
            await ctx.api.create(PODS, binding, subresource="binding")
        except Exception as error:
            if self._cache.pods.get(pod_info.uid) is pod_info and not node_of(pod_info.pod):
                self._cache.remove(pod_info)
                _enqueue(self._queue.retry(ClusterEvent.NODE_CAPACITY), ctx)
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
            return self._queue.retry(ClusterEvent.ASSIGNED_PODS) if was_assumed else ()
        retries, nominated_pod = self._queue.remove(uid), cache.nominated_pods.pop(uid, None)
        if known:
            cache.remove(known)
        if pod and node_of(pod) and not is_finished(pod):
            cache.add(pod_info := PodInfo(pod))
            if not nominated_pod and (not known or (is_terminating(pod) and known.requests == pod_info.requests)):
                return retries + self._queue.retry(ClusterEvent.ASSIGNED_PODS)
        return retries + self._queue.retry(ClusterEvent.NODE_CAPACITY) if known or nominated_pod else retries

    def _node_changed(self, event: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        has_changed = self._cache.set_node(event.ref.name, event.new)
        return self._queue.retry(ClusterEvent.NODE_CAPACITY) if has_changed else ()

    def _resource_claim_changed(self, event: InformerEvent, informers: Informers) -> Iterable[Ref]:
        retries = self._inventory.confirm(uid_of(event.latest), informers)
        before, after = allocation_of(event.old), allocation_of(event.new)
        if before != after and held_devices(before):
            retries += self._queue.retry(ClusterEvent.DEVICES)
        consumers = len(consumers_of(event.old)), len(consumers_of(event.new))
        # With fewer consumers a claim may have room, or be free to move to another node.
        has_opened = consumers[1] < consumers[0] and (consumers[1] <= 1 or consumers[0] == MAX_CONSUMERS)
        if event.is_add or before != after or has_opened:
            retries += map(PODS.ref, filter(_is_pending, informers[PODS].find(by_resource_claim, event.ref)))
        return retries

    def _slice_changed(self, event: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        self._inventory.forget_slice(event.ref.name)
        return self._queue.retry(ClusterEvent.DEVICES)

    def _namespace_changed(self, _event: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        self._cycle.forget_searches()
        return self._queue.retry(ClusterEvent.ASSIGNED_PODS)


async def _handle_failure(pod_info: PodInfo, failure: Unschedulable, ctx: ReconcileContext) -> None:
    pod, (message, nominated, victims, reason) = pod_info.pod, failure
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


def _is_assigned_or_ended(event: InformerEvent) -> bool:
    return bool(node_of(event.latest)) or not is_active(event.latest) or event.is_delete


def _needs_attempt(event: InformerEvent) -> bool:
    old, new = event.old, event.latest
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
