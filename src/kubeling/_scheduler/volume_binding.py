"""Checks a pod's claims against nodes, and binds those that wait for a first consumer (the VolumeBinding plugin)."""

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
from kubeling._controller_runtime.informer import Informers
from kubeling._controllers.util.controllerutil import object_reference, patch_metadata
from kubeling._controllers.util.persistent_volumes import (
    BOUND_BY_CONTROLLER,
    NO_PROVISIONER,
    SELECTED_NODE,
    class_of,
    ephemeral_claim_mismatch,
    free_volumes,
    is_accessible_from,
    reserved_volume,
)
from kubeling._helpers.pod_resources import claim_name_of

STORAGE_RESOURCES = (PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES)


class PodVolumeClaims:
    """The claims of one pod (PodVolumeClaims). If `prefilter_error` is set, no node is feasible."""

    def __init__(self, pod: Obj, informers: Informers) -> None:
        self._informers = informers
        self._bound_volumes: list[Obj | None] = []
        # Each claim that waits for its first consumer, its class, and the volumes that match it, best first.
        self._delayed: list[tuple[Obj, Obj, list[Obj]]] = []
        self.read_write_once_pod: list[tuple[str, str]] = []
        self._has_unbound = False
        volumes = pod["spec"].get("volumes", ())
        errors = [self._add_claim(pod, volume) for volume in volumes if claim_name_of(pod, volume)]
        unbound = "pod has unbound immediate PersistentVolumeClaims" if self._has_unbound else ""
        self.prefilter_error = next(filter(None, errors), unbound)

    @property
    def are_bound(self) -> bool:
        return not self._delayed

    @property
    def allow_any_node(self) -> bool:
        are_portable = all(volume and "nodeAffinity" not in volume["spec"] for volume in self._bound_volumes)
        return are_portable and not (self.prefilter_error or self._delayed or self.read_write_once_pod)

    def filter_reasons(self, node: Obj) -> list[str]:
        reasons = []
        if any(volume and not is_accessible_from(volume, node) for volume in self._bound_volumes):
            reasons.append("node(s) didn't match PersistentVolume's node affinity")
        if self._delayed and len(list(self._find_volumes(node))) < len(self._delayed):
            reasons.append("node(s) didn't find available persistent volumes to bind")
        if None in self._bound_volumes:
            reasons.append("node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)")
        return reasons

    async def bind(self, node: Obj, ctx: ReconcileContext) -> None:
        """Reserves a volume for each delayed claim, or tells its provisioner the node. The binder does the rest."""
        for claim, volume in list(self._find_volumes(node)):
            if volume is None and SELECTED_NODE not in annotations_of(claim):
                await patch_metadata(PERSISTENT_VOLUME_CLAIMS, claim, ctx, annotations={SELECTED_NODE: name_of(node)})
            elif volume and "claimRef" not in volume["spec"]:
                metadata = {"resourceVersion": version_of(volume), "annotations": {BOUND_BY_CONTROLLER: "yes"}}
                patch = {"metadata": metadata, "spec": {"claimRef": object_reference(claim)}}
                await ctx.api.patch(PERSISTENT_VOLUMES.ref(volume), patch)

    def _add_claim(self, pod: Obj, volume: Obj) -> str:
        """Sorts the claim of one volume into bound, delayed or unbound. Returns why the pod cannot use it, if so."""
        namespace, name = namespace_of(pod), claim_name_of(pod, volume)
        claim = self._informers[PERSISTENT_VOLUME_CLAIMS].get(namespace, name)
        subject = f"persistentvolumeclaim {quote(name)}"
        if claim is None:
            return f"{subject} not found"
        spec, phase = claim["spec"], dig(claim, "status", "phase")
        if phase == "Lost":
            return f"{subject} bound to non-existent persistentvolume {quote(spec.get('volumeName', ''))}"
        if is_terminating(claim):
            return f"{subject} is being deleted"
        if "ephemeral" in volume and (problem := ephemeral_claim_mismatch(claim, pod)):
            return problem
        if "ReadWriteOncePod" in spec.get("accessModes", ()):
            self.read_write_once_pod.append((namespace, name))
        storage_class = class_of(claim, self._informers) or {}
        if phase == "Bound" and spec.get("volumeName"):
            self._bound_volumes.append(self._informers[PERSISTENT_VOLUMES].get("", spec["volumeName"]))
        elif storage_class.get("volumeBindingMode") == "WaitForFirstConsumer":
            self._delayed.append((claim, storage_class, self._candidates(claim)))
        else:
            self._has_unbound = True
        return ""

    def _candidates(self, claim: Obj) -> list[Obj]:
        if reserved := reserved_volume(claim, self._informers):
            return [reserved]
        return [] if SELECTED_NODE in annotations_of(claim) else free_volumes(claim, self._informers)

    def _find_volumes(self, node: Obj) -> Iterator[tuple[Obj, Obj | None]]:
        """Each delayed claim that this node can serve, with its volume, or None if one must be provisioned."""
        taken, name = set[str](), name_of(node)
        for claim, storage_class, candidates in self._delayed:
            usable = (pv for pv in candidates if name_of(pv) not in taken and is_accessible_from(pv, node))
            if volume := next(usable, None):
                taken.add(name_of(volume))
                yield claim, volume
            elif _can_provision(storage_class, node) and annotations_of(claim).get(SELECTED_NODE, name) == name:
                yield claim, None


def _can_provision(storage_class: Obj, node: Obj) -> bool:
    def matches(term: Obj) -> bool:
        expressions = term.get("matchLabelExpressions", ())
        return all(labels_of(node).get(expression["key"]) in expression["values"] for expression in expressions)

    terms = storage_class.get("allowedTopologies")
    return storage_class["provisioner"] != NO_PROVISIONER and (not terms or any(map(matches, terms)))
