"""Gives each Website a Deployment, and lists it in its namespace's directory for as long as it exists.

Run it with `kopf run --all-namespaces websites.py`.
"""

import kopf
from kubernetes import client


@kopf.on.create("example.com", "v1", "websites")
@kopf.on.update("example.com", "v1", "websites", field="spec")
def deploy(name, namespace, spec, **_):
    labels = {"website": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": spec["image"]}]}}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "spec": {"replicas": spec["replicas"], "selector": {"matchLabels": labels}, "template": template},
    }
    # An owned child goes with its owner, and needs no handler for that.
    kopf.adopt(deployment, strict=True)
    apply(client.AppsV1Api().patch_namespaced_deployment, name, namespace, deployment, manager=name)
    list_in_directory(name, namespace, {name: spec["image"]})


@kopf.on.delete("example.com", "v1", "websites", backoff=0.1)
def retire(name, namespace, **_):
    """Having this handler makes kopf put a finalizer on each Website."""
    list_in_directory(name, namespace, {})


def list_in_directory(name, namespace, entry):
    directory = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "directory"}, "data": entry}
    apply(client.CoreV1Api().patch_namespaced_config_map, "directory", namespace, directory, manager=name)


def apply(patch, name, namespace, body, manager):
    patch(name, namespace, body, field_manager=manager, force=True, _content_type="application/apply-patch+yaml")
