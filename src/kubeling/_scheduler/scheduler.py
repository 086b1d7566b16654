"""The scheduler's loop: it keeps the ledger, carries out decisions, and tries a refused pod again when it might fit."""

from __future__ import annotations

from collections.abc import Iterable

from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, edited, is_terminating, labels_of, uid_of
from kubeling._apimachinery.resources import DISRUPTION_BUDGETS, NAMESPACES, NODES, PODS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.controllerutil import write_status
from kubeling._controllers.util.disruption_target import disrupt, status_with
from kubeling._helpers.pods import is_active, is_finished, node_of
from kubeling._scheduler.cache import NodeInfo, SchedulerCache
from kubeling._scheduler.pod_info import PodInfo
from kubeling._scheduler.queue import ClusterEvent, EquivalenceClass, UnschedulableQueue
from kubeling._scheduler.schedule_one import Refusal, SchedulingCycle
from kubeling._scheduler.volume_binding import STORAGE_RESOURCES, Claims

_NAME = "default-scheduler"


class Scheduler:
    def __init__(self) -> None:
        self._ledger = SchedulerCache()
        self._decider = SchedulingCycle(self._ledger)
        self._waitlist = UnschedulableQueue()

    def controller(self) -> Controller:
        watches = (
            Watch(
                PODS, self._pod_changed, lambda it: it.is_bound or it.is_finished or it.is_terminating or it.has_ended
            ),
            Watch(NODES, self._node_changed),
            Watch(NAMESPACES, self._namespace_changed),
            *(Watch(each, lambda *_: self._waitlist.retry_those_with_claims()) for each in STORAGE_RESOURCES),
        )
        return Controller(
            "scheduler",
            PODS,
            self._schedule,
            predicate=lambda it: not (it.is_bound or it.is_terminating),
            when=lambda change: _is_due(change.latest) and not (change.old and _is_alike(change.old, change.latest)),
            watches=watches,
            reads=(DISRUPTION_BUDGETS,),
            field_manager="kube-scheduler",
            component=_NAME,
        )

    async def _schedule(self, pod: Obj, ctx: ReconcileContext) -> None:
        if not _is_due(pod) or uid_of(pod) in self._ledger.tenants:
            return
        try:
            tenant, claims = PodInfo(pod), Claims(pod, ctx.informers)
            decision = self._decider.decide(tenant, claims, ctx.informers)
        except Exception:
            # The others must not wait for this one's answer.
            _wake(self._waitlist.remove(uid_of(pod)), ctx)
            raise
        node = decision.nominated if isinstance(decision, Refusal) else decision.name
        if (nominee := self._ledger.nominees.pop(tenant.uid, None)) and nominee.node != node:
            _wake(self._waitlist.retry(ClusterEvent.ROOM), ctx)
        if isinstance(decision, Refusal):
            self._keep_waiting(tenant, claims, node, decision.message, ctx)
            await _refuse(tenant, decision, ctx)
        elif claims.are_bound:
            await self._bind(tenant, decision, ctx)
        else:
            # The pod keeps its place while its volumes are made.
            self._keep_waiting(tenant, claims, node, "", ctx)
            await claims.bind(decision.node, ctx)

    def _keep_waiting(
        self, tenant: PodInfo, claims: Claims, nominated: str, message: str, ctx: ReconcileContext
    ) -> None:
        if nominated:
            tenant.node = nominated
            self._ledger.nominees[tenant.uid] = tenant
        has_rules = (
            tenant.required_affinity
            or tenant.required_anti_affinity
            or "topologySpreadConstraints" in tenant.pod["spec"]
        )
        minds_neighbours = bool(has_rules or any(self._ledger.bans.towards(tenant.pod, ctx.informers)))
        if nominated or not claims.allow_any_node:
            likeness = tenant.uid.encode()
        else:
            # The pods of a StatefulSet or an Indexed Job differ in their labels, which seldom matter.
            likeness = tenant.likeness(with_labels=minds_neighbours)
        _wake(self._waitlist.add(tenant, EquivalenceClass(tenant.priority, minds_neighbours, likeness, message)), ctx)

    async def _bind(self, tenant: PodInfo, host: NodeInfo, ctx: ReconcileContext) -> None:
        _, namespace, name = ctx.ref
        binding = {
            "kind": "Binding",
            "apiVersion": "v1",
            "metadata": {"name": name, "namespace": namespace, "uid": tenant.uid},
            "target": {"kind": "Node", "name": host.name},
        }
        pod, tenant.node = tenant.pod, host.name
        _wake(self._waitlist.remove(tenant.uid), ctx)
        self._ledger.add(tenant)
        try:
            await ctx.api.create(PODS, binding, subresource="binding")
        except Exception as error:
            if self._ledger.tenants.get(tenant.uid) is tenant and not node_of(tenant.pod):
                self._ledger.remove(tenant)
                _wake(self._waitlist.retry(ClusterEvent.ROOM), ctx)
            if not isinstance(error, NotFoundError):
                raise
        else:
            ctx.events.normal(pod, "Scheduled", f"Successfully assigned {namespace}/{name} to {host.name}")

    def _pod_changed(self, change: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        pod, ledger, uid = change.new, self._ledger, uid_of(change.latest)
        known = ledger.tenants.get(uid)
        if pod and known and not is_finished(pod) and known.node == node_of(pod) and _is_alike(known.pod, pod):
            has_arrived = not node_of(known.pod)
            ledger.replace_pod(known, pod)
            return self._waitlist.retry(ClusterEvent.NEIGHBOURS) if has_arrived else ()
        woken, nominee = self._waitlist.remove(uid), ledger.nominees.pop(uid, None)
        if known:
            ledger.remove(known)
        if pod and node_of(pod) and not is_finished(pod):
            ledger.add(tenant := PodInfo(pod))
            if not nominee and (not known or (is_terminating(pod) and known.footprint == tenant.footprint)):
                return woken + self._waitlist.retry(ClusterEvent.NEIGHBOURS)
        return woken + self._waitlist.retry(ClusterEvent.ROOM) if known or nominee else woken

    def _node_changed(self, change: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        return self._waitlist.retry(ClusterEvent.ROOM) if self._ledger.set_node(change.ref.name, change.new) else ()

    def _namespace_changed(self, _change: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        self._decider.forget_searches()
        return self._waitlist.retry(ClusterEvent.NEIGHBOURS)


async def _refuse(tenant: PodInfo, refusal: Refusal, ctx: ReconcileContext) -> None:
    pod, (message, nominated, victims) = tenant.pod, refusal
    for victim in victims:
        if not is_terminating(victim.pod):
            cause = f"{_NAME}: preempting to accommodate a higher priority pod"
            await disrupt(victim.pod, "PreemptionByScheduler", cause, ctx)
            ctx.events.normal(victim.pod, "Preempted", f"Preempted by pod {tenant.uid} on node {nominated}")
    status = status_with(pod, "PodScheduled", "False", "Unschedulable", message, ctx)
    if await write_status(pod, edited(status, nominatedNodeName=nominated or None), ctx) is not pod:
        ctx.events.warning(pod, "FailedScheduling", message)


def _wake(pods: Iterable[Ref], ctx: ReconcileContext) -> None:
    for each in pods:
        ctx.enqueue(each)


def _is_due(pod: Obj) -> bool:
    spec = pod["spec"]
    return spec.get("schedulerName") == _NAME and not node_of(pod) and "schedulingGates" not in spec and is_active(pod)


def _is_alike(old: Obj, new: Obj) -> bool:
    """Whether nothing that bears on placement has changed, but for the node."""
    return (
        (old["spec"] is new["spec"] or edited(old["spec"], nodeName=None) == edited(new["spec"], nodeName=None))
        and labels_of(old) == labels_of(new)
        and is_terminating(old) == is_terminating(new)
    )
