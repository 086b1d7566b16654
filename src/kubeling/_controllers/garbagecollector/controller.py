"""The garbage collector: deletes what has lost all its owners, and carries out foreground and orphan deletions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from datetime import timedelta
from enum import Enum, auto

from kubeling._apimachinery.api import FOREGROUND_FINALIZER, ORPHAN_FINALIZER, Propagation
from kubeling._apimachinery.errors import KubelingError, NotFoundError
from kubeling._apimachinery.objects import (
    Obj,
    dig,
    finalizers_of,
    is_terminating,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
)
from kubeling._apimachinery.resources import EVENTS, Ref
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import EVERY_RESOURCE, InformerEvent, Informers, never
from kubeling._controllers.garbagecollector.orphan import Orphaner
from kubeling._controllers.util.controllerutil import delete_unchanged, patch_metadata, read_live, remove_finalizer

# An owner that is deleted before its kind is listed never enters the cache, so its dependents poll for it.
_UNCACHED_OWNER_PERIOD = timedelta(seconds=5)
_BLOCKS = "blockOwnerDeletion"


class _OwnerState(Enum):
    """What an owner reference leads to: a live owner, one that waits for dependents, or none (classifyReferences)."""

    SOLID = auto()
    WAITING = auto()
    DANGLING = auto()


def _is_deleted_with(obj: Obj | None, finalizer: str) -> bool:
    return bool(obj and is_terminating(obj) and finalizer in finalizers_of(obj))


def _is_waiting(obj: Obj | None) -> bool:
    """Whether the object is being deleted in the foreground, and so waits for its dependents."""
    return _is_deleted_with(obj, FOREGROUND_FINALIZER)


def _owner_ref(reference: Obj, dependent: Obj, informers: Informers) -> Ref | None:
    resource = informers.resource_for(reference["apiVersion"], reference["kind"])
    return resource and Ref(resource, namespace_of(dependent) if resource.namespaced else "", reference["name"])


def _is_cached(reference: Obj, dependent: Obj, informers: Informers) -> bool:
    """Whether the cache has the owner, and the owner is not waiting for its dependents."""
    ref = _owner_ref(reference, dependent, informers)
    owner = informers.get(ref) if ref else None
    return owner is not None and uid_of(owner) == reference["uid"] and not _is_waiting(owner)


class _GarbageCollector:
    """The graph of owners and dependents, and the reconcile that acts on it (GraphBuilder and GarbageCollector)."""

    def __init__(self) -> None:
        # These three are keyed by the owner's UID.
        self._dependents: dict[str, dict[Ref, None]] = {}
        self._waiting: dict[str, Ref] = {}
        # The owners that were deleted while they had dependents, and whether a read has confirmed it. If the owner's
        # kind is gone too, no read can confirm it.
        self._deleted_owners: dict[str, bool] = {}
        self._orphaner = Orphaner()

    def may_matter(self, event: InformerEvent) -> bool:
        obj = event.latest
        is_in_graph = event.is_owned or is_terminating(obj) or (event.is_delete and uid_of(obj) in self._dependents)
        return is_in_graph and event.resource != EVENTS

    def process_event(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        old, new, uid = event.old, event.new, uid_of(event.latest)
        before, after = owners_of(old) if old else (), owners_of(new) if new else ()
        if before != after:
            yield from self._update_graph(event.ref, before, after)
            # A cached owner needs no check now, because its deletion will queue its dependents.
            for owner in after:
                if not _is_cached(owner, event.latest, informers):
                    yield event.ref
        finalizers = finalizers_of(new) if new and is_terminating(new) else ()
        if FOREGROUND_FINALIZER in finalizers:
            self._waiting[uid] = event.ref
        else:
            self._waiting.pop(uid, None)
        self._orphaner.note(event.latest, is_orphaning=ORPHAN_FINALIZER in finalizers)
        if new:
            self._deleted_owners.pop(uid, None)
        elif uid in self._dependents:
            self._deleted_owners[uid] = False
        if not new or (uid in self._waiting and not _is_waiting(old)):
            yield from list(self._dependents.get(uid, ()))
        if FOREGROUND_FINALIZER in finalizers or ORPHAN_FINALIZER in finalizers:
            yield event.ref

    def _update_graph(self, ref: Ref, before: Sequence[Obj], after: Sequence[Obj]) -> Iterator[Ref]:
        """Records an object's new owners, and yields its earlier owners that are waiting for their dependents."""
        kept = set()
        for owner in after:
            kept.add(owner["uid"])
            self._dependents.setdefault(owner["uid"], {})[ref] = None
        for owner in before:
            if (uid := owner["uid"]) not in kept:
                dependents = self._dependents.get(uid, {})
                dependents.pop(ref, None)
                if not dependents:
                    self._dependents.pop(uid, None)
                    self._deleted_owners.pop(uid, None)
            if uid in self._waiting:
                yield self._waiting[uid]

    def _dependents_of(self, owner: Obj, informers: Informers) -> Iterator[Obj]:
        """A reference from another namespace names a different object, whatever its UID."""
        refs = (ref for ref in self._dependents.get(uid_of(owner), ()) if namespace_of(owner) in ("", ref.namespace))
        return filter(None, map(informers.get, refs))

    async def reconcile(self, obj: Obj, ctx: ReconcileContext) -> Requeue | None:
        if _is_deleted_with(obj, ORPHAN_FINALIZER):
            await self._orphaner.release_dependents(obj, self._dependents.get(uid_of(obj), ()), ctx)
            # The object's controller may have written a status meanwhile, and a conflict would repeat every list.
            if (live := await read_live(ctx.ref, ctx)) and uid_of(live) == uid_of(obj):
                await remove_finalizer(ctx.ref.resource, live, ORPHAN_FINALIZER, ctx)
        elif _is_waiting(obj):
            await ctx.informers.tried_all()
            dependents = self._dependents_of(obj, ctx.informers)
            references = (owner for dependent in dependents for owner in owners_of(dependent))
            if not any(owner["uid"] == uid_of(obj) and owner.get(_BLOCKS) for owner in references):
                await remove_finalizer(ctx.ref.resource, obj, FOREGROUND_FINALIZER, ctx)
        elif owners_of(obj) and not is_terminating(obj):
            with contextlib.suppress(_NamespacedOwnerError):
                return await self._attempt_to_delete(obj, ctx)
        return None

    async def _attempt_to_delete(self, obj: Obj, ctx: ReconcileContext) -> Requeue | None:
        owners = owners_of(obj)
        states = [await self._classify_owner(owner, obj, ctx) for owner in owners]
        if solid := [owner for owner, state in zip(owners, states, strict=True) if state is _OwnerState.SOLID]:
            if len(solid) < len(owners):
                await patch_metadata(ctx.ref.resource, obj, ctx, ownerReferences=solid)
            is_watched = all(_is_cached(owner, obj, ctx.informers) for owner in solid)
            return None if is_watched else Requeue(at=ctx.clock.now() + _UNCACHED_OWNER_PERIOD)
        policy = Propagation.from_finalizers(finalizers_of(obj)) or Propagation.BACKGROUND
        if _OwnerState.WAITING in states and (dependents := list(self._dependents_of(obj, ctx.informers))):
            policy = Propagation.FOREGROUND
            # A dependent that is waiting too may close a cycle, in which each would wait for the other.
            if any(map(_is_waiting, dependents)):
                unblocked = [owner | {_BLOCKS: False} if owner.get(_BLOCKS) else owner for owner in owners]
                obj = await patch_metadata(ctx.ref.resource, obj, ctx, ownerReferences=unblocked)
        # If the cache has missed a new owner, or that the object was orphaned, this delete conflicts.
        await delete_unchanged(ctx.ref.resource, obj, ctx, policy)
        return None

    async def _classify_owner(self, reference: Obj, dependent: Obj, ctx: ReconcileContext) -> _OwnerState:
        ref, uid = _owner_ref(reference, dependent, ctx.informers), reference["uid"]
        if ref is None:
            if uid in self._deleted_owners:
                return _OwnerState.DANGLING
            raise KubelingError(f"its owner's kind is not served: {reference['kind']} in {reference['apiVersion']}")
        if ref.resource.namespaced and not ref.namespace:
            _report_invalid_namespace(reference, dependent, ctx)
            raise _NamespacedOwnerError
        if _is_cached(reference, dependent, ctx.informers):
            return _OwnerState.SOLID
        if self._deleted_owners.get(uid):
            return _OwnerState.DANGLING
        if uid not in self._deleted_owners and _is_in_another_namespace(ref, uid, ctx.informers):
            _report_invalid_namespace(reference, dependent, ctx)
        try:
            live = await ctx.api.get(ref)
        except NotFoundError as error:
            # A 404 that names no object is about the route, and says nothing of the owner.
            if uid in self._deleted_owners:
                self._deleted_owners[uid] = True
            elif not dig(error.details, "name"):
                raise
            return _OwnerState.DANGLING
        if uid_of(live) != uid:
            return _OwnerState.DANGLING
        return _OwnerState.WAITING if _is_waiting(live) else _OwnerState.SOLID


