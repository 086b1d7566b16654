"""The batch group."""

from kubeling._apis.batch.cronjob import CRON_JOB
from kubeling._apis.batch.job import JOB

STRATEGIES = (JOB, CRON_JOB)
