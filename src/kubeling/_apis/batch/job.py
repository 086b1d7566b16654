"""Jobs."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from kubeling._apimachinery import names
from kubeling._apimachinery.api import Propagation
from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import (
    Obj,
    dig,
    is_terminating,
    labels_of,
    name_of,
    same,
    uid_of,
    with_metadata,
    with_value,
)
from kubeling._apimachinery.resources import JOBS
from kubeling._apimachinery.selectors import Selector
from kubeling._apimachinery.times import parse_time
from kubeling._apis import workloads
from kubeling._apis.batch.job_spec import FAILURE_POLICY, SUCCESS_POLICY, is_indexed, job_spec, job_spec_warnings
from kubeling._apis.batch.job_status import JOB_STATUS
from kubeling._apis.columns import AGE, NAME, Column, age, derived
from kubeling._apis.core.pod.defaults import POD_SPEC_DEFAULTS
from kubeling._apis.strategy import Strategy, WriteContext
from kubeling._apis.validation.fields import FieldValidator, immutable, required
from kubeling._apis.validation.go_format import Layout, printed, printed_selector
from kubeling._apis.validation.metadata import label_selector

_UID_LABEL = "batch.kubernetes.io/controller-uid"
_OLDER_LABELS = ("controller-uid", "job-name")
_SPEC = Path("spec")
_POLICIES: dict[str, Layout] = {"podFailurePolicy": FAILURE_POLICY, "successPolicy": SUCCESS_POLICY}
_SCHEDULING_FIELDS = (
    *("metadata.labels", "metadata.annotations"),
    *("spec.affinity.nodeAffinity", "spec.nodeSelector", "spec.tolerations", "spec.schedulingGates"),
)
JOB_SPEC_DEFAULTS = {
    **POD_SPEC_DEFAULTS,
    "PodFailurePolicyOnPodConditionsPattern": lambda pattern: pattern.update(status=pattern["status"] or "True"),
}


def _defaults(job: Obj) -> None:
    """Sets the defaults on the Job and not on JobSpec, since a CronJob's template gets none of them."""
    spec = job["spec"]
    defaults = {
        **({} if "parallelism" in spec else {"parallelism": 1, "completions": 1}),
        "backoffLimit": 2**31 - 1 if "backoffLimitPerIndex" in spec else 6,
        "completionMode": "NonIndexed",
        "suspend": False,
        "podReplacementPolicy": "Failed" if "podFailurePolicy" in spec else "TerminatingOrFailed",
        "manualSelector": False,
    }
    if defaults.keys() - spec.keys():
        job["spec"] = defaults | spec
    workloads.labels_from_template(job)


def _generated_labels(job: Obj) -> dict[str, str]:
    name, uid = name_of(job), uid_of(job)
    return {"controller-uid": uid, "job-name": name, _UID_LABEL: uid, "batch.kubernetes.io/job-name": name}


