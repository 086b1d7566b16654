"""The EndpointSlice controller: keeps the EndpointSlices of each Service that selects pods."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Self

from msgspec import Struct

from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    with_metadata,
    without_empty,
)
from kubeling._apimachinery.resources import ENDPOINT_SLICES, NODES, PODS, SERVICES, Ref, Resource
from kubeling._controller_runtime.cache import Cache
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util import endpoint_util
from kubeling._controllers.util.controller_ref_manager import child_metadata, is_controlled_by
from kubeling._controllers.util.controllerutil import coalesce_events, deferred_error, delete_unchanged
from kubeling._helpers.pods import by_node, is_ready, node_of
from kubeling._util.concurrency import in_batches

SERVICE_NAME, _MANAGED_BY = "kubernetes.io/service-name", "endpointslice.kubernetes.io/managed-by"


class SliceKey(Struct, frozen=True):
    """The address type and the ports that all the endpoints of a slice share."""

    family: str
    ports: tuple[tuple[tuple[str, object], ...], ...] = ()

    @classmethod
    def of(cls, family: str, ports: Iterable[Obj]) -> Self:
        return cls(family, tuple(sorted((tuple(sorted({"name": "", **port}.items())) for port in ports), key=str)))


class DesiredSlices(Struct, frozen=True):
    """What the slices of one Service should hold. A key with no endpoints gets one empty slice."""

    owner: Obj
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    endpoints: Mapping[SliceKey, Sequence[Obj]]


class SliceReconciler(Struct, frozen=True):
    """Distributes endpoints over EndpointSlices, and rewrites as few slices as it can (endpointslice.Reconciler).

    It writes the slices of one controller, whose name labels them. Other controllers' slices are never touched.
    """

    name: str
    slice_size: int

    def watch(self, resource: Resource) -> Watch:
        def of_slice(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
            for side in event.sides:
                for namespace, name, manager in _by_service(side):
                    if manager == self.name:
                        yield Ref(resource, namespace, name)

        return Watch(ENDPOINT_SLICES, of_slice)

    async def reconcile(self, wanted: DesiredSlices | None, ctx: ReconcileContext) -> None:
        """Creates, updates and deletes the slices of the Service that has the reconciled object's name."""
        cached = ctx.informers[ENDPOINT_SLICES].find(_by_service, (ctx.ref.namespace, ctx.ref.name, self.name))
        existing = sorted((slice_ for slice_ in cached if not is_terminating(slice_)), key=name_of)
        to_create, to_update, to_delete = self._changes(wanted, existing) if wanted else ([], [], existing)
        if error := await deferred_error(in_batches(partial(ctx.api.create, ENDPOINT_SLICES), to_create)):
            raise error
        for slice_ in to_update:
            await ctx.api.update(ENDPOINT_SLICES, slice_)
        for slice_ in to_delete:
            await delete_unchanged(ENDPOINT_SLICES, slice_, ctx)

    def _changes(self, wanted: DesiredSlices, existing: Sequence[Obj]) -> tuple[list[Obj], list[Obj], list[Obj]]:
        """The slices to create, to update and to delete."""
        to_create, to_update, to_delete, by_key = [], [], [], dict[SliceKey, list[Obj]]()
        for slice_ in existing:
            if is_controlled_by(slice_, wanted.owner):
                by_key.setdefault(SliceKey.of(slice_["addressType"], slice_.get("ports") or ()), []).append(slice_)
            else:
                to_delete.append(slice_)
        packed = [
            (key, old, members)
            for key, endpoints in wanted.endpoints.items()
            for old, members in self._pack(endpoints, by_key.get(key, ()))
        ]
        in_use = {name_of(old) for _, old, _ in packed if old}
        unused = [slice_ for slices in by_key.values() for slice_ in slices if name_of(slice_) not in in_use]
        for key, old, members in packed:
            if not old and (old := next((slice_ for slice_ in unused if slice_["addressType"] == key.family), None)):
                unused.remove(old)
            new = self._slice(wanted, key, members, old)
            if not old:
                to_create.append(new)
            elif _content(new) != _content(old):
                to_update.append(new)
        # The garbage collector would delete a new slice of a terminating owner at once.
        return [] if is_terminating(wanted.owner) else to_create, to_update, to_delete + unused

    def _pack(self, endpoints: Sequence[Obj], slices: Sequence[Obj]) -> list[tuple[Obj | None, list[Obj]]]:
        """Pairs each existing slice, or None for a new one, with its endpoints. An endpoint stays in its slice."""
        if not endpoints:
            return [(None, [])]
        unplaced = {_identity(endpoint): endpoint for endpoint in endpoints}
        packed: list[tuple[Obj | None, list[Obj]]] = []
        for old in slices:
            kept = (unplaced.pop(_identity(endpoint), None) for endpoint in old.get("endpoints") or ())
            packed.append((old, list(filter(None, kept))))
        rest = list(unplaced.values())
        for _, members in packed:
            free = max(0, self.slice_size - len(members))
            members += rest[:free]
            del rest[:free]
        packed += [(None, rest[start : start + self.slice_size]) for start in range(0, len(rest), self.slice_size)]
        return [(old, members) for old, members in packed if members]

    def _slice(self, wanted: DesiredSlices, key: SliceKey, endpoints: list[Obj], old: Obj | None) -> Obj:
        owner = wanted.owner
        base = old or ENDPOINT_SLICES.typed(metadata=child_metadata(owner, generateName=f"{name_of(owner)}-"))
        # A Service's slices keep the annotations that others give them. A mirror has only those of its original.
        kept = annotations_of(base) if owner["kind"] == "Service" else {}
        ports = list(map(dict, key.ports))
        return with_metadata(
            {**base, "addressType": key.family, "endpoints": endpoints or None, "ports": ports or None},
            labels={**wanted.labels, SERVICE_NAME: name_of(owner), _MANAGED_BY: self.name},
            annotations={**kept, **wanted.annotations} or None,
        )


