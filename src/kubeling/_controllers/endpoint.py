"""The Endpoints controller: keeps the Endpoints object of each Service that selects pods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    edited,
    is_terminating,
    labels_of,
    with_metadata,
    without_empty,
)
from kubeling._apimachinery.resources import ENDPOINTS, SERVICES, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import coalesce_events, deferred_error, delete_unchanged, read_live
from kubeling._controllers.util.endpoint_util import (
    SERVICE_PODS_WATCH,
    TRIGGER_TIME,
    address_of,
    hostname_of,
    inherited_labels,
    pods_of_service,
    ports_of,
    selects_pods,
    target_ref_of,
    trigger_time,
)
from kubeling._helpers.pods import is_ready, node_of

_MANAGED = {"endpoints.kubernetes.io/managed-by": "endpoint-controller"}
_OVER_CAPACITY, _CAPACITY = "endpoints.kubernetes.io/over-capacity", 1000
_READY, _NOT_READY = "addresses", "notReadyAddresses"


def _subsets_of(service: Obj, pods: Sequence[Obj]) -> tuple[list[Obj], bool]:
    """The subsets, in which ports with the same addresses are grouped, and whether they were truncated."""
    publishes_all, family = service["spec"].get("publishNotReadyAddresses"), service["spec"]["ipFamilies"][0]
    listed = [pod for pod in pods if address_of(pod, family) and (publishes_all or not is_terminating(pod))]
    listed.sort(key=lambda pod: (not (publishes_all or is_ready(pod)), address_of(pod, family)))
    served_by: dict[tuple[tuple[str, object], ...], list[int]] = {}
    for position, pod in enumerate(listed[:_CAPACITY]):
        # A headless Service may have no ports, and lists its addresses all the same.
        for port in ports_of(pod, service) if service["spec"].get("ports") else [{}]:
            served_by.setdefault(tuple(port.items()), []).append(position)
    shared: dict[tuple[int, ...], list[Obj]] = {}
    for fields, positions in served_by.items():
        shared.setdefault(tuple(positions), []).append(dict(fields))
    subsets = []
    for members, ports in shared.items():
        addresses: dict[str, list[Obj]] = {_READY: [], _NOT_READY: []}
        for pod in (listed[member] for member in members):
            ip, hostname = address_of(pod, family), hostname_of(pod, service)
            address = without_empty(ip=ip, hostname=hostname, nodeName=node_of(pod))
            readiness = _READY if publishes_all or is_ready(pod) else _NOT_READY
            addresses[readiness].append({**address, "targetRef": target_ref_of(pod)})
        subsets.append(without_empty(**addresses, ports=list(filter(None, ports))))
    return subsets, len(listed) > _CAPACITY


async def _sync_service(service: Obj, ctx: ReconcileContext) -> None:
    if selects_pods(service):
        pods = pods_of_service(service, ctx.informers)
        await _write_endpoints(service, pods, ctx)
        await coalesce_events(len(pods))


async def _write_endpoints(service: Obj, pods: Sequence[Obj], ctx: ReconcileContext) -> None:
    ref = ctx.ref._replace(resource=ENDPOINTS)
    subsets, is_truncated = _subsets_of(service, pods)
    labels, existing = {**inherited_labels(service), **_MANAGED}, ctx.informers.get(ref)
    was_truncated = existing and _OVER_CAPACITY in annotations_of(existing)
    present = existing and (existing.get("subsets", []), labels_of(existing), was_truncated)
    if present == (subsets, labels, is_truncated):
        return
    base = existing or ENDPOINTS.typed(metadata={"name": ref.name, "namespace": ref.namespace})
    updates = {TRIGGER_TIME: trigger_time(service, pods), _OVER_CAPACITY: "truncated" if is_truncated else None}
    annotations = edited(dict(annotations_of(base)), **updates)
    wanted = with_metadata(edited(base, subsets=subsets or None), labels=labels, annotations=annotations)
    if error := await deferred_error((ctx.api.update if existing else ctx.api.create)(ENDPOINTS, wanted)):
        raise error


async def _delete_endpoints(ctx: ReconcileContext) -> None:
    if (existing := ctx.informers.get(ctx.ref._replace(resource=ENDPOINTS))) and not await read_live(ctx.ref, ctx):
        await delete_unchanged(ENDPOINTS, existing, ctx)


def _service_of(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    """A user's own Endpoints may be created before their Service, and must not be deleted as leftovers."""
    ref = event.ref._replace(resource=SERVICES)
    if not event.new:
        if informers.get(ref):
            yield ref
    elif not event.old and _MANAGED.items() <= labels_of(event.new).items() and not informers.get(ref):
        yield ref


ENDPOINT_CONTROLLER = Controller(
    "endpoint",
    SERVICES,
    _sync_service,
    reconcile_absent=_delete_endpoints,
    watches=(SERVICE_PODS_WATCH, Watch(ENDPOINTS, _service_of)),
)
