"""Minimal manifests of common kinds."""


def config_map(name, data=None, **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}, "data": data or {}}


def namespace(name, **metadata):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **metadata}}


def deployment(name, replicas, **pod_spec):
    pod_spec = {"containers": [{"name": "main", "image": "app:1"}], **pod_spec}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def workload(kind, name, replicas, **pod_spec):
    """A workload that wants so many pods at once. A DaemonSet has one on each node."""
    made = deployment(name, replicas, **pod_spec) | {"kind": kind}
    spec = made["spec"]
    if kind == "DaemonSet":
        del spec["replicas"]
    if kind == "StatefulSet":
        spec["podManagementPolicy"] = "Parallel"
    if kind == "Job":
        spec["template"]["spec"]["restartPolicy"] = "Never"
        made |= {"apiVersion": "batch/v1", "spec": {"parallelism": replicas, "template": spec["template"]}}
    return made


def cron_job(name, schedule):
    spec = {"schedule": schedule, "jobTemplate": {"spec": workload("Job", name, 1)["spec"]}}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec}


def definition(group, kind):
    plural = f"{kind.lower()}s"
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": group, "scope": "Cluster", "names": {"plural": plural, "kind": kind}, "versions": [version]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": spec,
    }


def reference_to(owner, **more):
    metadata = owner["metadata"]
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
        **more,
    }
