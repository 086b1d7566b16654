"""Content needs a namespace that exists and is not terminating, and the system's namespaces stay."""

from __future__ import annotations

from kubeling._core.errors import not_found
from kubeling._core.objects import is_terminating
from kubeling._core.resources import NAMESPACES, Resource
from kubeling._registry.admission.chain import Operation, Plugin, Review
from kubeling._registry.served import collection_of
from kubeling._store.backend import Key
from kubeling._store.store import Store

_PERMANENT = ("default", "kube-system", "kube-public")
_COLLECTION = collection_of(NAMESPACES)


class NamespaceLifecycle(Plugin):
    def __init__(self, store: Store) -> None:
        self._store = store

    def handles(self, operation: Operation, resource: Resource, subresource: str) -> bool:
        if resource == NAMESPACES:
            return operation is Operation.DELETE
        # An access review must not tell a stranger which namespaces exist.
        return operation is Operation.CREATE and resource.namespaced and resource.kind != "LocalSubjectAccessReview"

    async def mutate(self, review: Review) -> None:
        if review.old:
            if review.name in _PERMANENT:
                raise review.forbidden("this namespace may not be deleted")
            return
        name = review.call.namespace
        key = Key(_COLLECTION, "", name)
        namespace = self._store.get(key)
        if namespace is None:
            raise not_found(NAMESPACES, name)
        if is_terminating(namespace.object):
            cause = {
                "reason": "NamespaceTerminating",
                "message": f"namespace {name} is being terminated",
                "field": "metadata.namespace",
            }
            raise review.forbidden(
                f"unable to create new content in namespace {name} because it is being terminated", [cause]
            )
        # A deletion that starts before this create commits makes it start over, so nothing lands after the sweep.
        review.unchanged.append((key, namespace.revision))
