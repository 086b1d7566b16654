"""Controller references, and the adoption and release of children (ControllerRefManager)."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence

from kubeling._apimachinery.api import PatchType
from kubeling._apimachinery.errors import NotFoundError, conflict
from kubeling._apimachinery.objects import (
    Obj,
    controller_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    version_of,
    without_empty,
)
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._controller_runtime.cache import by_controller
from kubeling._controller_runtime.controller import ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.indexers import LabelKey, SelectorIndex, by_label, select
from kubeling._helpers.pods import selector_of
from kubeling._util.concurrency import in_batches


def controller_reference(owner: Obj) -> Obj:
    identity = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner), "uid": uid_of(owner)}
    return {**identity, "controller": True, "blockOwnerDeletion": True}


def child_metadata(owner: Obj, template: Obj | None = None, **fields: object) -> Obj:
    """The metadata of a new object that the owner controls: the template's labels and annotations, and `fields`."""
    inherited = {key: dig(template, "metadata", key) for key in ("labels", "annotations")}
    references = [controller_reference(owner)]
    return without_empty(**inherited | fields, namespace=namespace_of(owner), ownerReferences=references)


def is_controlled_by(obj: Obj, owner: Obj) -> bool:
    reference = controller_of(obj)
    return reference is not None and reference["uid"] == uid_of(owner)


def controlled_by(owner: Obj, resource: Resource, informers: Informers) -> Collection[Obj]:
    """A live view of the cached objects that the owner controls."""
    return informers[resource].find(by_controller, (namespace_of(owner), uid_of(owner)))


def watch_orphans(owners: Resource, children: Resource) -> Watch:
    """A watch that queues every owner that could adopt a child with no controller."""
    index = SelectorIndex(owners, selector_of)

    def map_func(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        return map(owners.ref, index.selecting(event.latest, informers))

    return Watch(children, map_func, _may_be_adopted_now, skip_if_empty=owners)


def _may_be_adopted_now(event: InformerEvent) -> object:
    old, new = event.old, event.new
    return new and not controller_of(new) and (not old or controller_of(old) or labels_of(old) != labels_of(new))


async def claim_objects(owner: Obj, resource: Resource, ctx: ReconcileContext) -> list[Obj]:
    """The owner's children, once it has adopted the orphans that it selects and released those that it does not."""
    selector, kept, to_release = selector_of(owner), list[Obj](), list[Obj]()
    for child in controlled_by(owner, resource, ctx.informers):
        (kept if selector.matches(labels_of(child)) else to_release).append(child)
    edited = await adopt_and_release(owner, resource, to_release, ctx)
    return [*kept, *filter(controller_of, edited)]


async def adopt_and_release(
    owner: Obj,
    resource: Resource,
    to_release: Sequence[Obj],
    ctx: ReconcileContext,
    is_eligible: Callable[[Obj], bool] = bool,
    finalizers: Sequence[str] = (),
) -> list[Obj]:
    """Returns the objects that it patched. The adopted ones are given `finalizers`."""
    if is_terminating(owner):
        return []
    release = {"ownerReferences": [{"$patch": "delete", "uid": uid_of(owner)}]}
    edits = [(child, release) for child in to_release]
    orphans = select(selector_of(owner), namespace_of(owner), ctx.informers[resource], _orphans_by_label)
    if to_adopt := list(filter(is_eligible, orphans)):
        await _recheck_owner(owner, ctx)
        adoption = without_empty(ownerReferences=[controller_reference(owner)], finalizers=list(finalizers))
        edits += [(child, adoption) for child in to_adopt]
    return list(filter(None, await in_batches(lambda edit: _edit_metadata(*edit, resource, ctx), edits)))


def _orphans_by_label(child: Obj) -> list[LabelKey]:
    return [] if controller_of(child) or is_terminating(child) else by_label(child)


async def _recheck_owner(owner: Obj, ctx: ReconcileContext) -> None:
    """Adoption by an owner that is already deleted would hand the orphans to the garbage collector."""
    live = await ctx.api.get(ctx.ref)
    if uid_of(live) != uid_of(owner) or is_terminating(live):
        raise conflict(ctx.ref.resource, ctx.ref.name, "it was deleted, and may not adopt")


async def _edit_metadata(child: Obj, fields: Obj, resource: Resource, ctx: ReconcileContext) -> Obj | None:
    patch = {"metadata": {"resourceVersion": version_of(child), **fields}}
    with contextlib.suppress(NotFoundError):
        return await ctx.api.patch(resource.ref(child), patch, PatchType.STRATEGIC)
    return None
