"""Jobs beyond the plain path: policies, limits per index, resizing, adoption, and their events."""

import time

from tests.parity.scenarios.jobs import active, at, finish, job, left, pods, status
from tests.parity.scenarios.pods import node
from tests.support.cache_sync import caches_catch_up
from tests.support.events import events

INDEX = "batch.kubernetes.io/job-completion-index"


def pod_at(c, pod, *rest):
    return c.path("v1", "pods", pod["metadata"]["name"], *rest)


def hold(c, pod):
    """A node with no kubelet keeps a deleted pod in sight. One that has no node is soon marked as failed."""
    binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": node(c)}}
    c.create(pod_at(c, pod, "binding"), binding)
    caches_catch_up(c, "nodes")


def let_go(c, pod):
    c.delete(pod_at(c, pod), gracePeriodSeconds=0)


def indexes(job_pods):
    return [pod["metadata"]["annotations"][INDEX] for pod in job_pods]


def lasting(c, **counts):
    def probe():
        now = c.get(at(c)).body["status"]
        has_counts = all(now.get(key, 0) == value for key, value in counts.items())
        return has_counts and not now["uncountedTerminatedPods"] and now

    return c.lasting(probe)


def scenario_events(c):
    job(c, suspend=True, backoffLimit=0)
    status(c, "Suspended")
    for suspend, count in ((False, 1), (True, 0), (False, 1)):
        c.patch(at(c), {"spec": {"suspend": suspend}})
        active(c, count)
        now = status(c, active=count)
    c.see("resumed twice", now)
    finish(c, active(c, 1)[0])
    c.see("events", events(c, "Job", "Completed", count=5))


def scenario_resuming_starts_the_clock_again(c):
    job(c)
    first = status(c, active=1)["startTime"]
    c.patch(at(c), {"spec": {"suspend": True}})
    status(c, "Suspended")
    time.sleep(1.1)
    c.patch(at(c), {"spec": {"suspend": False}})
    c.see("later", status(c, active=1)["startTime"] > first)


