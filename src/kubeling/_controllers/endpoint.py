"""The Endpoints object of each Service that selects pods."""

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
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.burst_limit import let_changes_gather, refusal_of
from kubeling._controllers.util.controllerutil import delete_unchanged, read_live
from kubeling._controllers.util.endpoint_util import (
    PODS_WAKE_SERVICES,
    TRIGGER_TIME,
    address_of,
    backends_of,
    host_name,
    inherited_labels,
    ports_of,
    selects_pods,
    target_of,
    trigger_time,
)
from kubeling._helpers.pods import is_ready, node_of

_MANAGED = {"endpoints.kubernetes.io/managed-by": "endpoint-controller"}
_OVER_CAPACITY, _CAPACITY = "endpoints.kubernetes.io/over-capacity", 1000
_READY, _NOT_READY = "addresses", "notReadyAddresses"


def _subsets_of(service: Obj, pods: Sequence[Obj]) -> tuple[list[Obj], bool]:
    """Ports that have the same addresses share a subset. Also says whether there was no room for some."""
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
        for pod in (listed[each] for each in members):
            address = without_empty(ip=address_of(pod, family), hostname=host_name(pod, service), nodeName=node_of(pod))
            readiness = _READY if publishes_all or is_ready(pod) else _NOT_READY
            addresses[readiness].append({**address, "targetRef": target_of(pod)})
        subsets.append(without_empty(**addresses, ports=list(filter(None, ports))))
    return subsets, len(listed) > _CAPACITY


async def _publish_endpoints(service: Obj, ctx: ReconcileContext) -> None:
    if selects_pods(service):
        pods = backends_of(service, ctx.informers)
        await _publish(service, pods, ctx)
        await let_changes_gather(len(pods))


async def _publish(service: Obj, pods: Sequence[Obj], ctx: ReconcileContext) -> None:
    ref = ctx.ref._replace(resource=ENDPOINTS)
    subsets, is_truncated = _subsets_of(service, pods)
    labels, found = {**inherited_labels(service), **_MANAGED}, ctx.informers.get(ref)
    present = found and (found.get("subsets", []), labels_of(found), _OVER_CAPACITY in annotations_of(found))
    if present == (subsets, labels, is_truncated):
        return
    base = found or ENDPOINTS.typed(metadata={"name": ref.name, "namespace": ref.namespace})
    notes = {TRIGGER_TIME: trigger_time(service, pods), _OVER_CAPACITY: "truncated" if is_truncated else None}
    annotations = edited(dict(annotations_of(base)), **notes)
    wanted = with_metadata(edited(base, subsets=subsets or None), labels=labels, annotations=annotations)
    if refusal := await refusal_of((ctx.api.update if found else ctx.api.create)(ENDPOINTS, wanted)):
        raise refusal


async def _withdraw_endpoints(ctx: ReconcileContext) -> None:
    if (found := ctx.informers.get(ctx.ref._replace(resource=ENDPOINTS))) and not await read_live(ctx.ref, ctx):
        await delete_unchanged(ENDPOINTS, found, ctx)


def _service_of(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    """A user's own Endpoints may come before their Service, and must not be taken for leftovers."""
    ref = change.ref._replace(resource=SERVICES)
    if not change.new:
        if informers.get(ref):
            yield ref
    elif not change.old and _MANAGED.items() <= labels_of(change.new).items() and not informers.get(ref):
        yield ref


ENDPOINT_CONTROLLER = Controller(
    "endpoint",
    SERVICES,
    _publish_endpoints,
    reconcile_absent=_withdraw_endpoints,
    watches=(PODS_WAKE_SERVICES, Watch(ENDPOINTS, _service_of)),
)
