"""Which pods and claims a ResourceQuota with scopes applies to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PODS, Resource
from kubeling._helpers.node_affinity import PREFERRED, REQUIRED
from kubeling._helpers.storage_class import attributes_classes_of


def is_in_scope(quota: Obj, resource: Resource, obj: Obj) -> bool:
    spec = quota["spec"]
    terms = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes", ())]
    terms += dig(spec, "scopeSelector", "matchExpressions", default=())
    if resource == PODS:
        return all(_pod_meets(term, obj) for term in terms)
    if resource == PERSISTENT_VOLUME_CLAIMS:
        return all(
            term["scopeName"] == "VolumeAttributesClass" and _selects(term, attributes_classes_of(obj))
            for term in terms
        )
    return not terms


def _pod_meets(term: Obj, pod: Obj) -> bool:
    spec: Obj = pod["spec"]
    scope: str = term["scopeName"]
    match scope:
        case "Terminating" | "NotTerminating":
            return ("activeDeadlineSeconds" in spec) == (scope == "Terminating")
        case "BestEffort" | "NotBestEffort":
            return bool(pod["status"].get("qosClass") == "BestEffort") == (scope == "BestEffort")
        case "PriorityClass":
            return _selects(term, [spec["priorityClassName"]] if "priorityClassName" in spec else [])
        case "CrossNamespacePodAffinity":
            return any("namespaces" in each or "namespaceSelector" in each for each in _affinity_terms(spec))
    return False


def _selects(term: Obj, classes: Sequence[str]) -> bool:
    values, operator = term.get("values", ()), str(term["operator"])
    match operator:
        case "In":
            return any(each in values for each in classes)
        case "NotIn":
            return not classes or any(each not in values for each in classes)
    return bool(classes) == (operator == "Exists")


def _affinity_terms(spec: Obj) -> Iterator[Obj]:
    for key in ("podAffinity", "podAntiAffinity"):
        affinity = dig(spec, "affinity", key, default={})
        yield from affinity.get(REQUIRED, ())
        for weighted in affinity.get(PREFERRED, ()):
            yield weighted["podAffinityTerm"]
