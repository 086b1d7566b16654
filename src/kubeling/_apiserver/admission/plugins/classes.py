"""The admission plugins for storage and ingress classes, and for the protection of storage."""

from __future__ import annotations

from kubeling._apimachinery import resources
from kubeling._apimachinery.objects import Obj, annotations_of, dig, finalizers_of, name_of, with_metadata
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, STORAGE_CLASSES, Ref
from kubeling._apiserver.admission.chain import CREATE, UPDATE, AdmissionAttributes, AdmissionPlugin
from kubeling._helpers.storage_class import default_class, has_unset_class, storage_class_of

_INGRESS_MARKS = ("ingressclass.kubernetes.io/is-default-class",)
_PROTECTIONS = {
    PERSISTENT_VOLUME_CLAIMS: "kubernetes.io/pvc-protection",
    resources.PERSISTENT_VOLUMES: "kubernetes.io/pv-protection",
    resources.VOLUME_ATTRIBUTES_CLASSES: "kubernetes.io/vac-protection",
}


class DefaultStorageClass(AdmissionPlugin):
    """The plugin that gives a claim the default StorageClass."""

    routes = ((CREATE, PERSISTENT_VOLUME_CLAIMS, ""),)

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        if has_unset_class(attrs.object) and (default := default_class(self._lister.list(STORAGE_CLASSES))):
            attrs.edit_spec(storageClassName=name_of(default))


class DefaultIngressClass(AdmissionPlugin):
    """The plugin that gives an Ingress the default IngressClass."""

    routes = ((CREATE, resources.INGRESSES, ""),)

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        ingress = attrs.object
        if "ingressClassName" not in ingress["spec"] and "kubernetes.io/ingress.class" not in annotations_of(ingress):
            default = default_class(self._lister.list(resources.INGRESS_CLASSES), _INGRESS_MARKS)
            attrs.edit_spec(ingressClassName=name_of(default) if default else None)


class StorageObjectInUseProtection(AdmissionPlugin):
    """The plugin that adds the finalizer which keeps storage while it is in use."""

    routes = tuple((CREATE, resource, "") for resource in _PROTECTIONS)

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        finalizer, finalizers = _PROTECTIONS[attrs.ctx.served.resource], finalizers_of(attrs.object)
        if finalizer not in finalizers:
            attrs.object = with_metadata(attrs.object, finalizers=[*finalizers, finalizer])


class PersistentVolumeClaimResize(AdmissionPlugin):
    """The plugin that lets a claim grow only if it is bound and its class allows expansion."""

    routes = ((UPDATE, PERSISTENT_VOLUME_CLAIMS, ""),)

    async def validate(self, attrs: AdmissionAttributes) -> None:
        claim, old = attrs.object, attrs.old
        if not old or _size(claim) <= _size(old):
            return
        if old["status"].get("phase") != "Bound":
            raise attrs.forbidden("Only bound persistent volume claims can be expanded")
        storage_class = self._lister.get(Ref(STORAGE_CLASSES, "", storage_class_of(claim)))
        if storage_class_of(claim) != storage_class_of(old) or not dig(storage_class, "allowVolumeExpansion"):
            raise attrs.forbidden(
                "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must "
                "support resize"
            )


def _size(claim: Obj) -> Quantity:
    return Quantity.parse(dig(claim, "spec", "resources", "requests", "storage", default="0"))
