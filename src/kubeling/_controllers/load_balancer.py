"""A simulated cloud provider's service controller: gives each LoadBalancer Service an address."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from kubeling._apimachinery.objects import Obj, is_terminating
from kubeling._apimachinery.resources import NODES, SERVICES, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._helpers.ip_allocator import BALANCER_RANGE, IPAllocator, balancer_addresses
from kubeling._helpers.node_annotations import is_simulated


def load_balancer() -> Controller:
    allocator = IPAllocator(BALANCER_RANGE)

    async def ensure_load_balancer(service: Obj, ctx: ReconcileContext) -> None:
        if _needs_address(service) and ctx.informers[NODES].find(_by_simulation, True):
            is_used = partial(ctx.informers[SERVICES].find, balancer_addresses)
            ingress = {"ip": service["spec"].get("loadBalancerIP") or allocator.take(is_used), "ipMode": "VIP"}
            status = {**service.get("status", {}), "loadBalancer": {"ingress": [ingress]}}
            await ctx.api.update(SERVICES, {**service, "status": status}, subresource="status")
            ctx.events.normal(service, "EnsuredLoadBalancer", "Ensured load balancer")

    return Controller(
        "load-balancer",
        SERVICES,
        ensure_load_balancer,
        predicate=lambda event: _needs_address(event.latest),
        watches=(Watch(NODES, _services_after_first_node),),
        field_manager="cloud-controller-manager",
        component="service-controller",
    )


def _needs_address(service: Obj) -> bool:
    """A Service that names a class is for that class's own controller."""
    is_ours = service["spec"].get("type") == "LoadBalancer" and "loadBalancerClass" not in service["spec"]
    return is_ours and not balancer_addresses(service) and not is_terminating(service)


def _by_simulation(node: Obj) -> Iterable[bool]:
    return (is_simulated(node),)


def _services_after_first_node(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if is_simulated(event.new) and len(informers[NODES].find(_by_simulation, True)) == 1:
        yield from map(SERVICES.ref, filter(_needs_address, informers[SERVICES].all()))
