"""Keeps the default ServiceAccount and the root certificate's ConfigMap in every active namespace."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.errors import ForbiddenError
from kubeling._apimachinery.objects import Obj, is_terminating, name_of, namespace_of
from kubeling._apimachinery.resources import NAMESPACES, SERVICE_ACCOUNTS, Ref, Resource
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.pod_control import is_namespace_terminating


def per_namespace_controller(controller: str, resource: Resource, metadata: Obj, content: Obj) -> Controller:
    name = metadata["name"]

    async def keep(namespace: Obj, ctx: ReconcileContext) -> None:
        if is_terminating(namespace):
            return
        existing = ctx.informers[resource].get(name_of(namespace), name)
        if existing is None:
            wanted = resource.typed(metadata={**metadata, "namespace": name_of(namespace)}, **content)
            try:
                await ctx.api.create(resource, wanted)
            except ForbiddenError as error:
                if not is_namespace_terminating(error):
                    raise
        elif any(existing.get(key) != value for key, value in content.items()):
            await ctx.api.update(resource, {**existing, **content})

    def its_namespace(change: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        if name_of(change.latest) == name:
            yield Ref(NAMESPACES, "", namespace_of(change.latest))

    return Controller(
        controller,
        resource=NAMESPACES,
        reconcile=keep,
        watches=(Watch(resource, its_namespace, lambda event: not event.is_add),),
    )


SERVICEACCOUNT_CONTROLLER = per_namespace_controller("serviceaccount", SERVICE_ACCOUNTS, {"name": "default"}, {})
