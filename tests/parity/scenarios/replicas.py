"""ReplicaSets and ReplicationControllers: counting, claiming and choosing pods."""

import re

from tests.support.cache_sync import caches_catch_up


def at(c, *rest):
    return c.path("apps/v1", "replicasets", *rest)


def template(**labels):
    return {
        "metadata": {"labels": {"app": "web", **labels}},
        "spec": {"schedulerName": "manual", "containers": [{"name": "main", "image": "app:1"}]},
    }


def replica_set(c, name, replicas, **labels):
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template(**labels)}
    return c.create(at(c), {"metadata": {"name": name}, "spec": spec})


def pod(c, name, **metadata):
    c.create(c.path("v1", "pods"), {**template(), "metadata": {"name": name, "labels": {"app": "web"}, **metadata}})


def pods(c):
    return c.get(c.path("v1", "pods")).body["items"]


def owners(c):
    """Each pod's name, or the prefix of a generated name, with its owners."""
    metas = [pod["metadata"] for pod in pods(c)]
    return sorted(
        [meta.get("generateName", meta["name"]), [o["name"] for o in meta.get("ownerReferences", [])]] for meta in metas
    )


def report(c, name, phase="Running", ready="True"):
    c.patch(
        c.path("v1", "pods", name, "status"),
        {"status": {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}},
    )


def status(c, path, **counts):
    def probe():
        stored = c.get(path).body
        now = stored["status"]
        return (
            now.get("observedGeneration") == stored["metadata"]["generation"]
            and all(now.get(k, 0) == v for k, v in counts.items())
            and now
        )

    return c.until(probe)


def scenario_makes_and_replaces_pods(c):
    replica_set(c, "web", 2)
    c.see("created", status(c, at(c, "web"), replicas=2))
    first, second = (pod["metadata"]["name"] for pod in pods(c))
    c.alias(first, "$POD")
    c.see("pod", pods(c)[0])
    report(c, first)
    c.see("one ready", status(c, at(c, "web"), readyReplicas=1))
    report(c, first, "Failed", "False")
    c.delete(c.path("v1", "pods", second))
    c.until(lambda: len(pods(c)) == 3)
    c.see("replaced", status(c, at(c, "web"), replicas=2, readyReplicas=0))
    c.see("the failed pod stays", sorted(pod["status"]["phase"] for pod in pods(c)))


def scenario_adoption(c):
    keeper = c.create(c.path("v1", "configmaps"), {"metadata": {"name": "keeper"}})["metadata"]
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "keeper", "uid": keeper["uid"]}
    pod(c, "stray")
    pod(c, "co-owned", ownerReferences=[reference])
    pod(c, "controlled", ownerReferences=[{**reference, "controller": True}])
    pod(c, "unlike", labels={"app": "db"})
    caches_catch_up(c, "pods")
    replica_set(c, "web", 3, tier="front")
    c.see("status", status(c, at(c, "web"), replicas=3, fullyLabeledReplicas=1))
    c.see("owners", [[name, sorted(names)] for name, names in owners(c)])
    c.see("reference", c.get(c.path("v1", "pods", "stray")).body["metadata"]["ownerReferences"])


def scenario_release(c):
    replica_set(c, "web", 1)
    name = c.until(lambda: pods(c))[0]["metadata"]["name"]
    report(c, name)
    c.patch(c.path("v1", "pods", name), {"metadata": {"labels": {"app": "debug"}}})
    c.until(lambda: len(pods(c)) == 2 and ["web-", []] in owners(c))
    c.see("released and replaced", owners(c))
    c.patch(c.path("v1", "pods", name), {"metadata": {"labels": {"app": "web"}}})
    c.until(lambda: len(pods(c)) == 1)
    c.see("taken back, and the pending one goes", [owners(c), pods(c)[0]["metadata"]["name"] == name])


def scenario_overlapping_selectors(c):
    replica_set(c, "one", 2)
    replica_set(c, "two", 1)
    c.see("statuses", [status(c, at(c, "one"), replicas=2), status(c, at(c, "two"), replicas=1)])
    c.see("each keeps its own", owners(c))
    c.delete(at(c, "one"))
    c.until(lambda: len(pods(c)) == 1)
    c.see("afterwards", owners(c))


def scenario_scale_down_order(c):
    cost = "controller.kubernetes.io/pod-deletion-cost"
    pod(c, "dear", annotations={cost: "100"})
    pod(c, "cheap", annotations={cost: "-100"})
    pod(c, "pending", annotations={cost: "900"})
    for name in ("unready", "plain"):
        pod(c, name)
    report(c, "unready", ready="False")
    for name in ("dear", "cheap", "plain"):
        report(c, name)
    caches_catch_up(c, "pods")
    replica_set(c, "web", 5)
    status(c, at(c, "web"), replicas=5, readyReplicas=3)
    for replicas in (4, 3, 2, 1):
        c.patch(at(c, "web"), {"spec": {"replicas": replicas}})
        status(c, at(c, "web"), replicas=replicas)
        c.see(f"{replicas} left", [pod["metadata"]["name"] for pod in pods(c)])


def scenario_scale_subresource(c):
    replica_set(c, "web", 1)
    status(c, at(c, "web"), replicas=1)
    scale = c.get(at(c, "web", "scale"))
    c.see("get", scale)
    c.see("put", c.put(at(c, "web", "scale"), {**scale.body, "spec": {"replicas": 3}}))
    c.see("scaled", status(c, at(c, "web"), replicas=3))
    c.see("stale put", c.put(at(c, "web", "scale"), {**scale.body, "spec": {"replicas": 4}}))
    c.see("negative", c.patch(at(c, "web", "scale"), {"spec": {"replicas": -1}}))
    c.see("patch to zero", c.patch(at(c, "web", "scale"), {"spec": {"replicas": 0}}))
    c.see("empty", [status(c, at(c, "web"), replicas=0), pods(c)])
    c.see("missing", c.get(at(c, "none", "scale")))


def scenario_replica_failure_under_quota(c):
    quota = c.path("v1", "resourcequotas", "few")
    c.create(c.path("v1", "resourcequotas"), {"metadata": {"name": "few"}, "spec": {"hard": {"pods": "1"}}})
    c.until(lambda: c.get(quota).body["status"].get("used"))
    replica_set(c, "web", 2)
    status(c, at(c, "web"), replicas=1)
    failure = c.until(lambda: status(c, at(c, "web")).get("conditions"))
    c.alias(re.search(r"web-\w{5}", failure[0]["message"])[0], "$POD")
    c.see("failure", failure)
    c.see("quota", c.get(quota).body["status"])
    c.patch(quota, {"spec": {"hard": {"pods": "2"}}})
    c.until(lambda: "conditions" not in status(c, at(c, "web"), replicas=2))
    c.see("recovered", status(c, at(c, "web")))


def scenario_replication_controller(c):
    path = c.path("v1", "replicationcontrollers", "old")
    c.see(
        "created",
        c.post(c.path("v1", "replicationcontrollers"), {"metadata": {"name": "old"}, "spec": {"template": template()}}),
    )
    status(c, path, replicas=1)
    c.see("scale", c.patch(f"{path}/scale", {"spec": {"replicas": 2}}))
    c.see("status", status(c, path, replicas=2))
    c.see("reference", pods(c)[0]["metadata"]["ownerReferences"])
    caches_catch_up(c, "pods")
    c.see("deleting orphans by default", c.delete(path).body["metadata"].get("finalizers"))
    c.gone(path)
    c.see("orphans", owners(c))
