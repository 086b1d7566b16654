"""Ownership as workload controllers practise it: references, adoption of orphans, and release."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from kubeling._core.api import PatchType
from kubeling._core.errors import NotFoundError, conflict
from kubeling._core.objects import (
    Obj,
    controller_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    version_of,
)
from kubeling._core.resources import Ref, Resource
from kubeling._core.selectors import Selector
from kubeling._runtime.cache import Change, by_controller
from kubeling._runtime.caches import Caches
from kubeling._runtime.controller import Context, Trigger


def selector_of(owner: Obj) -> Selector:
    """A ReplicationController's selector is a plain map; every other kind's is a LabelSelector."""
    selector = owner["spec"].get("selector") or {}
    return Selector.equal_to(selector) if owner["kind"] == "ReplicationController" else Selector.of(selector)


def controller_reference(owner: Obj) -> Obj:
    identity = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner), "uid": uid_of(owner)}
    return {**identity, "controller": True, "blockOwnerDeletion": True}


def controlled_by(owner: Obj, resource: Resource, caches: Caches) -> list[Obj]:
    return list(caches[resource].find(by_controller, (namespace_of(owner), uid_of(owner))))


def orphans_wake(owners: Resource, children: Resource) -> Trigger:
    """A child with no controller wakes every owner that could adopt it."""

    def wakes(change: Change, caches: Caches) -> Iterator[Ref]:
        old, new = change.old, change.new
        if new and not controller_of(new) and (not old or controller_of(old) or labels_of(old) != labels_of(new)):
            candidates = caches[owners].in_namespace(namespace_of(new))
            yield from (owners.ref(each) for each in candidates if selector_of(each).matches(labels_of(new)))

    return Trigger(children, wakes)


async def claim(owner: Obj, resource: Resource, ctx: Context, eligible: Callable[[Obj], bool] = bool) -> list[Obj]:
    """The owner's children, once it has adopted the orphans that it selects and released those that it does not."""
    selector, children = selector_of(owner), []

    def belongs(child: Obj) -> bool:
        return selector.matches(labels_of(child)) and eligible(child)

    orphans = ctx.caches[resource].find(by_controller, (namespace_of(owner), ""))
    wanted = [each for each in orphans if belongs(each) and not is_terminating(each)]
    for child in controlled_by(owner, resource, ctx.caches):
        if belongs(child):
            children.append(child)
        elif not is_terminating(owner):
            await _edit_owners(child, resource, {"$patch": "delete", "uid": uid_of(owner)}, ctx)
    if wanted and not is_terminating(owner):
        await _confirm_alive(owner, ctx)
        for child in wanted:
            if adopted := await _edit_owners(child, resource, controller_reference(owner), ctx):
                children.append(adopted)
    return children


async def _confirm_alive(owner: Obj, ctx: Context) -> None:
    """Adoption by an owner that is already deleted would hand the orphans to the garbage collector."""
    live = await ctx.api.get(ctx.ref)
    if uid_of(live) != uid_of(owner) or is_terminating(live):
        raise conflict(ctx.ref.resource, ctx.ref.name, "it was deleted, and may not adopt")


async def _edit_owners(child: Obj, resource: Resource, reference: Obj, ctx: Context) -> Obj | None:
    patch = {"metadata": {"resourceVersion": version_of(child), "ownerReferences": [reference]}}
    with contextlib.suppress(NotFoundError):
        return await ctx.api.patch(resource.ref(child), patch, PatchType.STRATEGIC)
    return None
