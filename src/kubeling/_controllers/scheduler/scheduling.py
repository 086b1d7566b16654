"""The scheduler's loop: it keeps the ledger, carries out decisions, and tries a refused pod again when it might fit."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto

from kubeling._controllers.evicting import disrupt, status_with
from kubeling._controllers.scheduler.deciding import Decider, Refusal
from kubeling._controllers.scheduler.ledger import Host, Ledger
from kubeling._controllers.scheduler.tenants import Tenant
from kubeling._controllers.scheduler.volumes import STORAGE_RESOURCES, Claims
from kubeling._controllers.updates import write_status
from kubeling._core.errors import NotFoundError
from kubeling._core.objects import Obj, edited, is_terminating, labels_of, uid_of
from kubeling._core.pods import is_active, is_finished, node_of
from kubeling._core.resources import DISRUPTION_BUDGETS, NAMESPACES, NODES, PODS, Ref
from kubeling._runtime.cache import Change
from kubeling._runtime.caches import Caches
from kubeling._runtime.controller import Context, Controller, Trigger

_NAME = "default-scheduler"


class _Hope(Enum):
    """What might let a refused pod in."""

    ROOM = auto()
    NEIGHBOURS = auto()
    STORAGE = auto()


class Scheduler:
    def __init__(self) -> None:
        self._ledger = Ledger()
        self._decider = Decider(self._ledger)
        self._refused: dict[_Hope, dict[str, Tenant]] = {each: {} for each in _Hope}

    def controller(self) -> Controller:
        triggers = (
            Trigger(PODS, self._pod_changed),
            Trigger(NODES, self._node_changed),
            Trigger(NAMESPACES, self._namespace_changed),
            *(Trigger(each, lambda *_: self._retry(_Hope.STORAGE)) for each in STORAGE_RESOURCES),
        )
        return Controller(
            "scheduler",
            PODS,
            self._schedule,
            when=lambda change: _is_due(change.latest) and not (change.old and _is_alike(change.old, change.latest)),
            triggers=triggers,
            reads=(DISRUPTION_BUDGETS,),
            field_manager="kube-scheduler",
            component=_NAME,
        )

    async def _schedule(self, pod: Obj, ctx: Context) -> None:
        if not _is_due(pod) or uid_of(pod) in self._ledger.tenants:
            return
        tenant, claims = Tenant(pod), Claims(pod, ctx.caches)
        decision = self._decider.decide(tenant, claims, ctx.caches)
        self._ledger.nominees.pop(tenant.uid, None)
        if isinstance(decision, Refusal):
            self._park(tenant)
            await self._refuse(tenant, decision, ctx)
        elif claims.are_bound:
            await self._bind(tenant, decision, ctx)
        else:
            # The pod keeps its place while its volumes are made.
            self._park(tenant)
            self._nominate(tenant, decision.name)
            await claims.bind(decision.node, ctx)

    async def _bind(self, tenant: Tenant, host: Host, ctx: Context) -> None:
        _, namespace, name = ctx.ref
        binding = {
            "kind": "Binding",
            "apiVersion": "v1",
            "metadata": {"name": name, "namespace": namespace, "uid": tenant.uid},
            "target": {"kind": "Node", "name": host.name},
        }
        pod, tenant.node = tenant.pod, host.name
        self._unpark(tenant.uid)
        self._ledger.add(tenant)
        try:
            await ctx.api.create(PODS, binding, subresource="binding")
        except Exception as error:
            if self._ledger.tenants.get(tenant.uid) is tenant and not node_of(tenant.pod):
                self._ledger.remove(tenant)
                for ref in self._retry(_Hope.ROOM):
                    ctx.wake(ref)
            if not isinstance(error, NotFoundError):
                raise
        else:
            ctx.events.normal(pod, "Scheduled", f"Successfully assigned {namespace}/{name} to {host.name}")

    async def _refuse(self, tenant: Tenant, refusal: Refusal, ctx: Context) -> None:
        pod, (message, nominated, victims) = tenant.pod, refusal
        if nominated:
            self._nominate(tenant, nominated)
        for victim in victims:
            if not is_terminating(victim.pod):
                cause = f"{_NAME}: preempting to accommodate a higher priority pod"
                await disrupt(victim.pod, "PreemptionByScheduler", cause, ctx)
                ctx.events.normal(victim.pod, "Preempted", f"Preempted by pod {tenant.uid} on node {nominated}")
        status = status_with(pod, "PodScheduled", "False", "Unschedulable", message, ctx)
        if await write_status(pod, edited(status, nominatedNodeName=nominated or None), ctx) is not pod:
            ctx.events.warning(pod, "FailedScheduling", message)

    def _nominate(self, tenant: Tenant, node: str) -> None:
        tenant.node = node
        self._ledger.nominees[tenant.uid] = tenant

    def _pod_changed(self, change: Change, _caches: Caches) -> Iterable[Ref]:
        pod, ledger, uid = change.new, self._ledger, uid_of(change.latest)
        known = ledger.tenants.get(uid)
        if pod and not is_finished(pod):
            if not node_of(pod) and not is_terminating(pod):
                return ()
            if known and known.node == node_of(pod) and _is_alike(known.pod, pod):
                has_arrived = not node_of(known.pod)
                ledger.replace_pod(known, pod)
                return self._retry(_Hope.NEIGHBOURS) if has_arrived else ()
        self._unpark(uid)
        nominee = ledger.nominees.pop(uid, None)
        if known:
            ledger.remove(known)
        if pod and node_of(pod) and not is_finished(pod):
            ledger.add(tenant := Tenant(pod))
            if not nominee and (not known or (is_terminating(pod) and known.footprint == tenant.footprint)):
                return self._retry(_Hope.NEIGHBOURS)
        return self._retry(_Hope.ROOM) if known or nominee else ()

    def _node_changed(self, change: Change, _caches: Caches) -> Iterable[Ref]:
        return self._retry(_Hope.ROOM) if self._ledger.set_node(change.ref.name, change.new) else ()

    def _namespace_changed(self, _change: Change, _caches: Caches) -> Iterable[Ref]:
        self._decider.forget_searches()
        return self._retry(_Hope.NEIGHBOURS)

    def _park(self, tenant: Tenant) -> None:
        spec = tenant.pod["spec"]
        self._refused[_Hope.ROOM][tenant.uid] = tenant
        if "topologySpreadConstraints" in spec or tenant.seeks or tenant.shuns:
            self._refused[_Hope.NEIGHBOURS][tenant.uid] = tenant
        if tenant.claims:
            self._refused[_Hope.STORAGE][tenant.uid] = tenant

    def _unpark(self, uid: str) -> None:
        for tenants in self._refused.values():
            tenants.pop(uid, None)

    def _retry(self, hope: _Hope) -> list[Ref]:
        """The highest priority first. They are parked no longer, so a burst of changes wakes each only once."""
        tenants = sorted(self._refused[hope].values(), key=lambda each: -each.priority)
        for each in tenants:
            self._unpark(each.uid)
        return [PODS.ref(each.pod) for each in tenants]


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
