"""The subresources through which a part of a pod is written: `status`, `ephemeralcontainers` and `resize`."""

from __future__ import annotations

from kubeling._core.conditions import conditions_of, find_condition
from kubeling._core.objects import Obj, dig, edited, with_value, without_empty
from kubeling._kinds.pods.gates import with_each, without_gated_fields, without_gated_status
from kubeling._kinds.strategy import Occasion, Part, Status


def _prepare_status(new: Obj, old: Obj, _occasion: Occasion) -> Obj:
    """A client that is older than the class of service and the observed generations does not erase them."""

    def with_generation(condition: Obj) -> Obj:
        before = find_condition(conditions_of(old), condition["type"])
        return without_empty(observedGeneration=dig(before, "observedGeneration")) | condition

    kept = {
        key: old["status"][key]
        for key in ("qosClass", "observedGeneration")
        if key not in new["status"] and key in old["status"]
    }
    status = with_each(without_gated_status(new["status"]), "conditions", with_generation)
    return {**new, "status": status | kept}


def _only_ephemeral_containers(new: Obj, old: Obj, _occasion: Occasion) -> Obj:
    spec = with_value(old["spec"], ("ephemeralContainers",), new["spec"].get("ephemeralContainers"))
    return without_gated_fields({**new, "spec": spec})


def _only_resources(new: Obj, old: Obj, _occasion: Occasion) -> Obj:
    """Containers that were added, removed or moved are left as they were sent, for the rules to refuse."""
    spec = old["spec"]
    for key in ("initContainers", "containers"):
        wanted, stored = new["spec"].get(key) or [], old["spec"].get(key, [])
        if len(wanted) != len(stored):
            return new
        if [each["name"] for each in wanted] == [each["name"] for each in stored]:
            wanted = [
                edited(before, resources=each["resources"], resizePolicy=each.get("resizePolicy"))
                for each, before in zip(wanted, stored, strict=True)
            ]
        spec = edited(spec, **{key: wanted or None})
    return {**new, "spec": spec}


POD_PARTS = (
    Status(fixed=("spec", "metadata.ownerReferences"), prepare=_prepare_status),
    Part(name="ephemeralcontainers", fixed=("metadata", "status"), prepare=_only_ephemeral_containers),
    Part(name="resize", fixed=("metadata", "status"), prepare=_only_resources),
)
