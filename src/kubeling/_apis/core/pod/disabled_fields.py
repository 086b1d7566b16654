"""Drops the fields of a pod spec whose feature gate is off (Kubernetes' dropDisabledFields)."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.objects import Obj, dig, edited, with_value
from kubeling._apis.core.pod.helpers import CONTAINER_LISTS, with_each
from kubeling._apis.feature_gates import is_enabled, without_disabled_fields
from kubeling._helpers.pods import is_sidecar


def without_gated_fields(obj: Obj, path: Sequence[str] = ("spec",)) -> Obj:
    """Drops the gated fields of the pod spec at `path`. Returns `obj` itself if it has none."""
    if (spec := dig(obj, *path)) is None:
        return obj
    spec = without_disabled_fields("PodSpec", spec)
    if not is_enabled("ImageVolume"):
        spec = _without_image_volumes(spec)
    for key in CONTAINER_LISTS:
        if key in spec:
            spec = with_each(spec, key, _init_container if key == "initContainers" else _container)
    return with_value(obj, path, spec)


def _init_container(container: Obj) -> Obj:
    """A sidecar keeps its `restartPolicy: Always`, which is not gated."""
    return edited(_container(container), restartPolicy="Always") if is_sidecar(container) else _container(container)


def _container(container: Obj) -> Obj:
    kept = without_disabled_fields("Container", container)
    # A lifecycle that held only a gated field is dropped with it.
    return edited(kept, lifecycle=None) if container.get("lifecycle") and not kept["lifecycle"] else kept


def _without_image_volumes(spec: Obj) -> Obj:
    """Drops every image volume and its mounts."""
    if not (dropped := {volume["name"] for volume in spec.get("volumes", ()) if "image" in volume}):
        return spec

    def unmounted(container: Obj) -> Obj:
        kept = [mount for mount in container.get("volumeMounts", ()) if mount["name"] not in dropped]
        return edited(container, volumeMounts=kept or None)

    for key in CONTAINER_LISTS:
        spec = with_each(spec, key, unmounted)
    return edited(spec, volumes=[volume for volume in spec["volumes"] if "image" not in volume] or None)
