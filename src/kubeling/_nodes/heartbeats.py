"""Leases that tell a real control plane that the simulated nodes are alive. Kubeling itself needs none."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta

from kubeling._core.objects import Obj, dig, name_of, uid_of
from kubeling._core.resources import LEASES, NODES, Ref
from kubeling._core.simulation import has_live_kubelet
from kubeling._core.times import format_micro_time, parse_time
from kubeling._runtime.caches import Caches
from kubeling._runtime.changes import Change
from kubeling._runtime.controller import Context, Controller, Requeue, Trigger

_NAMESPACE, _INTERVAL, _DURATION_SECONDS = "kube-node-lease", timedelta(seconds=10), 40
# By this a real kube-controller-manager shows that it has joined a Kubeling cluster.
_LEADERSHIP = Ref(LEASES, "kube-system", "kube-controller-manager")


def heartbeats(*, is_attached: bool) -> Controller:
    async def renew(node: Obj, ctx: Context) -> Requeue | None:
        if not has_live_kubelet(node) or not (is_attached or ctx.caches.get(_LEADERSHIP)):
            return None
        name, now = name_of(node), ctx.clock.now()
        lease = ctx.caches[LEASES].get(_NAMESPACE, name)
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

    return Controller("kubelet", NODES, renew, triggers=(Trigger(LEASES, _once_watched),), field_manager="kubelet")


def _once_watched(change: Change, caches: Caches) -> Iterator[Ref]:
    if change.old is None and change.ref == _LEADERSHIP:
        yield from map(NODES.ref, caches[NODES].all())
