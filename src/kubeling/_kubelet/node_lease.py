"""The Lease in kube-node-lease that shows that a node's kubelet is alive."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

from kubeling._apimachinery.api import Api
from kubeling._apimachinery.objects import Obj, dig, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import LEASES, NODES, Ref
from kubeling._apimachinery.times import format_micro_time, parse_time
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._helpers.node_annotations import has_live_kubelet

LEASE_NAMESPACE = "kube-node-lease"
_LEASE_SECONDS = 40
# A kubelet renews every 10 s. A large cluster does so more rarely, which keeps it near 100 writes a second.
_SHORTEST_SECONDS, _LONGEST_SECONDS, _RENEWALS_A_SECOND = 10, 30, 100


async def _sync_lease(node: Obj, ctx: ReconcileContext) -> Requeue | None:
    if not has_live_kubelet(node):
        return None
    lease, now = ctx.informers[LEASES].get(LEASE_NAMESPACE, name_of(node)), ctx.clock.now()
    interval = _interval(len(ctx.informers[NODES].all()))
    if due := _good_until(lease, node, now, interval):
        return Requeue(at=due)
    if ctx.clock.defer(partial(ctx.enqueue, ctx.ref)):
        return None
    await _renew(ctx.api, lease, node, now)
    return Requeue(at=now + interval)


async def renew_due_leases(api: Api, now: datetime) -> None:
    """Makes up for renewals that are deferred, for a client that asks while the clock is being advanced."""
    nodes = (await api.list(NODES)).items
    leases = {name_of(lease): lease for lease in (await api.list(LEASES, LEASE_NAMESPACE)).items}
    for node in filter(has_live_kubelet, nodes):
        if not _good_until(lease := leases.get(name_of(node)), node, now, _interval(len(nodes))):
            await _renew(api, lease, node, now)


def _interval(nodes: int) -> timedelta:
    return timedelta(seconds=min(max(nodes // _RENEWALS_A_SECOND, _SHORTEST_SECONDS), _LONGEST_SECONDS))


def _good_until(lease: Obj | None, node: Obj, now: datetime, interval: timedelta) -> datetime | None:
    """When the Lease is to be renewed, unless that is now."""
    renewed = dig(lease, "spec", "renewTime")
    if not renewed or dig(lease, "metadata", "ownerReferences") != _owners(node):
        return None
    return since + interval if (since := parse_time(renewed)) <= now < since + interval else None


def _owners(node: Obj) -> list[Obj]:
    return [{"apiVersion": "v1", "kind": "Node", "name": name_of(node), "uid": uid_of(node)}]


async def _renew(api: Api, lease: Obj | None, node: Obj, now: datetime) -> None:
    name = name_of(node)
    metadata = {"name": name, "namespace": LEASE_NAMESPACE, "ownerReferences": _owners(node)}
    spec = {"holderIdentity": name, "leaseDurationSeconds": _LEASE_SECONDS, "renewTime": format_micro_time(now)}
    if lease:
        await api.patch(LEASES.ref(lease), {"metadata": metadata, "spec": spec})
    else:
        await api.create(LEASES, LEASES.typed(metadata=metadata, spec=spec))


def _node_of_deleted(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
    if event.is_delete and namespace_of(event.latest) == LEASE_NAMESPACE:
        yield Ref(NODES, "", name_of(event.latest))


NODE_LEASE_CONTROLLER = Controller(
    "kubelet", NODES, _sync_lease, watches=(Watch(LEASES, _node_of_deleted),), field_manager="kubelet"
)
