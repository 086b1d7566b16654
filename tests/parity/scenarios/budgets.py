"""A PodDisruptionBudget's status, where the number of pods to expect is not plain."""

from tests.parity.scenarios import deployments, jobs
from tests.parity.scenarios.pods import budget, budget_status, pod, report
from tests.support.cache_sync import caches_catch_up
from tests.support.events import events

KIND = "PodDisruptionBudget"


def scenario_follows_a_deployment_through_a_rollout(c):
    deployments.running(c, 4, strategy=deployments.rolling(1, 0))
    budget(c, "web", maxUnavailable="30%")
    c.see("steady", budget_status(c, "web", currentHealthy=4))
    deployments.set_image(c, "v2")
    deployments.settled(c, v1=4, v2=1)
    c.see("surging", budget_status(c, "web", currentHealthy=4))


def scenario_pods_with_no_controller(c):
    pod(c, "a")
    report(c, "a")
    caches_catch_up(c, "pods")
    budget(c, "web", maxUnavailable=1)
    c.see("status", budget_status(c, "web", currentHealthy=1))
    c.see("events", sorted({event.split(" | ")[2] for event in events(c, KIND, "UnmanagedPods")}))


def scenario_pods_of_a_job(c):
    spec = {"schedulerName": "manual", "restartPolicy": "Never", "containers": [{"name": "main", "image": "a:1"}]}
    jobs.job(c, template={"metadata": {"labels": {"app": "web"}}, "spec": spec})
    jobs.status(c, active=1)
    caches_catch_up(c, "pods")
    budget(c, "web", minAvailable="50%")
    path = c.path("policy/v1", "poddisruptionbudgets", "web")
    c.see("status", c.until(lambda: "conditions" in (now := c.get(path).body["status"]) and now))
    c.see("events", events(c, KIND, "CalculateExpectedPodCountFailed"))


def scenario_no_pods_and_no_limit(c):
    budget(c, "web", minAvailable=1)
    c.see("no pods", [budget_status(c, "web"), events(c, KIND, "NoPods")])
    pod(c, "a")
    report(c, "a")
    budget(c, "all", selector={})
    c.see("no limit", budget_status(c, "all", currentHealthy=1))
