"""The ServiceAccount controller: keeps the `default` ServiceAccount in every active namespace."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj, annotations_of, is_terminating, name_of, namespace_of, with_metadata
from kubeling._apimachinery.resources import NAMESPACES, SERVICE_ACCOUNTS, Ref, Resource
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import deferred_error


def per_namespace_controller(controller: str, resource: Resource, metadata: Obj, content: Obj) -> Controller:
    """A controller that keeps one object, with this metadata and content, in every active namespace."""
    name = metadata["name"]

    async def sync_namespace(namespace: Obj, ctx: ReconcileContext) -> None:
        if is_terminating(namespace):
            return
        existing = ctx.informers[resource].get(name_of(namespace), name)
        if existing is None:
            wanted = resource.typed(metadata={**metadata, "namespace": name_of(namespace)}, **content)
            if error := await deferred_error(ctx.api.create(resource, wanted)):
                raise error
        elif any(existing.get(key) != value for key, value in content.items()) or _lacks_annotations(
            existing, metadata
        ):
            annotations = {**metadata.get("annotations", {}), **annotations_of(existing)}
            await ctx.api.update(resource, with_metadata({**existing, **content}, annotations=annotations))

    def namespace_of_object(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        if name_of(event.latest) == name:
            yield Ref(NAMESPACES, "", namespace_of(event.latest))

    watch = Watch(resource, namespace_of_object, lambda event: not event.is_add)
    return Controller(controller, NAMESPACES, sync_namespace, watches=(watch,))


def _lacks_annotations(obj: Obj, metadata: Obj) -> bool:
    return any(key not in annotations_of(obj) for key in metadata.get("annotations", ()))


SERVICEACCOUNT_CONTROLLER = per_namespace_controller("serviceaccount", SERVICE_ACCOUNTS, {"name": "default"}, {})
