"""Reads the objects of a namespace that may use its ConfigMaps, Secrets, claims and ServiceAccounts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kubeling._apimachinery.errors import ForbiddenError
from kubeling._apimachinery.objects import generation_of
from kubeling._apimachinery.resources import DAEMON_SETS, DEPLOYMENTS, PODS, STATEFUL_SETS, Resource
from kubeling._toolkit.apply.prune_plan import identity
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.owners import controller_uid
from kubeling._toolkit.references import REFERRING_KINDS
from kubeling._toolkit.wait.readiness import count
from kubeling._toolkit.wait.verdicts import staleness
from kubeling._util.concurrency import flatten, for_each

# The status fields that count a workload's pods, and those of them that have its present template.
_POD_COUNTS = {
    DEPLOYMENTS: ("replicas", "updatedReplicas"),
    STATEFUL_SETS: ("replicas", "updatedReplicas"),
    DAEMON_SETS: ("currentNumberScheduled", "updatedNumberScheduled"),
}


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
