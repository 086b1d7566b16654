"""Jobs."""

from __future__ import annotations

from datetime import datetime

from kubeling._core.api import Propagation
from kubeling._core.conditions import condition_is_true
from kubeling._core.objects import Obj, dig, is_terminating, labels_of, name_of, uid_of, with_metadata, with_value
from kubeling._core.resources import JOBS
from kubeling._core.times import parse_time
from kubeling._kinds.columns import AGE, NAME, Column, age, derived
from kubeling._kinds.pods.defaults import POD_SPEC_DEFAULTS
from kubeling._kinds.strategy import Occasion, Status, Strategy
from kubeling._kinds.workloads import shared

_UID_LABEL = "batch.kubernetes.io/controller-uid"
JOB_SPEC_DEFAULTS = {
    **POD_SPEC_DEFAULTS,
    "PodFailurePolicyOnPodConditionsPattern": lambda pattern: pattern.update(status=pattern["status"] or "True"),
}


def _defaults(job: Obj) -> None:
    """These are not the spec's own, since a CronJob's template gets none of them."""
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
    shared.labels_from_template(job)


def generated_labels(job: Obj) -> dict[str, str]:
    name, uid = name_of(job), uid_of(job)
    return {"controller-uid": uid, "job-name": name, _UID_LABEL: uid, "batch.kubernetes.io/job-name": name}


def _prepare(new: Obj, old: Obj | None, occasion: Occasion) -> Obj:
    new = shared.prepare_template(new, old, occasion)
    if old or new["spec"]["manualSelector"]:
        return new
    given = dig(new, *shared.TEMPLATE_LABELS)
    labels = dict(sorted((generated_labels(new) | (given or {})).items()))
    # Labels that were taken from the template go on following it.
    if labels_of(new) is given or not labels_of(new):
        new = with_metadata(new, labels=labels)
    selected = ("spec", "selector", "matchLabels")
    new = with_value(new, selected, {_UID_LABEL: uid_of(new), **dig(new, *selected, default={})})
    return with_value(new, shared.TEMPLATE_LABELS, labels)


def _status(job: Obj) -> str:
    def first_of(*types: str) -> str:
        return next((each for each in types if condition_is_true(job, each)), "")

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
    prepare=_prepare,
    generation_follows=("spec",),
    parts=(Status(),),
    columns=(
        NAME,
        Column("Status", derived(_status)),
        Column("Completions", derived(_completions)),
        Column("Duration", _duration),
        AGE,
        *shared.CONTAINERS,
        shared.SELECTOR,
    ),
    selectable={"status.successful": lambda job: job["status"].get("succeeded", 0)},
    propagation=Propagation.ORPHAN,
)
