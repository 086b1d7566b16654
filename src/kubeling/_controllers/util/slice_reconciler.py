"""Writes the EndpointSlices of a Service, for the two controllers that keep them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Self

from msgspec import Struct

from kubeling._apimachinery.objects import (
    NOTHING,
    Obj,
    annotations_of,
    controller_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    version_of,
    with_metadata,
)
from kubeling._apimachinery.resources import ENDPOINT_SLICES, Ref, Resource
from kubeling._controller_runtime.cache import Cache
from kubeling._controller_runtime.controller import ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util import endpoint_util
from kubeling._controllers.util.controller_ref_manager import child_metadata, is_controlled_by
from kubeling._controllers.util.controllerutil import delete_unchanged, unless_namespace_terminates
from kubeling._util.concurrency import in_batches

SERVICE_NAME, _MANAGED_BY = "kubernetes.io/service-name", "endpointslice.kubernetes.io/managed-by"

# By the name of a slice, its pods that have changed. Where this is None, any may have.
_Outdated = dict[str, set[str]]


class SliceKey(Struct, frozen=True):
    """The address type and the ports that all the endpoints of a slice share."""

    family: str
    ports: tuple[tuple[tuple[str, object], ...], ...] = ()

    @classmethod
    def of(cls, family: str, ports: Iterable[Obj]) -> Self:
        return cls(family, tuple(sorted((tuple(sorted({"name": "", **port}.items())) for port in ports), key=str)))


class DesiredSlices(Struct, frozen=True):
    """What the slices of one Service should hold."""

    owner: Obj
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    endpoints: Mapping[SliceKey, Sequence[Obj]]
    # Each of these that has no endpoints gets one empty slice.
    families: Sequence[str] = ()
    # If this is set, `endpoints` has only these pods', and the slices are right in all else.
    changed_pods: Collection[str] | None = None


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

    def existing(self, ctx: ReconcileContext) -> list[Obj]:
        """The slices of the Service that has the reconciled object's name."""
        cached = ctx.informers[ENDPOINT_SLICES].find(_by_service, (ctx.ref.namespace, ctx.ref.name, self.name))
        return sorted((slice_ for slice_ in cached if not is_terminating(slice_)), key=name_of)

    async def reconcile(self, wanted: DesiredSlices | None, ctx: ReconcileContext) -> dict[str, str] | None:
        """Returns the versions of the slices as it has left them, or None if the namespace takes no new ones."""
        existing = self.existing(ctx)
        outdated = _outdated(wanted, ctx.informers[ENDPOINT_SLICES]) if wanted else None
        to_create, to_update, to_delete = self._changes(wanted, existing, outdated) if wanted else ([], [], existing)
        created = await unless_namespace_terminates(in_batches(partial(ctx.api.create, ENDPOINT_SLICES), to_create))
        updated = [await ctx.api.update(ENDPOINT_SLICES, slice_) for slice_ in to_update]
        versions = versions_of([*existing, *(created or ()), *updated])
        for slice_ in to_delete:
            await delete_unchanged(ENDPOINT_SLICES, slice_, ctx)
            del versions[name_of(slice_)]
        return None if created is None else versions

    def _changes(
        self, wanted: DesiredSlices, existing: Sequence[Obj], outdated: _Outdated | None
    ) -> tuple[list[Obj], list[Obj], list[Obj]]:
        """The slices to create, to update and to delete."""
        to_create, to_update, to_delete, by_key = [], [], [], dict[SliceKey, list[Obj]]()
        for slice_ in existing:
            if is_controlled_by(slice_, wanted.owner):
                by_key.setdefault(SliceKey.of(slice_["addressType"], slice_.get("ports") or ()), []).append(slice_)
            else:
                to_delete.append(slice_)
        packed = [
            (key, old, members)
            for key in {**wanted.endpoints, **by_key}
            for old, members in self._pack(wanted.endpoints.get(key, ()), by_key.get(key, ()), outdated)
        ]
        filled = {key.family for key, _, _ in packed}
        packed += [(SliceKey(family), None, []) for family in wanted.families if family not in filled]
        in_use = {name_of(old) for _, old, _ in packed if old}
        unused = [slice_ for slices in by_key.values() for slice_ in slices if name_of(slice_) not in in_use]
        for key, old, members in packed:
            if old and members is old["endpoints"]:
                continue
            if not old and (old := next((slice_ for slice_ in unused if slice_["addressType"] == key.family), None)):
                unused.remove(old)
            new = self._slice(wanted, key, members, old)
            if not old:
                to_create.append(new)
            elif _content(new) != _content(old):
                to_update.append(new)
        # The garbage collector would delete a new slice of a terminating owner at once.
        return [] if is_terminating(wanted.owner) else to_create, to_update, to_delete + unused

    def _pack(
        self, endpoints: Sequence[Obj], slices: Sequence[Obj], outdated: _Outdated | None
    ) -> list[tuple[Obj | None, list[Obj]]]:
        """Pairs each existing slice, or None for a new one, with its endpoints. An endpoint stays in its slice."""
        unplaced = {_identity(endpoint): endpoint for endpoint in endpoints}
        remaining = [_take_own(old, unplaced, outdated) for old in slices]
        rest, packed = list(unplaced.values()), list[tuple[Obj | None, list[Obj]]]()
        for old, members in zip(slices, remaining, strict=True):
            free = max(0, self.slice_size - len(members))
            packed.append((old, members + rest[:free] if rest and free else members))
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


def versions_of(slices: Iterable[Obj]) -> dict[str, str]:
    return {name_of(slice_): version_of(slice_) for slice_ in slices}


def _outdated(wanted: DesiredSlices, slices: Cache) -> _Outdated | None:
    if wanted.changed_pods is None:
        return None
    outdated: _Outdated = {}
    for pod in wanted.changed_pods:
        for slice_ in slices.find(_by_target, (uid_of(wanted.owner), pod)):
            outdated.setdefault(name_of(slice_), set()).add(pod)
    return outdated


def _take_own(slice_: Obj, unplaced: dict[Hashable, Obj], outdated: _Outdated | None) -> list[Obj]:
    """The endpoints that stay in a slice, which it removes from `unplaced`. It is the same list if none has changed."""
    own: list[Obj] = slice_.get("endpoints") or []
    if outdated is None:
        own_now = [unplaced.pop(_identity(old), None) for old in own]
    elif pods := outdated.get(name_of(slice_)):
        own_now = [
            unplaced.pop(_identity(old), None) if old.get("targetRef", NOTHING).get("name") in pods else old
            for old in own
        ]
    else:
        return own
    return list(filter(None, own_now))


def _by_target(slice_: Obj) -> set[tuple[str, str | None]]:
    """The UID of the slice's controller, with the name of each of its pods."""
    uid = dig(controller_of(slice_), "uid")
    return {(uid, endpoint.get("targetRef", NOTHING).get("name")) for endpoint in slice_.get("endpoints") or ()}


def _by_service(obj: Obj) -> list[tuple[str, str, str]]:
    labels = labels_of(obj)
    return [(namespace_of(obj), labels[SERVICE_NAME], labels.get(_MANAGED_BY, ""))] if SERVICE_NAME in labels else []


def _identity(endpoint: Obj) -> Hashable:
    """Pods on the host's network share an address."""
    return *endpoint["addresses"], dig(endpoint, "targetRef", "name")


def _content(obj: Obj) -> tuple[object, ...]:
    annotations = {key: value for key, value in annotations_of(obj).items() if key != endpoint_util.TRIGGER_TIME}
    return labels_of(obj), annotations, obj.get("endpoints") or [], SliceKey.of("", obj.get("ports") or ())
