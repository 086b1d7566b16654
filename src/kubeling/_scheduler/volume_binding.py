"""Checks a pod's claims against nodes, and binds those that wait for a first consumer (the VolumeBinding plugin)."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct
from msgspec.json import encode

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
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controller_runtime.informer import Informers
from kubeling._controllers.util.controllerutil import object_reference, patch_metadata
from kubeling._controllers.util.persistent_volumes import (
    BOUND_BY_CONTROLLER,
    NO_PROVISIONER,
    SELECTED_NODE,
    binds_late,
    class_of,
    ephemeral_claim_mismatch,
    is_accessible_from,
    reserved_volume,
)
from kubeling._controllers.util.volume_matching import free_volumes
from kubeling._helpers.pod_resources import claim_name_of
from kubeling._helpers.storage_class import storage_class_of


class _DelayedClaim(Struct, frozen=True):
    """A claim that waits for its first consumer."""

    claim: Obj
    storage_class: Obj
    reserved: Obj | None
    # Whether a free volume matches it, on any node.
    has_candidates: bool


class PodVolumeClaims:
    """The claims of one pod (PodVolumeClaims). If `prefilter_error` is set, no node is feasible."""

    def __init__(self, pod: Obj, informers: Informers, assumed: set[str]) -> None:
        """`assumed` names the volumes that have been chosen for a claim, and that the cache still shows as free."""
        self._informers, self._assumed = informers, assumed
        self._bound_volumes: list[Obj | None] = []
        self._delayed: list[_DelayedClaim] = []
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
    def delayed_classes(self) -> list[str]:
        return [storage_class_of(delayed.claim) for delayed in self._delayed]

    @property
    def node_selectors(self) -> list[Obj | None]:
        """The required node affinity of each bound volume."""
        return [dig(volume, "spec", "nodeAffinity", "required") for volume in self._bound_volumes]

    def signature(self) -> bytes:
        """A fingerprint of all in the claims that decides where the pod fits."""
        bound = [volume and volume["spec"].get("nodeAffinity", {}) for volume in self._bound_volumes]
        delayed = [
            (entry.claim["spec"], annotations_of(entry.claim).get(SELECTED_NODE), entry.reserved)
            for entry in self._delayed
        ]
        return encode((self.prefilter_error, bound, delayed, self.delayed_classes, self.read_write_once_pod))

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
        choices = list(self._find_volumes(node))
        unwritten = {name_of(volume) for _, volume in choices if volume and "claimRef" not in volume["spec"]}
        self._assumed |= unwritten
        try:
            for claim, volume in choices:
                if volume is None and SELECTED_NODE not in annotations_of(claim):
                    selection = {SELECTED_NODE: name_of(node)}
                    await patch_metadata(PERSISTENT_VOLUME_CLAIMS, claim, ctx, annotations=selection)
                elif volume and name_of(volume) in unwritten:
                    metadata = {"resourceVersion": version_of(volume), "annotations": {BOUND_BY_CONTROLLER: "yes"}}
                    patch = {"metadata": metadata, "spec": {"claimRef": object_reference(claim)}}
                    await ctx.api.patch(PERSISTENT_VOLUMES.ref(volume), patch)
                    unwritten.remove(name_of(volume))
        finally:
            self._assumed -= unwritten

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
        elif binds_late(storage_class):
            reserved = reserved_volume(claim, self._informers)
            may_choose = not reserved and SELECTED_NODE not in annotations_of(claim)
            has_candidates = may_choose and any(free_volumes(claim, None, self._informers))
            self._delayed.append(_DelayedClaim(claim, storage_class, reserved, has_candidates))
        else:
            self._has_unbound = True
        return ""

    def _candidates(self, delayed: _DelayedClaim, node: Obj) -> Iterator[Obj]:
        """Best first."""
        if delayed.reserved and is_accessible_from(delayed.reserved, node):
            yield delayed.reserved
        elif delayed.has_candidates:
            yield from (
                pv for pv in free_volumes(delayed.claim, node, self._informers) if name_of(pv) not in self._assumed
            )

    def _find_volumes(self, node: Obj) -> Iterator[tuple[Obj, Obj | None]]:
        """Each delayed claim that this node can serve, with its volume, or None if one must be provisioned."""
        taken, name = set[str](), name_of(node)
        for delayed in self._delayed:
            claim, storage_class = delayed.claim, delayed.storage_class
            if volume := next((pv for pv in self._candidates(delayed, node) if name_of(pv) not in taken), None):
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
