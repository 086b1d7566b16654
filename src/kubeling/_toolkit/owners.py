"""Finds an object's owners and children. A selector or a name finds candidates, and only a UID confirms one."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence, Set

from kubeling._apimachinery.api import Discovery
from kubeling._apimachinery.errors import ForbiddenError
from kubeling._apimachinery.objects import Obj, controller_of, owners_of
from kubeling._apimachinery.resources import Ref, Resource, split_api_version
from kubeling._helpers.pods import selector_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.resource_builder import placed
from kubeling._toolkit.rest_mapper import for_group_kind
from kubeling._util.concurrency import for_each


def controller_uid(found: ResourceObject) -> str:
    return str((controller_of(found.object) or {}).get("uid", ""))


async def selected(op: OperationContext, owner: ResourceObject, resource: Resource) -> list[ResourceObject]:
    return await op.list(resource, owner.ref.namespace, str(selector_of(owner.object)))


async def children(op: OperationContext, owner: ResourceObject, resource: Resource) -> list[ResourceObject]:
    return [child for child in await selected(op, owner, resource) if controller_uid(child) == owner.uid]


def owner_ref(discovery: Discovery, owner: Obj, dependent: Ref) -> Ref | None:
    """Where an owner reference points. None if its kind is not served, or it needs a namespace and has none."""
    resource = for_group_kind(discovery, split_api_version(owner["apiVersion"])[0], owner["kind"])
    if not resource or (resource.namespaced and not dependent.namespace):
        return None
    return placed(resource, dependent.namespace, owner["name"])


async def ancestry(
    op: OperationContext, objects: Sequence[ResourceObject], ignored: Set[str]
) -> tuple[list[ResourceObject], set[str]]:
    """The objects' direct and indirect owners, and the UIDs of the owners that no longer exist."""
    known = {*ignored, *(found.uid for found in objects)}
    ancestors: list[ResourceObject] = []
    gone = set()

    async def read(owner: tuple[str, Ref]) -> ResourceObject | None:
        uid, ref = owner
        with contextlib.suppress(ForbiddenError):
            if live := await op.find(ref, uid):
                return ResourceObject(ref.resource, live)
            gone.add(uid)
        return None

    while unknown := [
        (child, owner) for child in objects for owner in owners_of(child.object) if owner["uid"] not in known
    ]:
        discovery = await op.mapper.current()
        refs = {owner["uid"]: ref for child, owner in unknown if (ref := owner_ref(discovery, owner, child.ref))}
        known |= refs.keys()
        objects = [found for found in await for_each(refs.items(), read) if found]
        ancestors += objects
    return ancestors, gone
