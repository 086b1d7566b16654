"""The EndpointSlice controller: keeps the EndpointSlices of each Service that selects pods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kubeling._apimachinery.objects import Obj, is_terminating, labels_of, without_empty
from kubeling._apimachinery.resources import NODES, PODS, SERVICES, Ref
from kubeling._controller_runtime.cache import Cache
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.endpointslice.reconciler import DesiredSlices, SliceKey, SliceReconciler
from kubeling._controllers.util.controllerutil import coalesce_events
from kubeling._controllers.util.endpoint_util import (
    SERVICE_PODS_WATCH,
    TRIGGER_TIME,
    address_of,
    hostname_of,
    inherited_labels,
    pods_of_service,
    ports_of,
    selects_pods,
    services_of,
    target_ref_of,
    trigger_time,
)
from kubeling._helpers.pods import by_node, is_ready, node_of

_RECONCILER = SliceReconciler("endpointslice-controller.k8s.io", slice_size=100)
_ZONE = "topology.kubernetes.io/zone"


async def _sync_service(service: Obj, ctx: ReconcileContext) -> None:
    """Slices outlive the removal of a selector, as in Kubernetes."""
    if selects_pods(service):
        pods = pods_of_service(service, ctx.informers)
        endpoints = _endpoints_by_key(service, pods, ctx.informers[NODES])
        annotations = {TRIGGER_TIME: trigger_time(service, pods)}
        await _RECONCILER.reconcile(DesiredSlices(service, inherited_labels(service), annotations, endpoints), ctx)
        await coalesce_events(len(pods))


def _endpoints_by_key(service: Obj, pods: Sequence[Obj], nodes: Cache) -> dict[SliceKey, list[Obj]]:
    endpoints: dict[SliceKey, list[Obj]] = {}
    for family in service["spec"]["ipFamilies"]:
        for pod in pods:
            node, address = nodes.get("", node_of(pod)), address_of(pod, family)
            if address and (node or service["spec"].get("publishNotReadyAddresses")):
                key = SliceKey.of(family, ports_of(pod, service))
                endpoints.setdefault(key, []).append(_endpoint(pod, address, _zone_of(node), service))
        if not any(key.family == family for key in endpoints):
            endpoints[SliceKey(family)] = []
    return endpoints


def _endpoint(pod: Obj, address: str, zone: str, service: Obj) -> Obj:
    serving, terminating = is_ready(pod), is_terminating(pod)
    ready = service["spec"].get("publishNotReadyAddresses") or (serving and not terminating)
    preference = service["spec"].get("trafficDistribution")
    hints = without_empty(
        forZones=preference and zone and [{"name": zone}],
        forNodes=preference == "PreferSameNode" and node_of(pod) and [{"name": node_of(pod)}],
    )
    return without_empty(
        addresses=[address],
        conditions={"ready": ready, "serving": serving, "terminating": terminating},
        hostname=hostname_of(pod, service),
        targetRef=target_ref_of(pod),
        nodeName=node_of(pod),
        zone=zone,
        hints=ready and hints,
    )


def _zone_of(node: Obj | None) -> str:
    return labels_of(node).get(_ZONE, "") if node else ""


def _services_on_node(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if not event.old or not event.new or _zone_of(event.old) != _zone_of(event.new):
        for pod in informers[PODS].find(by_node, event.ref.name):
            yield from services_of(pod, informers)


ENDPOINTSLICE_CONTROLLER = Controller(
    "endpointslice",
    SERVICES,
    _sync_service,
    watches=(SERVICE_PODS_WATCH, Watch(NODES, _services_on_node), _RECONCILER.watch(SERVICES)),
    component="endpoint-slice-controller",
)
