"""What the server works out for a new pod."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from kubeling._apimachinery.objects import Obj, annotations_of, dig, labels_of, with_value
from kubeling._apis.core.pod.annotations import APP_ARMOR_ADVICE, APP_ARMOR_ANNOTATION, annotated_profile
from kubeling._apis.core.pod.helpers import CONTAINER_LISTS, with_each
from kubeling._apis.core.pod.resources import qos_class
from kubeling._apis.core.pod.template_cache import once_per_template
from kubeling._apis.strategy import WriteContext
from kubeling._helpers.node_affinity import PREFERRED, REQUIRED

_GATED = {
    "type": "PodScheduled",
    "status": "False",
    "lastProbeTime": None,
    "reason": "SchedulingGated",
    "message": "Scheduling is blocked due to non-empty scheduling gates",
}

_qos_class = once_per_template(lambda pod: qos_class(pod["spec"]))


def new_pod(pod: Obj, ctx: WriteContext) -> Obj:
    spec, labels = pod["spec"], labels_of(pod)
    status: Obj = {"phase": "Pending", "qosClass": dig(pod, "status", "qosClass") or _qos_class(pod)}
    if "schedulingGates" in spec:
        status["conditions"] = [{**_GATED, "lastTransitionTime": ctx.now}]
    for kind in ("podAffinity", "podAntiAffinity") if "affinity" in spec else ():
        if affinity := dig(spec, "affinity", kind):
            spec = with_value(spec, ("affinity", kind), _narrowed_affinity(affinity, labels))
    spec = with_each(spec, "topologySpreadConstraints", lambda constraint: _narrowed(constraint, labels))
    if any(key.startswith(APP_ARMOR_ANNOTATION) for key in annotations_of(pod)):
        spec = _with_annotated_profiles(spec, annotations_of(pod), ctx.warn)
    return {**pod, "spec": spec, "status": status}


def _narrowed_affinity(affinity: Obj, labels: Mapping[str, str]) -> Obj:
    affinity = with_each(affinity, REQUIRED, lambda term: _narrowed(term, labels))
    return with_each(
        affinity, PREFERRED, lambda term: {**term, "podAffinityTerm": _narrowed(term["podAffinityTerm"], labels)}
    )


def _narrowed(term: Obj, labels: Mapping[str, str]) -> Obj:
    """The pod's own values for `matchLabelKeys` and `mismatchLabelKeys` join the selector."""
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
