"""Requests that many controllers make. A write conflicts if its object has changed since it was read."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import TypeVar

from kubeling._apimachinery.api import Preconditions, Propagation
from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import ApiError, ConflictError, NotFoundError
from kubeling._apimachinery.objects import Obj, dig, finalizers_of, name_of, namespace_of, uid_of, version_of
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._controller_runtime.controller import ReconcileContext

T = TypeVar("T")

_OBJECTS_PER_TURN = 16


async def write_status(obj: Obj, status: Obj, ctx: ReconcileContext) -> Obj:
    """Writes the reconciled object's status. Spell it as the server stores it, so that no change means no request."""
    if status == obj.get("status"):
        return obj
    return await ctx.api.update(ctx.ref.resource, {**obj, "status": status}, subresource="status")


def condition(type_: str, is_true: bool, reason: str, message: str) -> Obj:
    return {"type": type_, "status": str(is_true), "reason": reason, "message": message}


async def write_condition(obj: Obj, new: Obj, ctx: ReconcileContext) -> Obj:
    """Sets one condition in the reconciled object's status."""
    conditions = with_condition(conditions_of(obj), new, ctx.clock.timestamp())
    return await write_status(obj, {**obj.get("status", {}), "conditions": conditions}, ctx)


async def patch_metadata(resource: Resource, obj: Obj, ctx: ReconcileContext, **fields: object) -> Obj:
    return await ctx.api.patch(resource.ref(obj), {"metadata": {"resourceVersion": version_of(obj), **fields}})


async def add_finalizer(obj: Obj, finalizer: str, ctx: ReconcileContext) -> Obj:
    """Adds a finalizer to the reconciled object."""
    if finalizer in finalizers_of(obj):
        return obj
    return await patch_metadata(ctx.ref.resource, obj, ctx, finalizers=[*finalizers_of(obj), finalizer])


async def remove_finalizer(resource: Resource, obj: Obj, finalizer: str, ctx: ReconcileContext) -> None:
    if finalizer in finalizers_of(obj):
        others = [other for other in finalizers_of(obj) if other != finalizer]
        with contextlib.suppress(NotFoundError):
            await patch_metadata(resource, obj, ctx, finalizers=others or None)


async def delete_unchanged(
    resource: Resource, obj: Obj, ctx: ReconcileContext, propagation: Propagation | None = None
) -> None:
    """Deletes an object unless it has changed since it was cached. An object that is already gone is no error."""
    with contextlib.suppress(NotFoundError):
        await ctx.api.delete(resource.ref(obj), Preconditions.unchanged(obj), propagation=propagation)


async def read_live(ref: Ref, ctx: ReconcileContext) -> Obj | None:
    """Reads from the server, since an object that a cache lacks may still exist."""
    with contextlib.suppress(NotFoundError):
        return await ctx.api.get(ref)
    return None


async def deferred_error(writes: Awaitable[object]) -> ApiError | None:
    """Awaits writes, and returns the error that the caller must raise after it has written its status.

    A conflict is raised at once, since that status would be stale. A terminating namespace is no error.
    """
    try:
        await unless_namespace_terminates(writes)
    except ConflictError:
        raise
    except ApiError as error:
        return error
    return None


async def unless_namespace_terminates(writes: Awaitable[T]) -> T | None:
    """The result of writes, or None if they were refused because their namespace is being deleted."""
    try:
        return await writes
    except ApiError as error:
        if is_namespace_terminating(error):
            return None
        raise


async def coalesce_events(objects_read: int) -> None:
    """Yields to the event loop in proportion to the objects read, so that the events meanwhile cause one reconcile.

    A reconcile that reads all its pods would otherwise run once for each pod's event, at quadratic cost.
    """
    for _ in range(objects_read // _OBJECTS_PER_TURN):
        await asyncio.sleep(0)


def object_reference(obj: Obj) -> Obj:
    identity = {"kind": obj["kind"], "namespace": namespace_of(obj), "name": name_of(obj), "uid": uid_of(obj)}
    return {**identity, "apiVersion": obj["apiVersion"], "resourceVersion": version_of(obj)}


def is_namespace_terminating(error: ApiError) -> bool:
    """Whether a write was refused because its namespace is being deleted, which is no failure of the writer's."""
    return any(cause.get("reason") == "NamespaceTerminating" for cause in dig(error.details, "causes", default=()))
