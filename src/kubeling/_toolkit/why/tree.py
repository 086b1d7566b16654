"""The ownership tree of an object or a namespace."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import dataclass, replace

from kubeling._apimachinery.api import FOREGROUND_FINALIZER, EventType
from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import dig, finalizers_of, is_terminating, owners_of, uid_of
from kubeling._apimachinery.resources import NAMESPACES, PODS, Ref
from kubeling._apimachinery.text import printable
from kubeling._helpers.pods import phase_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.resource_builder import ResolvedTarget
from kubeling._toolkit.wait.verdicts import Verdict
from kubeling._toolkit.watch import watch_target
from kubeling._toolkit.why.findings import DELETING, NOT_READY, READY, Subject, unseen_lines
from kubeling._toolkit.why.reader import ClusterReader, by_owner
from kubeling._toolkit.why.stuck_deletion import blocks
from kubeling._toolkit.why.unready import informed_verdict

# Changes come in bursts, and each drawing should show a whole one.
_REDRAW_SECONDS = 0.1
_MOST_LEVELS = 100


@dataclass(frozen=True, kw_only=True)
class Tree(Subject):
    """An object and what it owns, or a namespace and what it holds. `str` draws it.

    `state` is "ready", "not ready" or "deleting". `blocking` is true if its parent's deletion waits for it.
    An object with several owners is under each, and has its own children under the first.
    """

    state: str
    message: str = ""
    finalizers: tuple[str, ...] = ()
    blocking: bool = False
    children: tuple[Tree, ...] = ()
    unseen: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join([*_drawn(self, self.namespace, "", ""), *unseen_lines(self.unseen)])


def marks(tree: Tree) -> Iterator[str]:
    yield tree.state + (f": {tree.message}" if tree.message else "")
    if tree.finalizers:
        yield f"finalizers: {', '.join(tree.finalizers)}"
    if tree.blocking:
        yield "blocks its parent"


def _drawn(tree: Tree, namespace: str, first: str, rest: str) -> Iterator[str]:
    name = tree.target if tree.namespace == namespace else tree._place
    yield first + printable(f"{name}  {'  '.join(f'[{mark}]' for mark in marks(tree))}")
    for child in tree.children:
        branch, stem = ("└─ ", "   ") if child is tree.children[-1] else ("├─ ", "│  ")
        yield from _drawn(child, tree.name if tree.kind == NAMESPACES.kind else namespace, rest + branch, rest + stem)


async def tree(op: OperationContext, root: ResourceObject) -> Tree:
    await op.mapper.refresh()
    reader = ClusterReader(op)
    return replace(await _build(reader, root, await reader.contents(_home(root))), unseen=reader.unseen)


async def follow_tree(op: OperationContext, root: ResourceObject) -> AsyncGenerator[Tree, None]:
    """The tree now, and again whenever it changes, until its root is gone."""
    reader, home, changed = ClusterReader(op), _home(root), asyncio.Event()
    places = [Ref(kind, home, "") for kind in await reader.kinds(home)]
    if root.resource == NAMESPACES:
        places.append(root.ref)
    seen: dict[Ref, dict[str, ResourceObject]] = {}

    async def keep_up(place: Ref) -> None:
        try:
            async with contextlib.aclosing(watch_target(reader.op.api, ResolvedTarget(place))) as batches:
                async for batch in batches:
                    objects = seen.setdefault(place, {})
                    for type_, obj in batch:
                        objects[uid_of(obj)] = ResourceObject(place.resource, obj)
                        if type_ is EventType.DELETED:
                            del objects[uid_of(obj)]
                    changed.set()
        except ApiError as error:
            reader.failures[place.resource, place.namespace], seen[place] = error, {}
        finally:
            changed.set()

    watches, shown = [asyncio.ensure_future(keep_up(place)) for place in places], None
    try:
        while await changed.wait():
            await asyncio.sleep(_REDRAW_SECONDS)
            changed.clear()
            for ended in filter(asyncio.Future.done, watches):
                ended.result()
            if len(seen) == len(places):
                if failure := reader.failures.get((root.resource, root.ref.namespace)):
                    raise failure
                everything = {uid: found for objects in seen.values() for uid, found in objects.items()}
                if root.uid not in everything:
                    return
                latest = replace(
                    await _build(reader, everything[root.uid], [*everything.values()]), unseen=reader.unseen
                )
                if latest != shown:
                    yield (shown := latest)
    finally:
        for watch in watches:
            watch.cancel()
        await asyncio.gather(*watches, return_exceptions=True)


def _home(root: ResourceObject) -> str:
    return root.ref.name if root.resource == NAMESPACES else root.ref.namespace


async def _build(reader: ClusterReader, root: ResourceObject, objects: Sequence[ResourceObject]) -> Tree:
    objects = sorted((found for found in objects if found.uid != root.uid), key=_order)
    dependents, shown = by_owner(objects), set[str]()

    async def subtree(found: ResourceObject, is_blocking: bool, level: int) -> Tree:
        is_new = found.uid not in shown and level < _MOST_LEVELS
        shown.add(found.uid)
        is_waiting = is_terminating(found.object) and FOREGROUND_FINALIZER in finalizers_of(found.object)
        owned = dependents.get(found.uid, ()) if is_new else ()
        children = [await subtree(child, is_waiting and blocks(child.object, found.uid), level + 1) for child in owned]
        return _node(found, await informed_verdict(reader, found), is_blocking, children)

    if root.resource != NAMESPACES:
        return await subtree(root, False, 0)
    # What has no owner here comes first. That leaves only objects that own one another.
    present, branches = {found.uid for found in objects}, []
    for member in sorted(objects, key=lambda item: any(owner["uid"] in present for owner in owners_of(item.object))):
        if member.uid not in shown:
            branches.append(await subtree(member, is_terminating(root.object) and is_terminating(member.object), 1))
    return _node(root, await informed_verdict(reader, root), False, branches)


def _order(found: ResourceObject) -> tuple[str, str, str]:
    return found.resource.kind, found.ref.namespace, found.ref.name


def _node(found: ResourceObject, verdict: Verdict, is_blocking: bool, children: Sequence[Tree]) -> Tree:
    obj = found.object
    if is_terminating(obj):
        state, message = DELETING, ""
    elif found.resource == PODS and phase_of(obj) == "Succeeded":
        state, message = READY, "completed"
    else:
        state, message = (READY, "") if verdict else (NOT_READY, verdict.message)
    own = dig(obj, "spec", "finalizers", default=()) if found.resource == NAMESPACES and state == DELETING else ()
    finalizers = (*own, *finalizers_of(obj))
    return Tree._about(
        found.ref, state=state, message=message, finalizers=finalizers, blocking=is_blocking, children=tuple(children)
    )
