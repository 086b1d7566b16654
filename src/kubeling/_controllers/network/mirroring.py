"""Copies the Endpoints that users write for a Service with no selector into EndpointSlices."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator

from kubeling._controllers.network.backends import TRIGGER_TIME, family_of
from kubeling._controllers.network.slices import Publication, Publisher, Shape
from kubeling._core.objects import Obj, annotations_of, labels_of, without_empty
from kubeling._core.resources import ENDPOINTS, SERVICES, Ref
from kubeling._runtime.caches import Caches
from kubeling._runtime.changes import Change
from kubeling._runtime.controller import Context, Controller, Trigger

_MOST_PER_SUBSET = 1000
_PUBLISHER = Publisher("endpointslicemirroring-controller.k8s.io", slice_size=_MOST_PER_SUBSET)
_SKIP, _LEADER = "endpointslice.kubernetes.io/skip-mirror", "control-plane.alpha.kubernetes.io/leader"
_NOT_COPIED = (TRIGGER_TIME, "kubectl.kubernetes.io/last-applied-configuration")


async def _mirror(endpoints: Obj, ctx: Context) -> None:
    service = ctx.caches.get(ctx.ref._replace(resource=SERVICES))
    is_exempt = labels_of(endpoints).get(_SKIP) == "true" or _LEADER in annotations_of(endpoints)
    if is_exempt or not service or service["spec"].get("selector"):
        await _remove_mirror(ctx)
    else:
        annotations = {key: value for key, value in annotations_of(endpoints).items() if key not in _NOT_COPIED}
        await _PUBLISHER.publish(Publication(endpoints, labels_of(endpoints), annotations, _groups(endpoints)), ctx)


async def _remove_mirror(ctx: Context) -> None:
    await _PUBLISHER.publish(None, ctx)


def _groups(endpoints: Obj) -> dict[Shape, list[Obj]]:
    groups: dict[Shape, list[Obj]] = {}
    for subset in endpoints.get("subsets", ()):
        listed = [
            (each, key == "addresses") for key in ("addresses", "notReadyAddresses") for each in subset.get(key, ())
        ]
        for address, ready in listed[:_MOST_PER_SUBSET]:
            if ip := _canonical(address["ip"]):
                details = without_empty(**{key: address.get(key) for key in ("hostname", "targetRef", "nodeName")})
                shape = Shape.of(family_of(ip), subset.get("ports", ()))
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


def _endpoints_of(change: Change, _caches: Caches) -> Iterator[Ref]:
    yield change.ref._replace(resource=ENDPOINTS)


MIRRORING = Controller(
    "endpointslicemirroring",
    ENDPOINTS,
    _mirror,
    run_if_absent=_remove_mirror,
    triggers=(Trigger(SERVICES, _endpoints_of), _PUBLISHER.wakes(ENDPOINTS)),
    component="endpoint-slice-mirroring-controller",
)
