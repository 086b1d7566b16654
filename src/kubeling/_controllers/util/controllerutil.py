"""Requests that every controller makes. A write conflicts if its object has changed since it was read."""

from __future__ import annotations

import contextlib

from kubeling._apimachinery.api import Preconditions, Propagation
from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, finalizers_of, version_of
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._controller_runtime.controller import ReconcileContext


async def write_status(obj: Obj, status: Obj, ctx: ReconcileContext) -> Obj:
    """For the object being reconciled. Spell `status` as the server stores it, so that no change means no request."""
    if status == obj.get("status"):
        return obj
    return await ctx.api.update(ctx.ref.resource, {**obj, "status": status}, subresource="status")


def condition(type_: str, holds: bool, reason: str, message: str) -> Obj:
    return {"type": type_, "status": str(holds), "reason": reason, "message": message}


async def write_condition(obj: Obj, new: Obj, ctx: ReconcileContext) -> Obj:
    """For the object being reconciled."""
    conditions = with_condition(conditions_of(obj), new, ctx.clock.timestamp())
    return await write_status(obj, {**obj.get("status", {}), "conditions": conditions}, ctx)


async def patch_metadata(resource: Resource, obj: Obj, ctx: ReconcileContext, **fields: object) -> Obj:
    return await ctx.api.patch(resource.ref(obj), {"metadata": {"resourceVersion": version_of(obj), **fields}})


async def add_finalizer(obj: Obj, finalizer: str, ctx: ReconcileContext) -> Obj:
    """For the object being reconciled."""
    if finalizer in finalizers_of(obj):
        return obj
    return await patch_metadata(ctx.ref.resource, obj, ctx, finalizers=[*finalizers_of(obj), finalizer])


async def remove_finalizer(resource: Resource, obj: Obj, finalizer: str, ctx: ReconcileContext) -> None:
    if finalizer in finalizers_of(obj):
        others = [each for each in finalizers_of(obj) if each != finalizer]
        with contextlib.suppress(NotFoundError):
            await patch_metadata(resource, obj, ctx, finalizers=others or None)


async def delete_unchanged(
    resource: Resource, obj: Obj, ctx: ReconcileContext, propagation: Propagation | None = None
) -> None:
    """The cache may have missed what would spare it. One that is gone already is no error."""
    with contextlib.suppress(NotFoundError):
        await ctx.api.delete(resource.ref(obj), Preconditions.unchanged(obj), propagation=propagation)


async def read_live(ref: Ref, ctx: ReconcileContext) -> Obj | None:
    """Only the server can say that something is gone."""
    with contextlib.suppress(NotFoundError):
        return await ctx.api.get(ref)
    return None
