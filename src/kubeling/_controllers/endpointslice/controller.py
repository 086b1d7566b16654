"""The EndpointSlices of each Service that selects pods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kubeling._apimachinery.objects import Obj, is_terminating, labels_of, without_empty
from kubeling._apimachinery.resources import NODES, PODS, SERVICES, Ref
from kubeling._controller_runtime.cache import Cache
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.endpointslice.reconciler import Publication, Publisher, SliceKey
from kubeling._controllers.util.burst_limit import let_changes_gather
from kubeling._controllers.util.endpoint_util import (
    PODS_WAKE_SERVICES,
    TRIGGER_TIME,
    address_of,
    backends_of,
    host_name,
    inherited_labels,
    ports_of,
    selects_pods,
    services_of,
    target_of,
    trigger_time,
)
from kubeling._helpers.pods import by_node, is_ready, node_of

_PUBLISHER = Publisher("endpointslice-controller.k8s.io", slice_size=100)
_ZONE = "topology.kubernetes.io/zone"


async def _publish_slices(service: Obj, ctx: ReconcileContext) -> None:
    """Slices outlive the removal of a selector, as in Kubernetes."""
    if selects_pods(service):
        pods = backends_of(service, ctx.informers)
        groups, annotations = _groups(service, pods, ctx.informers[NODES]), {TRIGGER_TIME: trigger_time(service, pods)}
        await _PUBLISHER.publish(Publication(service, inherited_labels(service), annotations, groups), ctx)
        await let_changes_gather(len(pods))


def _groups(service: Obj, pods: Sequence[Obj], nodes: Cache) -> dict[SliceKey, list[Obj]]:
    groups: dict[SliceKey, list[Obj]] = {}
    for family in service["spec"]["ipFamilies"]:
        for pod in pods:
            node, address = nodes.get("", node_of(pod)), address_of(pod, family)
            if address and (node or service["spec"].get("publishNotReadyAddresses")):
                shape = SliceKey.of(family, ports_of(pod, service))
                groups.setdefault(shape, []).append(_endpoint(pod, address, _zone_of(node), service))
        if not any(shape.family == family for shape in groups):
            groups[SliceKey(family)] = []
    return groups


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
        hostname=host_name(pod, service),
        targetRef=target_of(pod),
        nodeName=node_of(pod),
        zone=zone,
        hints=ready and hints,
    )


def _zone_of(node: Obj | None) -> str:
    return labels_of(node).get(_ZONE, "") if node else ""


def _services_on_node(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if not change.old or not change.new or _zone_of(change.old) != _zone_of(change.new):
        for pod in informers[PODS].find(by_node, change.ref.name):
            yield from services_of(pod, informers)


ENDPOINTSLICE_CONTROLLER = Controller(
    "endpointslice",
    SERVICES,
    _publish_slices,
    watches=(PODS_WAKE_SERVICES, Watch(NODES, _services_on_node), _PUBLISHER.map_func(SERVICES)),
    component="endpoint-slice-controller",
)
