"""The EndpointSlice mirroring controller: copies the Endpoints of a Service with no selector into EndpointSlices."""

from __future__ import annotations

import ipaddress

from kubeling._apimachinery.objects import Obj, annotations_of, labels_of
from kubeling._apimachinery.resources import ENDPOINTS, SERVICES
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controllers.util.endpoint_util import TRIGGER_TIME, family_of
from kubeling._controllers.util.slice_reconciler import DesiredSlices, SliceKey, SliceReconciler

_MOST_PER_SUBSET = 1000
_RECONCILER = SliceReconciler("endpointslicemirroring-controller.k8s.io", slice_size=_MOST_PER_SUBSET)
_SKIP, _LEADER = "endpointslice.kubernetes.io/skip-mirror", "control-plane.alpha.kubernetes.io/leader"
_NOT_COPIED = (TRIGGER_TIME, "kubectl.kubernetes.io/last-applied-configuration")


async def _mirror(endpoints: Obj, ctx: ReconcileContext) -> None:
    service = ctx.informers.get(ctx.ref._replace(resource=SERVICES))
    is_exempt = labels_of(endpoints).get(_SKIP) == "true" or _LEADER in annotations_of(endpoints)
    if is_exempt or not service or service["spec"].get("selector"):
        await _remove_mirror(ctx)
    else:
        annotations = {key: value for key, value in annotations_of(endpoints).items() if key not in _NOT_COPIED}
        wanted = DesiredSlices(endpoints, labels_of(endpoints), annotations, _endpoints_by_key(endpoints))
        await _RECONCILER.reconcile(wanted, ctx)


async def _remove_mirror(ctx: ReconcileContext) -> None:
    await _RECONCILER.reconcile(None, ctx)


def _endpoints_by_key(endpoints: Obj) -> dict[SliceKey, list[Obj]]:
    by_key: dict[SliceKey, list[Obj]] = {}
    for subset in endpoints.get("subsets", ()):
        listed = [(address, True) for address in subset.get("addresses", ())]
        listed += [(address, False) for address in subset.get("notReadyAddresses", ())]
        for address, ready in listed[:_MOST_PER_SUBSET]:
            if ip := _canonical(address["ip"]):
                details = {name: address[name] for name in ("hostname", "targetRef", "nodeName") if address.get(name)}
                key = SliceKey.of(family_of(ip), subset.get("ports", ()))
                by_key.setdefault(key, []).append({"addresses": [ip], "conditions": {"ready": ready}, **details})
    return by_key


def _canonical(ip: str) -> str:
    """Endpoints may spell an address in ways that a slice may not."""
    try:
        if family_of(ip) == "IPv4":
            return ".".join(str(int(octet)) for octet in ip.split("."))
        address = ipaddress.IPv6Address(ip)
    except ValueError:
        return ""
    return str(address.ipv4_mapped or address)


MIRRORING_CONTROLLER = Controller(
    "endpointslicemirroring",
    ENDPOINTS,
    _mirror,
    reconcile_absent=_remove_mirror,
    watches=(Watch(SERVICES, lambda event, _: [event.ref._replace(resource=ENDPOINTS)]), _RECONCILER.watch(ENDPOINTS)),
    component="endpoint-slice-mirroring-controller",
)
