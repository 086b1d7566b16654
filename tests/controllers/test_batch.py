"""What Jobs and CronJobs do as time passes."""

from datetime import UTC, datetime, timedelta

import pytest

from kubeling._apimachinery.times import format_time, parse_time
from tests.controllers.settled_cluster import BY_HAND, START, condition
from tests.controllers.workloads import cron_job, job

MIDNIGHT = START.replace(minute=0)
SCHEDULED_AT = "batch.kubernetes.io/cronjob-scheduled-timestamp"


def running(settled):
    return [pod for pod in settled.all("pods") if pod["status"]["phase"] == "Pending"]


def end(settled, pod, exit_code, at=None):
    state = {"terminated": {"exitCode": exit_code, "finishedAt": format_time(at or settled.cluster.clock.now())}}
    container = {"name": "main", "image": "app:1", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    status = {"phase": "Failed" if exit_code else "Succeeded", "containerStatuses": [container]}
    settled.patch(f"pod/{pod['metadata']['name']}", {"status": status}, subresource="status")


def delay_after_failure(settled):
    """The failure is reported three seconds late."""
    (pod,) = running(settled)
    finished = settled.cluster.clock.now() - timedelta(seconds=3)
    end(settled, pod, 1, finished)
    settled.advance(minutes=11)
    (replacement,) = running(settled)
    return (parse_time(replacement["metadata"]["creationTimestamp"]) - finished).total_seconds()


@pytest.mark.parametrize("limits", [{"backoffLimit": 8}, {"backoffLimitPerIndex": 8, "completionMode": "Indexed"}])
def test_backoff_doubles_from_the_containers_end_up_to_ten_minutes(settled, limits):
    settled.create(job("work", BY_HAND, completions=1, **limits))
    delays = [delay_after_failure(settled) for _ in range(8)]
    assert delays == [10, 20, 40, 80, 160, 320, 600, 600]
    end(settled, running(settled)[0], 1)
    assert (settled.get("job/work")["status"]["failed"], condition(settled.get("job/work"), "Failed")["status"]) == (
        9,
        "True",
    )


def test_a_success_starts_the_backoff_afresh(settled):
    settled.create(job("work", BY_HAND, completions=2))
    assert [delay_after_failure(settled) for _ in range(2)] == [10, 20]
    end(settled, running(settled)[0], 0)
    assert delay_after_failure(settled) == 10


def test_the_deadline_stands_still_while_suspended_and_counts_afresh_after(settled):
    settled.create(job("work", {"nodeSelector": {"no": "where"}}, activeDeadlineSeconds=600))
    settled.advance(minutes=8)
    settled.patch("job/work", {"spec": {"suspend": True}})
    settled.advance(minutes=30)
    settled.patch("job/work", {"spec": {"suspend": False}})
    settled.advance(minutes=8)
    assert settled.get("job/work")["status"]["active"] == 1
    settled.advance(minutes=3)
    assert condition(settled.get("job/work"), "Failed")["reason"] == "DeadlineExceeded"
    assert settled.event_messages("DeadlineExceeded") == ["Job was active longer than specified deadline"]


def test_a_finished_job_goes_with_its_pods_when_its_ttl_is_up(settled):
    settled.create(job("brief", ttlSecondsAfterFinished=600), job("extended", ttlSecondsAfterFinished=600), job("kept"))
    settled.create(job("unfinished", BY_HAND, ttlSecondsAfterFinished=0))
    settled.advance(minutes=8)
    settled.patch("job/extended", {"spec": {"ttlSecondsAfterFinished": 3600}})
    assert len(settled.names("jobs")) == 4
    settled.advance(minutes=3)
    assert settled.names("jobs") == ["extended", "kept", "unfinished"]
    assert settled.names("pods", "brief") == []


def runs(settled, app="hourly"):
    jobs = [job for job in settled.all("jobs") if job["metadata"]["name"].startswith(app)]
    return sorted(datetime.fromisoformat(job["metadata"]["annotations"][SCHEDULED_AT]) for job in jobs)


def hours(settled, app="hourly"):
    return [(run - MIDNIGHT) / timedelta(hours=1) for run in runs(settled, app)]


def test_a_cron_job_runs_on_time_and_keeps_a_short_history(settled):
    settled.create(cron_job("hourly", "0 * * * *"))
    settled.advance(minutes=50)
    assert hours(settled) == []
    settled.advance(hours=4, minutes=10)
    assert hours(settled) == [3, 4, 5]
    status = settled.get("cronjob/hourly")["status"]
    assert status["lastScheduleTime"] == format_time(MIDNIGHT + timedelta(hours=5)) == status["lastSuccessfulTime"]
    assert len(settled.names("pods")) == 3


def test_failed_runs_have_a_history_of_their_own(settled):
    doomed = cron_job("hourly", "0 * * * *", {"nodeSelector": {"no": "where"}})
    doomed["spec"]["jobTemplate"]["spec"]["activeDeadlineSeconds"] = 60
    settled.create(doomed)
    settled.advance(hours=3)
    assert hours(settled) == [3]
    assert "lastSuccessfulTime" not in settled.get("cronjob/hourly")["status"]


def test_concurrency_policies(settled):
    policies = ("Allow", "Forbid", "Replace")
    settled.create(*(cron_job(policy.lower(), "0 * * * *", BY_HAND, concurrencyPolicy=policy) for policy in policies))
    settled.advance(hours=3)
    assert [hours(settled, policy.lower()) for policy in policies] == [[1, 2, 3], [1], [3]]
    end(settled, settled.all("pods", "forbid")[0], 0)
    assert hours(settled, "forbid") == [1, 3]


def test_only_the_last_missed_run_is_made_up_for_and_only_within_the_starting_deadline(settled):
    settled.create(cron_job("hourly", "0 * * * *", suspend=True))
    settled.create(cron_job("punctual", "0 * * * *", suspend=True, startingDeadlineSeconds=120))
    settled.advance(hours=3)
    assert settled.names("jobs") == []
    for name in ("hourly", "punctual"):
        settled.patch(f"cronjob/{name}", {"spec": {"suspend": False}})
    assert (hours(settled), hours(settled, "punctual")) == ([3], [])
    settled.advance(hours=1)
    assert hours(settled, "punctual") == [4]


def test_a_time_zone_is_followed_through_its_change_to_summer_time(settled):
    settled.advance(days=60)
    settled.create(cron_job("monthly", "0 9 20 * *", timeZone="Europe/Berlin"))
    settled.advance(days=60)
    assert [(run.month, run.astimezone(UTC).hour) for run in runs(settled, "monthly")] == [(3, 8), (4, 7)]


def test_a_job_that_was_orphaned_is_not_replaced(settled):
    settled.create(cron_job("tick", "* * * * *", BY_HAND, concurrencyPolicy="Replace"))
    settled.advance(minutes=1)
    [orphan] = settled.names("jobs")
    settled.patch(f"job/{orphan}", {"metadata": {"ownerReferences": None}})
    settled.advance(minutes=2)
    assert (settled.names("jobs")[0], len(settled.names("jobs"))) == (orphan, 2)
