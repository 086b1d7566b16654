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
from kubeling._controllers.util import endpoint_util
from kubeling._controllers.util.controllerutil import coalesce_events, deferred_error, delete_unchanged, read_live
from kubeling._helpers.pods import is_ready, node_of

_MANAGED = {"endpoints.kubernetes.io/managed-by": "endpoint-controller"}
_OVER_CAPACITY, _CAPACITY = "endpoints.kubernetes.io/over-capacity", 1000
_READY, _NOT_READY = "addresses", "notReadyAddresses"


def _subsets_of(service: Obj, pods: Sequence[Obj]) -> tuple[list[Obj], bool]:
    """The subsets, in which ports with the same addresses are grouped, and whether they were truncated."""
    publishes_all, family = service["spec"].get("publishNotReadyAddresses"), service["spec"]["ipFamilies"][0]
    addressed = (pod for pod in pods if endpoint_util.address_of(pod, family))
    listed = [pod for pod in addressed if publishes_all or not is_terminating(pod)]
    listed.sort(key=lambda pod: (not (publishes_all or is_ready(pod)), endpoint_util.address_of(pod, family)))
    served_by: dict[tuple[tuple[str, object], ...], list[int]] = {}
    for position, pod in enumerate(listed[:_CAPACITY]):
        # A headless Service may have no ports, and lists its addresses all the same.
        for port in endpoint_util.ports_of(pod, service) if service["spec"].get("ports") else [{}]:
            served_by.setdefault(tuple(port.items()), []).append(position)
    shared: dict[tuple[int, ...], list[Obj]] = {}
    for fields, positions in served_by.items():
        shared.setdefault(tuple(positions), []).append(dict(fields))
    subsets = []
    for members, ports in shared.items():
        addresses: dict[str, list[Obj]] = {_READY: [], _NOT_READY: []}
        for pod in (listed[member] for member in members):
            ip, hostname = endpoint_util.address_of(pod, family), endpoint_util.hostname_of(pod, service)
            address = without_empty(ip=ip, hostname=hostname, nodeName=node_of(pod))
            readiness = _READY if publishes_all or is_ready(pod) else _NOT_READY
            addresses[readiness].append({**address, "targetRef": endpoint_util.target_ref_of(pod)})
        subsets.append(without_empty(**addresses, ports=list(filter(None, ports))))
    return subsets, len(listed) > _CAPACITY


async def _sync_service(service: Obj, ctx: ReconcileContext) -> None:
    if endpoint_util.selects_pods(service):
        pods = endpoint_util.pods_of_service(service, ctx.informers)
        await _write_endpoints(service, pods, ctx)
        await coalesce_events(len(pods))


async def _write_endpoints(service: Obj, pods: Sequence[Obj], ctx: ReconcileContext) -> None:
    ref = ctx.ref._replace(resource=ENDPOINTS)
    subsets, is_truncated = _subsets_of(service, pods)
    labels, existing = {**endpoint_util.inherited_labels(service), **_MANAGED}, ctx.informers.get(ref)
    was_truncated = existing and _OVER_CAPACITY in annotations_of(existing)
    present = existing and (existing.get("subsets", []), labels_of(existing), was_truncated)
    if present == (subsets, labels, is_truncated):
        return
    base = existing or ENDPOINTS.typed(metadata={"name": ref.name, "namespace": ref.namespace})
    changed_at = endpoint_util.trigger_time(service, pods)
    updates = {endpoint_util.TRIGGER_TIME: changed_at, _OVER_CAPACITY: "truncated" if is_truncated else None}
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
    is_missing = event.is_delete and informers.get(ref)
    is_leftover = event.is_add and _MANAGED.items() <= labels_of(event.latest).items() and not informers.get(ref)
    if is_missing or is_leftover:
        yield ref


ENDPOINT_CONTROLLER = Controller(
    "endpoint",
    SERVICES,
    _sync_service,
    reconcile_absent=_delete_endpoints,
    watches=(endpoint_util.SERVICE_PODS_WATCH, Watch(ENDPOINTS, _service_of)),
)
