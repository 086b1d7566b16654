"""DaemonSets beyond the plain path: surge, OnDelete, failed pods, lost nodes, history, and their events."""

from tests.parity.scenarios.daemonsets import (
    NODES,
    at,
    daemon_set,
    images,
    make_ready,
    node,
    nodes_with_pods,
    pods,
    settled,
)
from tests.support.cache_sync import caches_catch_up
from tests.support.events import events


def set_image(c, name):
    c.patch(at(c), {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": name}]}}}}, "strategic")


def running(c, nodes, **spec):
    for name in nodes:
        node(c, name)
    daemon_set(c, **spec)
    settled(c, len(nodes))
    make_ready(c)
    settled(c, len(nodes), numberReady=len(nodes))


def numbers(c):
    return sorted(revision["revision"] for revision in c.get(c.path("apps/v1", "controllerrevisions")).body["items"])


def scenario_surge(c):
    running(c, "ab", updateStrategy={"rollingUpdate": {"maxSurge": "10%", "maxUnavailable": 0}})
    set_image(c, "v2")
    for done in (0, 1):
        wanted = [["v1", "Running"]] * (2 - done) + [["v2", "Pending"]] + [["v2", "Running"]] * done
        c.until(lambda: images(c) == wanted)
        make_ready(c)
    c.see("complete", [settled(c, 2, updatedNumberScheduled=2, numberReady=2), images(c)])


def scenario_several_unavailable(c):
    running(c, "abc", updateStrategy={"rollingUpdate": {"maxUnavailable": "50%"}})
    set_image(c, "v2")
    c.see("rounded up", [settled(c, 3, updatedNumberScheduled=2), images(c)])
    set_image(c, "v3")
    c.until(lambda: images(c)[1:] == [["v3", "Pending"]] * 2)
    c.see("unready pods are replaced for free", [settled(c, 3, updatedNumberScheduled=2), images(c)])


def scenario_on_delete(c):
    running(c, "a", updateStrategy={"type": "OnDelete"}, revisionHistoryLimit=0)
    set_image(c, "v2")
    c.see("nothing is replaced", [settled(c, 1), images(c), numbers(c)])
    c.delete(c.path("v1", "pods", pods(c)[0]["metadata"]["name"]))
    c.see("deleted", [settled(c, 1, updatedNumberScheduled=1), images(c), numbers(c)])


def scenario_finished_pods_are_replaced(c):
    running(c, "a")
    for phase in ("Failed", "Succeeded", None):
        name = c.until(lambda: pods(c))[0]["metadata"]["name"]
        c.alias(name, "$POD")
        if phase:
            c.patch(c.path("v1", "pods", name, "status"), {"status": {"phase": phase}})
            c.gone(c.path("v1", "pods", name))
    c.see("events", events(c, "DaemonSet", "FailedDaemonPod", "SucceededDaemonPod", count=4))


def scenario_deleted_node(c):
    running(c, "ab")
    c.delete(f"{NODES}/{c.ns}-a")
    # Kubernetes notices only when something else makes it look at the set.
    caches_catch_up(c, "nodes")
    c.patch(at(c), {"metadata": {"labels": {"look": "again"}}})
    c.see("its unscheduled pod goes", [settled(c, 1, desiredNumberScheduled=1), nodes_with_pods(c)])


def scenario_tolerations_and_affinity(c):
    node(c, "a")
    terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [c.ns]}]}]
    unreachable = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
    spec = {
        "schedulerName": "manual",
        "hostNetwork": True,
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        "tolerations": [{**unreachable, "tolerationSeconds": 5}, {"key": c.ns, "operator": "Exists"}],
        "containers": [{"name": "main", "image": "v1"}],
    }
    daemon_set(c, template={"metadata": {"labels": {"app": "agent"}}, "spec": spec})
    settled(c, 1)
    c.see("pod", {key: pods(c)[0]["spec"][key] for key in ("affinity", "tolerations")})


def scenario_rollout_history_and_undo(c):
    daemon_set(c)
    settled(c, 0)
    set_image(c, "v2")
    settled(c, 0)
    c.see("history", c.kubectl("rollout", "history", "ds/agent"))
    c.see("undo", c.kubectl("rollout", "undo", "ds/agent"))
    settled(c, 0)
    c.see("after", [c.get(at(c)).body["spec"]["template"]["spec"]["containers"][0]["image"], numbers(c)])
