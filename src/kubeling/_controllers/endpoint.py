"""The Endpoints controller: keeps the Endpoints object of each Service that selects pods."""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import compress
from operator import itemgetter

from msgspec.json import decode, encode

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
from kubeling._controllers.util.controllerutil import delete_unchanged, read_live, unless_namespace_terminates
from kubeling._controllers.util.selected_pods import ChangedPods, SelectedPods
from kubeling._helpers.pods import is_ready, node_of

_MANAGED = {"endpoints.kubernetes.io/managed-by": "endpoint-controller"}
_OVER_CAPACITY, _CAPACITY = "endpoints.kubernetes.io/over-capacity", 1000
_READY, _NOT_READY = "addresses", "notReadyAddresses"

# An address's list, its IP and its pod's name. The ready sort first, so that truncation drops the others.
_Rank = tuple[str, str, str]


class _Addresses:
    """The addresses of one Service. They are in parallel lists, which are filtered and copied at the speed of C."""

    def __init__(self) -> None:
        self.trigger_time = ""
        self._rank_by_pod: dict[str, _Rank] = {}
        self._ranks: list[_Rank] = []
        self._values: list[Obj] = []
        # The JSON of the ports that each address serves.
        self._ports: list[str] = []

    def __len__(self) -> int:
        return len(self._ranks)

    def update(self, service: Obj, changed: ChangedPods) -> None:
        self.trigger_time = endpoint_util.trigger_time(service, self.trigger_time, changed)
        spec = service["spec"]
        publishes_all, family = spec.get("publishNotReadyAddresses"), spec["ipFamilies"][0]
        for name, pod in changed.items():
            if old := self._rank_by_pod.pop(name, None):
                index = bisect_left(self._ranks, old)
                del self._ranks[index], self._values[index], self._ports[index]
            if pod and (ip := endpoint_util.address_of(pod, family)) and (publishes_all or not is_terminating(pod)):
                rank = self._rank_by_pod[name] = _READY if publishes_all or is_ready(pod) else _NOT_READY, ip, name
                # A headless Service may have no ports, and lists its addresses all the same.
                ports = [*endpoint_util.ports_of(pod, service)] if spec.get("ports") else [{}]
                value = without_empty(ip=ip, hostname=endpoint_util.hostname_of(pod, service), nodeName=node_of(pod))
                self._ranks.insert(index := bisect_left(self._ranks, rank), rank)
                self._values.insert(index, {**value, "targetRef": endpoint_util.target_ref_of(pod)})
                self._ports.insert(index, sys.intern(encode(ports).decode()))

    def share_with(self, stored: Obj, pod_names: Iterable[str]) -> None:
        """Takes over these pods' addresses from the stored object, so that later writes skip them by identity."""
        for rank in filter(None, map(self._rank_by_pod.get, pod_names)):
            index, (field, ip, _) = bisect_left(self._ranks, rank), rank
            for values in (subset.get(field, ()) for subset in stored.get("subsets", ())):
                found = bisect_left(values, ip, key=itemgetter("ip"))
                if found < len(values) and values[found] == self._values[index]:
                    self._values[index] = values[found]

    def subsets(self) -> list[Obj]:
        """Ports that have the same addresses are grouped."""
        served_by: dict[bytes, list[str]] = {}
        for ports in dict.fromkeys(self._ports[:_CAPACITY]):
            for port in decode(ports):
                served_by.setdefault(encode(port), []).append(ports)
        shared: dict[frozenset[str], list[Obj]] = {}
        for port, members in served_by.items():
            shared.setdefault(frozenset(members), []).append(decode(port))
        ready = min(bisect_left(self._ranks, (_NOT_READY,)), _CAPACITY)
        return [
            without_empty(
                addresses=self._serving(group, slice(ready)),
                notReadyAddresses=self._serving(group, slice(ready, _CAPACITY)),
                ports=list(filter(None, served)),
            )
            for group, served in shared.items()
        ]

    def _serving(self, ports: frozenset[str], part: slice) -> list[Obj]:
        return list(compress(self._values[part], map(ports.__contains__, self._ports[part])))


async def _sync_service(selected: SelectedPods[_Addresses], service: Obj, ctx: ReconcileContext) -> None:
    if endpoint_util.selects_pods(service):
        addresses, changed = endpoint_util.take_changes(selected, service, ctx)
        addresses.update(service, changed)
        if stored := await _write_endpoints(service, addresses, ctx):
            addresses.share_with(stored, changed)


async def _write_endpoints(service: Obj, addresses: _Addresses, ctx: ReconcileContext) -> Obj | None:
    ref, subsets, is_truncated = ctx.ref._replace(resource=ENDPOINTS), addresses.subsets(), len(addresses) > _CAPACITY
    labels, existing = {**endpoint_util.inherited_labels(service), **_MANAGED}, ctx.informers.get(ref)
    was_truncated = existing and _OVER_CAPACITY in annotations_of(existing)
    present = existing and (existing.get("subsets", []), labels_of(existing), was_truncated)
    if present == (subsets, labels, is_truncated):
        return existing
    base = existing or ENDPOINTS.typed(metadata={"name": ref.name, "namespace": ref.namespace})
    updates = {
        endpoint_util.TRIGGER_TIME: addresses.trigger_time,
        _OVER_CAPACITY: "truncated" if is_truncated else None,
    }
    annotations = edited(dict(annotations_of(base)), **updates)
    wanted = with_metadata(edited(base, subsets=subsets or None), labels=labels, annotations=annotations)
    return await unless_namespace_terminates((ctx.api.update if existing else ctx.api.create)(ENDPOINTS, wanted))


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


def endpoint_controller() -> Controller:
    selected = SelectedPods(SERVICES, _Addresses)
    return Controller(
        "endpoint",
        SERVICES,
        partial(_sync_service, selected),
        reconcile_absent=_delete_endpoints,
        watches=(selected.watch, endpoint_util.watch_pods(selected), Watch(ENDPOINTS, _service_of)),
    )
