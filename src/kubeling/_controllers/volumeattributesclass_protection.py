"""The VolumeAttributesClass protection controller: a finalizer keeps a class while a volume or a claim uses it."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import resources
from kubeling._apimachinery.objects import Obj, is_terminating
from kubeling._apimachinery.resources import Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import add_finalizer, remove_finalizer
from kubeling._helpers.storage_class import attributes_classes_of

_FINALIZER = "kubernetes.io/vac-protection"
_USERS = (resources.PERSISTENT_VOLUMES, resources.PERSISTENT_VOLUME_CLAIMS)


async def _protect_class(attributes_class: Obj, ctx: ReconcileContext) -> None:
    if not is_terminating(attributes_class):
        await add_finalizer(attributes_class, _FINALIZER, ctx)
    elif not any(ctx.informers[user].find(attributes_classes_of, ctx.ref.name) for user in _USERS):
        await remove_finalizer(resources.VOLUME_ATTRIBUTES_CLASSES, attributes_class, _FINALIZER, ctx)


def _former_classes(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
    for name in attributes_classes_of(event.old) if event.old else ():
        yield Ref(resources.VOLUME_ATTRIBUTES_CLASSES, "", name)


VAC_PROTECTION_CONTROLLER = Controller(
    "volumeattributesclass-protection",
    resources.VOLUME_ATTRIBUTES_CLASSES,
    _protect_class,
    watches=tuple(Watch(user, _former_classes) for user in _USERS),
)
