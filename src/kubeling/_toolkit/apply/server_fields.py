"""Takes out of a manifest what is the server's to set, such as all that `kubectl get -o yaml` adds to one."""

from __future__ import annotations

import base64

from kubeling._apimachinery import resources
from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited, finalizers_of, with_metadata, with_value
from kubeling._apimachinery.resources import Resource
from kubeling._toolkit.apply.applyset import EPOCH, HOOKS, PART_OF
from kubeling._toolkit.changes import REVISION
from kubeling._toolkit.managed_fields import LAST_APPLIED

_METADATA = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds"),
)
_ANNOTATIONS = (
    LAST_APPLIED,
    EPOCH,
    HOOKS,
    REVISION,
    "deprecated.daemonset.template.generation",
    "kubernetes.io/service-account.uid",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
)
_FINALIZERS = ("foregroundDeletion", "orphan", "kubernetes.io/pvc-protection", "kubernetes.io/pv-protection")
_JOB_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


def is_export(manifest: Obj) -> bool:
    """Whether it was read from a cluster, and not written by hand."""
    return bool(manifest["metadata"].get("uid") or manifest["metadata"].get("creationTimestamp"))


def applicable(resource: Resource, manifest: Obj) -> Obj:
    """The manifest as it is sent to the server."""
    obj = with_metadata(manifest, managedFields=None)
    if is_export(obj):
        obj = _as_written(resource, obj)
    if resource == resources.SECRETS:
        return _encoded(obj)
    if resource == resources.CLUSTER_ROLES and obj.get("aggregationRule"):
        return edited(obj, rules=None)
    if resource in (resources.MUTATING_WEBHOOKS, resources.VALIDATING_WEBHOOKS) and type(obj.get("webhooks")) is list:
        return edited(obj, webhooks=[_without_empty_bundle(hook, "clientConfig") for hook in obj["webhooks"]])
    if resource == resources.CUSTOM_RESOURCE_DEFINITIONS:
        return _without_empty_bundle(obj, "spec", "conversion", "webhook", "clientConfig")
    return _without_empty_bundle(obj, "spec") if resource == resources.API_SERVICES else obj


def _as_written(resource: Resource, export: Obj) -> Obj:
    finalizers = [name for name in finalizers_of(export) if name not in _FINALIZERS]
    obj = with_metadata(edited(export, status=None), finalizers=finalizers or None, **dict.fromkeys(_METADATA))
    paths: list[tuple[str, ...]] = [("metadata", "annotations", key) for key in _ANNOTATIONS]
    paths.append(("metadata", "labels", PART_OF))
    if resource == resources.JOBS and not dig(obj, "spec", "manualSelector"):
        paths.append(("spec", "selector"))
        paths += [(*at, "metadata", "labels", key) for at in ((), ("spec", "template")) for key in _JOB_UID_LABELS]
    elif resource == resources.PERSISTENT_VOLUMES:
        paths += [("spec", "claimRef", "uid"), ("spec", "claimRef", "resourceVersion")]
    elif resource == resources.PERSISTENT_VOLUME_CLAIMS and "pv.kubernetes.io/bound-by-controller" in annotations_of(
        obj
    ):
        paths.append(("spec", "volumeName"))
    for path in paths:
        obj = with_value(obj, path, None)
    return obj


def _encoded(secret: Obj) -> Obj:
    """Owning a key of `stringData` is not owning the one of `data` that it becomes, which would never be dropped."""
    plain = secret.get("stringData") or {}
    encoded = {key: base64.b64encode((value or "").encode()).decode() for key, value in plain.items()}
    return edited(secret, stringData=None, data={**(secret.get("data") or {}), **encoded} or None)


def _without_empty_bundle(obj: Obj, *path: str) -> Obj:
    """An empty `caBundle`, or one of a single newline, holds the place of one that a controller injects."""
    return with_value(obj, (*path, "caBundle"), None) if dig(obj, *path, "caBundle") in ("", "Cg==") else obj
