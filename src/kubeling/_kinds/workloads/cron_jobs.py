"""CronJobs."""

from __future__ import annotations

from datetime import datetime

from kubeling._core.objects import Obj
from kubeling._core.resources import CRON_JOBS
from kubeling._kinds.columns import AGE, NAME, Column, age, derived, value_at
from kubeling._kinds.pods.gates import without_gated_fields
from kubeling._kinds.pods.table import container_columns
from kubeling._kinds.strategy import Status, Strategy
from kubeling._kinds.workloads import shared
from kubeling._kinds.workloads.jobs import JOB_SPEC_DEFAULTS

_POD_SPEC = ("spec", "jobTemplate", "spec", "template", "spec")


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
    prepare=lambda new, _old, _occasion: without_gated_fields(new, _POD_SPEC),
    generation_follows=("spec",),
    parts=(Status(),),
    columns=(
        NAME,
        Column("Schedule", value_at("spec.schedule")),
        Column("Timezone", value_at("spec.timeZone", "<none>")),
        Column("Suspend", derived(lambda cron_job: str(cron_job["spec"]["suspend"])), type="boolean"),
        Column("Active", derived(lambda cron_job: len(cron_job["status"].get("active", ()))), type="integer"),
        Column("Last Schedule", _last_schedule),
        AGE,
        *container_columns("spec.jobTemplate.spec.template"),
        Column(
            "Selector", derived(lambda obj: shared.selector_text(obj["spec"]["jobTemplate"]) or "<none>"), priority=1
        ),
    ),
)
