"""What Jobs and CronJobs do as time passes."""

from datetime import UTC, datetime, timedelta

import pytest

from kubeling._core.times import format_time, parse_time
from tests.controllers.scene import BY_HAND, START, condition
from tests.controllers.workloads import cron_job, job

MIDNIGHT = START.replace(minute=0)
SCHEDULED_AT = "batch.kubernetes.io/cronjob-scheduled-timestamp"


def running(scene):
    return [each for each in scene.all("pods") if each["status"]["phase"] == "Pending"]


def end(scene, pod, exit_code, at=None):
    state = {"terminated": {"exitCode": exit_code, "finishedAt": format_time(at or scene.cluster.clock.now())}}
    container = {"name": "main", "image": "app:1", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    status = {"phase": "Failed" if exit_code else "Succeeded", "containerStatuses": [container]}
    scene.patch(f"pod/{pod['metadata']['name']}", {"status": status}, subresource="status")


def delay_after_failure(scene):
    """The failure is reported three seconds late."""
    (pod,) = running(scene)
    finished = scene.cluster.clock.now() - timedelta(seconds=3)
    end(scene, pod, 1, finished)
    scene.advance(minutes=11)
    (replacement,) = running(scene)
    return (parse_time(replacement["metadata"]["creationTimestamp"]) - finished).total_seconds()


@pytest.mark.parametrize("limits", [{"backoffLimit": 8}, {"backoffLimitPerIndex": 8, "completionMode": "Indexed"}])
def test_backoff_doubles_from_the_containers_end_up_to_ten_minutes(scene, limits):
    scene.create(job("work", BY_HAND, completions=1, **limits))
    delays = [delay_after_failure(scene) for _ in range(8)]
    assert delays == [10, 20, 40, 80, 160, 320, 600, 600]
    end(scene, running(scene)[0], 1)
    assert (scene.get("job/work")["status"]["failed"], condition(scene.get("job/work"), "Failed")["status"]) == (
        9,
        "True",
    )


def test_a_success_starts_the_backoff_afresh(scene):
    scene.create(job("work", BY_HAND, completions=2))
    assert [delay_after_failure(scene) for _ in range(2)] == [10, 20]
    end(scene, running(scene)[0], 0)
    assert delay_after_failure(scene) == 10


def test_the_deadline_stands_still_while_suspended_and_counts_afresh_after(scene):
    scene.create(job("work", {"nodeSelector": {"no": "where"}}, activeDeadlineSeconds=600))
    scene.advance(minutes=8)
    scene.patch("job/work", {"spec": {"suspend": True}})
    scene.advance(minutes=30)
    scene.patch("job/work", {"spec": {"suspend": False}})
    scene.advance(minutes=8)
    assert scene.get("job/work")["status"]["active"] == 1
    scene.advance(minutes=3)
    assert condition(scene.get("job/work"), "Failed")["reason"] == "DeadlineExceeded"
    assert scene.said("DeadlineExceeded") == ["Job was active longer than specified deadline"]


def test_a_finished_job_goes_with_its_pods_when_its_ttl_is_up(scene):
    scene.create(job("brief", ttlSecondsAfterFinished=600), job("extended", ttlSecondsAfterFinished=600), job("kept"))
    scene.create(job("unfinished", BY_HAND, ttlSecondsAfterFinished=0))
    scene.advance(minutes=8)
    scene.patch("job/extended", {"spec": {"ttlSecondsAfterFinished": 3600}})
    assert len(scene.names("jobs")) == 4
    scene.advance(minutes=3)
    assert scene.names("jobs") == ["extended", "kept", "unfinished"]
    assert scene.names("pods", "brief") == []


def runs(scene, app="hourly"):
    found = [each for each in scene.all("jobs") if each["metadata"]["name"].startswith(app)]
    return sorted(datetime.fromisoformat(each["metadata"]["annotations"][SCHEDULED_AT]) for each in found)


def hours(scene, app="hourly"):
    return [(each - MIDNIGHT) / timedelta(hours=1) for each in runs(scene, app)]


def test_a_cron_job_runs_on_time_and_keeps_a_short_history(scene):
    scene.create(cron_job("hourly", "0 * * * *"))
    scene.advance(minutes=50)
    assert hours(scene) == []
    scene.advance(hours=4, minutes=10)
    assert hours(scene) == [3, 4, 5]
    status = scene.get("cronjob/hourly")["status"]
    assert status["lastScheduleTime"] == format_time(MIDNIGHT + timedelta(hours=5)) == status["lastSuccessfulTime"]
    assert len(scene.names("pods")) == 3


def test_failed_runs_have_a_history_of_their_own(scene):
    doomed = cron_job("hourly", "0 * * * *", {"nodeSelector": {"no": "where"}})
    doomed["spec"]["jobTemplate"]["spec"]["activeDeadlineSeconds"] = 60
    scene.create(doomed)
    scene.advance(hours=3)
    assert hours(scene) == [3]
    assert "lastSuccessfulTime" not in scene.get("cronjob/hourly")["status"]


def test_concurrency_policies(scene):
    policies = ("Allow", "Forbid", "Replace")
    scene.create(*(cron_job(each.lower(), "0 * * * *", BY_HAND, concurrencyPolicy=each) for each in policies))
    scene.advance(hours=3)
    assert [hours(scene, each.lower()) for each in policies] == [[1, 2, 3], [1], [3]]
    end(scene, scene.all("pods", "forbid")[0], 0)
    assert hours(scene, "forbid") == [1, 3]


def test_only_the_last_missed_run_is_made_up_for_and_only_within_the_starting_deadline(scene):
    scene.create(cron_job("hourly", "0 * * * *", suspend=True))
    scene.create(cron_job("punctual", "0 * * * *", suspend=True, startingDeadlineSeconds=120))
    scene.advance(hours=3)
    assert scene.names("jobs") == []
    for name in ("hourly", "punctual"):
        scene.patch(f"cronjob/{name}", {"spec": {"suspend": False}})
    assert (hours(scene), hours(scene, "punctual")) == ([3], [])
    scene.advance(hours=1)
    assert hours(scene, "punctual") == [4]


def test_a_time_zone_is_followed_through_its_change_to_summer_time(scene):
    scene.advance(days=60)
    scene.create(cron_job("monthly", "0 9 20 * *", timeZone="Europe/Berlin"))
    scene.advance(days=60)
    assert [(each.month, each.astimezone(UTC).hour) for each in runs(scene, "monthly")] == [(3, 8), (4, 7)]
