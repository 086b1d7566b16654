"""The CRD finalizer: deletes the objects of a deleted CustomResourceDefinition, and then removes its finalizer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, finalizers_of, is_terminating
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import EVERY_RESOURCE, Informers
from kubeling._controllers.util.controllerutil import condition, remove_finalizer, write_condition
from kubeling._helpers.crd import CLEANUP_FINALIZER, STORED_VERSION, resource_of
from kubeling._util.concurrency import in_batches

_IN_PROGRESS = condition("Terminating", True, "InstanceDeletionInProgress", "CustomResource deletion is in progress")
_COMPLETED = condition("Terminating", False, "InstanceDeletionCompleted", "removed all instances")
_NEVER_ESTABLISHED = condition("Terminating", False, "NeverEstablished", "resource was never established")


async def _finalize(definition: Obj, ctx: ReconcileContext) -> None:
    if not is_terminating(definition) or CLEANUP_FINALIZER not in finalizers_of(definition):
        return
    is_established = condition_is_true(definition, "Established")
    if is_established:
        definition = await write_condition(definition, _IN_PROGRESS, ctx)
        if not await _delete_instances(definition, ctx):
            return
    definition = await write_condition(definition, _COMPLETED if is_established else _NEVER_ESTABLISHED, ctx)
    await remove_finalizer(CUSTOM_RESOURCE_DEFINITIONS, definition, CLEANUP_FINALIZER, ctx)


async def _delete_instances(definition: Obj, ctx: ReconcileContext) -> bool:
    """Returns whether no object is left."""
    resource = resource_of(definition, STORED_VERSION)

    async def delete(obj: Obj) -> None:
        with contextlib.suppress(NotFoundError):
            await ctx.api.delete(resource.ref(obj), Preconditions.same_object(obj))

    try:
        objects = (await ctx.api.list(resource)).items
    except NotFoundError:
        # The CRD has the name of a built-in resource, so it was never served and has no objects.
        return True
    await in_batches(delete, [item for item in objects if not is_terminating(item)])
    return not (await ctx.api.list(resource)).items


def _crd_of(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    ref = Ref(CUSTOM_RESOURCE_DEFINITIONS, "", str(event.resource))
    if (definition := informers.get(ref)) and is_terminating(definition):
        yield ref


CRD_FINALIZER_CONTROLLER = Controller(
    "crd-finalizer",
    resource=CUSTOM_RESOURCE_DEFINITIONS,
    reconcile=_finalize,
    predicate=lambda event: is_terminating(event.latest),
    watches=(Watch(EVERY_RESOURCE, _crd_of, lambda event: event.is_delete, skip_if_empty=CUSTOM_RESOURCE_DEFINITIONS),),
    field_manager="kube-apiserver",
)
