"""An address for each LoadBalancer Service, so that waiting on one ends."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from kubeling._core.objects import Obj, is_terminating
from kubeling._core.resources import NODES, SERVICES, Ref
from kubeling._core.simulation import is_simulated
from kubeling._nodes.addresses import BALANCER_RANGE, Pool, balancer_addresses
from kubeling._runtime.caches import Caches
from kubeling._runtime.changes import Change
from kubeling._runtime.controller import Context, Controller, Trigger


def load_balancer() -> Controller:
    pool = Pool(BALANCER_RANGE)

    async def give_address(service: Obj, ctx: Context) -> None:
        if _is_waiting(service) and ctx.caches[NODES].find(_by_simulation, True):
            is_used = partial(ctx.caches[SERVICES].find, balancer_addresses)
            ingress = {"ip": service["spec"].get("loadBalancerIP") or pool.take(is_used), "ipMode": "VIP"}
            status = {**service.get("status", {}), "loadBalancer": {"ingress": [ingress]}}
            await ctx.api.update(SERVICES, {**service, "status": status}, subresource="status")
            ctx.events.normal(service, "EnsuredLoadBalancer", "Ensured load balancer")

    return Controller(
        "load-balancer",
        SERVICES,
        give_address,
        when=lambda change: _is_waiting(change.latest),
        triggers=(Trigger(NODES, _waiting_for_first_node),),
        field_manager="cloud-controller-manager",
        component="service-controller",
    )


def _is_waiting(service: Obj) -> bool:
    """A Service that names a class is for that class's own controller."""
    is_ours = service["spec"].get("type") == "LoadBalancer" and "loadBalancerClass" not in service["spec"]
    return is_ours and not balancer_addresses(service) and not is_terminating(service)


def _by_simulation(node: Obj) -> Iterable[bool]:
    return (is_simulated(node),)


def _waiting_for_first_node(change: Change, caches: Caches) -> Iterator[Ref]:
    if is_simulated(change.new) and len(caches[NODES].find(_by_simulation, True)) == 1:
        yield from map(SERVICES.ref, filter(_is_waiting, caches[SERVICES].all()))