def scenario_limit_per_index(c):
    rules = [
        {"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [42]}},
        {"action": "Ignore", "onExitCodes": {"operator": "NotIn", "values": [1]}},
    ]
    indexed = {"completions": 3, "parallelism": 3, "completionMode": "Indexed"}
    job(c, **indexed, backoffLimitPerIndex=1, podFailurePolicy={"rules": rules})
    c.see("started", status(c, active=3))
    for pod, exit_code in zip(active(c, 3), (75, 42, 0), strict=True):
        finish(c, pod, exit_code)
    for attempt in ("ignored once", "failed once"):
        (retry,) = active(c, 1)
        c.see(attempt, retry["metadata"]["annotations"])
        finish(c, retry, 1)
    c.see("failed", [status(c, "Failed"), left(c)])
    c.see("events", events(c, "Job", "FailedIndexes", count=4))


def scenario_too_many_failed_indexes(c):
    job(c, completions=3, parallelism=2, completionMode="Indexed", backoffLimitPerIndex=0, maxFailedIndexes=0)
    finish(c, active(c, 2)[0], 1)
    c.see("failed", status(c, "Failed"))


def scenario_success_policy(c):
    rules = [{"succeededCount": 3}, {"succeededIndexes": "0,2-3", "succeededCount": 2}]
    job(c, completions=4, parallelism=4, completionMode="Indexed", successPolicy={"rules": rules})
    started = active(c, 4)
    hold(c, started[1])
    finish(c, started[0])
    c.see("one is not enough", status(c, succeeded=1, active=3))
    finish(c, started[3])
    c.see("a pod is still stopping", lasting(c, active=0, terminating=1))
    let_go(c, started[1])
    c.see("complete", [status(c, "Complete"), left(c)])


def scenario_failure_by_condition(c):
    job(c, podFailurePolicy={"rules": [{"action": "FailJob", "onPodConditions": [{"type": "Broken"}]}]})
    (pod,) = active(c, 1)
    c.patch(pod_at(c, pod, "status"), {"status": {"conditions": [{"type": "Broken", "status": "True"}]}})
    finish(c, pod, 1)
    c.see("failed", status(c, "Failed"))


def scenario_restarts_count_as_failures(c):
    spec = {"schedulerName": "manual", "restartPolicy": "OnFailure", "containers": [{"name": "main", "image": "a:1"}]}
    job(c, template={"spec": spec}, backoffLimit=2)
    container = {"name": "main", "image": "a:1", "imageID": "", "ready": False, "restartCount": 2}
    c.patch(pod_at(c, active(c, 1)[0], "status"), {"status": {"phase": "Running", "containerStatuses": [container]}})
    c.see("failed", status(c, "Failed"))
    c.see("events", events(c, "Job", "BackoffLimitExceeded", count=3))


def scenario_deleted_pod_counts_at_once(c):
    job(c)
    (pod,) = active(c, 1)
    hold(c, pod)
    # So that the backoff outlasts the scenario, however slow the machine.
    state = {"terminated": {"exitCode": 1, "finishedAt": "2099-01-01T00:00:00Z"}}
    container = {"name": "main", "image": "task:1", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    c.patch(pod_at(c, pod, "status"), {"status": {"containerStatuses": [container]}})
    c.delete(pod_at(c, pod))
    c.see("it waits out the backoff", [lasting(c, failed=1, terminating=1), left(c)])
    let_go(c, pod)


def scenario_replacement_waits_for_the_end(c):
    job(c, podReplacementPolicy="Failed")
    (pod,) = active(c, 1)
    hold(c, pod)
    c.delete(pod_at(c, pod))
    c.see("terminating", [lasting(c, terminating=1), left(c)])
    finish(c, pod, 137)
    c.see("replaced", status(c, active=1, failed=1))
    let_go(c, pod)


def scenario_work_queue(c):
    job(c, parallelism=3)
    started = active(c, 3)
    finish(c, started[0])
    finish(c, started[1], 1)
    c.see("no refill after a success", status(c, active=1, succeeded=1, failed=1))
    finish(c, started[2])
    c.see("complete", status(c, "Complete"))


def scenario_elastic(c):
    job(c, completions=3, parallelism=3, completionMode="Indexed")
    finish(c, active(c, 3)[2])
    status(c, succeeded=1)
    c.patch(at(c), {"spec": {"completions": 1, "parallelism": 1}})
    c.see("shrunk", [indexes(active(c, 1)), status(c, active=1, succeeded=0)])
    c.patch(at(c), {"spec": {"completions": 3, "parallelism": 3}})
    c.see("grown", [indexes(active(c, 3)), status(c, active=3)])


def scenario_less_parallelism_is_no_failure(c):
    job(c, completions=5, parallelism=3)
    c.patch(pod_at(c, active(c, 3)[1], "status"), {"status": {"phase": "Running"}})
    caches_catch_up(c, "pods")
    c.patch(at(c), {"spec": {"parallelism": 1}})
    active(c, 1)
    c.see("the running pod stays", [status(c, active=1), left(c)])


def scenario_nothing_to_do(c):
    job(c, completions=0)
    c.see("complete", status(c, "Complete"))


def scenario_nothing_to_do_while_suspended(c):
    job(c, completions=0, suspend=True)
    c.see("complete", status(c, "Complete"))


def scenario_managed_by_another(c):
    job(c, managedBy="example.com/queue")
    time.sleep(0.5)
    c.see("untouched", [c.get(at(c)).body["status"], pods(c)])


def scenario_adoption_and_release(c):
    spec = {"schedulerName": "manual", "restartPolicy": "Never", "containers": [{"name": "main", "image": "a:1"}]}
    template = {"metadata": {"labels": {"app": "work"}}, "spec": spec}
    pod = c.create(
        c.path("v1", "pods"), {"metadata": {"generateName": "own-", "labels": {"app": "work"}}, "spec": spec}
    )
    caches_catch_up(c, "pods")
    job(c, manualSelector=True, selector={"matchLabels": {"app": "work"}}, template=template)
    c.see("adopted", [status(c, active=1), left(c)])
    c.patch(pod_at(c, pod), {"metadata": {"labels": None}})
    active(c, 2)
    c.until(lambda: "finalizers" not in c.get(pod_at(c, pod)).body["metadata"])
    c.see("released", [status(c, active=1), left(c)])


def scenario_pods_of_a_deleted_job_lose_the_finalizer(c):
    for policy in ("Background", "Foreground", "Orphan"):
        job(c)
        active(c, 1)
        c.delete(at(c), propagationPolicy=policy)
        c.gone(at(c))
        c.until(lambda: left(c) == ([["Pending", []]] if policy == "Orphan" else []))
    c.see("left", left(c))
