"""Who owns whom. A selector or a name may find a relative, but only a UID makes it one."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence, Set

from kubeling._core.api import Discovery
from kubeling._core.errors import ForbiddenError
from kubeling._core.objects import Obj, controller_of, owners_of
from kubeling._core.resources import REPLICATION_CONTROLLERS, Ref, Resource, split_api_version
from kubeling._core.selectors import Selector
from kubeling._lifecycle.catalog import for_group_kind
from kubeling._lifecycle.operation import Found, Operation
from kubeling._lifecycle.targets import placed


def selector_of(owner: Found) -> Selector:
    selector = owner.object["spec"].get("selector") or {}
    return Selector.equal_to(selector) if owner.resource == REPLICATION_CONTROLLERS else Selector.of(selector)


def controller_uid(found: Found) -> str:
    return str((controller_of(found.object) or {}).get("uid", ""))


async def selected(op: Operation, owner: Found, resource: Resource) -> list[Found]:
    return await op.list(resource, owner.ref.namespace, str(selector_of(owner)))


async def children(op: Operation, owner: Found, resource: Resource) -> list[Found]:
    return [each for each in await selected(op, owner, resource) if controller_uid(each) == owner.uid]


def owner_ref(discovery: Discovery, owner: Obj, dependent: Ref) -> Ref | None:
    """Where an owner reference points. None if its kind is not served, or it needs a namespace and has none."""
    resource = for_group_kind(discovery, split_api_version(owner["apiVersion"])[0], owner["kind"])
    if not resource or (resource.namespaced and not dependent.namespace):
        return None
    return placed(resource, dependent.namespace, owner["name"])


async def ancestry(op: Operation, objects: Sequence[Found], ignored: Set[str]) -> tuple[list[Found], set[str]]:
    """Their owners near and far, outside `objects`, and the UIDs of those that a live read shows to be gone."""
    discovery, known = await op.catalog.current(), {*ignored, *(each.uid for each in objects)}
    ancestors, gone, queue = [], set(), list(objects)
    while queue:
        child = queue.pop()
        for owner in (each for each in owners_of(child.object) if each["uid"] not in known):
            if not (ref := owner_ref(discovery, owner, child.ref)):
                continue
            known.add(owner["uid"])
            with contextlib.suppress(ForbiddenError):
                if live := await op.find(ref, owner["uid"]):
                    ancestors.append(Found(ref.resource, live))
                    queue.append(ancestors[-1])
                else:
                    gone.add(owner["uid"])
    return ancestors, gone
