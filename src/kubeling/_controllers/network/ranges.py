"""ServiceCIDRs: a range is ready until it is deleted, and stays while an address has no other range."""

from __future__ import annotations

from datetime import timedelta
from ipaddress import ip_address, ip_network

from kubeling._controllers.updates import add_finalizer, condition, remove_finalizer, write_condition
from kubeling._core.objects import Obj, is_terminating, name_of
from kubeling._core.resources import IP_ADDRESSES, SERVICE_CIDRS
from kubeling._core.times import parse_time
from kubeling._runtime.controller import Context, Controller, Requeue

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


async def _protect_range(cidr: Obj, ctx: Context) -> Requeue | None:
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


async def _is_needed(cidr: Obj, ctx: Context) -> bool:
    others = [each for each in ctx.caches[SERVICE_CIDRS].all() if not is_terminating(each)]
    addresses = map(name_of, (await ctx.api.list(IP_ADDRESSES, "")).items)
    return any(_has(cidr, each) and not any(_has(other, each) for other in others) for each in addresses)


def _has(cidr: Obj, address: str) -> bool:
    return any(ip_address(address) in ip_network(text) for text in cidr["spec"]["cidrs"])


RANGE_PROTECTION = Controller("service-cidr", SERVICE_CIDRS, _protect_range)
