"""StatefulSets: order, identity, updates, claims and revisions."""

import time

REVISION = "controller-revision-hash"


def at(c, *rest):
    return c.path("apps/v1", "statefulsets", "db", *rest)


def stateful_set(c, replicas, **spec):
    template = {
        "metadata": {"labels": {"app": "db"}},
        "spec": {"schedulerName": "manual", "containers": [{"name": "main", "image": "v1"}]},
    }
    spec = {
        "replicas": replicas,
        "serviceName": "peers",
        "selector": {"matchLabels": {"app": "db"}},
        "template": template,
        **spec,
    }
    c.create(c.path("apps/v1", "statefulsets"), {"metadata": {"name": "db"}, "spec": spec})


def claim_templates(c):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": c.ns, "resources": {"requests": {"storage": "1Gi"}}}
    return [{"metadata": {"name": "data"}, "spec": spec}]


def set_image(c, name):
    c.patch(at(c), {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": name}]}}}}, "strategic")


def named(c, api_version, plural):
    return {item["metadata"]["name"]: item for item in c.get(c.path(api_version, plural)).body["items"]}


def revisions(c):
    by_image = {
        revision["data"]["spec"]["template"]["spec"]["containers"][0]["image"]: revision
        for revision in named(c, "apps/v1", "controllerrevisions").values()
    }
    for image, revision in by_image.items():
        c.alias(revision["metadata"]["name"].removeprefix("db-"), f"$HASH({image})")
    return by_image


def make_ready(c, *ordinals):
    for ordinal in ordinals:
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        c.until(lambda: c.patch(c.path("v1", "pods", f"db-{ordinal}", "status"), {"status": status}).code == 200)


def settled(c, *images):
    """Waits until db-0, db-1… run these images and every count agrees; returns the pods and the status."""

    def probe():
        stored, pods = c.get(at(c)).body, named(c, "v1", "pods")
        seen = {name: [pod["spec"]["containers"][0]["image"], pod["status"]["phase"]] for name, pod in pods.items()}
        status, made_from = stored["status"], [pod["metadata"]["labels"][REVISION] for pod in pods.values()]
        counts = {
            "observedGeneration": stored["metadata"]["generation"],
            "replicas": len(images),
            "readyReplicas": sum(state[1] == "Running" for state in seen.values()),
            "currentReplicas": made_from.count(status.get("currentRevision")),
            "updatedReplicas": made_from.count(status.get("updateRevision")),
        }
        return (
            {name: state[0] for name, state in seen.items()} == {f"db-{n}": image for n, image in enumerate(images)}
            and all(status.get(key, 0) == count for key, count in counts.items())
            and {"pods": seen, "status": status}
        )

    result = c.lasting(probe)
    revisions(c)
    return result


def claim_owners(c):
    claims = named(c, "v1", "persistentvolumeclaims")
    return {name: claim["metadata"].get("ownerReferences", []) for name, claim in claims.items()}


def scenario_ordered(c):
    stateful_set(c, 3)
    c.see("first", settled(c, "v1"))
    c.see("pod", named(c, "v1", "pods")["db-0"])
    make_ready(c, 0)
    c.see("second", settled(c, "v1", "v1"))
    make_ready(c, 1, 2)
    c.see("all", settled(c, "v1", "v1", "v1"))
    c.patch(c.path("v1", "pods", "db-2"), {"metadata": {"finalizers": ["example.com/hold"]}})
    c.patch(at(c, "scale"), {"spec": {"replicas": 1}})
    c.until(lambda: "deletionTimestamp" in named(c, "v1", "pods")["db-2"]["metadata"])
    time.sleep(0.3)
    c.see(
        "highest goes first",
        {name: "deletionTimestamp" in pod["metadata"] for name, pod in named(c, "v1", "pods").items()},
    )
    c.patch(c.path("v1", "pods", "db-2"), {"metadata": {"finalizers": None}})
    c.see("scaled down", settled(c, "v1"))


def scenario_parallel(c):
    stateful_set(c, 3, podManagementPolicy="Parallel")
    c.see("all at once", settled(c, "v1", "v1", "v1"))
    uid = named(c, "v1", "pods")["db-1"]["metadata"]["uid"]
    c.patch(c.path("v1", "pods", "db-1", "status"), {"status": {"phase": "Failed"}})
    c.until(lambda: named(c, "v1", "pods").get("db-1", {}).get("metadata", {}).get("uid", uid) != uid)
    c.see("a failed pod is made again", settled(c, "v1", "v1", "v1"))
    c.see("scale", c.patch(at(c, "scale"), {"spec": {"replicas": 1}}))
    c.see("down without waiting", settled(c, "v1"))


def scenario_partition(c):
    stateful_set(c, 3, updateStrategy={"type": "RollingUpdate", "rollingUpdate": {"partition": 2}})
    make_ready(c, 0, 1, 2)
    settled(c, "v1", "v1", "v1")
    set_image(c, "v2")
    settled(c, "v1", "v1", "v2")
    make_ready(c, 2)
    c.see("canary", settled(c, "v1", "v1", "v2"))
    c.delete(c.path("v1", "pods", "db-0"))
    c.see("below the partition it comes back old", settled(c, "v1", "v1", "v2"))
    make_ready(c, 0)
    c.patch(at(c), {"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}})
    c.see("one at a time", settled(c, "v1", "v2", "v2"))
    make_ready(c, 1)
    settled(c, "v2", "v2", "v2")
    make_ready(c, 0)
    c.see("complete", settled(c, "v2", "v2", "v2"))


def scenario_claims_outlive_the_set(c):
    stateful_set(c, 2, podManagementPolicy="Parallel", volumeClaimTemplates=claim_templates(c))
    settled(c, "v1", "v1")
    c.see("claim", named(c, "v1", "persistentvolumeclaims")["data-db-1"])
    c.see("volume", named(c, "v1", "pods")["db-1"]["spec"]["volumes"][0])
    c.patch(at(c), {"spec": {"replicas": 1}})
    settled(c, "v1")
    c.see("after scaling down", claim_owners(c))
    c.delete(at(c))
    c.until(lambda: not named(c, "v1", "pods") and not revisions(c))
    c.see("after deleting", claim_owners(c))


def scenario_claim_retention_delete(c):
    policy = {"whenScaled": "Delete", "whenDeleted": "Delete"}
    stateful_set(c, 2, volumeClaimTemplates=claim_templates(c), persistentVolumeClaimRetentionPolicy=policy)
    make_ready(c, 0, 1)
    settled(c, "v1", "v1")
    c.until(lambda: all(claim_owners(c).values()))
    c.see("owned by the set", claim_owners(c))
    c.patch(at(c), {"spec": {"replicas": 1}})
    c.gone(c.path("v1", "persistentvolumeclaims", "data-db-1"))
    c.see("after scaling down", claim_owners(c))
    c.delete(at(c))
    c.until(lambda: not claim_owners(c))


def scenario_controller_revisions(c):
    def numbers(**wanted):
        c.until(lambda: {image: revision["revision"] for image, revision in revisions(c).items()} == wanted)
        return [wanted, settled(c)["status"]["updateRevision"]]

    stateful_set(c, 0, revisionHistoryLimit=1)
    c.see("first", numbers(v1=1))
    c.see("revision", revisions(c)["v1"])
    set_image(c, "v2")
    c.see("second", numbers(v1=1, v2=2))
    set_image(c, "v1")
    c.see("an old template is renumbered", numbers(v1=3, v2=2))
    set_image(c, "v3")
    c.see("the oldest is dropped", numbers(v1=3, v3=4))
