"""Reads the objects that a deletion can affect: possible dependents, and the users of what it would delete."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from kubeling._apimachinery.errors import ApiError, ForbiddenError, NotFoundError
from kubeling._apimachinery.objects import generation_of, is_terminating
from kubeling._apimachinery.resources import DAEMON_SETS, DEPLOYMENTS, NAMESPACES, PODS, STATEFUL_SETS, Ref, Resource
from kubeling._toolkit.apply.prune_plan import identity
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.owners import controller_uid
from kubeling._toolkit.references import REFERRING_KINDS
from kubeling._toolkit.rest_mapper import content_kinds, is_builtin_group
from kubeling._toolkit.wait.readiness import count
from kubeling._toolkit.wait.verdicts import staleness
from kubeling._util.concurrency import flatten, for_each

# The status fields that count a workload's pods, and those of them that have its present template.
_POD_COUNTS = {
    DEPLOYMENTS: ("replicas", "updatedReplicas"),
    STATEFUL_SETS: ("replicas", "updatedReplicas"),
    DAEMON_SETS: ("currentNumberScheduled", "updatedNumberScheduled"),
}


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


class NamespaceUsers(NamedTuple):
    """The users of one namespace, and the workloads there that still have old pods, if pods may not be read."""

    objects: list[ResourceObject]
    with_unread_pods: list[ResourceObject]


async def undeclared_users(
    op: OperationContext, declared: Sequence[ResourceObject], namespace: str, *, after_rollout: bool
) -> NamespaceUsers:
    """With `after_rollout`, the present pods of the declared workloads are left out, as those are to be replaced."""
    unread = set()

    async def read(resource: Resource) -> list[ResourceObject]:
        try:
            return await op.sweeping().list(resource, namespace)
        except ForbiddenError:
            unread.add(resource)
            return []

    users = flatten(await for_each(REFERRING_KINDS, read))
    identities = {identity(manifest.ref) for manifest in declared}
    replaced = {user.uid for user in users if identity(user.ref) in identities}
    if after_rollout:
        # A Deployment's pods are two steps away from it.
        for _ in range(2):
            replaced |= {user.uid for user in users if controller_uid(user) in replaced}
    rolling = [user for user in users if _has_old_pods(user) and not (after_rollout and user.uid in replaced)]
    return NamespaceUsers([user for user in users if user.uid not in replaced], rolling if PODS in unread else [])


def _has_old_pods(workload: ResourceObject) -> bool:
    if workload.resource not in _POD_COUNTS:
        return False
    total, updated = (count(workload.object, field) for field in _POD_COUNTS[workload.resource])
    return total > updated or bool(total and generation_of(workload.object) > 1 and staleness(workload.object))
