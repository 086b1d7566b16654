"""Default classes for claims and ingresses, and what guards storage from deletion and from resizing."""

from __future__ import annotations

from kubeling._core.classes import default_class, leaves_class_open, storage_class_of
from kubeling._core.objects import Obj, annotations_of, dig, finalizers_of, name_of, with_metadata
from kubeling._core.quantity import Quantity
from kubeling._core.resources import (
    INGRESS_CLASSES,
    INGRESSES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    VOLUME_ATTRIBUTES_CLASSES,
    Ref,
)
from kubeling._registry.admission.chain import Operation, Plugin, Review
from kubeling._registry.stored import Stored

_INGRESS_MARKS = ("ingressclass.kubernetes.io/is-default-class",)
_PROTECTIONS = {
    PERSISTENT_VOLUME_CLAIMS: "kubernetes.io/pvc-protection",
    PERSISTENT_VOLUMES: "kubernetes.io/pv-protection",
    VOLUME_ATTRIBUTES_CLASSES: "kubernetes.io/vac-protection",
}


class DefaultStorageClass(Plugin):
    routes = ((Operation.CREATE, PERSISTENT_VOLUME_CLAIMS, ""),)

    def __init__(self, stored: Stored) -> None:
        self._stored = stored

    async def mutate(self, review: Review) -> None:
        if leaves_class_open(review.object) and (default := default_class(self._stored.list(STORAGE_CLASSES))):
            review.edit_spec(storageClassName=name_of(default))


class DefaultIngressClass(Plugin):
    routes = ((Operation.CREATE, INGRESSES, ""),)

    def __init__(self, stored: Stored) -> None:
        self._stored = stored

    async def mutate(self, review: Review) -> None:
        ingress = review.object
        if "ingressClassName" not in ingress["spec"] and "kubernetes.io/ingress.class" not in annotations_of(ingress):
            default = default_class(self._stored.list(INGRESS_CLASSES), _INGRESS_MARKS)
            review.edit_spec(ingressClassName=name_of(default) if default else None)


class StorageObjectInUseProtection(Plugin):
    routes = tuple((Operation.CREATE, resource, "") for resource in _PROTECTIONS)

    async def mutate(self, review: Review) -> None:
        finalizer, finalizers = _PROTECTIONS[review.call.served.resource], finalizers_of(review.object)
        if finalizer not in finalizers:
            review.object = with_metadata(review.object, finalizers=[*finalizers, finalizer])


class PersistentVolumeClaimResize(Plugin):
    routes = ((Operation.UPDATE, PERSISTENT_VOLUME_CLAIMS, ""),)

    def __init__(self, stored: Stored) -> None:
        self._stored = stored

    async def validate(self, review: Review) -> None:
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