def _prepare(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
    new = workloads.prepare_template(new, old, ctx)
    if old or new["spec"]["manualSelector"]:
        return new
    given = dig(new, *workloads.TEMPLATE_LABELS)
    labels = dict(sorted((_generated_labels(new) | (given or {})).items()))
    # A Job that has its template's labels gets the generated ones too. So does a valid Job with no labels.
    if labels_of(new) is given or not (labels_of(new) or names.label_value(name_of(new))):
        new = with_metadata(new, labels=labels)
    selected = ("spec", "selector", "matchLabels")
    new = with_value(new, selected, {_UID_LABEL: uid_of(new), **dig(new, *selected, default={})})
    return with_value(new, workloads.TEMPLATE_LABELS, labels)


def _generated_selector(job: Obj, old: Obj | None = None) -> Iterator[FieldError]:
    spec = job["spec"]
    if spec["manualSelector"] or (selector := spec.get("selector")) is None:
        return
    expected, labels = _generated_labels(job), dict(sorted(labels_of(spec["template"]).items()))
    if old and not expected.keys() - _OLDER_LABELS <= labels_of(old["spec"]["template"]).keys():
        expected = {key: expected[key] for key in _OLDER_LABELS}
    for key, value in expected.items():
        if labels.get(key) != value:
            here, detail = (_SPEC / "template.metadata.labels").key(key), f"must be '{value}'"
            yield Invalid(here, labels, detail) if key in labels else Required(here, detail)
    if not list(label_selector(selector, _SPEC)) and not Selector.of(selector).matches(expected):
        yield Invalid(_SPEC / "selector", printed_selector(selector), "`selector` not auto-generated")


def _last_host_name(job: Obj, at: Path) -> Iterator[FieldError]:
    name, completions = name_of(job), job["spec"].get("completions", 0)
    if is_indexed(job["spec"]) and completions > 0 and names.dns_label(host := f"{name}-{completions - 1}"):
        yield Invalid(at / "metadata.name", name, f"will not able to create pod with invalid DNS label: {host}")


def _completions_change(new: Obj, old: Obj) -> Iterator[FieldError]:
    spec = new["spec"]
    if not is_indexed(spec):
        yield from immutable("spec.completions")(new, old)
    elif spec.get("completions") not in (None, old["spec"].get("completions"), spec["parallelism"]):
        yield Invalid("spec.completions", spec["completions"], "can only be modified in tandem with spec.parallelism")


def _without_scheduling_fields(template: Obj) -> Obj:
    for path in _SCHEDULING_FIELDS:
        template = with_value(template, path.split("."), None)
    return with_value(template, ("spec", "affinity"), template["spec"].get("affinity") or None)


def _template_change(new: Obj, old: Obj) -> Iterator[FieldError]:
    """The template is immutable, except for the scheduling fields of a suspended Job that has never started."""
    template, before = new["spec"]["template"], old["spec"]["template"]
    if old["spec"]["suspend"] and "startTime" not in old["status"]:
        template, before = _without_scheduling_fields(template), _without_scheduling_fields(before)
    if not same(template, before):
        yield Invalid("spec.template", new["spec"]["template"], "field is immutable")


def _immutable_settings(new: Obj, old: Obj) -> Iterator[FieldError]:
    for key in ("completionMode", "podFailurePolicy", "backoffLimitPerIndex", "managedBy", "successPolicy"):
        if (value := new["spec"].get(key)) != old["spec"].get(key):
            yield Invalid(
                _SPEC / key, printed(value, _POLICIES[key]) if key in _POLICIES else value, "field is immutable"
            )


def _delete_warnings(options: Obj) -> Iterator[str]:
    if options.keys().isdisjoint(("propagationPolicy", "orphanDependents")):
        yield (
            "child pods are preserved by default when jobs are deleted; set propagationPolicy=Background to remove "
            "them or set propagationPolicy=Orphan to suppress this warning"
        )


def _status(job: Obj) -> str:
    def first_of(*types: str) -> str:
        return next((type_ for type_ in types if condition_is_true(job, type_)), "")

    ending = first_of("Complete", "Failed") or ("Terminating" if is_terminating(job) else "")
    return ending or first_of("Suspended", "FailureTarget", "SuccessCriteriaMet") or "Running"


def _completions(job: Obj) -> str:
    spec = job["spec"]
    wanted = spec.get("completions", f"1 of {spec['parallelism']}" if spec["parallelism"] > 1 else 1)
    return f"{job['status'].get('succeeded', 0)}/{wanted}"


def _duration(job: Obj, now: datetime) -> str:
    start, end = job["status"].get("startTime"), job["status"].get("completionTime")
    return age(start, parse_time(end) if end else now) if start else ""


JOB = Strategy(
    resource=JOBS,
    defaults={**JOB_SPEC_DEFAULTS, "Job": _defaults},
    prepare_for_write=_prepare,
    generation_follows=("spec",),
    validate=(
        FieldValidator("spec", job_spec, FieldValidator("selector", required), workloads.selects_template),
        _last_host_name,
    ),
    validate_create=(lambda job, _at: _generated_selector(job),),
    validate_update=(
        _generated_selector,
        _completions_change,
        workloads.selector_is_immutable,
        _template_change,
        _immutable_settings,
    ),
    warnings=workloads.workload_warnings(job_spec_warnings),
    subresources=(JOB_STATUS,),
    columns=(
        NAME,
        Column("Status", derived(_status)),
        Column("Completions", derived(_completions)),
        Column("Duration", _duration),
        AGE,
        *workloads.CONTAINERS,
        workloads.SELECTOR,
    ),
    selectable_fields={"status.successful": lambda job: job["status"].get("succeeded", 0)},
    propagation=Propagation.ORPHAN,
    delete_warnings=_delete_warnings,
)
