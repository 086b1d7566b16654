"""CronJobs."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from kubeling._apimachinery.field_errors import FieldError, Invalid, NotSupported, Path
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import CRON_JOBS
from kubeling._apis import workloads
from kubeling._apis.batch import job_spec
from kubeling._apis.batch.job import JOB_SPEC_DEFAULTS
from kubeling._apis.columns import AGE, NAME, Column, age, count_of, derived, selector_text, value_at
from kubeling._apis.core.pod.columns import container_columns
from kubeling._apis.core.pod.disabled_fields import without_gated_fields
from kubeling._apis.strategy import StatusSubresource, Strategy
from kubeling._apis.validation.fields import FieldValidator, formatted, holds, one_of, required
from kubeling._apis.validation.formats import not_negative
from kubeling._apis.validation.go_format import printed_selector
from kubeling._helpers.cron import load_zone, parse_schedule

_POD_SPEC = ("spec", "jobTemplate", "spec", "template", "spec")


def _schedule_problems(text: str) -> list[str]:
    problems = []
    try:
        parse_schedule(text)
    except ValueError as error:
        problems.append(str(error))
    return problems + ["cannot use TZ or CRON_TZ in schedule, use timeZone field instead"] * ("TZ" in text)


def _zone_problems(name: str) -> list[str]:
    if not name:
        return ["timeZone must be nil or non-empty string"]
    problems = []
    if name.lower() == "local":
        problems.append("timeZone must be an explicit time zone as defined in https://www.iana.org/time-zones")
    try:
        # Go accepts "Local" as the machine's own zone.
        load_zone("UTC" if name == "Local" else name)
    except ValueError as error:
        problems.append(str(error))
    return problems


def _no_selector(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "selector" in spec:
        yield Invalid(at / "selector", printed_selector(spec["selector"]), "`selector` will be auto-generated")
    if spec.get("manualSelector"):
        yield NotSupported(at / "manualSelector", True, ("nil", "false"))


_spec = FieldValidator(
    "spec",
    FieldValidator("schedule", required, formatted(_schedule_problems)),
    not_negative("startingDeadlineSeconds"),
    FieldValidator("timeZone", formatted(_zone_problems)),
    FieldValidator("concurrencyPolicy", one_of("Allow", "Forbid", "Replace")),
    FieldValidator("jobTemplate.spec", job_spec.validate, _no_selector),
    not_negative("successfulJobsHistoryLimit", "failedJobsHistoryLimit"),
)
# A Job's name is the CronJob's name with a time added, and must fit in a label.
_short_name = FieldValidator(
    "metadata.name", holds(lambda name: len(name.encode()) <= 52, "must be no more than 52 characters")
)


def _last_schedule(cron_job: Obj, now: datetime) -> str:
    last = cron_job["status"].get("lastScheduleTime")
    return age(last, now) if last else "<none>"


CRON_JOB = Strategy(
    resource=CRON_JOBS,
    defaults={
        **JOB_SPEC_DEFAULTS,
        "CronJobSpec": {
            "concurrencyPolicy": "Allow",
            "suspend": False,
            "successfulJobsHistoryLimit": 3,
            "failedJobsHistoryLimit": 1,
        },
    },
    prepare_for_write=lambda new, _old, _ctx: without_gated_fields(new, _POD_SPEC),
    generation_follows=("spec",),
    rechecks_prefix=False,
    validate=(_spec,),
    validate_create=(_short_name,),
    warnings=workloads.workload_warnings(
        lambda spec, at: job_spec.warnings(spec["jobTemplate"]["spec"], at / "jobTemplate.spec")
    ),
    subresources=(StatusSubresource(),),
    columns=(
        NAME,
        Column("Schedule", value_at("spec.schedule")),
        Column("Timezone", value_at("spec.timeZone", "<none>")),
        Column("Suspend", derived(lambda cron_job: str(cron_job["spec"]["suspend"])), type="boolean"),
        Column("Active", count_of("status.active"), type="integer"),
        Column("Last Schedule", _last_schedule),
        AGE,
        *container_columns("spec.jobTemplate.spec.template"),
        Column(
            "Selector",
            derived(lambda obj: selector_text(obj["spec"]["jobTemplate"]["spec"].get("selector"))),
            priority=1,
        ),
    ),
)
