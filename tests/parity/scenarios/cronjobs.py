"""CronJobs. A last schedule time long ago makes a run due at once, so no scenario waits for the clock."""

import re

from tests.parity.scenarios.jobs import active, finish
from tests.support.events import events


def at(c, *rest):
    return c.path("batch/v1", "cronjobs", "nightly", *rest)


def cron_job(c, **spec):
    pod = {"schedulerName": "manual", "restartPolicy": "Never", "containers": [{"name": "main", "image": "task:1"}]}
    template = {"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}, "spec": {"template": {"spec": pod}}}
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": template, **spec}
    c.create(c.path("batch/v1", "cronjobs"), {"metadata": {"name": "nightly"}, "spec": spec})


def make_due(c, schedule, since="2020-01-01T00:00:00Z"):
    """Kubernetes sleeps until the next run when the schedule is edited, so another edit has to come last."""
    c.patch(at(c), {"spec": {"schedule": schedule, "suspend": True}})
    c.patch(at(c, "status"), {"status": {"lastScheduleTime": since}})
    c.patch(at(c), {"spec": {"suspend": False}})


def jobs(c, count):
    def listed():
        return c.get(c.path("batch/v1", "jobs")).body["items"]

    c.until(lambda: len(listed()) == count)
    created = listed()
    for job in created:
        c.alias(job["metadata"]["name"], "$JOB")
    return created


def status(c, running):
    return c.until(lambda: len((now := c.get(at(c)).body["status"]).get("active", [])) == running and now)


def scenario_a_run(c):
    cron_job(c, timeZone="Asia/Tokyo")
    make_due(c, "0 3 1 1 *")
    (job,) = jobs(c, 1)
    (year,) = re.findall(r"(\d{4})-01-01T03", str(job["metadata"]["annotations"]))
    c.alias(f"{year}-01-01T03:00:00+09", "$YEAR-01-01T03:00:00+09")
    c.see("job", job["metadata"])
    c.see("running", status(c, 1))
    finish(c, active(c, 1)[0])
    status(c, 0)
    c.patch(at(c), {"spec": {"successfulJobsHistoryLimit": 0}})
    jobs(c, 0)
    c.see("done", status(c, 0))
    c.see("events", events(c, "CronJob", "SawCompletedJob", "SuccessfulDelete", "SuccessfulCreate"))


def scenario_forbid(c):
    cron_job(c, concurrencyPolicy="Forbid")
    make_due(c, "0 1 1 1 *")
    (first,) = jobs(c, 1)
    status(c, 1)
    make_due(c, "0 2 1 1 *")
    events(c, "CronJob", "JobAlreadyActive")
    c.delete(c.path("batch/v1", "jobs", first["metadata"]["name"]), propagationPolicy="Background")
    c.see("the missed run follows", jobs(c, 1)[0]["metadata"]["name"] != first["metadata"]["name"])
    status(c, 1)
    c.see("events", events(c, "CronJob", "MissingJob", count=3))


def scenario_replace(c):
    cron_job(c, concurrencyPolicy="Replace")
    make_due(c, "0 1 1 1 *")
    jobs(c, 1)
    first = status(c, 1)["active"]
    make_due(c, "0 2 1 1 *", since="1900-01-01T00:00:00Z")
    c.until(lambda: status(c, 1)["active"] != first)
    jobs(c, 1)
    c.see("events", events(c, "CronJob", "SuccessfulDelete", "TooManyMissedTimes", count=3))
