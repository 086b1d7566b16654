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
from kubeling._apimachinery.resources import EVENTS, EVENTS_V1, NAMESPACES, Ref, Resource
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.event import InformerEvent, never
from kubeling._controller_runtime.informer_factory import EVERY_RESOURCE, Informers
from kubeling._controllers.util.controllerutil import delete_unchanged, patch_metadata, read_live, remove_finalizer
from kubeling._util.concurrency import in_batches

# An owner that goes before its kind is listed never enters the cache, and so wakes no dependent.
_UNCACHED_OWNER_PERIOD = timedelta(seconds=5)


class _Owner(Enum):
    PRESENT = auto()
    WAITING = auto()
    GONE = auto()


def _is_deleted_with(obj: Obj | None, finalizer: str) -> bool:
    return bool(obj and is_terminating(obj) and finalizer in finalizers_of(obj))


def _is_waiting(obj: Obj | None) -> bool:
    """Whether it is deleted in the foreground, and so waits for its dependents."""
    return _is_deleted_with(obj, FOREGROUND_FINALIZER)


def _owner_ref(reference: Obj, dependent: Obj, informers: Informers) -> Ref | None:
    resource = informers.resource_for(reference["apiVersion"], reference["kind"])
    return resource and Ref(resource, namespace_of(dependent) if resource.namespaced else "", reference["name"])


def _is_cached(reference: Obj, dependent: Obj, informers: Informers) -> bool:
    """Whether the owner is known to be there, and to be staying."""
    ref = _owner_ref(reference, dependent, informers)
    owner = informers.get(ref) if ref else None
    return owner is not None and uid_of(owner) == reference["uid"] and not _is_waiting(owner)


class _Collector:
    def __init__(self) -> None:
        # By the owner's UID.
        self._dependents: dict[str, dict[Ref, None]] = {}
        self._waiting: dict[str, Ref] = {}
        # Owners seen to go while they had dependents, and whether a read has confirmed it. Their kind may have gone
        # too, so that none can.
        self._departed: dict[str, bool] = {}

    def observe(self, change: InformerEvent, informers: Informers) -> Iterator[Ref]:
        old, new, uid = change.old, change.new, uid_of(change.latest)
        before, after = owners_of(old) if old else (), owners_of(new) if new else ()
        if before != after:
            yield from self._relink(change.ref, before, after)
            # An owner that is cached wakes its dependents when it goes.
            for owner in after:
                if not _is_cached(owner, change.latest, informers):
                    yield change.ref
        held_by = finalizers_of(new) if new and is_terminating(new) else ()
        if FOREGROUND_FINALIZER in held_by:
            self._waiting[uid] = change.ref
        else:
            self._waiting.pop(uid, None)
        if new:
            self._departed.pop(uid, None)
        elif uid in self._dependents:
            self._departed[uid] = False
        if not new or (uid in self._waiting and not _is_waiting(old)):
            yield from list(self._dependents.get(uid, ()))
        if FOREGROUND_FINALIZER in held_by or ORPHAN_FINALIZER in held_by:
            yield change.ref

    def _relink(self, ref: Ref, before: Sequence[Obj], after: Sequence[Obj]) -> Iterator[Ref]:
        """Gives the owners that were waiting for it."""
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
                    self._departed.pop(uid, None)
            if uid in self._waiting:
                yield self._waiting[uid]

    def _dependents_of(self, owner: Obj, informers: Informers) -> Iterator[Obj]:
        """A reference from another namespace names a different object, whatever its UID."""
        refs = (ref for ref in self._dependents.get(uid_of(owner), ()) if namespace_of(owner) in ("", ref.namespace))
        return filter(None, map(informers.get, refs))

    async def reconcile(self, obj: Obj, ctx: ReconcileContext) -> Requeue | None:
        if _is_deleted_with(obj, ORPHAN_FINALIZER):
            await _orphan_dependents(obj, ctx)
            # Its controller may have written a status meanwhile, and a conflict would mean listing everything again.
            if (live := await read_live(ctx.ref, ctx)) and uid_of(live) == uid_of(obj):
                await remove_finalizer(ctx.ref.resource, live, ORPHAN_FINALIZER, ctx)
        elif _is_waiting(obj):
            await ctx.informers.tried_all()
            references = (
                each for dependent in self._dependents_of(obj, ctx.informers) for each in owners_of(dependent)
            )
            if not any(each["uid"] == uid_of(obj) and each.get("blockOwnerDeletion") for each in references):
                await remove_finalizer(ctx.ref.resource, obj, FOREGROUND_FINALIZER, ctx)
        elif owners_of(obj) and not is_terminating(obj):
            with contextlib.suppress(_UnownableError):
                return await self._collect(obj, ctx)
        return None

    async def _collect(self, obj: Obj, ctx: ReconcileContext) -> Requeue | None:
        owners = owners_of(obj)
        states = [await self._state_of(each, obj, ctx) for each in owners]
        if present := [each for each, state in zip(owners, states, strict=True) if state is _Owner.PRESENT]:
            if len(present) < len(owners):
                await patch_metadata(ctx.ref.resource, obj, ctx, ownerReferences=present)
            is_watched = all(_is_cached(each, obj, ctx.informers) for each in present)
            return None if is_watched else Requeue(at=ctx.clock.now() + _UNCACHED_OWNER_PERIOD)
        policy = Propagation.from_finalizers(finalizers_of(obj)) or Propagation.BACKGROUND
        if _Owner.WAITING in states and (dependents := list(self._dependents_of(obj, ctx.informers))):
            policy = Propagation.FOREGROUND
            # A dependent that is waiting too may close a cycle, in which each would wait for the other.
            if any(map(_is_waiting, dependents)):
                unblocked = [
                    {**each, "blockOwnerDeletion": False} if each.get("blockOwnerDeletion") else each for each in owners
                ]
                obj = await patch_metadata(ctx.ref.resource, obj, ctx, ownerReferences=unblocked)
        # The cache may have missed a new owner, or that it was orphaned; either makes this delete conflict.
        await delete_unchanged(ctx.ref.resource, obj, ctx, policy)
        return None

    async def _state_of(self, reference: Obj, dependent: Obj, ctx: ReconcileContext) -> _Owner:
        ref, uid = _owner_ref(reference, dependent, ctx.informers), reference["uid"]
        if ref is None:
            if uid in self._departed:
                return _Owner.GONE
            raise KubelingError(f"its owner's kind is not served: {reference['kind']} in {reference['apiVersion']}")
        if ref.resource.namespaced and not ref.namespace:
            _report_misplaced(reference, dependent, ctx)
            raise _UnownableError
        if _is_cached(reference, dependent, ctx.informers):
            return _Owner.PRESENT
        if self._departed.get(uid):
            return _Owner.GONE
        if uid not in self._departed and _is_in_another_namespace(ref, uid, ctx.informers):
            _report_misplaced(reference, dependent, ctx)
        try:
            live = await ctx.api.get(ref)
        except NotFoundError as error:
            # A 404 that names no object is about the route, and says nothing of the owner.
            if uid in self._departed:
                self._departed[uid] = True
            elif not dig(error.details, "name"):
                raise
            return _Owner.GONE
        return _Owner.GONE if uid_of(live) != uid else _Owner.WAITING if _is_waiting(live) else _Owner.PRESENT


