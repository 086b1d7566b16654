"""The ServiceCIDR controller: marks a range as ready, and keeps it while an address is in no other range."""

from __future__ import annotations

from datetime import timedelta
from ipaddress import ip_address, ip_network

from kubeling._apimachinery.objects import Obj, is_terminating, name_of
from kubeling._apimachinery.resources import IP_ADDRESSES, SERVICE_CIDRS
from kubeling._apimachinery.times import parse_time
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue
from kubeling._controllers.util.controllerutil import add_finalizer, condition, remove_finalizer, write_condition

_FINALIZER = "networking.k8s.io/service-cidr-finalizer"
# A deleted range is kept this long, so that every API server has stopped allocating from it.
_GRACE = timedelta(seconds=10)
_READY = condition("Ready", True, "", "Kubernetes Service CIDR is ready")
_IN_USE = "There are still IPAddresses referencing the ServiceCIDR, please remove them or create a new ServiceCIDR"


async def _sync_service_cidr(cidr: Obj, ctx: ReconcileContext) -> Requeue | None:
    if not is_terminating(cidr):
        await write_condition(await add_finalizer(cidr, _FINALIZER, ctx), _READY, ctx)
    elif await _is_in_use(cidr, ctx):
        await write_condition(cidr, condition("Ready", False, "Terminating", _IN_USE), ctx)
        # Polling here saves every cluster an informer for its IPAddresses.
        return Requeue(ctx.clock.now() + _GRACE)
    elif ctx.clock.now() < (due := parse_time(cidr["metadata"]["deletionTimestamp"]) + _GRACE):
        return Requeue(due)
    else:
        await remove_finalizer(SERVICE_CIDRS, cidr, _FINALIZER, ctx)
    return None


async def _is_in_use(cidr: Obj, ctx: ReconcileContext) -> bool:
    others = [other for other in ctx.informers[SERVICE_CIDRS].all() if not is_terminating(other)]
    addresses = map(name_of, (await ctx.api.list(IP_ADDRESSES, "")).items)
    return any(_contains(cidr, ip) and not any(_contains(other, ip) for other in others) for ip in addresses)


def _contains(cidr: Obj, address: str) -> bool:
    return any(ip_address(address) in ip_network(text) for text in cidr["spec"]["cidrs"])


SERVICE_CIDR_CONTROLLER = Controller("service-cidr", SERVICE_CIDRS, _sync_service_cidr)
