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
from kubeling._lifecycle.operation import Found, Operation, for_each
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
    known = {*ignored, *(found.uid for found in objects)}
    ancestors: list[Found] = []
    gone = set()

    async def read(owner: tuple[str, Ref]) -> Found | None:
        uid, ref = owner
        with contextlib.suppress(ForbiddenError):
            if live := await op.find(ref, uid):
                return Found(ref.resource, live)
            gone.add(uid)
        return None

    while unknown := [
        (child, owner) for child in objects for owner in owners_of(child.object) if owner["uid"] not in known
    ]:
        discovery = await op.catalog.current()
        refs = {owner["uid"]: ref for child, owner in unknown if (ref := owner_ref(discovery, owner, child.ref))}
        known |= refs.keys()
        objects = [found for found in await for_each(refs.items(), read) if found]
        ancestors += objects
    return ancestors, gone
