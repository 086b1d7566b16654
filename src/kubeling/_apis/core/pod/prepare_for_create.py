"""Fills in a new pod's status, label-key selectors and AppArmor profiles (the pod strategy's PrepareForCreate)."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from kubeling._apimachinery.objects import Obj, annotations_of, dig, labels_of, with_value
from kubeling._apis.core.pod.annotations import APP_ARMOR_ADVICE, APP_ARMOR_ANNOTATION, annotated_profile
from kubeling._apis.core.pod.helpers import CONTAINER_LISTS, with_each
from kubeling._apis.core.pod.resources import qos_class
from kubeling._apis.strategy import WriteContext
from kubeling._helpers.node_affinity import PREFERRED, REQUIRED

_GATED = {
    "type": "PodScheduled",
    "status": "False",
    "lastProbeTime": None,
    "reason": "SchedulingGated",
    "message": "Scheduling is blocked due to non-empty scheduling gates",
}


def new_pod(pod: Obj, ctx: WriteContext) -> Obj:
    spec, labels = pod["spec"], labels_of(pod)
    status: Obj = {"phase": "Pending", "qosClass": dig(pod, "status", "qosClass") or qos_class(spec)}
    if "schedulingGates" in spec:
        status["conditions"] = [{**_GATED, "lastTransitionTime": ctx.now}]
    for kind in ("podAffinity", "podAntiAffinity") if "affinity" in spec else ():
        if affinity := dig(spec, "affinity", kind):
            spec = with_value(spec, ("affinity", kind), _affinity_with_label_keys(affinity, labels))
    spec = with_each(spec, "topologySpreadConstraints", lambda constraint: _with_label_keys(constraint, labels))
    if any(key.startswith(APP_ARMOR_ANNOTATION) for key in annotations_of(pod)):
        spec = _with_annotated_profiles(spec, annotations_of(pod), ctx.warn)
    return {**pod, "spec": spec, "status": status}


def _affinity_with_label_keys(affinity: Obj, labels: Mapping[str, str]) -> Obj:
    affinity = with_each(affinity, REQUIRED, lambda term: _with_label_keys(term, labels))
    return with_each(
        affinity, PREFERRED, lambda term: {**term, "podAffinityTerm": _with_label_keys(term["podAffinityTerm"], labels)}
    )


def _with_label_keys(term: Obj, labels: Mapping[str, str]) -> Obj:
    """Adds the pod's own values for `matchLabelKeys` and `mismatchLabelKeys` to the term's selector."""
    added = [
        {"key": key, "operator": operator, "values": [labels[key]]}
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in term.get(field, ())
        if key in labels
    ]
    if not added or "labelSelector" not in term:
        return term
    path = ("labelSelector", "matchExpressions")
    return with_value(term, path, [*dig(term, *path, default=()), *added])


def _with_annotated_profiles(spec: Obj, annotations: Mapping[str, str], warn: Callable[[str], None]) -> Obj:
    path = ("securityContext", "appArmorProfile")

    def with_profile(container: Obj) -> Obj:
        if (key := APP_ARMOR_ANNOTATION + container["name"]) not in annotations or dig(container, *path):
            return container
        if (profile := annotated_profile(annotations[key])) and profile == dig(spec, *path):
            return container
        warn(f"metadata.annotations[{key}]: {APP_ARMOR_ADVICE}")
        if not profile:
            return container
        name = profile.get("localhostProfile")
        is_valid = name is None or (0 < len(name) < 4096 and name == name.strip())
        return with_value(container, path, profile) if is_valid else container

    if dig(spec, "os", "name") != "windows":
        for key in CONTAINER_LISTS:
            spec = with_each(spec, key, with_profile)
    return spec