class _NamespacedOwnerError(Exception):
    """A cluster-scoped object names a namespaced owner. No read can resolve that, so it is never collected."""


def _is_in_another_namespace(ref: Ref, uid: str, informers: Informers) -> bool:
    informer = informers.informer(ref.resource)
    namesakes = informer.cache.find(_by_name_and_uid, (ref.name, uid)) if informer and ref.namespace else ()
    return any(namespace_of(obj) != ref.namespace for obj in namesakes)


def _by_name_and_uid(obj: Obj) -> tuple[tuple[str, str]]:
    return ((name_of(obj), uid_of(obj)),)


def _report_invalid_namespace(reference: Obj, dependent: Obj, ctx: ReconcileContext) -> None:
    kind, namespace = f"{reference['apiVersion']}/{reference['kind']}", namespace_of(dependent)
    owner = f"[{kind}, namespace: {namespace}, name: {reference['name']}, uid: {reference['uid']}]"
    message = f"ownerRef {owner} does not exist in namespace {quote(namespace)}"
    ctx.events.warning(dependent, "OwnerRefInvalidNamespace", message)


def garbage_collector() -> Controller:
    collector = _GarbageCollector()
    return Controller(
        "garbagecollector",
        resource=EVERY_RESOURCE,
        reconcile=collector.reconcile,
        predicate=never,
        watches=(Watch(EVERY_RESOURCE, collector.process_event, collector.may_matter),),
        workers=128,
        component="garbage-collector-controller",
    )
