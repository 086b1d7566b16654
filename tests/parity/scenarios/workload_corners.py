"""Workloads that are refused pods, edited in mid-course, rivalled or held while they are deleted."""

from tests.parity.scenarios import cronjobs, daemonsets, jobs, replicas, statefulsets
from tests.parity.scenarios import deployments as d
from tests.parity.scenarios.ownership import HOLD, RELEASE
from tests.support.cache_sync import caches_catch_up
from tests.support.events import events

NO_ACCOUNT = {"serviceAccountName": "absent"}


def conditions(c, path):
    return {condition["type"]: condition for condition in c.get(path).body["status"].get("conditions", [])}


def scenario_deployment_is_refused_pods(c):
    d.deploy(c, 1, NO_ACCOUNT)
    c.until(lambda: "ReplicaFailure" in conditions(c, d.at(c)))
    d.replica_sets(c)
    c.see("refused", conditions(c, d.at(c)))
    c.see("events", events(c, "ReplicaSet", "FailedCreate"))
    c.patch(d.at(c), {"spec": {"replicas": 0}})
    c.until(lambda: "ReplicaFailure" not in conditions(c, d.at(c)))
    c.see("with nothing to make", d.settled(c, v1=0))


def scenario_deployment_is_paused_in_mid_rollout(c):
    d.running(c, 4, strategy=d.rolling(1, 1))
    d.set_image(c, "v2")
    d.settled(c, v1=3, v2=2)
    c.patch(d.at(c), {"spec": {"paused": True}})
    d.settled(c, v1=3, v2=2)
    d.make_ready(c, "v2")
    c.see("it stands still", d.settled(c, v1=3, v2=2))
    d.set_image(c, "v1")
    c.see("undone while paused", [d.settled(c, v1=3, v2=2), d.annotations(c)])
    c.patch(d.at(c), {"spec": {"paused": False}})
    c.until(lambda: len([e for e in d.pods(c) if d.image(e) == "v1"]) == 4)
    d.make_ready(c, "v1")
    c.see("resumed", d.settled(c, v1=4, v2=0))


def scenario_deployment_turns_to_recreate(c):
    d.running(c, 2, strategy=d.rolling(1, 0))
    d.set_image(c, "v2")
    d.settled(c, v1=2, v2=1)
    c.patch(d.at(c), {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}}})
    c.see("recreated", [d.settled(c, v1=0, v2=2), d.annotations(c)])


def scenario_deployment_adopts_a_foreign_replica_set(c):
    replicas.replica_set(c, "old", 2)
    c.patch(replicas.at(c, "old"), {"metadata": {"labels": {"app": "web"}}})
    replicas.status(c, replicas.at(c, "old"), replicas=2)
    for pod in d.pods(c):
        replicas.report(c, pod["metadata"]["name"])
    replicas.status(c, replicas.at(c, "old"), availableReplicas=2)
    caches_catch_up(c, "replicasets")
    d.deploy(c, 2, strategy=d.rolling(1, 0), revisionHistoryLimit=0)
    c.until(lambda: len(d.pods(c)) == 3)
    c.see("old", c.get(replicas.at(c, "old")).body["metadata"])
    c.until(lambda: d.make_ready(c, "v1") or c.get(replicas.at(c, "old")).code == 404)
    c.see("rolled out", d.settled(c, v1=2))


def scenario_deployment_loses_its_replica_set(c):
    d.running(c, 1)
    old = d.replica_sets(c)["v1"]["metadata"]
    c.patch(replicas.at(c, old["name"]), {"metadata": {"labels": {"app": "other"}}})
    c.until(lambda: c.get(d.at(c)).body["status"].get("collisionCount") and len(d.pods(c)) == 2)
    c.see("released", c.get(replicas.at(c, old["name"])).body["metadata"].get("ownerReferences"))
    c.see("collisions", c.get(d.at(c)).body["status"]["collisionCount"])


def scenario_deployment_is_scaled_after_a_rollout(c):
    d.running(c, 1)
    c.patch(d.at(c, "scale"), {"spec": {"replicas": 3}})
    c.see("up", d.settled(c, v1=3))
    c.patch(d.at(c), {"spec": {"progressDeadlineSeconds": 2**31 - 1}})
    c.see("no deadline", d.settled(c, v1=3))
    c.patch(replicas.at(c, d.replica_sets(c)["v1"]["metadata"]["name"]), {"spec": {"replicas": 4}})
    c.see("its set is scaled back", d.counts(c, v1=3))


def scenario_held_daemon_set_makes_nothing(c):
    daemonsets.node(c, "a")
    daemonsets.daemon_set(c)
    daemonsets.settled(c, 1)
    c.patch(daemonsets.at(c), {"metadata": {"finalizers": HOLD}})
    c.delete(daemonsets.at(c))
    caches_catch_up(c, "daemonsets")
    c.delete(c.path("v1", "pods"))
    caches_catch_up(c, "pods")
    c.see("left", [daemonsets.pods(c), c.get(daemonsets.at(c)).body["status"]])
    c.patch(daemonsets.at(c), RELEASE)


