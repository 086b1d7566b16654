"""The EndpointSlices of each Service that selects pods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kubeling._controllers.bursts import let_changes_gather
from kubeling._controllers.network.backends import (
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
from kubeling._controllers.network.slices import Publication, Publisher, Shape
from kubeling._core.objects import Obj, is_terminating, labels_of, without_empty
from kubeling._core.pods import is_ready, node_of
from kubeling._core.resources import NODES, PODS, SERVICES, Ref
from kubeling._runtime.cache import Cache, by_node
from kubeling._runtime.caches import Caches
from kubeling._runtime.changes import Change
from kubeling._runtime.controller import Context, Controller, Trigger

_PUBLISHER = Publisher("endpointslice-controller.k8s.io", slice_size=100)
_ZONE = "topology.kubernetes.io/zone"


async def _publish_slices(service: Obj, ctx: Context) -> None:
    """Slices outlive the removal of a selector, as in Kubernetes."""
    if selects_pods(service):
        pods = backends_of(service, ctx.caches)
        groups, annotations = _groups(service, pods, ctx.caches[NODES]), {TRIGGER_TIME: trigger_time(service, pods)}
        await _PUBLISHER.publish(Publication(service, inherited_labels(service), annotations, groups), ctx)
        await let_changes_gather(len(pods))


def _groups(service: Obj, pods: Sequence[Obj], nodes: Cache) -> dict[Shape, list[Obj]]:
    groups: dict[Shape, list[Obj]] = {}
    for family in service["spec"]["ipFamilies"]:
        for pod in pods:
            node, address = nodes.get("", node_of(pod)), address_of(pod, family)
            if address and (node or service["spec"].get("publishNotReadyAddresses")):
                shape = Shape.of(family, ports_of(pod, service))
                groups.setdefault(shape, []).append(_endpoint(pod, address, _zone_of(node), service))
        if not any(shape.family == family for shape in groups):
            groups[Shape(family)] = []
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


def _services_on_node(change: Change, caches: Caches) -> Iterator[Ref]:
    if not change.old or not change.new or _zone_of(change.old) != _zone_of(change.new):
        for pod in caches[PODS].find(by_node, change.ref.name):
            yield from services_of(pod, caches)


ENDPOINT_SLICE = Controller(
    "endpointslice",
    SERVICES,
    _publish_slices,
    triggers=(PODS_WAKE_SERVICES, Trigger(NODES, _services_on_node), _PUBLISHER.wakes(SERVICES)),
    component="endpoint-slice-controller",
)
