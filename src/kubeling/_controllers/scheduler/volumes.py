"""A pod's claims: whether they let it be placed, where, and binding those that wait for their first consumer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kubeling._core.objects import (
    Obj,
    annotations_of,
    controller_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    version_of,
)
from kubeling._core.placement import matches_node_selector
from kubeling._core.pod_resources import amounts, claim_of
from kubeling._core.quantity import Quantity
from kubeling._core.resources import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES
from kubeling._core.selectors import Selector
from kubeling._core.text import quote
from kubeling._runtime.caches import Caches
from kubeling._runtime.controller import Context

STORAGE_RESOURCES = (PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES)

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BY_CONTROLLER = {"pv.kubernetes.io/bound-by-controller": "yes"}


class Claims:
    """With an `obstacle`, no node will do."""

    def __init__(self, pod: Obj, caches: Caches) -> None:
        self._caches = caches
        self._volumes: list[Obj | None] = []
        # Each with its class, and the existing volumes that could serve it, the smallest first.
        self._waiting: list[tuple[Obj, Obj, list[Obj]]] = []
        self.exclusive: list[tuple[str, str]] = []
        self._has_unbound = False
        obstacles = [self._read(pod, each) for each in pod["spec"].get("volumes", ()) if claim_of(pod, each)]
        unbound = "pod has unbound immediate PersistentVolumeClaims" if self._has_unbound else ""
        self.obstacle = next(filter(None, obstacles), unbound)

    @property
    def are_bound(self) -> bool:
        return not self._waiting

    def refusals(self, node: Obj) -> list[str]:
        found = []
        if any(each and not _reaches(each, node) for each in self._volumes):
            found.append("node(s) didn't match PersistentVolume's node affinity")
        if self._waiting and len(list(self._choices(node))) < len(self._waiting):
            found.append("node(s) didn't find available persistent volumes to bind")
        if None in self._volumes:
            found.append("node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)")
        return found

    async def bind(self, node: Obj, ctx: Context) -> None:
        """Reserves a volume for each waiting claim, or tells its provisioner the node. The binder does the rest."""
        for claim, volume in list(self._choices(node)):
            if volume is None and _SELECTED_NODE not in annotations_of(claim):
                metadata = {"resourceVersion": version_of(claim), "annotations": {_SELECTED_NODE: name_of(node)}}
                await ctx.api.patch(PERSISTENT_VOLUME_CLAIMS.ref(claim), {"metadata": metadata})
            elif volume and "claimRef" not in volume["spec"]:
                reference = {key: claim[key] for key in ("kind", "apiVersion")}
                reference |= {key: claim["metadata"][key] for key in ("namespace", "name", "uid", "resourceVersion")}
                metadata = {"resourceVersion": version_of(volume), "annotations": _BY_CONTROLLER}
                patch = {"metadata": metadata, "spec": {"claimRef": reference}}
                await ctx.api.patch(PERSISTENT_VOLUMES.ref(volume), patch)

    def _read(self, pod: Obj, volume: Obj) -> str:
        namespace, name = namespace_of(pod), claim_of(pod, volume)
        claim, called = (
            self._caches[PERSISTENT_VOLUME_CLAIMS].get(namespace, name),
            f"persistentvolumeclaim {quote(name)}",
        )
        if claim is None:
            return f"{called} not found"
        spec, phase = claim["spec"], dig(claim, "status", "phase")
        if phase == "Lost":
            return f"{called} bound to non-existent persistentvolume {quote(spec.get('volumeName', ''))}"
        if is_terminating(claim):
            return f"{called} is being deleted"
        if "ephemeral" in volume and dig(controller_of(claim), "uid") != uid_of(pod):
            return f"PVC {namespace}/{name} was not created for pod {namespace}/{name_of(pod)} (pod is not owner)"
        if "ReadWriteOncePod" in spec.get("accessModes", ()):
            self.exclusive.append((namespace, name))
        storage_class = self._caches[STORAGE_CLASSES].get("", spec.get("storageClassName", "")) or {}
        if phase == "Bound" and spec.get("volumeName"):
            self._volumes.append(self._caches[PERSISTENT_VOLUMES].get("", spec["volumeName"]))
        elif storage_class.get("volumeBindingMode") == "WaitForFirstConsumer":
            self._waiting.append((claim, storage_class, self._candidates(claim)))
        else:
            self._has_unbound = True
        return ""

    def _candidates(self, claim: Obj) -> list[Obj]:
        volumes = self._caches[PERSISTENT_VOLUMES]
        if reserved := volumes.find(_by_claim_or_class, (namespace_of(claim), name_of(claim))):
            own = [each for each in reserved if each["spec"]["claimRef"].get("uid") in (None, uid_of(claim))]
            if own:
                return own
        if _SELECTED_NODE in annotations_of(claim):
            return []
        free = volumes.find(_by_claim_or_class, claim["spec"]["storageClassName"])
        return sorted((each for each in free if _suits(each, claim["spec"])), key=_size)

    def _choices(self, node: Obj) -> Iterator[tuple[Obj, Obj | None]]:
        """Each waiting claim that this node can serve, with its volume, or None if one is to be made."""
        taken: set[str] = set()
        for claim, storage_class, candidates in self._waiting:
            if volume := next((e for e in candidates if name_of(e) not in taken and _reaches(e, node)), None):
                taken.add(name_of(volume))
                yield claim, volume
            elif _provisions(storage_class, node) and annotations_of(claim).get(_SELECTED_NODE) in (
                None,
                name_of(node),
            ):
                yield claim, None


def _by_claim_or_class(volume: Obj) -> Iterable[str | tuple[str, str]]:
    if claim := volume["spec"].get("claimRef"):
        return ((claim.get("namespace", ""), claim.get("name", "")),)
    return (volume["spec"].get("storageClassName", ""),)


def _size(volume: Obj) -> Quantity:
    return amounts(volume["spec"].get("capacity")).get("storage", Quantity())


def _suits(volume: Obj, wanted: Obj) -> bool:
    return (
        dig(volume, "status", "phase") == "Available"
        and not is_terminating(volume)
        and _size(volume) >= amounts(dig(wanted, "resources", "requests")).get("storage", Quantity())
        and set(volume["spec"].get("accessModes", ())).issuperset(wanted.get("accessModes", ()))
        and all(volume["spec"].get(key) == wanted.get(key) for key in ("volumeMode", "volumeAttributesClassName"))
        and Selector.of(wanted.get("selector", {})).matches(labels_of(volume))
    )


def _reaches(volume: Obj, node: Obj) -> bool:
    required = dig(volume, "spec", "nodeAffinity", "required")
    return required is None or matches_node_selector(required, node)


def _provisions(storage_class: Obj, node: Obj) -> bool:
    topologies, labels = storage_class.get("allowedTopologies"), labels_of(node)
    return storage_class["provisioner"] != "kubernetes.io/no-provisioner" and (
        not topologies
        or any(
            all(labels.get(each["key"]) in each["values"] for each in topology.get("matchLabelExpressions", ()))
            for topology in topologies
        )
    )
