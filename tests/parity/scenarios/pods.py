"""A pod's end and its placement: grace periods, binding and eviction."""

from datetime import datetime


def at(c, *rest):
    return c.path("v1", "pods", *rest)


def node(c):
    """A node with no kubelet: nothing finishes the pods that terminate on it."""
    c.later_delete(f"/api/v1/nodes/{c.ns}")
    c.create("/api/v1/nodes", {"metadata": {"name": c.ns}, "spec": {"taints": [{"key": c.ns, "effect": "NoSchedule"}]}})
    return c.ns


def pod(c, name, finalizers=(), **spec):
    spec = {"schedulerName": "manual", "containers": [{"name": "main", "image": "app:1"}], **spec}
    return c.create(
        at(c), {"metadata": {"name": name, "labels": {"app": "web"}, "finalizers": list(finalizers)}, "spec": spec}
    )


def report(c, name, phase="Running", ready="True"):
    c.patch(at(c, name, "status"), {"status": {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}})


def grace(reply):
    meta = reply.body.get("metadata", {})
    return {
        "code": reply.code,
        "kind": reply.body["kind"],
        "grace": meta.get("deletionGracePeriodSeconds"),
        "deleting": "deletionTimestamp" in meta,
    }


def deadline(reply):
    return datetime.strptime(reply.body["metadata"]["deletionTimestamp"], "%Y-%m-%dT%H:%M:%SZ")


def evict(c, name, **more):
    return c.post(
        at(c, name, "eviction"), {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, **more}
    )


def budget(c, name, **spec):
    c.create(
        c.path("policy/v1", "poddisruptionbudgets"),
        {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": "web"}}, **spec}},
    )


def budget_status(c, name, **wanted):
    def probe():
        status = c.get(c.path("policy/v1", "poddisruptionbudgets", name)).body["status"]
        return (
            status.get("observedGeneration")
            and "disruptedPods" not in status
            and wanted.items() <= status.items()
            and status
        )

    return c.until(probe)


def scenario_graceful_delete(c):
    node_name = node(c)
    pod(c, "plain", nodeName=node_name)
    pod(c, "slow", nodeName=node_name, terminationGracePeriodSeconds=600)
    pod(c, "told", nodeName=node_name, terminationGracePeriodSeconds=600)
    c.see("default", c.delete(at(c, "plain")))
    c.see("from the spec", grace(c.delete(at(c, "slow"))))
    c.see("from the request", grace(c.delete(at(c, "told"), gracePeriodSeconds=900)))
    c.see("still there", [grace(c.get(at(c, name))) for name in ("plain", "slow", "told")])
    c.see(
        "name is taken",
        c.post(at(c), {"metadata": {"name": "slow"}, "spec": {"containers": [{"name": "main", "image": "app:1"}]}}),
    )
    c.see("no new finalizers", c.patch(at(c, "slow"), {"metadata": {"finalizers": ["example.com/late"]}}).code)
    c.see("labels may change", grace(c.patch(at(c, "slow"), {"metadata": {"labels": {"late": "yes"}}})))


def scenario_grace_only_shortens(c):
    pod(c, "web", nodeName=node(c))
    first = c.delete(at(c, "web"), {"gracePeriodSeconds": 500})
    for label, options in {
        "longer": {"gracePeriodSeconds": 900},
        "unstated": {},
        "shorter": {"gracePeriodSeconds": 200},
    }.items():
        reply = c.delete(at(c, "web"), options)
        c.see(label, {**grace(reply), "deadline moved by": int((deadline(reply) - deadline(first)).total_seconds())})
    c.see("zero", grace(c.delete(at(c, "web"), {"gracePeriodSeconds": 0})))
    c.see("afterwards", c.get(at(c, "web")).code)


def scenario_no_grace_when_nothing_runs(c):
    node_name = node(c)
    pod(c, "unscheduled")
    pod(c, "impatient", nodeName=node_name, terminationGracePeriodSeconds=0)
    for phase in ("Succeeded", "Failed", "Running"):
        pod(c, phase.lower(), nodeName=node_name)
        report(c, phase.lower(), phase, "False")
    for name in ("unscheduled", "impatient", "succeeded", "failed", "running"):
        c.see(name, [grace(c.delete(at(c, name))), c.get(at(c, name)).code])


def scenario_force_delete_respects_finalizers(c):
    node_name = node(c)
    for name in ("forced", "patient"):
        pod(c, name, ["example.com/hold"], nodeName=node_name)
    c.see("forced", grace(c.delete(at(c, "forced"), {"gracePeriodSeconds": 0})))
    c.see("patient", grace(c.delete(at(c, "patient"))))
    for name in ("forced", "patient"):
        c.see(f"{name}: held", c.get(at(c, name)).code)
        c.patch(at(c, name), {"metadata": {"finalizers": None}})
        c.see(f"{name}: released", c.get(at(c, name)).code)


def scenario_binding(c):
    def bind(name, target):
        metadata = {"name": name, "annotations": {"example.com/why": "by hand"}}
        return c.post(
            at(c, name, "binding"), {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}
        )

    target = {"kind": "Node", "name": node(c)}
    pod(c, "web")
    c.see("by patch", c.patch(at(c, "web"), {"spec": {"nodeName": c.ns}}).code)
    c.see("reply", bind("web", target))
    bound = c.get(at(c, "web")).body
    c.see("bound", [bound["spec"]["nodeName"], bound["metadata"]["annotations"], bound["status"]])
    c.see("again", bind("web", target))
    c.see("missing pod", bind("none", target))
    pod(c, "gated", schedulingGates=[{"name": "example.com/wait"}])
    c.see("gated", bind("gated", target))


def scenario_eviction_without_budget(c):
    pod(c, "web", nodeName=node(c))
    report(c, "web")
    c.see("dry run", [evict(c, "web", deleteOptions={"dryRun": ["All"]}).code, grace(c.get(at(c, "web")))])
    c.see("reply", evict(c, "web", deleteOptions={"gracePeriodSeconds": 120}))
    evicted = c.get(at(c, "web"))
    c.see("pod", [grace(evicted), evicted.body["status"]["conditions"]])
    c.see("missing pod", evict(c, "none"))


def scenario_eviction_spends_the_budget(c):
    node_name = node(c)
    for name in "abc":
        pod(c, name, nodeName=node_name)
        report(c, name)
    pod(c, "pending")
    budget(c, "web", minAvailable=2)
    c.see("budget", budget_status(c, "web", currentHealthy=3, expectedPods=4))
    c.see("first", evict(c, "a"))
    c.see("spent", budget_status(c, "web", currentHealthy=2))
    c.see("second", evict(c, "b"))
    c.see("already terminating", evict(c, "a").code)
    c.see("pending", evict(c, "pending").code)
    c.see("plain delete ignores it", grace(c.delete(at(c, "b"))))
    c.see("overdrawn", budget_status(c, "web", currentHealthy=1, expectedPods=3))
