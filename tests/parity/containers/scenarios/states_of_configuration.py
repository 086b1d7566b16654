"""Pods that lack a ConfigMap, a Secret, a claim, an account or a variable, or may not run as they ask."""

from tests.parity.containers.steps import (
    a_node,
    at,
    container,
    events,
    first,
    pod,
    portable,
    ready,
    repeated,
    status,
    waiting,
)


def mounting(c, volume, name="p", **spec):
    main = container(volumeMounts=[{"name": "v", "mountPath": "/v"}])
    pod(c, main, name=name, volumes=[{"name": "v", **volume}], **spec)


def config_error(c, name="p"):
    return first(waiting(c, "CreateContainerConfigError", name))["state"]


def scenario_missing_volume_appears(c):
    mounting(c, {"secret": {"secretName": "keys"}})
    c.see("events", events(c, "FailedMount"))
    c.see("status", portable(waiting(c, "ContainerCreating")))
    c.see("counted", repeated(c, "FailedMount", 4))
    c.create(c.path("v1", "secrets"), {"metadata": {"name": "keys"}})
    c.see("ready", first(ready(c))["ready"])


def scenario_missing_parts_of_volumes(c):
    c.create(c.path("v1", "secrets"), {"metadata": {"name": "empty"}})
    c.create(c.path("v1", "configmaps"), {"metadata": {"name": "empty"}})
    items = [{"key": "k", "path": "k"}]
    volumes = {
        "map": {"configMap": {"name": "absent"}},
        "map-key": {"configMap": {"name": "empty", "items": items}},
        "secret-key": {"secret": {"secretName": "empty", "items": items}},
        "projected-key": {"projected": {"sources": [{"secret": {"name": "empty", "items": items}}]}},
        "projected-two": {
            "projected": {"sources": [{"secret": {"name": "absent"}}, {"configMap": {"name": "absent"}}]}
        },
    }
    for name, volume in volumes.items():
        mounting(c, volume, name)
    for name in volumes:
        c.see(name, events(c, "FailedMount", name=name))


def scenario_claims_that_cannot_be_mounted(c):
    """A scheduler would hold these pods back, so they name their node."""
    claims, volumes = c.path("v1", "persistentvolumeclaims"), "/api/v1/persistentvolumes"
    size, disk = {"storage": "1Gi"}, c.ns
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    c.later_delete(f"{volumes}/{disk}")
    c.create(volumes, {"metadata": {"name": disk}, "spec": {**common, "capacity": size, "hostPath": {"path": "/tmp"}}})
    for name, volume in (("unbound", "absent"), ("deleted", disk)):
        spec = {**common, "resources": {"requests": size}, "volumeName": volume}
        c.create(claims, {"metadata": {"name": name, "finalizers": ["example.com/hold"]}, "spec": spec})
    c.until(lambda: c.get(f"{claims}/deleted").body["status"]["phase"] == "Bound", 60)
    c.delete(f"{claims}/deleted")
    spec = {"nodeName": a_node(c)["metadata"]["name"], "automountServiceAccountToken": False}
    for name in ("unbound", "deleted"):
        mounting(c, {"persistentVolumeClaim": {"claimName": name}}, name, **spec)
        c.see(name, events(c, "FailedMount", name=name))
        c.patch(f"{claims}/{name}", [{"op": "remove", "path": "/metadata/finalizers/0"}], "json")


def scenario_optional_and_unused_sources(c):
    volumes = [
        {"name": "v", "configMap": {"name": "absent", "optional": True}},
        {"name": "unused", "secret": {"secretName": "absent"}},
    ]
    env = [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "k", "optional": True}}}]
    pod(c, container(env=env, volumeMounts=[{"name": "v", "mountPath": "/v"}]), volumes=volumes)
    c.see("ready", first(ready(c))["ready"])


def scenario_missing_key_appears(c):
    c.create(c.path("v1", "secrets"), {"metadata": {"name": "db"}})
    pod(c, container(env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}]))
    c.see("state", config_error(c))
    c.see("events", events(c, "Pulled", "Failed"))
    c.see("counted", [repeated(c, "Failed", 3), repeated(c, "Pulled", 3)])
    c.patch(c.path("v1", "secrets", "db"), {"stringData": {"password": "x"}})
    c.see("container", portable(first(ready(c))))


def scenario_undefined_variable_in_a_sub_path(c):
    env = [{"name": "EMPTY", "value": ""}, {"name": "UP", "value": ".."}, {"name": "ROOT", "value": "/"}]
    cases = {
        "undefined": "$(NONE)/$(ALSO)",
        "empty": "a$(EMPTY)",
        "hostname": "$(HOSTNAME)",
        "up": "$(UP)/a",
        "absolute": "$(ROOT)a",
    }
    for name, expression in cases.items():
        mounts = [{"name": "v", "mountPath": "/v", "subPathExpr": expression}]
        pod(c, container(env=env, volumeMounts=mounts), name=name, volumes=[{"name": "v", "emptyDir": {}}])
    for name in cases:
        c.see(name, config_error(c, name))


def scenario_deleted_service_account(c):
    accounts = c.path("v1", "serviceaccounts")
    c.create(accounts, {"metadata": {"name": "runner"}})
    gated = {"serviceAccountName": "runner", "schedulingGates": [{"name": "example.com/wait"}]}
    pod(c, container(), **gated)
    pod(c, container(), name="tokenless", automountServiceAccountToken=False, **gated)
    c.delete(f"{accounts}/runner")
    for name in ("p", "tokenless"):
        c.patch(at(c, name), {"spec": {"schedulingGates": None}})
    c.see("events", events(c, "FailedMount"))
    c.see("status", portable(waiting(c, "ContainerCreating")))
    c.see("without a token", first(ready(c, "tokenless"))["ready"])
    c.create(accounts, {"metadata": {"name": "runner"}})
    c.see("with the account again", first(ready(c))["ready"])


def scenario_root_where_it_is_forbidden(c):
    pod(c, container(securityContext={"runAsUser": 0}), securityContext={"runAsNonRoot": True})
    c.see("state", config_error(c))


def scenario_missing_pull_secret(c):
    pod(c, container(), imagePullSecrets=[{"name": "login"}, {"name": "other"}])
    status(c, lambda now: first(now)["ready"])
    c.see("events", events(c, "FailedToRetrieveImagePullSecret", "Started"))
