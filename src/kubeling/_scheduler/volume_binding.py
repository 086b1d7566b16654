"""A pod's claims: whether they let it be placed, where, and binding those that wait for their first consumer."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    version_of,
)
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.controllerutil import patch_metadata
from kubeling._controllers.util.object_reference import reference_to
from kubeling._controllers.util.volume_index import class_of, free_volumes, reserved_volume
from kubeling._controllers.util.volume_matching import (
    BOUND_BY_CONTROLLER,
    NO_PROVISIONER,
    SELECTED_NODE,
    foreign_claim,
    reaches,
)
from kubeling._helpers.pod_resources import claim_name_of

STORAGE_RESOURCES = (PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES)


class Claims:
    """With an `obstacle`, no node will do."""

    def __init__(self, pod: Obj, informers: Informers) -> None:
        self._informers = informers
        self._volumes: list[Obj | None] = []
        # Each with its class, and the existing volumes that could serve it, the best first.
        self._waiting: list[tuple[Obj, Obj, list[Obj]]] = []
        self.exclusive: list[tuple[str, str]] = []
        self._has_unbound = False
        obstacles = [self._read(pod, each) for each in pod["spec"].get("volumes", ()) if claim_name_of(pod, each)]
        unbound = "pod has unbound immediate PersistentVolumeClaims" if self._has_unbound else ""
        self.obstacle = next(filter(None, obstacles), unbound)

    @property
    def are_bound(self) -> bool:
        return not self._waiting

    @property
    def allow_any_node(self) -> bool:
        are_portable = all(each and "nodeAffinity" not in each["spec"] for each in self._volumes)
        return are_portable and not (self.obstacle or self._waiting or self.exclusive)

    def refusals(self, node: Obj) -> list[str]:
        found = []
        if any(each and not reaches(each, node) for each in self._volumes):
            found.append("node(s) didn't match PersistentVolume's node affinity")
        if self._waiting and len(list(self._choices(node))) < len(self._waiting):
            found.append("node(s) didn't find available persistent volumes to bind")
        if None in self._volumes:
            found.append("node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)")
        return found

    async def bind(self, node: Obj, ctx: ReconcileContext) -> None:
        """Reserves a volume for each waiting claim, or tells its provisioner the node. The binder does the rest."""
        for claim, volume in list(self._choices(node)):
            if volume is None and SELECTED_NODE not in annotations_of(claim):
                await patch_metadata(PERSISTENT_VOLUME_CLAIMS, claim, ctx, annotations={SELECTED_NODE: name_of(node)})
            elif volume and "claimRef" not in volume["spec"]:
                metadata = {"resourceVersion": version_of(volume), "annotations": {BOUND_BY_CONTROLLER: "yes"}}
                patch = {"metadata": metadata, "spec": {"claimRef": reference_to(claim)}}
                await ctx.api.patch(PERSISTENT_VOLUMES.ref(volume), patch)

    def _read(self, pod: Obj, volume: Obj) -> str:
        namespace, name = namespace_of(pod), claim_name_of(pod, volume)
        claim = self._informers[PERSISTENT_VOLUME_CLAIMS].get(namespace, name)
        called = f"persistentvolumeclaim {quote(name)}"
        if claim is None:
            return f"{called} not found"
        spec, phase = claim["spec"], dig(claim, "status", "phase")
        if phase == "Lost":
            return f"{called} bound to non-existent persistentvolume {quote(spec.get('volumeName', ''))}"
        if is_terminating(claim):
            return f"{called} is being deleted"
        if "ephemeral" in volume and (problem := foreign_claim(claim, pod)):
            return problem
        if "ReadWriteOncePod" in spec.get("accessModes", ()):
            self.exclusive.append((namespace, name))
        storage_class = class_of(claim, self._informers) or {}
        if phase == "Bound" and spec.get("volumeName"):
            self._volumes.append(self._informers[PERSISTENT_VOLUMES].get("", spec["volumeName"]))
        elif storage_class.get("volumeBindingMode") == "WaitForFirstConsumer":
            self._waiting.append((claim, storage_class, self._candidates(claim)))
        else:
            self._has_unbound = True
        return ""

    def _candidates(self, claim: Obj) -> list[Obj]:
        if reserved := reserved_volume(claim, self._informers):
            return [reserved]
        return [] if SELECTED_NODE in annotations_of(claim) else free_volumes(claim, self._informers)

    def _choices(self, node: Obj) -> Iterator[tuple[Obj, Obj | None]]:
        """Each waiting claim that this node can serve, with its volume, or None if one is to be made."""
        taken, name = set[str](), name_of(node)
        for claim, storage_class, candidates in self._waiting:
            if volume := next(
                (each for each in candidates if name_of(each) not in taken and reaches(each, node)), None
            ):
                taken.add(name_of(volume))
                yield claim, volume
            elif _provisions(storage_class, node) and annotations_of(claim).get(SELECTED_NODE, name) == name:
                yield claim, None


def _provisions(storage_class: Obj, node: Obj) -> bool:
    topologies, labels = storage_class.get("allowedTopologies"), labels_of(node)
    return storage_class["provisioner"] != NO_PROVISIONER and (
        not topologies
        or any(
            all(labels.get(each["key"]) in each["values"] for each in topology.get("matchLabelExpressions", ()))
            for topology in topologies
        )
    )
