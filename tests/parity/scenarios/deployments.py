"""Deployments: rollouts step by step, with the scenario playing kubelet. ReplicaSets go by their image."""

PREFIX = "deployment.kubernetes.io/"


def at(c, *rest):
    return c.path("apps/v1", "deployments", "web", *rest)


def image(template):
    return template["spec"]["containers"][0]["image"]


def deploy(c, replicas, pod_spec=None, **spec):
    pod_spec = {"schedulerName": "manual", "containers": [{"name": "main", "image": "v1"}], **(pod_spec or {})}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod_spec}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template, **spec}
    c.create(c.path("apps/v1", "deployments"), {"metadata": {"name": "web"}, "spec": spec})


def set_image(c, name, **metadata):
    c.patch(
        at(c),
        {"metadata": metadata, "spec": {"template": {"spec": {"containers": [{"name": "main", "image": name}]}}}},
        "strategic",
    )


def replica_sets(c):
    by_image = {
        image(replica_set["spec"]["template"]): replica_set
        for replica_set in c.get(c.path("apps/v1", "replicasets")).body["items"]
    }
    for name, replica_set in by_image.items():
        c.alias(replica_set["metadata"]["labels"]["pod-template-hash"], f"$HASH({name})")
    return by_image


def pods(c):
    return c.get(c.path("v1", "pods")).body["items"]


def is_ready(pod):
    return pod["status"]["phase"] == "Running"


def make_ready(c, name, count=None):
    for pod in [pod for pod in pods(c) if image(pod) == name and not is_ready(pod)][:count]:
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        c.patch(c.path("v1", "pods", pod["metadata"]["name"], "status"), {"status": status})


def settled(c, **sizes):
    """Waits until the ReplicaSets have these sizes and every count agrees; returns the Deployment's status."""

    def probe():
        sets, stored = replica_sets(c), c.get(at(c)).body
        live = [pod for pod in pods(c) if "deletionTimestamp" not in pod["metadata"]]
        status = stored["status"]
        return (
            {name: replica_set["spec"]["replicas"] for name, replica_set in sets.items()} == sizes
            and all(
                replica_set["status"]["replicas"] == replica_set["spec"]["replicas"] for replica_set in sets.values()
            )
            and status.get("observedGeneration") == stored["metadata"]["generation"]
            and status.get("replicas", 0) == sum(sizes.values()) == len(live)
            and status.get("updatedReplicas", 0) == sizes.get(image(stored["spec"]["template"]), 0)
            and status.get("availableReplicas", 0) == status.get("readyReplicas", 0) == sum(map(is_ready, live))
            and status.get("unavailableReplicas", 0) == len(live) - sum(map(is_ready, live))
            and status
        )

    status = c.lasting(probe)
    return {**status, "conditions": {condition["type"]: condition for condition in status.get("conditions", [])}}


def counts(c, **sizes):
    return {"sizes": sizes, **{key: value for key, value in settled(c, **sizes).items() if key != "conditions"}}


def running(c, replicas, pod_spec=None, **spec):
    deploy(c, replicas, pod_spec, **spec)
    settled(c, v1=replicas)
    make_ready(c, "v1")
    settled(c, v1=replicas)


def annotations(c):
    return {
        "deployment": c.get(at(c)).body["metadata"]["annotations"],
        **{k: v["metadata"]["annotations"] for k, v in replica_sets(c).items()},
    }


