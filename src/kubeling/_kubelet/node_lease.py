"""Leases that tell a real control plane that the simulated nodes are alive. Kubeling itself needs none."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta

from kubeling._apimachinery.objects import Obj, dig, name_of, uid_of
from kubeling._apimachinery.resources import LEASES, NODES, Ref
from kubeling._apimachinery.times import format_micro_time, parse_time
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._helpers.node_annotations import has_live_kubelet

_NAMESPACE, _INTERVAL, _DURATION_SECONDS = "kube-node-lease", timedelta(seconds=10), 40
# This Lease shows that a real kube-controller-manager has joined a Kubeling cluster.
_LEADERSHIP = Ref(LEASES, "kube-system", "kube-controller-manager")


def node_lease_controller(*, is_attached: bool) -> Controller:
    async def renew(node: Obj, ctx: ReconcileContext) -> Requeue | None:
        if not has_live_kubelet(node) or not (is_attached or ctx.informers.get(_LEADERSHIP)):
            return None
        name, now = name_of(node), ctx.clock.now()
        lease = ctx.informers[LEASES].get(_NAMESPACE, name)
        if (renewed := dig(lease, "spec", "renewTime")) and now < (due := parse_time(renewed) + _INTERVAL):
            return Requeue(at=due)
        owners = [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid_of(node)}]
        spec = {"holderIdentity": name, "leaseDurationSeconds": _DURATION_SECONDS, "renewTime": format_micro_time(now)}
        body = {"metadata": {"name": name, "namespace": _NAMESPACE, "ownerReferences": owners}, "spec": spec}
        if lease:
            await ctx.api.patch(LEASES.ref(lease), body)
        else:
            await ctx.api.create(LEASES, LEASES.typed(**body))
        return Requeue(at=now + _INTERVAL)

    watches = (Watch(LEASES, _nodes_once_monitored),)
    return Controller("kubelet", NODES, renew, watches=watches, field_manager="kubelet")


def _nodes_once_monitored(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if event.old is None and event.ref == _LEADERSHIP:
        yield from map(NODES.ref, informers[NODES].all())
