"""Small manifests, and short ways to ask about objects."""

import json

import pytest

from kubeling import conditions

PART_OF = "applyset.kubernetes.io/part-of"
KINDS = "applyset.kubernetes.io/contains-group-kinds"
NAMESPACES = "applyset.kubernetes.io/additional-namespaces"
REVISION_TYPE = "kubeling.dev/revision.v1"
RBAC = "rbac.authorization.k8s.io"
# Other tests' CRDs make the reference's garbage collector pause, for half a minute at a time.
PATIENCE = 240

everywhere = pytest.mark.parametrize("kubeconfig", ["kubeling", "reference"], indirect=True)


def thing(api_version, kind, name, metadata=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def namespace(name, **metadata):
    return thing("v1", "Namespace", name, metadata)


def config(name, data=None, **metadata):
    return thing("v1", "ConfigMap", name, metadata, data=data or {"key": "value"})


def account(name, **metadata):
    return thing("v1", "ServiceAccount", name, metadata)


def secret(name, **values):
    return thing("v1", "Secret", name, stringData=values)


def service(name, **metadata):
    return thing("v1", "Service", name, metadata, spec={"selector": {"app": name}, "ports": [{"port": 80}]})


def node_port(name, port=None):
    ports = [{"port": 80, **({"nodePort": port} if port else {})}]
    return thing("v1", "Service", name, spec={"type": "NodePort", "selector": {"app": name}, "ports": ports})


def pod_spec(image="app:1", env=(), **fields):
    """No scheduler takes these pods, so their status is the test's to write."""
    container = {"name": "main", "image": image, "env": [{"name": variable, "value": "on"} for variable in env]}
    return {"schedulerName": "manual", "containers": [container], **fields}


def pod(name, **metadata):
    return thing("v1", "Pod", name, metadata, spec=pod_spec(restartPolicy="Never"))


def workload(kind, name, replicas=1, *, app=None, image="app:1", env=(), metadata=None, **fields):
    labels = {"app": app or name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(image, env)}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    if kind == "ReplicationController":
        spec["selector"] = labels
    elif kind == "DaemonSet":
        del spec["replicas"]
    elif kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        spec = {"parallelism": replicas, "template": template}
    api_version = {"ReplicationController": "v1", "Job": "batch/v1"}.get(kind, "apps/v1")
    return thing(api_version, kind, name, metadata, spec=spec | fields)


def definition(group, versions=("v1",), served=True):
    common = {
        "served": served,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {
            "status": {},
            "scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"},
        },
    }
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": version, "storage": version == "v1", **common} for version in versions],
    }
    return thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"widgets.{group}", spec=spec)


def widget(group, name, version="v1", **metadata):
    return thing(f"{group}/{version}", "Widget", name, metadata, spec={"size": 1})


def with_pod(manifest, **fields):
    """The workload, with these further fields in its pods' spec."""
    manifest["spec"]["template"]["spec"] |= fields
    return manifest


def volumes(**source):
    return [{"name": "files", **source}]


def claim(name, storage_class="", **metadata):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return thing("v1", "PersistentVolumeClaim", name, metadata, spec={**spec, "storageClassName": storage_class})


def role(name, resources, verbs=("*",), kind="Role"):
    return thing(f"{RBAC}/v1", kind, name, rules=[{"apiGroups": ["*"], "resources": resources, "verbs": verbs}])


def binding(name, role_kind, role_name, kind="RoleBinding", subject=None, user=""):
    subjects = [subject or {"apiGroup": RBAC, "kind": "User", "name": user}]
    role_ref = {"apiGroup": RBAC, "kind": role_kind, "name": role_name}
    return thing(f"{RBAC}/v1", kind, name, subjects=subjects, roleRef=role_ref)


def owned_by(owner, controller=False):
    fields = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **fields, "controller": controller}]


def stream(*objects):
    return "\n---\n".join(map(json.dumps, objects))


def actions(changes):
    return {f"{change.kind}/{change.name}": change.action for change in changes}


def note(changes, name):
    return next(change.note for change in changes if change.name == name)


def living(client, kind, **scope):
    """The names of those that are not being deleted, other than what every namespace has and sets' histories."""
    found = [obj["metadata"] for obj in client.list(kind, **scope) if obj.get("type") != REVISION_TYPE]
    return {metadata["name"] for metadata in found if "deletionTimestamp" not in metadata} - {
        "default",
        "kube-root-ca.crt",
    }


def is_living(client, target):
    return target.partition("/")[2] in living(client, target)


def set_status(client, target, **status):
    return client.patch(target, {"status": status}, subresource="status")


def hold(client, target, held=True):
    client.patch(target, {"metadata": {"finalizers": ["example.com/hold"] if held else None}})


def make_ready(client, target):
    set_status(client, target, phase="Running", conditions=[{"type": "Ready", "status": "True"}])


def running(client, manifest):
    """Applies a workload, and returns its pods once they exist."""
    client.apply(manifest)
    reached = conditions.parallelism_reached if manifest["kind"] == "Job" else conditions.replicas_reached
    client.wait(manifest, seen if manifest["kind"] == "DaemonSet" else reached, timeout=30)
    return client.list("pods", selector=f"app={manifest['spec']['template']['metadata']['labels']['app']}")


def seen(_):
    """A function is asked only once the status has caught up with the generation."""
    return True
