"""What controllers do when a user writes to the objects and the statuses that they keep."""

import json
from datetime import UTC, datetime

from tests.parity.scenarios import daemonsets, pods
from tests.parity.scenarios.admission import create
from tests.parity.scenarios.lifecycles import update
from tests.support.cache_sync import caches_catch_up


def scenario_root_certificate_is_put_back(c):
    path = c.path("v1", "configmaps", "kube-root-ca.crt")
    original = c.get(path).body

    def restored():
        now = c.until(lambda: (now := c.get(path).body).get("data") == original["data"] and now)
        return [now["metadata"]["uid"] == original["metadata"]["uid"], sorted(now["metadata"]["annotations"])]

    c.see("emptied", c.put(path, {"metadata": {"name": "kube-root-ca.crt"}, "data": {"ca.crt": ""}}).code)
    c.see("after an update", restored())
    c.delete(path)
    c.see("after a delete", restored())


def scenario_quota_status_is_put_back(c):
    """Kubernetes does this at its next full resync, within five minutes."""
    path = create(c, "v1", "resourcequotas", "a", spec={"hard": {"cpu": "1"}})

    def reported(cpu, seconds=30):
        wanted = {"hard": {"cpu": cpu}, "used": {"cpu": "0"}}
        return c.until(lambda: (now := c.get(path).body)["status"] == wanted and [now["spec"], now["status"]], seconds)

    reported("1")
    c.patch(path, {"spec": {"hard": {"cpu": "2"}}}, "strategic")
    c.see("follows the spec", reported("2"))
    both = {"spec": {"hard": {"cpu": "3"}}, "status": {"hard": {"cpu": "4"}}}
    patched = c.patch(f"{path}/status", both, "strategic").body
    c.see("patched", [patched["spec"], patched["status"]])
    c.see("put back", reported("2", 360))


def scenario_budget_counts_a_pod_marked_as_disrupted(c):
    for name in "ab":
        pods.pod(c, name)
        pods.report(c, name)
    pods.budget(c, "web", minAvailable="1%")
    path = c.path("policy/v1", "poddisruptionbudgets", "web")

    def status(healthy):
        now = c.until(lambda: (now := c.get(path).body["status"])["currentHealthy"] == healthy and now)
        return [now["disruptionsAllowed"], now.get("disruptedPods")]

    c.patch(path, {"spec": {"minAvailable": 1}})
    pods.budget_status(c, "web", observedGeneration=2, currentHealthy=2)
    marked = {"a": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
    update(c, f"{path}/status", lambda budget: budget["status"].update(disruptedPods=marked))
    c.see("marked", status(1))
    c.see("the other must stay", pods.evict(c, "b").code)
    c.patch(f"{path}/status", {"status": {"disruptedPods": None}})
    c.see("cleared", status(2))
    c.patch(path, {"spec": {"minAvailable": 2}})
    pods.budget_status(c, "web", observedGeneration=3)
    c.see("under a strict budget", pods.evict(c, "b").code)
    c.patch(path, {"spec": {"minAvailable": None, "maxUnavailable": None, "selector": {"matchLabels": {"a": "b"}}}})
    c.see("once it selects others", pods.evict(c, "b").code)


def scenario_daemon_set_is_given_a_twin_revision(c):
    daemonsets.node(c, "a")
    daemonsets.daemon_set(c)
    daemonsets.settled(c, 1)
    path = c.path("apps/v1", "controllerrevisions")

    def revisions():
        return sorted(c.get(path).body["items"], key=lambda revision: revision["revision"])

    def numbers():
        caches_catch_up(c, "controllerrevisions")
        return c.lasting(lambda: [revision["revision"] for revision in revisions()])

    def add_twin(name, number):
        current = revisions()[-1]
        labels = current["metadata"]["labels"] | {"controller-revision-hash": name}
        metadata = {"name": name, "labels": labels, "ownerReferences": current["metadata"]["ownerReferences"]}
        twin = {"metadata": metadata, "data": current["data"], "revision": number}
        # Kubernetes compares the bytes of the data with those that it would write.
        c.create(path, json.dumps(twin, separators=(",", ":")).encode())

    (first,), (pod,) = revisions(), daemonsets.pods(c)
    add_twin("twin", 2)
    c.see("a new revision that has its owner starts no sync", numbers())
    c.delete(f"{path}/{first['metadata']['name']}")
    c.see("the twin takes over", numbers())
    c.see("the pod stays", [now["metadata"]["uid"] == pod["metadata"]["uid"] for now in daemonsets.pods(c)])
    c.patch(daemonsets.at(c), {"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 1}}}})
    c.see("a new template", c.until(lambda: len(now := numbers()) == 2 and now))


def scenario_finalizers_of_a_live_namespace(c):
    path = f"/api/v1/namespaces/{c.ns}"
    for finalizers in (["kubernetes", "example.com/hold"], ["kubernetes", "hold"], ["kubernetes"]):
        reply = c.put(f"{path}/finalize", c.get(path).body | {"spec": {"finalizers": finalizers}})
        c.see(" ".join(finalizers), [reply, c.get(path).body["spec"]])


def scenario_event_is_given_a_series(c):
    subject = {"kind": "Pod", "namespace": c.ns, "name": "a"}
    path = create(
        c, "v1", "events", "a", involvedObject=subject, message="One.", reason="Tried", type="Normal", count=1
    )
    c.see("patched", c.patch(path, {"message": "Two."}, "strategic"))
    series = {"count": 100, "lastObservedTime": "2001-02-03T04:05:06.000007Z"}
    c.see("updated", update(c, path, lambda event: event.update(series=series)))
    c.see("deleted", [c.delete(path).code, c.get(path).code])