def _by_service(obj: Obj) -> list[tuple[str, str, str]]:
    labels = labels_of(obj)
    return [(namespace_of(obj), labels[SERVICE_NAME], labels.get(_MANAGED_BY, ""))] if SERVICE_NAME in labels else []


def _identity(endpoint: Obj) -> Hashable:
    """Pods on the host's network share an address."""
    return *endpoint["addresses"], dig(endpoint, "targetRef", "name")


def _content(obj: Obj) -> tuple[object, ...]:
    annotations = {key: value for key, value in annotations_of(obj).items() if key != endpoint_util.TRIGGER_TIME}
    return labels_of(obj), annotations, obj.get("endpoints") or [], SliceKey.of("", obj.get("ports") or ())


_RECONCILER = SliceReconciler("endpointslice-controller.k8s.io", slice_size=100)


async def _sync_service(service: Obj, ctx: ReconcileContext) -> None:
    """Slices outlive the removal of a selector, as in Kubernetes."""
    if endpoint_util.selects_pods(service):
        pods = endpoint_util.pods_of_service(service, ctx.informers)
        endpoints = _endpoints_by_key(service, pods, ctx.informers[NODES])
        annotations = {endpoint_util.TRIGGER_TIME: endpoint_util.trigger_time(service, pods)}
        wanted = DesiredSlices(service, endpoint_util.inherited_labels(service), annotations, endpoints)
        await _RECONCILER.reconcile(wanted, ctx)
        await coalesce_events(len(pods))


def _endpoints_by_key(service: Obj, pods: Sequence[Obj], nodes: Cache) -> dict[SliceKey, list[Obj]]:
    endpoints: dict[SliceKey, list[Obj]] = {}
    for family in service["spec"]["ipFamilies"]:
        for pod in pods:
            node, address = nodes.get("", node_of(pod)), endpoint_util.address_of(pod, family)
            if address and (node or service["spec"].get("publishNotReadyAddresses")):
                key = SliceKey.of(family, endpoint_util.ports_of(pod, service))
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
        hostname=endpoint_util.hostname_of(pod, service),
        targetRef=endpoint_util.target_ref_of(pod),
        nodeName=node_of(pod),
        zone=zone,
        hints=ready and hints,
    )


def _zone_of(node: Obj | None) -> str:
    return labels_of(node).get("topology.kubernetes.io/zone", "") if node else ""


def _services_on_node(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if not event.old or not event.new or _zone_of(event.old) != _zone_of(event.new):
        for pod in informers[PODS].find(by_node, event.ref.name):
            yield from endpoint_util.services_of(pod, informers)


ENDPOINTSLICE_CONTROLLER = Controller(
    "endpointslice",
    SERVICES,
    _sync_service,
    watches=(endpoint_util.SERVICE_PODS_WATCH, Watch(NODES, _services_on_node), _RECONCILER.watch(SERVICES)),
    component="endpoint-slice-controller",
)