def rolling(surge, unavailable):
    return {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


def scenario_first_rollout(c):
    deploy(c, 4)
    c.see("nothing ready", settled(c, v1=4))
    make_ready(c, "v1", 3)
    c.see("enough ready", settled(c, v1=4))
    make_ready(c, "v1")
    c.see("complete", settled(c, v1=4))
    c.see("replica set", replica_sets(c)["v1"])
    c.see("pod", {key: pods(c)[0]["metadata"][key] for key in ("generateName", "labels", "ownerReferences")})
    c.see("scale", c.get(at(c, "scale")))


def scenario_rolling_update(c):
    running(c, 4, strategy=rolling(1, 1))
    set_image(c, "v2")
    c.see("started", settled(c, v1=3, v2=2))
    for step, (old, new) in enumerate([(2, 3), (1, 4), (0, 4)], 1):
        make_ready(c, "v2", 1)
        c.see(f"{step} ready", counts(c, v1=old, v2=new))
    make_ready(c, "v2")
    c.see("complete", settled(c, v1=0, v2=4))
    c.see("annotations", annotations(c))


def scenario_rollover_drops_unready_pods_first(c):
    running(c, 2, strategy=rolling(1, 0))
    set_image(c, "broken")
    c.see("stuck", counts(c, v1=2, broken=1))
    set_image(c, "v3")
    c.see("rolled over", counts(c, v1=2, broken=0, v3=1))
    make_ready(c, "v3")
    c.see("moving", counts(c, v1=1, broken=0, v3=2))


def scenario_recreate_waits_for_old_pods(c):
    c.later_delete(f"/api/v1/nodes/{c.ns}")
    c.create("/api/v1/nodes", {"metadata": {"name": c.ns}, "spec": {"taints": [{"key": c.ns, "effect": "NoSchedule"}]}})
    running(c, 2, {"nodeName": c.ns}, strategy={"type": "Recreate"})
    set_image(c, "v2")
    c.see("old pods terminating", counts(c, v1=0))
    c.see("pods", [[image(pod), "deletionTimestamp" in pod["metadata"]] for pod in pods(c)])
    c.delete(
        c.path("v1", "pods"),
        {"gracePeriodSeconds": 0},
        labelSelector=f"pod-template-hash={pods(c)[0]['metadata']['labels']['pod-template-hash']}",
    )
    c.see("old pods gone", settled(c, v1=0, v2=2))


def scenario_pause(c):
    running(c, 1)
    c.patch(at(c), {"spec": {"paused": True}})
    set_image(c, "v2")
    c.see("no rollout", settled(c, v1=1))
    c.patch(at(c, "scale"), {"spec": {"replicas": 2}})
    c.see("scaling still works", counts(c, v1=2))
    make_ready(c, "v1")
    settled(c, v1=2)
    c.patch(at(c), {"spec": {"paused": False}})
    c.see("resumed", settled(c, v1=2, v2=1))


def scenario_proportional_scaling(c):
    running(c, 6, strategy=rolling(2, 1))
    set_image(c, "v2")
    c.see("stuck", counts(c, v1=5, v2=3))
    c.patch(at(c, "scale"), {"spec": {"replicas": 12}})
    c.see("up", counts(c, v1=9, v2=5))
    c.see("annotations", annotations(c))


def scenario_revisions(c):
    deploy(c, 0)
    settled(c, v1=0)
    set_image(c, "v2", annotations={"kubernetes.io/change-cause": "try v2"})
    settled(c, v1=0, v2=0)
    c.see("second", annotations(c))
    for step, name in enumerate(("v1", "v2", "v1"), 3):
        set_image(c, name, annotations={"kubernetes.io/change-cause": f"back to {name}"})
        c.until(lambda: annotations(c)["deployment"][PREFIX + "revision"] == str(step))
        settled(c, v1=0, v2=0)
        c.see(f"revision {step}", annotations(c))
    c.patch(at(c), {"metadata": {"annotations": {"example.com/note": "hello"}}})
    c.see("an annotation is a new generation", settled(c, v1=0, v2=0)["observedGeneration"])
    c.see("but no new revision", annotations(c))


def scenario_history_limit(c):
    deploy(c, 0, revisionHistoryLimit=1)
    settled(c, v1=0)
    set_image(c, "v2")
    settled(c, v1=0, v2=0)
    set_image(c, "v3")
    settled(c, v2=0, v3=0)
    c.see("one kept", annotations(c))
    c.patch(at(c), {"spec": {"revisionHistoryLimit": 0}})
    c.see("status", settled(c, v3=0))
    c.see("none kept", annotations(c))


def scenario_progress_deadline(c):
    deploy(c, 1, progressDeadlineSeconds=2)
    c.until(lambda: settled(c, v1=1)["conditions"]["Progressing"]["status"] == "False")
    c.see("timed out", settled(c, v1=1))
    make_ready(c, "v1")
    c.see("recovered", settled(c, v1=1))
