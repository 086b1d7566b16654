"""Jobs, and their `status` subresource."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from kubeling._apimachinery import names, objects
from kubeling._apimachinery.api import Propagation
from kubeling._apimachinery.conditions import condition_is_true, conditions_of, find_condition
from kubeling._apimachinery.field_errors import Duplicate, FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, dig, labels_of, name_of, same, uid_of, with_value
from kubeling._apimachinery.resources import JOBS
from kubeling._apimachinery.selectors import Selector
from kubeling._apimachinery.times import parse_time
from kubeling._apis import workloads
from kubeling._apis.batch import job_spec
from kubeling._apis.batch.job_spec import invalid_without_value, is_indexed, parse_indexes
from kubeling._apis.columns import AGE, NAME, Column, age, derived
from kubeling._apis.core.pod.defaults import POD_SPEC_DEFAULTS
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation.fields import FieldValidator, immutable, required
from kubeling._apis.validation.formats import not_negative
from kubeling._apis.validation.go_format import Layout, printed, printed_selector
from kubeling._apis.validation.metadata import label_selector

_UID_LABEL = "batch.kubernetes.io/controller-uid"
_OLDER_LABELS = ("controller-uid", "job-name")
_POLICIES: dict[str, Layout] = {"podFailurePolicy": job_spec.FAILURE_POLICY, "successPolicy": job_spec.SUCCESS_POLICY}
_SCHEDULING_FIELDS = (
    *("metadata.labels", "metadata.annotations"),
    *("spec.affinity.nodeAffinity", "spec.nodeSelector", "spec.tolerations", "spec.schedulingGates"),
)
_SPEC = Path("spec")
_STATUS = Path("status")
_CONDITIONS = _STATUS / "conditions"
_INDEX_LISTS = ("completedIndexes", "failedIndexes")
_EXCLUSIVE = [
    (success, failure) for success in ("Complete", "SuccessCriteriaMet") for failure in ("Failed", "FailureTarget")
]
_PRECEDED_BY = {"Failed": "FailureTarget", "Complete": "SuccessCriteriaMet"}


def _true_conditions(job: Obj) -> set[str]:
    return {condition["type"] for condition in conditions_of(job) if condition["status"] == "True"}


def _uncounted_pods(uncounted: Obj, at: Path) -> Iterator[FieldError]:
    seen = set()
    for outcome in ("succeeded", "failed"):
        for index, uid in enumerate(uncounted.get(outcome, ())):
            if not uid:
                yield Invalid(at / outcome / index, uid, "must not be empty")
            elif uid in seen:
                yield Duplicate(at / outcome / index, uid)
            seen.add(uid)


def _condition_changes(new: Obj, old: Obj) -> Iterator[FieldError]:
    now, before = _true_conditions(new), _true_conditions(old)
    for success, failure in _EXCLUSIVE:
        if success in now and failure in now:
            yield invalid_without_value(_CONDITIONS, f"cannot set {success}=True and {failure}=true conditions")
    for final, interim in _PRECEDED_BY.items():
        if final in now and interim not in now:
            detail = f"cannot set {final}=True condition without the {interim}=true condition"
            yield invalid_without_value(_CONDITIONS, detail)
    if "successPolicy" in new["spec"] and "Complete" in now and "SuccessCriteriaMet" not in now:
        detail = "cannot set Complete=True for Job with SuccessPolicy unless SuccessCriteriaMet=True"
        yield invalid_without_value(_CONDITIONS, detail)
    for type_ in ("Failed", "Complete", "FailureTarget", "SuccessCriteriaMet"):
        if type_ in before and type_ not in now:
            terminal = "terminal " * (type_ != "SuccessCriteriaMet")
            yield invalid_without_value(_CONDITIONS, f"cannot disable the {terminal}{type_}=True condition")


def _time_changes(new: Obj, old: Obj) -> Iterator[FieldError]:
    start, end, at = new["status"].get("startTime"), new["status"].get("completionTime"), _STATUS / "completionTime"
    is_complete = "Complete" in _true_conditions(new)
    if end and not is_complete:
        yield Invalid(at, end, "cannot set completionTime when there is no Complete=True condition")
    if is_complete and not end:
        yield Required(at, "completionTime is required for Complete jobs")
    if start and end and end < start:
        yield Invalid(at, end, "must be equal to or after `startTime`")
    if end and old["status"].get("completionTime", end) != end:
        yield Invalid(at, end, "field is immutable")
    suspension = [dig(find_condition(conditions_of(job), "Suspended"), "status") for job in (old, new)]
    is_resuming = suspension == ["True", "False"]
    if old["status"].get("startTime", start) != start and not new["spec"]["suspend"] and not is_resuming:
        yield Required(_STATUS / "startTime", "startTime cannot be removed for unsuspended job")


def _nothing_left_when_finished(job: Obj, _at: Path) -> Iterator[FieldError]:
    spec, status = job["spec"], job["status"]
    if _true_conditions(job).isdisjoint(_PRECEDED_BY):
        return
    for key in ("active", "terminating"):
        if status.get(key, 0) > 0:
            yield Invalid(_STATUS / key, status[key], f"{key}>0 is invalid for finished job")
    if "startTime" not in status and not (spec["suspend"] and spec.get("completions") == 0):
        yield Required(_STATUS / "startTime", "startTime is required for finished job")
    if uncounted := status.get("uncountedTerminatedPods"):
        shown = printed(uncounted, {"Succeeded": None, "Failed": None})
        yield Invalid(_STATUS / "uncountedTerminatedPods", shown, "must be empty for finished job")


def _count_changes(new: Obj, old: Obj) -> Iterator[FieldError]:
    spec, status = new["spec"], new["status"]
    if "ready" in status and status["ready"] > status.get("active", 0):
        yield Invalid(_STATUS / "ready", status["ready"], "cannot set more ready pods than active")
    # An elastic Job forgets the successes of the indexes that it gives up.
    is_elastic = is_indexed(spec) and spec["completions"] == spec["parallelism"]
    for key in ("failed",) if is_elastic else ("failed", "succeeded"):
        if status.get(key, 0) < old["status"].get(key, 0):
            yield Invalid(_STATUS / key, status.get(key, 0), f"cannot decrease the {key} counter")


def _first_in_both(runs: list[range], others: list[range]) -> int | None:
    reached = 0
    for run in sorted(runs + others, key=lambda run: run.start):
        if run.start < reached:
            return run.start
        reached = run.stop
    return None


def _index_changes(new: Obj, old: Obj) -> Iterator[FieldError]:
    """Only a changed list is validated, since an unchanged one may name indexes that an elastic Job has dropped."""
    spec, status = new["spec"], new["status"]
    if not (changed := [key for key in _INDEX_LISTS if status.get(key) != old["status"].get(key)]):
        return
    if (completed := status.get("completedIndexes")) and not is_indexed(spec):
        detail = "cannot set non-empty completedIndexes when non-indexed completion mode"
        yield Invalid(_STATUS / "completedIndexes", completed, detail)
    if (failed := status.get("failedIndexes")) is not None and "backoffLimitPerIndex" not in spec:
        detail = "cannot set non-null failedIndexes when backoffLimitPerIndex is null"
        yield Invalid(_STATUS / "failedIndexes", failed, detail)
    runs = []
    for key in _INDEX_LISTS if "completions" in spec else ():
        try:
            runs.append(parse_indexes(status.get(key, ""), spec["completions"]))
        except ValueError as error:
            if key in changed and (key == "completedIndexes" or "backoffLimitPerIndex" in spec):
                yield Invalid(_STATUS / key, status[key], f"error parsing {key}: {error}")
    if len(runs) == 2 and (index := _first_in_both(*runs)) is not None:
        detail = f"failedIndexes and completedIndexes overlap at index: {index}"
        yield Invalid(_STATUS / "failedIndexes", failed, detail)


# Validation is strict, since a controller named in `managedBy` may write the status.
_JOB_STATUS = StatusSubresource(
    validate=(
        FieldValidator(
            "status",
            not_negative("active", "succeeded", "failed", "ready", "terminating"),
            FieldValidator("uncountedTerminatedPods", _uncounted_pods),
        ),
        _nothing_left_when_finished,
    ),
    validate_update=(_condition_changes, _time_changes, _count_changes, _index_changes),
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
        new = objects.with_metadata(new, labels=labels)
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
            shown = printed(value, _POLICIES[key]) if key in _POLICIES else value
            yield Invalid(_SPEC / key, shown, "field is immutable")


def _delete_warnings(options: Obj) -> Iterator[str]:
    if options.keys().isdisjoint(("propagationPolicy", "orphanDependents")):
        yield (
            "child pods are preserved by default when jobs are deleted; set propagationPolicy=Background to remove "
            "them or set propagationPolicy=Orphan to suppress this warning"
        )


def _status_text(job: Obj) -> str:
    def first_of(*types: str) -> str:
        return next((type_ for type_ in types if condition_is_true(job, type_)), "")

    ending = first_of("Complete", "Failed") or ("Terminating" if objects.is_terminating(job) else "")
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
        FieldValidator("spec", job_spec.validate, FieldValidator("selector", required), workloads.selects_template),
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
    warnings=workloads.workload_warnings(job_spec.warnings),
    subresources=(_JOB_STATUS,),
    columns=(
        NAME,
        Column("Status", derived(_status_text)),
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
