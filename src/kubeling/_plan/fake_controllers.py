"""Controllers that play the parts of a real cluster's storage drivers, and of whoever owns a finalizer."""

from __future__ import annotations

import contextlib

from msgspec.structs import replace

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, annotations_of, dig, finalizers_of, is_terminating, uid_of
from kubeling._apimachinery.resources import NAMESPACES, NODES, PERSISTENT_VOLUMES, PODS, STORAGE_CLASSES
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._controller_runtime.informer import EVERY_RESOURCE
from kubeling._controllers.provisioner import SimulatedProvisioner
from kubeling._controllers.util.controllerutil import patch_metadata
from kubeling._controllers.util.persistent_volumes import PROVISIONED_BY, class_of
from kubeling._helpers.node_annotations import is_simulated
from kubeling._helpers.storage_class import storage_class_of
from kubeling._plan.cluster_copy import ClusterCopy
from kubeling._plan.placeholders import is_placeholder
from kubeling._toolkit.why.stuck_deletion import OWN_FINALIZERS


class FakeProvisioner:
    """The cluster's storage drivers. An installed one serves a new claim at once, and a waiting claim keeps waiting."""

    def __init__(self, copy: ClusterCopy) -> None:
        self._copy, self._simulated = copy, SimulatedProvisioner()
        # Kubeling's own provisioner makes a volume only for a pod, but even without a class. Kubernetes needs a class.
        self.is_for_kubernetes = not any(map(is_simulated, copy.of(NODES)))
        self._needs_class = self.is_for_kubernetes and copy.has_all(STORAGE_CLASSES)
        self._installed = {
            *(entry.ref.name for entry in copy.objects.values() if entry.resource.kind == "CSIDriver"),
            *(annotations_of(volume).get(PROVISIONED_BY) for volume in copy.of(PERSISTENT_VOLUMES)),
        }

    def controller(self) -> Controller:
        return replace(self._simulated.controller(), reconcile=self._provision)

    def is_installed(self, storage_class: Obj) -> bool:
        return is_placeholder(storage_class) or storage_class["provisioner"] in self._installed

    async def _provision(self, claim: Obj, ctx: ReconcileContext) -> None:
        if storage_class_of(claim) or not self._needs_class:
            storage_class = class_of(claim, ctx.informers)
            is_new = self.is_for_kubernetes and uid_of(claim) not in self._copy.objects
            await self._simulated.provision(
                claim, ctx, at_once=bool(is_new and storage_class and self.is_installed(storage_class))
            )


async def _release(obj: Obj, ctx: ReconcileContext) -> None:
    """Removes whatever a deletion waits for that the control plane would not remove itself."""
    kept = [name for name in finalizers_of(obj) if name in OWN_FINALIZERS]
    if len(kept) < len(finalizers_of(obj)):
        await patch_metadata(ctx.ref.resource, obj, ctx, finalizers=kept or None)
    elif ctx.ref.resource == PODS and obj["metadata"].get("deletionGracePeriodSeconds"):
        # Even a node that has no kubelet lets its pods go.
        with contextlib.suppress(NotFoundError):
            await ctx.api.delete(ctx.ref, Preconditions.same_object(obj), grace_seconds=0)
    elif ctx.ref.resource == NAMESPACES and set(held := dig(obj, "spec", "finalizers", default=())) - {"kubernetes"}:
        spec = {"finalizers": [name for name in held if name == "kubernetes"]}
        await ctx.api.update(NAMESPACES, {**obj, "spec": spec}, subresource="finalize")


RELEASE_CONTROLLER = Controller(
    "finalizers", EVERY_RESOURCE, _release, predicate=lambda event: is_terminating(event.latest)
)
