"""Default classes for claims and ingresses, and what guards storage from deletion and from resizing."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, annotations_of, dig, finalizers_of, name_of, with_metadata
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import (
    INGRESS_CLASSES,
    INGRESSES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    VOLUME_ATTRIBUTES_CLASSES,
    Ref,
)
from kubeling._apiserver.admission.chain import AdmissionAttributes, AdmissionOperation, AdmissionPlugin
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._helpers.storage_class import default_class, has_unset_class, storage_class_of

_INGRESS_MARKS = ("ingressclass.kubernetes.io/is-default-class",)
_PROTECTIONS = {
    PERSISTENT_VOLUME_CLAIMS: "kubernetes.io/pvc-protection",
    PERSISTENT_VOLUMES: "kubernetes.io/pv-protection",
    VOLUME_ATTRIBUTES_CLASSES: "kubernetes.io/vac-protection",
}


class DefaultStorageClass(AdmissionPlugin):
    routes = ((AdmissionOperation.CREATE, PERSISTENT_VOLUME_CLAIMS, ""),)

    def __init__(self, stored: StoreLister) -> None:
        self._stored = stored

    async def mutate(self, review: AdmissionAttributes) -> None:
        if has_unset_class(review.object) and (default := default_class(self._stored.list(STORAGE_CLASSES))):
            review.edit_spec(storageClassName=name_of(default))


class DefaultIngressClass(AdmissionPlugin):
    routes = ((AdmissionOperation.CREATE, INGRESSES, ""),)

    def __init__(self, stored: StoreLister) -> None:
        self._stored = stored

    async def mutate(self, review: AdmissionAttributes) -> None:
        ingress = review.object
        if "ingressClassName" not in ingress["spec"] and "kubernetes.io/ingress.class" not in annotations_of(ingress):
            default = default_class(self._stored.list(INGRESS_CLASSES), _INGRESS_MARKS)
            review.edit_spec(ingressClassName=name_of(default) if default else None)


class StorageObjectInUseProtection(AdmissionPlugin):
    routes = tuple((AdmissionOperation.CREATE, resource, "") for resource in _PROTECTIONS)

    async def mutate(self, review: AdmissionAttributes) -> None:
        finalizer, finalizers = _PROTECTIONS[review.call.served.resource], finalizers_of(review.object)
        if finalizer not in finalizers:
            review.object = with_metadata(review.object, finalizers=[*finalizers, finalizer])


class PersistentVolumeClaimResize(AdmissionPlugin):
    routes = ((AdmissionOperation.UPDATE, PERSISTENT_VOLUME_CLAIMS, ""),)

    def __init__(self, stored: StoreLister) -> None:
        self._stored = stored

    async def validate(self, review: AdmissionAttributes) -> None:
        claim, old = review.object, review.old
        if not old or _size(claim) <= _size(old):
            return
        if old["status"].get("phase") != "Bound":
            raise review.forbidden("Only bound persistent volume claims can be expanded")
        found = self._stored.get(Ref(STORAGE_CLASSES, "", storage_class_of(claim)))
        if storage_class_of(claim) != storage_class_of(old) or not dig(found, "allowVolumeExpansion"):
            raise review.forbidden(
                "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must "
                "support resize"
            )


def _size(claim: Obj) -> Quantity:
    return Quantity.parse(dig(claim, "spec", "resources", "requests", "storage", default="0"))
