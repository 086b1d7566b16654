"""The batch group."""

from kubeling._kinds.workloads.cron_jobs import CRON_JOB
from kubeling._kinds.workloads.jobs import JOB

STRATEGIES = (JOB, CRON_JOB)
