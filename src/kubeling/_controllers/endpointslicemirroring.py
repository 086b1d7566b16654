"""Copies the Endpoints that users write for a Service with no selector into EndpointSlices."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj, annotations_of, labels_of, without_empty
from kubeling._apimachinery.resources import ENDPOINTS, SERVICES, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.endpointslice.reconciler import Publication, Publisher, SliceKey
from kubeling._controllers.util.endpoint_util import TRIGGER_TIME, family_of

_MOST_PER_SUBSET = 1000
_PUBLISHER = Publisher("endpointslicemirroring-controller.k8s.io", slice_size=_MOST_PER_SUBSET)
_SKIP, _LEADER = "endpointslice.kubernetes.io/skip-mirror", "control-plane.alpha.kubernetes.io/leader"
_NOT_COPIED = (TRIGGER_TIME, "kubectl.kubernetes.io/last-applied-configuration")


async def _mirror(endpoints: Obj, ctx: ReconcileContext) -> None:
    service = ctx.informers.get(ctx.ref._replace(resource=SERVICES))
    is_exempt = labels_of(endpoints).get(_SKIP) == "true" or _LEADER in annotations_of(endpoints)
    if is_exempt or not service or service["spec"].get("selector"):
        await _remove_mirror(ctx)
    else:
        annotations = {key: value for key, value in annotations_of(endpoints).items() if key not in _NOT_COPIED}
        await _PUBLISHER.publish(Publication(endpoints, labels_of(endpoints), annotations, _groups(endpoints)), ctx)


async def _remove_mirror(ctx: ReconcileContext) -> None:
    await _PUBLISHER.publish(None, ctx)


def _groups(endpoints: Obj) -> dict[SliceKey, list[Obj]]:
    groups: dict[SliceKey, list[Obj]] = {}
    for subset in endpoints.get("subsets", ()):
        listed = [
            (each, key == "addresses") for key in ("addresses", "notReadyAddresses") for each in subset.get(key, ())
        ]
        for address, ready in listed[:_MOST_PER_SUBSET]:
            if ip := _canonical(address["ip"]):
                details = without_empty(**{key: address.get(key) for key in ("hostname", "targetRef", "nodeName")})
                shape = SliceKey.of(family_of(ip), subset.get("ports", ()))
                groups.setdefault(shape, []).append({"addresses": [ip], "conditions": {"ready": ready}, **details})
    return groups


def _canonical(ip: str) -> str:
    """Endpoints may spell an address in ways that a slice may not."""
    try:
        if family_of(ip) == "IPv4":
            return ".".join(str(int(each)) for each in ip.split("."))
        address = ipaddress.IPv6Address(ip)
    except ValueError:
        return ""
    return str(address.ipv4_mapped or address)


def _endpoints_of(change: InformerEvent, _informers: Informers) -> Iterator[Ref]:
    yield change.ref._replace(resource=ENDPOINTS)


MIRRORING_CONTROLLER = Controller(
    "endpointslicemirroring",
    ENDPOINTS,
    _mirror,
    reconcile_absent=_remove_mirror,
    watches=(Watch(SERVICES, _endpoints_of), _PUBLISHER.map_func(ENDPOINTS)),
    component="endpoint-slice-mirroring-controller",
)
