"""Publishes the API server's inner address as the `kubernetes` Service's endpoint, for programs that discover it."""

from __future__ import annotations

from collections.abc import Iterable

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import ENDPOINT_SLICES, ENDPOINTS, SERVICES, Ref, Resource
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.endpointslice import SERVICE_NAME
from kubeling._oci.network.addresses import API_PORT, GATEWAY

_SERVICE = Ref(SERVICES, "default", "kubernetes")
_PORTS = [{"name": "https", "port": API_PORT, "protocol": "TCP"}]
# Each object's labels and contents.
_WANTED: dict[Resource, tuple[Obj, Obj]] = {
    ENDPOINTS: (
        {"endpointslice.kubernetes.io/skip-mirror": "true"},
        {"subsets": [{"addresses": [{"ip": GATEWAY}], "ports": _PORTS}]},
    ),
    ENDPOINT_SLICES: (
        {SERVICE_NAME: _SERVICE.name},
        {
            "addressType": "IPv4",
            "endpoints": [{"addresses": [GATEWAY], "conditions": {"ready": True}}],
            "ports": _PORTS,
        },
    ),
}


async def _ensure(_service: Obj, ctx: ReconcileContext) -> None:
    for resource, (labels, contents) in _WANTED.items():
        if not (live := ctx.informers[resource].get(_SERVICE.namespace, _SERVICE.name)):
            metadata = {"name": _SERVICE.name, "namespace": _SERVICE.namespace, "labels": labels}
            await ctx.api.create(resource, resource.typed(metadata=metadata, **contents))
        elif (wanted := {**live, **contents}) != live:
            await ctx.api.update(resource, wanted)


def _is_ours(event: InformerEvent) -> bool:
    return event.ref[1:] == _SERVICE[1:]


def _the_service(_event: InformerEvent, _informers: Informers) -> Iterable[Ref]:
    return (_SERVICE,)


API_ENDPOINTS_CONTROLLER = Controller(
    "kubernetes-service",
    SERVICES,
    _ensure,
    predicate=_is_ours,
    watches=tuple(Watch(resource, _the_service, _is_ours) for resource in _WANTED),
    field_manager="kube-apiserver",
)
