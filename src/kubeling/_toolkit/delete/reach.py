"""Lists objects wherever those that are about to be deleted can have dependents."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from kubeling._apimachinery.errors import ApiError, ForbiddenError, NotFoundError
from kubeling._apimachinery.objects import is_terminating
from kubeling._apimachinery.resources import NAMESPACES, Ref, Resource
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.rest_mapper import content_kinds, is_builtin_group
from kubeling._util.concurrency import flatten, for_each


async def list_within_reach(
    op: OperationContext, deleted: Sequence[ResourceObject], resource: Resource, *, metadata_only: bool = False
) -> tuple[list[ResourceObject], set[str]]:
    """A kind's objects, and the namespaces in which they could be read.

    An object outside any namespace can own objects in all of them, which the empty name stands for.
    """
    sweep, readable = op.sweeping(metadata_only=metadata_only), set()

    async def read(namespace: str) -> list[ResourceObject]:
        with contextlib.suppress(ForbiddenError):
            objects = await sweep.list(resource, namespace)
            readable.add(namespace)
            return objects
        return []

    everywhere = [] if all(found.resource.namespaced for found in deleted) else await read("")
    if readable or not resource.namespaced:
        return everywhere, readable
    return flatten(await for_each(sorted(set(map(namespace_at_stake, deleted)) - {""}), read)), readable


async def metadata_within_reach(op: OperationContext, deleted: Sequence[ResourceObject]) -> list[ResourceObject]:
    """The metadata of the objects of every kind that may be read, but for those that are being deleted."""

    async def read(resource: Resource) -> list[ResourceObject]:
        try:
            return (await list_within_reach(op, deleted, resource, metadata_only=True))[0]
        except NotFoundError:
            return []  # Discovery lags behind a deleted CRD.
        except ApiError as error:
            # One broken extension must not stop every deletion. The garbage collector cannot read it either.
            if is_builtin_group(resource.group):
                raise
            op.report("warning", Ref(resource, "", ""), f"its keep marks could not be read: {error}")
            return []

    objects = flatten(await for_each(content_kinds(await op.mapper.current()), read))
    return [found for found in objects if not is_terminating(found.object)]


def namespace_at_stake(found: ResourceObject) -> str:
    return found.ref.name if found.resource == NAMESPACES else found.ref.namespace
