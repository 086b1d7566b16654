"""Deployments: rollback on the server, adoption, events, and the corners of scaling."""

import runpy
from pathlib import Path
from types import SimpleNamespace

d = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("deployments.py"))))
ROLLBACK = "deprecated.deployment.rollback.to"


def events(c, count):
    def probe():
        items = c.get(c.path("v1", "events"), fieldSelector="involvedObject.kind=Deployment").body["items"]
        return len(items) >= count and sorted(
            [event["type"], event["reason"], event["message"], event["source"]] for event in items
        )

    return c.until(probe)


def roll_back(c, revision):
    c.patch(d.at(c), {"metadata": {"annotations": {ROLLBACK: revision}}})
    c.until(lambda: ROLLBACK not in c.get(d.at(c)).body["metadata"]["annotations"])


def scenario_rollback_by_annotation(c):
    d.deploy(c, 0)
    d.settled(c, v1=0)
    roll_back(c, "0")
    d.set_image(c, "v2", annotations={"kubernetes.io/change-cause": "try v2"})
    d.settled(c, v1=0, v2=0)
    for label, revision in {"missing": "9", "the present": "2", "previous": "0", "by number": "2"}.items():
        roll_back(c, revision)
        d.settled(c, v1=0, v2=0)
        c.see(label, [d.image(c.get(d.at(c)).body["spec"]["template"]), d.annotations(c)])
    c.see("events", events(c, 5))


def scenario_scaling_events(c):
    d.running(c, 1, strategy=d.rolling(1, 0))
    d.set_image(c, "v2")
    d.settled(c, v1=1, v2=1)
    d.make_ready(c, "v2")
    d.settled(c, v1=0, v2=1)
    c.see("events", events(c, 3))


def scenario_adopts_an_orphaned_replica_set(c):
    d.running(c, 2)
    before = sorted(pod["metadata"]["name"] for pod in d.pods(c))
    c.delete(d.at(c), {"propagationPolicy": "Orphan"})
    c.gone(d.at(c))
    d.deploy(c, 2)
    c.see("status", d.settled(c, v1=2))
    c.see("same pods", before == sorted(pod["metadata"]["name"] for pod in d.pods(c)))
    c.see("annotations", d.annotations(c))


def scenario_scaling_down_in_proportion(c):
    d.running(c, 10, strategy=d.rolling(3, 2))
    d.set_image(c, "v2")
    d.settled(c, v1=8, v2=5)
    c.patch(d.at(c, "scale"), {"spec": {"replicas": 5}})
    c.see("down", d.counts(c, v1=3, v2=5))
    c.patch(d.at(c, "scale"), {"spec": {"replicas": 0}})
    c.see("to nothing", d.counts(c, v1=0, v2=0))


def scenario_created_paused(c):
    d.deploy(c, 2, paused=True)
    c.see("paused", d.settled(c))
    c.patch(d.at(c), {"spec": {"paused": False}})
    c.see("resumed", d.settled(c, v1=2))


def scenario_min_ready_seconds(c):
    d.deploy(c, 1, minReadySeconds=500)
    d.settled(c, v1=1)
    name = d.pods(c)[0]["metadata"]["name"]
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": d.pods(c)[0]["metadata"]["creationTimestamp"]}
    c.patch(c.path("v1", "pods", name, "status"), {"status": {"phase": "Running", "conditions": [ready]}})
    c.until(lambda: c.get(d.at(c)).body["status"].get("readyReplicas"))
    c.see("ready, not available", {k: v for k, v in c.get(d.at(c)).body["status"].items() if k != "conditions"})
    c.patch(d.at(c), {"spec": {"minReadySeconds": 0}})
    c.see("available", d.settled(c, v1=1))


def scenario_revisions_of_any_size(c):
    revision = "deployment.kubernetes.io/revision"
    for index, text in enumerate(("3546343826724305832", "+7", "-3", "0" * 20 + "5", str(2**63))):
        name, labels = f"d{index}", {"app": f"d{index}"}
        for plural, image, annotations in (("replicasets", "old", {revision: text}), ("deployments", "new", {})):
            template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": image}]}}
            spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
            metadata = {"name": name, "labels": labels, "annotations": annotations}
            c.create(c.path("apps/v1", plural), {"metadata": metadata, "spec": spec})
        path = c.path("apps/v1", "deployments", name)
        c.see(text, c.lasting(lambda path=path: c.get(path).body["metadata"].get("annotations", {}).get(revision)))
