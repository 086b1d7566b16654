"""Fields whose feature gate is off in Kubernetes 1.34. They pass decoding, and are then dropped without a word."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.objects import Obj, dig, edited, with_value
from kubeling._apis.core.pod.helpers import CONTAINER_LISTS, with_each
from kubeling._helpers.pods import STATUS_LISTS, is_sidecar


def without_gated_fields(obj: Obj, path: Sequence[str] = ("spec",)) -> Obj:
    """`path` leads to a pod spec."""
    if (spec := dig(obj, *path)) is None:
        return obj
    spec = _without(spec, "hostnameOverride")
    if "volumes" in spec:
        spec = with_each(_without_image_volumes(spec), "volumes", _volume)
    for key in CONTAINER_LISTS:
        spec = with_each(spec, key, _init_container if key == "initContainers" else _container)
    return with_value(obj, path, spec)


def without_gated_status(status: Obj) -> Obj:
    status = _without(status, "extendedResourceClaimStatus")
    for key in STATUS_LISTS.values():
        status = with_each(status, key, lambda each: _without(each, "allocatedResourcesStatus"))
    return status


def _without(obj: Obj, *keys: str) -> Obj:
    return obj if obj.keys().isdisjoint(keys) else edited(obj, **dict.fromkeys(keys))


def _init_container(container: Obj) -> Obj:
    """Of the restart policies that a container may name, only a sidecar's is not gated."""
    return edited(_container(container), restartPolicy="Always") if is_sidecar(container) else _container(container)


def _container(container: Obj) -> Obj:
    container = with_each(_without(container, "restartPolicy", "restartPolicyRules"), "env", _variable)
    if "stopSignal" in container.get("lifecycle", ()):
        return edited(container, lifecycle=_without(container["lifecycle"], "stopSignal") or None)
    return container


def _variable(variable: Obj) -> Obj:
    return with_value(variable, ("valueFrom", "fileKeyRef"), None) if "valueFrom" in variable else variable


def _volume(volume: Obj) -> Obj:
    if projected := volume.get("projected"):
        projected = with_each(projected, "sources", lambda each: _without(each, "clusterTrustBundle", "podCertificate"))
        return with_value(volume, ("projected",), projected)
    return volume


def _without_image_volumes(spec: Obj) -> Obj:
    """Such a volume goes whole, and its mounts with it."""
    if not (dropped := {each["name"] for each in spec["volumes"] if "image" in each}):
        return spec

    def unmounted(container: Obj) -> Obj:
        kept = [each for each in container.get("volumeMounts", ()) if each["name"] not in dropped]
        return edited(container, volumeMounts=kept or None)

    for key in CONTAINER_LISTS:
        spec = with_each(spec, key, unmounted)
    return edited(spec, volumes=[each for each in spec["volumes"] if "image" not in each] or None)
