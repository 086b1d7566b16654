"""Jobs: counting, failing, suspending and cleaning up, with the scenario playing kubelet."""

from tests.support.cache_sync import caches_catch_up

LONG_AGO = "2001-01-01T00:00:00Z"


def at(c, *rest):
    return c.path("batch/v1", "jobs", "work", *rest)


def job(c, **spec):
    template = {
        "spec": {
            "schedulerName": "manual",
            "restartPolicy": "Never",
            "containers": [{"name": "main", "image": "task:1"}],
        }
    }
    return c.create(c.path("batch/v1", "jobs"), {"metadata": {"name": "work"}, "spec": {"template": template, **spec}})


def pods(c):
    items = c.get(c.path("v1", "pods")).body["items"]
    for pod in items:
        c.alias(pod["metadata"]["name"], pod["metadata"]["generateName"] + "$RANDOM")
    return items


def active(c, count):
    """Waits for that many unfinished pods; returns them in order of name."""

    def unfinished():
        return [pod for pod in pods(c) if pod["status"]["phase"] in ("Pending", "Running")]

    c.until(lambda: len(unfinished()) == count)
    return unfinished()


def finish(c, pod, exit_code=0):
    """The delay before a retry counts from finishedAt, so an old one means no delay."""
    state = {"terminated": {"exitCode": exit_code, "finishedAt": LONG_AGO}}
    container = {"name": "main", "image": "task:1", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    status = {"phase": "Failed" if exit_code else "Succeeded", "containerStatuses": [container]}
    c.patch(c.path("v1", "pods", pod["metadata"]["name"], "status"), {"status": status})


def status(c, condition=None, **counts):
    def probe():
        now = c.get(at(c)).body["status"]
        reached = condition is None or any(
            entry["type"] == condition and entry["status"] == "True" for entry in now.get("conditions", [])
        )
        quiet = "ready" in now and not now.get("uncountedTerminatedPods") and not now.get("terminating")
        return reached and quiet and all(now.get(key, 0) == value for key, value in counts.items()) and now

    return c.until(probe)


def left(c):
    return sorted([pod["status"]["phase"], pod["metadata"].get("finalizers", [])] for pod in pods(c))


def scenario_single_pod(c):
    c.see("created", job(c))
    c.see("started", status(c, active=1))
    (pod,) = active(c, 1)
    c.see("pod", pod)
    c.patch(
        c.path("v1", "pods", pod["metadata"]["name"], "status"),
        {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}},
    )
    c.see("ready", status(c, ready=1))
    finish(c, pod)
    c.see("complete", [status(c, "Complete"), left(c)])
    caches_catch_up(c, "pods")
    c.see("deleting orphans by default", c.delete(at(c)).body["metadata"].get("finalizers"))
    c.gone(at(c))
    c.see("orphan", [pod["metadata"].get("ownerReferences") for pod in pods(c)])


def scenario_completions_and_parallelism(c):
    job(c, completions=3, parallelism=2)
    c.see("started", status(c, active=2))
    finish(c, active(c, 2)[0])
    c.see("refilled", status(c, active=2, succeeded=1))
    finish(c, active(c, 2)[0])
    c.see("no more than it needs", status(c, active=1, succeeded=2))
    finish(c, active(c, 1)[0])
    c.see("complete", [status(c, "Complete"), left(c)])


def scenario_indexed(c):
    job(c, completions=4, parallelism=4, completionMode="Indexed")
    first = active(c, 4)
    c.see(
        "pod",
        {
            "metadata": first[2]["metadata"],
            "hostname": first[2]["spec"]["hostname"],
            "env": first[2]["spec"]["containers"][0]["env"],
        },
    )
    for index, exit_code in enumerate((0, 1, 0, 0)):
        finish(c, first[index], exit_code)
    c.see("index 1 failed", status(c, succeeded=3, failed=1, active=1))
    (retry,) = active(c, 1)
    c.see("retry", retry["metadata"]["annotations"])
    finish(c, retry)
    c.see("complete", status(c, "Complete"))


def scenario_backoff_limit(c):
    job(c, backoffLimit=1)
    finish(c, active(c, 1)[0], 1)
    c.see("retrying", status(c, failed=1, active=1))
    finish(c, active(c, 1)[0], 1)
    c.see("given up", [status(c, "Failed"), left(c)])


def scenario_deadline(c):
    job(c, activeDeadlineSeconds=3, parallelism=2, completions=2)
    c.see("failed", status(c, "Failed"))
    c.until(lambda: not pods(c))


def scenario_suspend(c):
    job(c, suspend=True)
    c.see("born suspended", [status(c, "Suspended"), pods(c)])
    c.patch(at(c), {"spec": {"suspend": False}})
    c.see("resumed", status(c, active=1))
    c.patch(at(c), {"spec": {"suspend": True}})
    c.until(lambda: not pods(c))
    c.see("suspended again", status(c, "Suspended", active=0))


def scenario_ttl_after_finished(c):
    job(c, ttlSecondsAfterFinished=3600)
    finish(c, active(c, 1)[0])
    c.see("kept", [status(c, "Complete")["succeeded"], left(c)])
    c.patch(at(c), {"spec": {"ttlSecondsAfterFinished": 1}})
    c.gone(at(c))
    c.until(lambda: not pods(c))


def scenario_pod_failure_policy(c):
    rules = [
        {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [75]}},
        {"action": "FailJob", "onExitCodes": {"containerName": "main", "operator": "In", "values": [42]}},
    ]
    c.see("defaults", job(c, podFailurePolicy={"rules": rules})["spec"]["podReplacementPolicy"])
    finish(c, active(c, 1)[0], 75)
    (second,) = active(c, 1)
    c.see("ignored", status(c, active=1))
    finish(c, second, 42)
    c.see("fatal", [status(c, "Failed"), left(c)])
