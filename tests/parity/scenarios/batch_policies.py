"""The policies by which Jobs succeed or pass over a failure, and by which CronJobs run side by side or not at all."""

from tests.parity.scenarios import cronjobs
from tests.parity.scenarios.jobs import active, at, finish, job, left, status
from tests.parity.scenarios.lifecycles import CONDITION, update
from tests.parity.scenarios.pods import evict, node
from tests.support.cache_sync import caches_catch_up


def succeeding_by(c, rule, *indexes):
    job(c, completions=3, parallelism=3, completionMode="Indexed", successPolicy={"rules": [rule]})
    started = active(c, 3)
    for index in indexes:
        finish(c, started[index])
    c.see("complete", status(c, "Complete"))


def scenario_success_by_every_index(c):
    succeeding_by(c, {"succeededCount": 3}, 0, 1, 2)


def scenario_success_by_a_count(c):
    succeeding_by(c, {"succeededCount": 1}, 1)


def scenario_success_by_an_index(c):
    succeeding_by(c, {"succeededIndexes": "0"}, 0)


def scenario_an_eviction_is_no_failure(c):
    rules = [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
    job(c, backoffLimit=0, completions=1, completionMode="Indexed", podFailurePolicy={"rules": rules})
    (first,) = active(c, 1)
    name = first["metadata"]["name"]
    c.create(c.path("v1", "pods", name, "binding"), {"metadata": {"name": name}, "target": {"name": node(c)}})
    c.see("evicted", evict(c, name).code)
    finish(c, first, 137)
    finish(c, active(c, 1)[0])
    c.see("complete", status(c, "Complete"))


def scenario_a_running_job_keeps_a_foreign_condition(c):
    job(c)
    status(c, active=1)
    c.patch(at(c, "status"), {"status": {"conditions": [CONDITION]}})
    update(c, at(c, "status"), lambda stored: stored["status"]["conditions"][0].update(reason="Updated"))
    finish(c, active(c, 1)[0])
    c.see("complete", [status(c, "Complete"), left(c)])


def scenario_runs_overlap_until_suspended(c):
    cronjobs.cron_job(c, concurrencyPolicy="Allow")
    for count in (1, 2):
        cronjobs.make_due(c, f"0 {count} 1 1 *")
        cronjobs.status(c, count)
    c.see("side by side", len(cronjobs.jobs(c, 2)))
    c.patch(cronjobs.at(c), {"spec": {"schedule": "0 3 1 1 *", "suspend": True}})
    c.patch(cronjobs.at(c, "status"), {"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}})
    c.patch(cronjobs.at(c), {"metadata": {"labels": {"a": "b"}}})
    caches_catch_up(c, "configmaps")
    c.see("suspended", len(c.lasting(lambda: c.get(c.path("batch/v1", "jobs")).body["items"])))
    c.patch(cronjobs.at(c), {"spec": {"suspend": False}})
    c.see("resumed", len(cronjobs.jobs(c, 3)))
