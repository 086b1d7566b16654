"""The NamespaceLifecycle admission plugin."""

from __future__ import annotations

from kubeling._apimachinery.errors import not_found
from kubeling._apimachinery.objects import is_terminating
from kubeling._apimachinery.resources import NAMESPACES, Resource
from kubeling._apiserver.admission.chain import CREATE, DELETE, AdmissionAttributes, AdmissionOperation, AdmissionPlugin
from kubeling._apiserver.registry.api_resource import collection_of
from kubeling._storage.backend import Key

_PERMANENT = ("default", "kube-system", "kube-public")
_COLLECTION = collection_of(NAMESPACES)


class NamespaceLifecycle(AdmissionPlugin):
    """The plugin that refuses creates in a missing or terminating namespace, and deletes of system namespaces."""

    def handles(self, operation: AdmissionOperation, resource: Resource, subresource: str) -> bool:
        if resource == NAMESPACES:
            return operation is DELETE
        # An access review must not tell a stranger which namespaces exist.
        return operation is CREATE and resource.namespaced and resource.kind != "LocalSubjectAccessReview"

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        if attrs.old:
            if attrs.name in _PERMANENT:
                raise attrs.forbidden("this namespace may not be deleted")
            return
        name = attrs.ctx.namespace
        key = Key(_COLLECTION, "", name)
        namespace = self._lister.record_at(key)
        if namespace is None:
            raise not_found(NAMESPACES, name)
        if is_terminating(namespace.object):
            message = f"namespace {name} is being terminated"
            cause = {"reason": "NamespaceTerminating", "message": message, "field": "metadata.namespace"}
            refusal = f"unable to create new content in namespace {name} because it is being terminated"
            raise attrs.forbidden(refusal, [cause])
        # A deletion that starts before this create commits makes it start over, so no object outlives its namespace.
        attrs.unchanged.append((key, namespace.revision))
