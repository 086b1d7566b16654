"""The least that makes a workload of each kind. Its pods have the label `app`, with its name."""

from tests.support.objects import deployment


def template(name, **pod_spec):
    return deployment(name, 0, **pod_spec)["spec"]["template"]


def _object(api_version, kind, name, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def workload(kind, name, pod_spec=(), **spec):
    """A Deployment, a ReplicaSet, a ReplicationController, a StatefulSet or a DaemonSet."""
    is_old, labels = kind == "ReplicationController", {"app": name}
    spec = {
        "selector": labels if is_old else {"matchLabels": labels},
        "template": template(name, **dict(pod_spec)),
        **spec,
    }
    return _object("v1" if is_old else "apps/v1", kind, name, **spec)


def job(name, pod_spec=(), **spec):
    return _object("batch/v1", "Job", name, template=template(name, restartPolicy="Never", **dict(pod_spec)), **spec)


def cron_job(name, schedule, pod_spec=(), **spec):
    return _object(
        "batch/v1", "CronJob", name, schedule=schedule, jobTemplate={"spec": job(name, pod_spec)["spec"]}, **spec
    )


def pod(name, **spec):
    return {
        **_object("v1", "Pod", name, **template(name, **spec)["spec"]),
        "metadata": {"name": name, "labels": {"app": name}},
    }


def service(name, app=None, **spec):
    return _object("v1", "Service", name, selector={"app": app or name}, ports=[{"port": 80}], **spec)


def budget(name, **spec):
    return _object("policy/v1", "PodDisruptionBudget", name, selector={"matchLabels": {"app": name}}, **spec)


def claim(name, size="1Gi", **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, **spec}
    return _object("v1", "PersistentVolumeClaim", name, **spec)


def with_image(image):
    """A strategic merge patch for a workload."""
    return {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": image}]}}}}
