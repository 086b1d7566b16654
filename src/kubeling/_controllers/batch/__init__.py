"""Jobs and CronJobs."""

from __future__ import annotations

from kubeling._controllers.batch.cron_jobs import CRON_JOB
from kubeling._controllers.batch.expiry import JOB_EXPIRY
from kubeling._controllers.batch.jobs import job_controller
from kubeling._controllers.batch.tracking import STRAY_PODS
from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    return [job_controller(), STRAY_PODS, JOB_EXPIRY, CRON_JOB]
