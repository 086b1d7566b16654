"""A controller's children: found by its selector, but counted only if they name its UID."""

from __future__ import annotations

from kubeling._core.objects import controller_of
from kubeling._core.resources import REPLICATION_CONTROLLERS, Resource
from kubeling._core.selectors import Selector
from kubeling._lifecycle.operation import Found, Operation


def selector_of(owner: Found) -> Selector:
    selector = owner.object["spec"].get("selector") or {}
    return Selector.equal_to(selector) if owner.resource == REPLICATION_CONTROLLERS else Selector.of(selector)


def controller_uid(found: Found) -> str:
    return str((controller_of(found.object) or {}).get("uid", ""))


async def selected(op: Operation, owner: Found, resource: Resource) -> list[Found]:
    return await op.list(resource, owner.ref.namespace, str(selector_of(owner)))


async def children(op: Operation, owner: Found, resource: Resource) -> list[Found]:
    return [each for each in await selected(op, owner, resource) if controller_uid(each) == owner.uid]
