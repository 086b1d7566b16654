"""Spreads endpoints over EndpointSlices, and rewrites as few of them as it can."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Self

from msgspec import Struct, field

from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    controller_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    with_metadata,
)
from kubeling._apimachinery.resources import ENDPOINT_SLICES, Ref, Resource
from kubeling._controller_runtime.controller import ReconcileContext, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.burst_limit import refusal_of
from kubeling._controllers.util.controller_ref_manager import controller_reference
from kubeling._controllers.util.controllerutil import delete_unchanged
from kubeling._controllers.util.endpoint_util import TRIGGER_TIME
from kubeling._util.concurrency import in_batches

SERVICE_NAME, _MANAGED_BY = "kubernetes.io/service-name", "endpointslice.kubernetes.io/managed-by"


class SliceKey(Struct, frozen=True):
    """What all the endpoints of a slice have in common."""

    family: str
    ports: tuple[tuple[tuple[str, object], ...], ...] = ()

    @classmethod
    def of(cls, family: str, ports: Iterable[Obj]) -> Self:
        return cls(family, tuple(sorted((tuple(sorted({"name": "", **port}.items())) for port in ports), key=str)))


class Publication(Struct, frozen=True):
    """What the slices of one Service should say. A shape with no endpoints gets one empty slice."""

    owner: Obj
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    groups: Mapping[SliceKey, Sequence[Obj]]


class _Changes(Struct):
    create: list[Obj] = field(default_factory=list)
    update: list[Obj] = field(default_factory=list)
    delete: list[Obj] = field(default_factory=list)


class Publisher(Struct, frozen=True):
    """A controller that writes slices. Those that another one manages are never touched."""

    name: str
    slice_size: int

    def map_func(self, resource: Resource) -> Watch:
        def of_slice(change: InformerEvent, _informers: Informers) -> Iterator[Ref]:
            for side in change.sides:
                for namespace, name, manager in _by_service(side):
                    if manager == self.name:
                        yield Ref(resource, namespace, name)

        return Watch(ENDPOINT_SLICES, of_slice)

    async def publish(self, wanted: Publication | None, ctx: ReconcileContext) -> None:
        """For the Service that is named like the object being reconciled."""
        found = ctx.informers[ENDPOINT_SLICES].find(_by_service, (ctx.ref.namespace, ctx.ref.name, self.name))
        existing = sorted((each for each in found if not is_terminating(each)), key=name_of)
        changes = self._changes(wanted, existing) if wanted else _Changes(delete=existing)
        if refusal := await refusal_of(in_batches(partial(ctx.api.create, ENDPOINT_SLICES), changes.create)):
            raise refusal
        for each in changes.update:
            await ctx.api.update(ENDPOINT_SLICES, each)
        for each in changes.delete:
            await delete_unchanged(ENDPOINT_SLICES, each, ctx)

    def _changes(self, wanted: Publication, existing: Sequence[Obj]) -> _Changes:
        changes, by_shape = _Changes(), dict[SliceKey, list[Obj]]()
        for each in existing:
            if dig(controller_of(each), "uid") == uid_of(wanted.owner):
                by_shape.setdefault(SliceKey.of(each["addressType"], each.get("ports") or ()), []).append(each)
            else:
                changes.delete.append(each)
        packed = [
            (shape, *each)
            for shape, endpoints in wanted.groups.items()
            for each in self._pack(endpoints, by_shape.get(shape, ()))
        ]
        in_use = {name_of(old) for _, old, _ in packed if old}
        spare = [each for slices in by_shape.values() for each in slices if name_of(each) not in in_use]
        for shape, old, endpoints in packed:
            if not old and (old := next((each for each in spare if each["addressType"] == shape.family), None)):
                spare.remove(old)
            new = self._slice(wanted, shape, endpoints, old)
            if not old:
                changes.create.append(new)
            elif _content(new) != _content(old):
                changes.update.append(new)
        changes.delete += spare
        # The garbage collector would only have to delete it again.
        return _Changes([], changes.update, changes.delete) if is_terminating(wanted.owner) else changes

    def _pack(self, endpoints: Sequence[Obj], slices: Sequence[Obj]) -> list[tuple[Obj | None, list[Obj]]]:
        """An endpoint stays in the slice that it is in."""
        if not endpoints:
            return [(None, [])]
        unplaced = {_identity(each): each for each in endpoints}
        packed: list[tuple[Obj | None, list[Obj]]] = []
        for old in slices:
            kept = (unplaced.pop(_identity(each), None) for each in old.get("endpoints") or ())
            packed.append((old, list(filter(None, kept))))
        rest = list(unplaced.values())
        for _, members in packed:
            room = max(0, self.slice_size - len(members))
            members += rest[:room]
            del rest[:room]
        packed += [(None, rest[start : start + self.slice_size]) for start in range(0, len(rest), self.slice_size)]
        return [each for each in packed if each[1]]

    def _slice(self, wanted: Publication, shape: SliceKey, endpoints: list[Obj], old: Obj | None) -> Obj:
        owner = wanted.owner
        metadata = {
            "generateName": f"{name_of(owner)}-",
            "namespace": namespace_of(owner),
            "ownerReferences": [controller_reference(owner)],
        }
        base = old or ENDPOINT_SLICES.typed(metadata=metadata)
        # A Service's slices keep the annotations that others give them. A mirror has only those of its original.
        kept = annotations_of(base) if owner["kind"] == "Service" else {}
        ports = list(map(dict, shape.ports))
        return with_metadata(
            {**base, "addressType": shape.family, "endpoints": endpoints or None, "ports": ports or None},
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
    annotations = {key: value for key, value in annotations_of(obj).items() if key != TRIGGER_TIME}
    return labels_of(obj), annotations, obj.get("endpoints") or [], SliceKey.of("", obj.get("ports") or ())
