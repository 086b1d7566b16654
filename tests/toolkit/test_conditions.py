"""Conditions are pure, so a table is all that they need."""

import pytest

import kubeling
from kubeling import conditions as c

Met, Pending, Failed = c.Met, c.Pending, c.Failed
GROUPS = {"Job": "batch/v1", "Widget": "example.test/v1", "CustomResourceDefinition": "apiextensions.k8s.io/v1"}
GROUPS |= dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), "apps/v1")


def make(kind, spec=None, *true, **status):
    """At generation 2, which its status has seen. `true` are its conditions, as a type or as a whole entry."""
    entries = [{"type": condition, "status": "True"} if isinstance(condition, str) else condition for condition in true]
    return {
        "apiVersion": GROUPS.get(kind, "v1"),
        "kind": kind,
        "metadata": {"name": "x", "generation": 2},
        "spec": spec or {},
        "status": {"observedGeneration": 2, "conditions": entries, **status},
    }


def false(type_, **fields):
    return {"type": type_, "status": "False", **fields}


def pod(phase, *true, main=None, init=None):
    spec = {"containers": [{"name": "main"}], "initContainers": [{"name": "init"}]}
    states = {"containerStatuses": ("main", main), "initContainerStatuses": ("init", init)}
    statuses = {field: [{"name": name, "state": {state: {}}}] for field, (name, state) in states.items() if state}
    return make("Pod", spec, *true, phase=phase, **statuses)


