"""ServiceCIDRs: a range is ready until it is deleted, and stays while an address has no other range."""

from __future__ import annotations

from datetime import timedelta
from ipaddress import ip_address, ip_network

from kubeling._apimachinery.objects import Obj, is_terminating, name_of
from kubeling._apimachinery.resources import IP_ADDRESSES, SERVICE_CIDRS
from kubeling._apimachinery.times import parse_time
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue
from kubeling._controllers.util.controllerutil import add_finalizer, condition, remove_finalizer, write_condition

_FINALIZER = "networking.k8s.io/service-cidr-finalizer"
# Long enough for every API server to stop allocating from the range.
_GRACE = timedelta(seconds=10)
_READY = condition("Ready", True, "", "Kubernetes Service CIDR is ready")
_IN_USE = condition(
    "Ready",
    False,
    "Terminating",
    "There are still IPAddresses referencing the ServiceCIDR, please remove them or create a new ServiceCIDR",
)


async def _protect_range(cidr: Obj, ctx: ReconcileContext) -> Requeue | None:
    if not is_terminating(cidr):
        await write_condition(await add_finalizer(cidr, _FINALIZER, ctx), _READY, ctx)
    elif await _is_needed(cidr, ctx):
        await write_condition(cidr, _IN_USE, ctx)
        # Looking again spares every cluster a cache of its addresses.
        return Requeue(ctx.clock.now() + _GRACE)
    elif ctx.clock.now() < (due := parse_time(cidr["metadata"]["deletionTimestamp"]) + _GRACE):
        return Requeue(due)
    else:
        await remove_finalizer(SERVICE_CIDRS, cidr, _FINALIZER, ctx)
    return None


async def _is_needed(cidr: Obj, ctx: ReconcileContext) -> bool:
    others = [each for each in ctx.informers[SERVICE_CIDRS].all() if not is_terminating(each)]
    addresses = map(name_of, (await ctx.api.list(IP_ADDRESSES, "")).items)
    return any(_has(cidr, each) and not any(_has(other, each) for other in others) for each in addresses)


def _has(cidr: Obj, address: str) -> bool:
    return any(ip_address(address) in ip_network(text) for text in cidr["spec"]["cidrs"])


SERVICE_CIDR_CONTROLLER = Controller("service-cidr", SERVICE_CIDRS, _protect_range)
