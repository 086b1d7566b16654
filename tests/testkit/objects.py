"""Pods and Jobs to script, and their status in a few words."""

from datetime import UTC, datetime

START = datetime(2030, 1, 1, tzinfo=UTC)


def container(name="main", image="app:1", **fields):
    return {"name": name, "image": image, **fields}


def pod(name="p", behaviour=None, labels=None, **spec):
    annotations = {} if behaviour is None else {"kubeling.dev/behaviour": behaviour}
    metadata = {"name": name, "annotations": annotations, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container()], **spec}}


def job(name="j", behaviour=None, restart="Never", **spec):
    template = pod(behaviour=behaviour, restartPolicy=restart)
    template = {"metadata": {"annotations": template["metadata"]["annotations"]}, "spec": template["spec"]}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template, **spec}}


def secret(name, **data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}


def definition():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return {**header, "metadata": {"name": "widgets.example.com"}, "spec": spec}


def widget(name, **metadata):
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name, **metadata}}


def status_of(pod, name="main"):
    statuses = [*pod["status"].get("initContainerStatuses", ()), *pod["status"]["containerStatuses"]]
    return next(status for status in statuses if status["name"] == name)


def state(pod, name="main"):
    """Such as "ready", "running", "CrashLoopBackOff" or "Error 3"."""
    status = status_of(pod, name)
    [(kind, details)] = status["state"].items()
    if kind == "running":
        return "ready" if status["ready"] else "running"
    return f"{details['reason']} {details.get('exitCode', '')}".strip()


def condition(obj, type_):
    found = next(entry for entry in obj["status"]["conditions"] if entry["type"] == type_)
    return f"{found['status']} {found.get('reason', '')}".strip()


def names(objects):
    return sorted(obj["metadata"]["name"] for obj in objects)