def scenario_stateful_pod_is_relabelled(c):
    statefulsets.stateful_set(c, 1)
    statefulsets.settled(c, "v1")
    pod = c.path("v1", "pods", "db-0")
    c.patch(pod, {"metadata": {"labels": {"app": "other"}}})
    c.until(lambda: "ownerReferences" not in c.get(pod).body["metadata"])
    c.see("released", c.lasting(lambda: not (now := c.get(statefulsets.at(c)).body["status"])["replicas"] and now))
    c.patch(pod, {"metadata": {"labels": {"app": "db"}}})
    c.until(lambda: "ownerReferences" in c.get(pod).body["metadata"])
    c.see("adopted again", statefulsets.settled(c, "v1"))


def scenario_job_is_refused_pods(c):
    spec = {**NO_ACCOUNT, "restartPolicy": "Never", "containers": [{"name": "main", "image": "a:1"}]}
    jobs.job(c, template={"spec": spec})
    c.see("events", events(c, "Job", "FailedCreate"))
    c.see("status", jobs.status(c))
    c.patch(jobs.at(c), {"spec": {"activeDeadlineSeconds": 1}})
    c.see("given up", jobs.status(c, "Failed"))


def scenario_job_without_parallelism(c):
    jobs.job(c, parallelism=0)
    c.see("idle", [jobs.status(c), jobs.pods(c)])
    c.patch(jobs.at(c), {"spec": {"parallelism": 1}})
    jobs.finish(c, jobs.active(c, 1)[0])
    c.see("complete", jobs.status(c, "Complete"))


def scenario_cron_job_is_run_by_hand(c):
    cronjobs.cron_job(c, concurrencyPolicy="Forbid")
    c.kubectl("create", "job", "work", "--from=cronjob/nightly")
    c.see("events", events(c, "CronJob", "UnexpectedJob"))
    jobs.finish(c, jobs.active(c, 1)[0])
    c.see("status", c.until(lambda: c.get(cronjobs.at(c)).body["status"]))


def scenario_daemon_set_adopts_and_keeps_a_short_history(c):
    daemonsets.node(c, "a")
    daemonsets.daemon_set(c)
    daemonsets.settled(c, 1)
    before = daemonsets.pods(c)[0]["metadata"]["uid"]
    caches_catch_up(c, "controllerrevisions")
    c.delete(daemonsets.at(c), propagationPolicy="Orphan")
    c.gone(daemonsets.at(c))
    caches_catch_up(c, "pods", "controllerrevisions")
    daemonsets.daemon_set(c, revisionHistoryLimit=0)
    c.see("adopted", [daemonsets.settled(c, 1), daemonsets.pods(c)[0]["metadata"]["uid"] == before])
    c.patch(daemonsets.at(c), {"spec": {"template": {"metadata": {"annotations": {"a": "b"}}}}})
    history = c.path("apps/v1", "controllerrevisions")
    c.until(lambda: [revision["revision"] for revision in c.get(history).body["items"]] == [2])
    c.see("updated", daemonsets.settled(c, 1, updatedNumberScheduled=1))


def scenario_stateful_set_waits_for_a_claim_that_is_being_deleted(c):
    claims, (template,) = c.path("v1", "persistentvolumeclaims"), statefulsets.claim_templates(c)
    c.create(claims, {**template, "metadata": {"name": "data-db-0", "finalizers": HOLD}})
    c.delete(f"{claims}/data-db-0")
    c.until(lambda: c.get(f"{claims}/data-db-0").body["metadata"]["finalizers"] == HOLD)
    statefulsets.stateful_set(c, 1, volumeClaimTemplates=[template])
    c.see("events", events(c, "StatefulSet", "FailedCreate"))
    c.patch(f"{claims}/data-db-0", RELEASE)
    c.see("made", statefulsets.settled(c, "v1"))


def scenario_job_is_held_while_it_is_deleted(c):
    jobs.job(c, completions=2)
    (pod,) = jobs.active(c, 1)
    jobs.status(c, active=1)
    c.patch(jobs.at(c), {"metadata": {"finalizers": HOLD}})
    c.delete(jobs.at(c), propagationPolicy="Background")
    c.until(lambda: jobs.left(c) == [["Pending", []]])
    jobs.finish(c, pod)
    c.see("nothing more is made or counted", [jobs.status(c, active=0), jobs.left(c)])
    c.patch(jobs.at(c), RELEASE)


def scenario_indexed_job_drops_a_twin(c):
    jobs.job(c, completions=2, parallelism=2, completionMode="Indexed")
    first = jobs.active(c, 2)[0]
    replicas.report(c, first["metadata"]["name"])
    metadata = {key: first["metadata"][key] for key in ("generateName", "labels", "annotations", "ownerReferences")}
    twin = c.create(c.path("v1", "pods"), {"metadata": metadata, "spec": first["spec"]})
    c.gone(c.path("v1", "pods", twin["metadata"]["name"]))
    c.see("the running one stays", [jobs.status(c, active=2, ready=1), jobs.left(c)])


def scenario_cron_job_misses_its_deadline(c):
    cronjobs.cron_job(c, startingDeadlineSeconds=10)
    cronjobs.make_due(c, "0 1 29 2 *")
    caches_catch_up(c, "pods")
    c.see("nothing runs", c.lasting(lambda: [cronjobs.jobs(c, 0), c.get(cronjobs.at(c)).body["status"]]))
    c.see("events", c.get(c.path("v1", "events"), fieldSelector="involvedObject.kind=CronJob").body["items"])
