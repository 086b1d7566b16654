"""Installs or removes the system pods. It is a controller, so that a webhook which refuses them cannot stop a start.

As with kubeadm, a mirror pod comes back when it is deleted, and an add-on is installed once and is then the user's.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.errors import InvalidError, NotFoundError
from kubeling._apimachinery.objects import Obj, annotations_of, edited, is_terminating, labels_of, name_of
from kubeling._apimachinery.resources import NAMESPACES, NODES, PODS, SERVICES, Ref, Resource
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import Informers
from kubeling._controllers.util.controllerutil import patch_metadata, read_live
from kubeling._controlplane.system_pods.manifests import ADDONS, CONTROL_PLANE, MANAGED_BY, MIRROR, Manifest, mirror_pod
from kubeling._helpers.node_annotations import is_simulated
from kubeling._helpers.pods import node_of
from kubeling._helpers.system_pods import SYSTEM_NAMESPACE, is_system_pod

# An annotation on the namespace, with the names of the add-ons that have been installed.
_INSTALLED = "kubeling.dev/addons"
_KEY = (Ref(NAMESPACES, "", SYSTEM_NAMESPACE),)


def system_pods_controller(*, are_wanted: bool, runs: Callable[[str], bool]) -> Controller:
    """`runs` says whether the controller of a name is switched on."""
    watches = (
        Watch(PODS, lambda *_: _KEY, lambda event: event.is_delete and _is_mirror(event.latest)),
        Watch(NODES, lambda *_: _KEY, lambda event: is_simulated(event.old) != is_simulated(event.new)),
    )
    return Controller(
        "system-pods",
        NAMESPACES,
        partial(_install, runs) if are_wanted else _remove,
        predicate=lambda event: name_of(event.latest) == SYSTEM_NAMESPACE,
        watches=watches if are_wanted else (),
        reads=(PODS,),
        field_manager="kubeling",
    )


async def _install(runs: Callable[[str], bool], namespace: Obj, ctx: ReconcileContext) -> None:
    if not runs("kubelet") or not (node := _control_plane_node(ctx.informers)):
        return
    installed = _installed(namespace)
    if missing := [addon for addon in ADDONS if addon.name not in installed and all(map(runs, addon.needs))]:
        for addon in missing:
            await _create_addon(addon.manifests(node), ctx)
        names = ",".join((*installed, *(addon.name for addon in missing)))
        await patch_metadata(NAMESPACES, namespace, ctx, annotations={_INSTALLED: names})
    for component in CONTROL_PLANE:
        if not ctx.informers.get(PODS.ref(pod := mirror_pod(component, node))):
            await ctx.api.create(PODS, pod)


async def _create_addon(manifests: Sequence[Manifest], ctx: ReconcileContext) -> None:
    """An add-on is left out if a user's object has one of its names."""
    existing = [await read_live(resource.ref(obj), ctx) for resource, obj in manifests]
    if not all(_is_ours(obj) for obj in existing if obj):
        return
    for (resource, obj), live in zip(manifests, existing, strict=True):
        try:
            if not live:
                await ctx.api.create(resource, obj)
        except InvalidError:
            if resource != SERVICES:
                raise
            # A user's Service has the usual address.
            await ctx.api.create(resource, {**obj, "spec": edited(obj["spec"], clusterIP=None)})


async def _remove(namespace: Obj, ctx: ReconcileContext) -> None:
    for pod in _mirror_pods(ctx.informers):
        await _delete(PODS, pod, ctx)
    if installed := _installed(namespace):
        for resource, obj in (entry for addon in ADDONS if addon.name in installed for entry in addon.manifests({})):
            if (live := await read_live(resource.ref(obj), ctx)) and _is_ours(live):
                await _delete(resource, live, ctx)
        await patch_metadata(NAMESPACES, namespace, ctx, annotations={_INSTALLED: None})


async def _delete(resource: Resource, obj: Obj, ctx: ReconcileContext) -> None:
    with contextlib.suppress(NotFoundError):
        await ctx.api.delete(resource.ref(obj), Preconditions.same_object(obj))


def _control_plane_node(informers: Informers) -> Obj | None:
    """The node that has the mirror pods, or else the first simulated one."""
    nodes: Iterable[Obj | None] = [informers[NODES].get("", node_of(pod)) for pod in _mirror_pods(informers)]
    if not any(map(is_simulated, nodes)):
        nodes = informers[NODES].all()
    usable = (node for node in nodes if node and is_simulated(node) and not is_terminating(node))
    return min(usable, key=lambda node: (len(name_of(node)), name_of(node)), default=None)


def _mirror_pods(informers: Informers) -> list[Obj]:
    return list(informers[PODS].find(_by_being_a_mirror, True))


def _by_being_a_mirror(pod: Obj) -> Iterable[bool]:
    return (True,) if _is_mirror(pod) else ()


def _is_mirror(pod: Obj) -> bool:
    return is_system_pod(pod) and MIRROR in annotations_of(pod)


def _is_ours(obj: Obj) -> bool:
    return MANAGED_BY.items() <= labels_of(obj).items()


def _installed(namespace: Obj) -> list[str]:
    return [name for name in annotations_of(namespace).get(_INSTALLED, "").split(",") if name]
