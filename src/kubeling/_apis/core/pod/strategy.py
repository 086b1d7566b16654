"""Pods and pod templates."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kubeling._apimachinery.field_errors import ROOT, FieldError, Forbidden, Path
from kubeling._apimachinery.objects import Obj, annotations_of, dig, labels_of, with_value
from kubeling._apimachinery.resources import POD_TEMPLATES, PODS
from kubeling._apis.core.pod.annotations import MIRROR, annotation_changes, with_annotated_profiles
from kubeling._apis.core.pod.columns import POD_COLUMNS, TEMPLATE_COLUMNS, completion
from kubeling._apis.core.pod.defaults import POD_DEFAULTS, POD_SPEC_DEFAULTS, without_empty_overhead
from kubeling._apis.core.pod.disabled_fields import without_gated_fields
from kubeling._apis.core.pod.helpers import with_each
from kubeling._apis.core.pod.resources import qos_class
from kubeling._apis.core.pod.spec import NEW_POD_VALIDATORS, pod_template, whole_pod
from kubeling._apis.core.pod.status import STATUS
from kubeling._apis.core.pod.updates import RESIZE, ephemeral_changes, spec_changes
from kubeling._apis.core.pod.warnings import name_warnings, pod_warnings
from kubeling._apis.strategy import Strategy, Subresource, WriteContext
from kubeling._apis.validation.fields import FieldValidator
from kubeling._helpers.node_affinity import PREFERRED, REQUIRED
from kubeling._helpers.pods import is_finished, node_of

_GATED = {
    "type": "PodScheduled",
    "status": "False",
    "lastProbeTime": None,
    "reason": "SchedulingGated",
    "message": "Scheduling is blocked due to non-empty scheduling gates",
}


def _new_pod(pod: Obj, ctx: WriteContext) -> Obj:
    """Fills in a new pod's status, label-key selectors and AppArmor profiles (PrepareForCreate)."""
    spec, labels = pod["spec"], labels_of(pod)
    status: Obj = {"phase": "Pending", "qosClass": dig(pod, "status", "qosClass") or qos_class(spec)}
    if "schedulingGates" in spec:
        status["conditions"] = [{**_GATED, "lastTransitionTime": ctx.now}]
    for kind in ("podAffinity", "podAntiAffinity") if "affinity" in spec else ():
        if affinity := dig(spec, "affinity", kind):
            spec = with_value(spec, ("affinity", kind), _affinity_with_label_keys(affinity, labels))
    spec = with_each(spec, "topologySpreadConstraints", lambda constraint: _with_label_keys(constraint, labels))
    if annotations := annotations_of(pod):
        spec = with_annotated_profiles(spec, annotations, ctx.warn)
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


_SELECTABLE = (
    "spec.nodeName",
    "spec.restartPolicy",
    "spec.schedulerName",
    "spec.serviceAccountName",
    "status.nominatedNodeName",
    "status.phase",
    "status.podIP",
)


def _prepare(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
    if not (old and new["spec"] is old["spec"]):
        new = without_gated_fields(new)
    return without_empty_overhead(new) if old else _new_pod(new, ctx)


def _changed_spec(new: Obj, old: Obj) -> Iterator[FieldError]:
    if new["spec"] is not old["spec"] or annotations_of(new) is not annotations_of(old):
        yield from whole_pod(new, ROOT)


def _warnings(new: Obj, old: Obj | None) -> Iterator[str]:
    """Only a create gets warnings, since an update cannot change the fields that they are about."""
    if old is None:
        yield from name_warnings(new, "the Pod's hostname")


def _template_warnings(new: Obj, old: Obj | None) -> Iterator[str]:
    if old is None or new["template"] != old["template"]:
        yield from pod_warnings(new["template"], Path("template"))


def _only_ephemeral_containers(new: Obj, old: Obj, _ctx: WriteContext) -> Obj:
    spec = with_value(old["spec"], ("ephemeralContainers",), new["spec"].get("ephemeralContainers"))
    return without_gated_fields({**new, "spec": spec})


def _added_ephemeral_containers(new: Obj, old: Obj) -> list[FieldError]:
    if MIRROR in annotations_of(old):
        return [Forbidden("[]", "static pods do not support ephemeral containers")]
    return [*whole_pod(new, ROOT), *ephemeral_changes(new, old)]


_EPHEMERAL_CONTAINERS = Subresource(
    name="ephemeralcontainers",
    fixed=("metadata", "status"),
    unowned=(),
    prepare_for_write=_only_ephemeral_containers,
    validate_update=(_added_ephemeral_containers,),
)


def _grace_seconds(pod: Obj, asked: int | None) -> int:
    """An unscheduled or finished pod has no containers to stop, so it gets no grace period."""
    if not node_of(pod) or is_finished(pod):
        return 0
    seconds: int = pod["spec"].get("terminationGracePeriodSeconds", 0) if asked is None else asked
    return 1 if seconds < 0 else seconds


POD = Strategy(
    resource=PODS,
    defaults=POD_DEFAULTS,
    prepare_for_write=_prepare,
    generation_follows=("spec",),
    validate_create=(whole_pod, *NEW_POD_VALIDATORS),
    validate_update=(_changed_spec, annotation_changes, spec_changes),
    warnings=_warnings,
    warnings_on_create=(lambda pod: pod_warnings(pod, ROOT),),
    has_replicas=True,
    subresources=(STATUS, _EPHEMERAL_CONTAINERS, RESIZE),
    columns=POD_COLUMNS,
    row_conditions=completion,
    selectable_fields={
        **{path: path for path in _SELECTABLE},
        "spec.host": "spec.nodeName",
        "spec.hostNetwork": lambda pod: "hostNetwork" in pod["spec"],
        # Kubernetes accepts this label, and gives it no value.
        "status.podIPs": lambda _pod: "",
    },
    grace_seconds=_grace_seconds,
    delete_returns_object=True,
)

POD_TEMPLATE = Strategy(
    resource=POD_TEMPLATES,
    defaults=POD_SPEC_DEFAULTS,
    prepare_for_write=lambda new, _old, _ctx: without_gated_fields(new, ("template", "spec")),
    generation_follows=("template",),
    validate=(FieldValidator("template", pod_template),),
    warnings=_template_warnings,
    columns=TEMPLATE_COLUMNS,
    delete_returns_object=True,
)