class _UnownableError(Exception):
    """A cluster-scoped object names a namespaced owner. No read can resolve that, so it is never collected."""


def _is_in_another_namespace(ref: Ref, uid: str, informers: Informers) -> bool:
    homes = (home for home in map(name_of, informers[NAMESPACES].all()) if ref.namespace not in ("", home))
    return any(uid_of(each) == uid for home in homes if (each := informers.get(Ref(ref.resource, home, ref.name))))


def _report_misplaced(reference: Obj, dependent: Obj, ctx: ReconcileContext) -> None:
    kind, home = f"{reference['apiVersion']}/{reference['kind']}", namespace_of(dependent)
    owner = f"[{kind}, namespace: {home}, name: {reference['name']}, uid: {reference['uid']}]"
    message = f"ownerRef {owner} does not exist in namespace {quote(home)}"
    ctx.events.warning(dependent, "OwnerRefInvalidNamespace", message)


async def _orphan_dependents(owner: Obj, ctx: ReconcileContext) -> None:
    """By live lists: a dependent that the caches had not yet seen would be collected once its owner had gone."""
    uid, namespace = uid_of(owner), namespace_of(owner)

    async def dependents(resource: Resource) -> list[tuple[Resource, Obj]]:
        items = (await ctx.api.list(resource, namespace)).items
        return [(resource, obj) for obj in items if any(each["uid"] == uid for each in owners_of(obj))]

    async def release(dependent: tuple[Resource, Obj]) -> None:
        resource, obj = dependent
        others = [each for each in owners_of(obj) if each["uid"] != uid]
        with contextlib.suppress(NotFoundError):
            await patch_metadata(resource, obj, ctx, ownerReferences=others or None)

    served = (await ctx.api.discover()).preferred("list", "watch", "delete")
    resources = [each for each in served if (each.namespaced or not namespace) and each not in (EVENTS, EVENTS_V1)]
    listings = await in_batches(dependents, resources, slow_start=True)
    await in_batches(release, [each for found in listings for each in found])


def _may_matter(event: InformerEvent) -> bool:
    return event.resource != EVENTS and (event.is_owned or is_terminating(event.latest) or event.is_delete)


def garbage_collector() -> Controller:
    collector = _Collector()
    return Controller(
        "garbagecollector",
        resource=EVERY_RESOURCE,
        reconcile=collector.reconcile,
        predicate=never,
        watches=(Watch(EVERY_RESOURCE, collector.observe, _may_matter),),
        reads=(NAMESPACES,),
        workers=128,
        component="garbage-collector-controller",
    )
