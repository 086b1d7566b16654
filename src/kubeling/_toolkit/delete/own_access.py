"""Deletes the objects that give the caller its rights: after all else, and in such a way that none is left behind."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

from kubeling._apimachinery import resources
from kubeling._apimachinery.api import WriteOptions
from kubeling._apimachinery.errors import ApiError, ForbiddenError, NotFoundError, UnauthorizedError
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import CLUSTER_ROLES, NAMESPACES, ROLE_BINDINGS, ROLES, Ref, Resource
from kubeling._apimachinery.selectors import Selector
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._util.concurrency import for_each

_SELF_SUBJECT_REVIEWS = Resource("authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", False)
_ACCOUNT_PREFIX = "system:serviceaccount:"
BINDINGS = (resources.CLUSTER_ROLE_BINDINGS, ROLE_BINDINGS)
# Each of these can be the owner of those after it.
_BY_REACH = (
    resources.CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    NAMESPACES,
    ROLE_BINDINGS,
    ROLES,
    resources.SERVICE_ACCOUNTS,
)
_WRITE = WriteOptions(field_manager="kubeling-delete")


def without_rights() -> contextlib.AbstractContextManager[None]:
    """For a step that may find the caller's rights, or its account, already gone."""
    return contextlib.suppress(ForbiddenError, UnauthorizedError)


async def own_access(op: OperationContext, to_delete: Sequence[ResourceObject]) -> list[list[ResourceObject]]:
    """Those of the objects that the caller's rights rest on, in groups, in the order in which they can go.

    The rights within a namespace form one group. The last has the caller's account and its cluster-wide rights.
    """
    if not any(found.resource in _BY_REACH for found in to_delete):
        return []
    name, groups = await caller(op)
    if not name or "system:masters" in groups:
        return []
    bindings = [found for found in to_delete if found.resource in BINDINGS]
    for namespace in {found.ref.namespace for found in to_delete if found.resource in (ROLES, CLUSTER_ROLES)}:
        with contextlib.suppress(ForbiddenError):
            bindings += await op.list(ROLE_BINDINGS if namespace else resources.CLUSTER_ROLE_BINDINGS, namespace)
    bindings = [binding for binding in bindings if binds(binding, name, groups)]
    needed = {binding.ref for binding in bindings} | set(map(role_of, bindings))
    home = ""
    if name.startswith(_ACCOUNT_PREFIX):
        home, _, account = name.removeprefix(_ACCOUNT_PREFIX).partition(":")
        needed.add(Ref(resources.SERVICE_ACCOUNTS, home, account))
    needed |= {Ref(NAMESPACES, "", ref.namespace) for ref in needed}
    needed |= _aggregated([found for found in to_delete if found.resource == CLUSTER_ROLES], needed)
    by_namespace = defaultdict(list)
    for found in (found for found in to_delete if found.ref in needed):
        namespace = found.ref.name if found.resource == NAMESPACES else found.ref.namespace
        by_namespace["" if namespace == home else namespace].append(found)
    return [by_namespace[namespace] for namespace in sorted(by_namespace, reverse=True)]


async def delete_at_once(
    op: OperationContext,
    group: Sequence[ResourceObject],
    delete: Callable[[ResourceObject], Awaitable[object]],
    *,
    orphan: bool,
) -> None:
    """The first deletion may end the right to the others, so they become its dependents, for the garbage collector."""
    first, *others = sorted(group, key=lambda found: _BY_REACH.index(found.resource))
    owner = {"apiVersion": first.resource.api_version, "kind": first.resource.kind, "name": first.ref.name}
    patch = {"metadata": {"ownerReferences": [{**owner, "uid": first.uid}]}}

    async def attach(found: ResourceObject) -> ResourceObject | None:
        if first.resource == NAMESPACES and found.ref.namespace == first.ref.name:
            return found
        with contextlib.suppress(ForbiddenError, NotFoundError):
            return None if orphan else ResourceObject(found.resource, await op.edit(found, lambda _: patch, _WRITE))
        return None

    attached = await for_each(others, attach)
    # The server learns of a lost right a moment later, which is the only chance for what could not be attached.
    await for_each([first, *(found for found, done in zip(others, attached, strict=True) if not done)], delete)
    for found in filter(None, attached):
        with without_rights():
            await delete(found)


async def caller(op: OperationContext) -> tuple[str, Sequence[str]]:
    """The name and groups that the server sees. A server before 1.28 does not tell."""
    try:
        review = _SELF_SUBJECT_REVIEWS.typed(metadata={})
        answer = await op.api.create(_SELF_SUBJECT_REVIEWS, review, options=WriteOptions(dry_run=True))
    except ApiError:
        return "", ()
    user: Obj = dig(answer, "status", "userInfo", default={})
    return user.get("username", ""), user.get("groups", ())


def binds(binding: ResourceObject, name: str, groups: Sequence[str]) -> bool:
    """The binding may be a manifest that no server has checked."""
    subjects = binding.object.get("subjects")
    for subject in subjects if isinstance(subjects, list) else ():
        kind, bound = str(dig(subject, "kind")), dig(subject, "name")
        account = f"{_ACCOUNT_PREFIX}{dig(subject, 'namespace') or binding.ref.namespace}:{bound}"
        if kind == "Group" and bound in groups:
            return True
        if {"User": bound, "ServiceAccount": account}.get(kind) == name:
            return True
    return False


def role_of(binding: ResourceObject) -> Ref:
    name = str(dig(binding.object, "roleRef", "name"))
    if dig(binding.object, "roleRef", "kind") == ROLES.kind:
        return Ref(ROLES, binding.ref.namespace, name)
    return Ref(CLUSTER_ROLES, "", name)


def _aggregated(cluster_roles: Sequence[ResourceObject], needed: set[Ref]) -> set[Ref]:
    """The roles whose rules the needed ones gather."""
    selectors = [
        Selector.of(selector)
        for role in cluster_roles
        if role.ref in needed
        for selector in dig(role.object, "aggregationRule", "clusterRoleSelectors", default=())
    ]
    labelled = ((role.ref, dig(role.object, "metadata", "labels", default={})) for role in cluster_roles)
    return {ref for ref, labels in labelled if any(selector.matches(labels) for selector in selectors)}
