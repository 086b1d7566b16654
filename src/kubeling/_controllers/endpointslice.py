"""The EndpointSlice controller: keeps the EndpointSlices of each Service that selects pods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec import Struct

from kubeling._apimachinery.objects import (
    Obj,
    is_terminating,
    labels_of,
    without_empty,
)
from kubeling._apimachinery.resources import NODES, PODS, SERVICES, Ref
from kubeling._controller_runtime.cache import Cache
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util import endpoint_util
from kubeling._controllers.util.selected_pods import SelectedPods
from kubeling._controllers.util.slice_reconciler import DesiredSlices, SliceKey, SliceReconciler, versions_of
from kubeling._helpers.pods import by_node, is_ready, node_of

_RECONCILER = SliceReconciler("endpointslice-controller.k8s.io", slice_size=100)


class _LastSync(Struct):
    """What the last reconcile of a Service has left."""

    # By name, the version of each slice. It is None unless that reconcile has made all its writes.
    versions: dict[str, str] | None = None
    trigger_time: str = ""


async def _sync_service(selected: SelectedPods[_LastSync], service: Obj, ctx: ReconcileContext) -> None:
    """Slices outlive the removal of a selector, as in Kubernetes."""
    if not endpoint_util.selects_pods(service):
        return
    last = selected.state(ctx.ref)
    is_intact = last is not None and last.versions == versions_of(_RECONCILER.existing(ctx))
    if not is_intact:
        selected.forget(ctx.ref)
    last, changed = endpoint_util.take_changes(selected, service, ctx)
    if changed or not is_intact:
        last.versions, last.trigger_time = None, endpoint_util.trigger_time(service, last.trigger_time, changed)
        wanted = DesiredSlices(
            service,
            endpoint_util.inherited_labels(service),
            {endpoint_util.TRIGGER_TIME: last.trigger_time},
            _endpoints_by_key(service, [*filter(None, changed.values())], ctx.informers[NODES]),
            service["spec"]["ipFamilies"],
            changed if is_intact else None,
        )
        last.versions = await _RECONCILER.reconcile(wanted, ctx)


def _endpoints_by_key(service: Obj, pods: Sequence[Obj], nodes: Cache) -> dict[SliceKey, list[Obj]]:
    endpoints: dict[SliceKey, list[Obj]] = {}
    for family in service["spec"]["ipFamilies"]:
        for pod in pods:
            node, address = nodes.get("", node_of(pod)), endpoint_util.address_of(pod, family)
            if address and (node or service["spec"].get("publishNotReadyAddresses")):
                key = SliceKey.of(family, endpoint_util.ports_of(pod, service))
                endpoints.setdefault(key, []).append(_endpoint(pod, address, _zone_of(node), service))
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
        hostname=endpoint_util.hostname_of(pod, service),
        targetRef=endpoint_util.target_ref_of(pod),
        nodeName=node_of(pod),
        zone=zone,
        hints=ready and hints,
    )


def _zone_of(node: Obj | None) -> str:
    return labels_of(node).get("topology.kubernetes.io/zone", "") if node else ""


def _services_on_node(selected: SelectedPods[_LastSync], event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if not event.old or not event.new or _zone_of(event.old) != _zone_of(event.new):
        for pod in informers[PODS].find(by_node, event.ref.name):
            yield from endpoint_util.mark_dirty(selected, pod, informers)


def endpointslice_controller() -> Controller:
    selected = SelectedPods(SERVICES, _LastSync)
    return Controller(
        "endpointslice",
        SERVICES,
        partial(_sync_service, selected),
        watches=(
            selected.watch,
            endpoint_util.watch_pods(selected),
            Watch(NODES, partial(_services_on_node, selected)),
            _RECONCILER.watch(SERVICES),
        ),
        component="endpoint-slice-controller",
    )