TWO = {"replicas": 2}
ROLLED = {"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}
STALLED = false("Progressing", reason="ProgressDeadlineExceeded")

CASES = [
    (c.ready, make("Deployment", TWO, **ROLLED), Met, ""),
    (c.ready, make("Deployment", TWO, **ROLLED, observedGeneration=1), Pending, "generation 1"),
    (c.ready, make("Deployment", {"replicas": 0}, observedGeneration=None), Pending, "generation 0"),
    (c.ready, make("Deployment", TWO, **ROLLED | {"updatedReplicas": 1}), Pending, "1 of 2 replicas are updated"),
    (c.ready, make("Deployment", TWO, **ROLLED | {"replicas": 3}), Pending, "1 old replicas"),
    (c.ready, make("Deployment", TWO, STALLED), Failed, "progress deadline"),
    (c.ready, make("Deployment", TWO, STALLED, observedGeneration=1), Pending, "generation"),
    (c.ready, make("ReplicaSet", TWO, "ReplicaFailure"), Pending, "0 of 2 replicas are available; ReplicaFailure"),
    (c.ready, make("StatefulSet", TWO, **ROLLED | {"updatedReplicas": 1}), Pending, "updated"),
    (
        c.ready,
        make(
            "StatefulSet",
            TWO | {"updateStrategy": {"rollingUpdate": {"partition": 1}}},
            **ROLLED | {"updatedReplicas": 1},
        ),
        Met,
        "",
    ),
    (
        c.ready,
        make("DaemonSet", desiredNumberScheduled=3, updatedNumberScheduled=3, numberAvailable=2),
        Pending,
        "2 of 3",
    ),
    (c.ready, make("Job", {}, "Complete"), Met, ""),
    (c.ready, make("Service", {"type": "LoadBalancer"}), Pending, "no address"),
    (c.ready, make("PersistentVolumeClaim", phase="Lost"), Failed, "Lost"),
    (c.ready, make("CustomResourceDefinition", {}, false("NamesAccepted")), Failed, "NamesAccepted"),
    (c.ready, make("ConfigMap"), Met, ""),
    (c.ready, make("Widget", {}, false("Ready", message="no oil")), Pending, "no oil"),
    (
        c.ready,
        make("Widget", {}, {"type": "Ready", "status": "True", "observedGeneration": 1}),
        Pending,
        "generation 1",
    ),
    (c.ready, make("Widget", {}, "Ready", "Reconciling"), Pending, "Reconciling"),
    (c.ready, make("Widget", {}, "Stalled"), Failed, "Stalled"),
    (c.ready, make("Widget", conditions={"odd": "shape"}), Met, ""),
    (c.ready, pod("Failed"), Failed, "completed"),
    (c.ready, None, Failed, "does not exist"),
    (c.created, None, Pending, "does not exist"),
    (c.created, make("Deployment", observedGeneration=1), Met, ""),
    (c.deleted, None, Met, ""),
    (c.deleted, make("Pod"), Pending, "not being deleted"),
    (c.has_condition("available"), make("Widget", {}, "Available"), Met, ""),
    (c.has_condition("Available", False), make("Widget", {}, "Available"), Pending, "not False"),
    (c.has_condition("Complete"), make("Job", {}, "Failed"), Failed, "has failed"),
    (c.has_condition("Failed"), make("Job", {}, "FailureTarget"), Pending, ""),
    (c.has_condition("Failed"), make("Job", {}, "Complete"), Failed, "complete"),
    (c.jsonpath("{.spec.replicas}", 2), make("Widget", TWO), Met, ""),
    (c.jsonpath(".spec.replicas", "3"), make("Widget", TWO), Pending, "is 2, not 3"),
    (c.jsonpath(".spec.on", False), make("Widget", {"on": False}), Met, ""),
    (c.jsonpath(".spec.other"), make("Widget", TWO), Pending, "matches nothing"),
    (c.jsonpath(".spec.pin", "1"), make("Secret", {"pin": "2"}), Pending, "has another value"),
    (c.jsonpath(".status.phase", "Running"), pod("Failed"), Failed, "completed"),
    *(
        (c.replicas_reached, make(kind, TWO, replicas=2), Met, "")
        for kind in ("ReplicationController", "ReplicaSet", "StatefulSet", "Deployment")
    ),
    (c.replicas_reached, make("ReplicaSet", TWO, replicas=3), Pending, "3 of 2"),
    (c.replicas_reached, make("Pod"), Failed, "not a Pod"),
    (c.parallelism_reached, make("Job", {"parallelism": 3}, active=2), Pending, "2 of 3"),
    (c.parallelism_reached, make("Job", {"parallelism": 3, "completions": 4}, active=2, succeeded=2), Met, ""),
    (c.parallelism_reached, make("Job", {}, "Failed"), Failed, "failed"),
    (c.job_complete, make("Job", active=1), Pending, "1 active"),
    (c.job_complete, make("Job", {}, "FailureTarget"), Failed, "failed"),
    (c.pod_running, pod("Running"), Met, ""),
    (c.pod_running, pod("Succeeded"), Failed, "completed"),
    (c.pod_ready, pod("Running", main="waiting"), Pending, "container main is waiting"),
    (c.pod_ready, pod("Running", "Ready"), Met, ""),
    (c.pod_not_pending, pod("Pending"), Pending, "Pending"),
    (c.pod_not_pending, pod("Failed"), Met, ""),
    (c.pod_completed, pod("Running"), Pending, "Running"),
    (c.pod_completed, pod("Failed"), Met, ""),
    (c.container_running("init"), pod("Pending", init="running"), Met, ""),
    (c.container_running("main"), pod("Pending", init="running"), Pending, "waiting"),
    (c.container_running("main"), pod("Running", main="running"), Met, ""),
    (c.container_running("init"), pod("Running", init="terminated"), Failed, "terminated"),
    (c.container_running("other"), pod("Running"), Failed, "no container other"),
    (c.has_secrets, make("ServiceAccount"), Pending, "no secret"),
    (c.has_secrets, make("ServiceAccount") | {"secrets": [{"name": "s"}]}, Met, ""),
    (c.pod_running & c.pod_ready, pod("Running"), Pending, "not ready"),
    (c.pod_completed & c.pod_ready, pod("Failed"), Failed, "completed"),
    (c.pod_completed | c.pod_ready, pod("Failed"), Met, ""),
    (c.created & c.ready, None, Pending, "does not exist"),
    (c.ready | c.deleted, None, Met, ""),
    (c.created & (lambda obj: obj["spec"]["replicas"] > 2), make("Widget", TWO), Pending, "returned False"),
    (c.Condition(lambda _: True), make("Widget", observedGeneration=1), Pending, "generation"),
]


@pytest.mark.parametrize(("condition", "obj", "answer", "words"), CASES, ids=range(len(CASES)))
def test_verdict(condition, obj, answer, words):
    verdict = condition(obj)
    assert type(verdict) is answer
    assert words in verdict.message


def test_a_bad_path_is_refused_before_any_wait():
    with pytest.raises(kubeling.UsageError, match="JSONPath"):
        c.jsonpath(".a[")
