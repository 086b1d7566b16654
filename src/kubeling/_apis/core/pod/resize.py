"""The `resize` subresource, through which a running pod's CPU and memory change."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import ROOT, FieldError, Forbidden, Invalid
from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited
from kubeling._apis.core.pod.annotations import MIRROR
from kubeling._apis.core.pod.disabled_fields import without_gated_fields
from kubeling._apis.core.pod.resources import qos_class
from kubeling._apis.core.pod.spec import whole_pod
from kubeling._apis.core.pod.updates import SPEC, same_amounts
from kubeling._apis.strategy import Subresource, WriteContext
from kubeling._helpers.pods import is_sidecar

_LISTS = ("containers", "initContainers")


def _names(pod: Obj, key: str) -> list[str]:
    return [container["name"] for container in pod["spec"].get(key) or ()]


def _only_resources(new: Obj, old: Obj, _ctx: WriteContext) -> Obj:
    """Keeps only the changes to resources. Added, removed or moved containers are kept for validation to refuse."""
    if any(len(_names(new, key)) != len(_names(old, key)) for key in _LISTS):
        return new
    spec = dict(old["spec"])
    for key in spec.keys() & _LISTS:
        spec[key] = new["spec"][key]
        if _names(new, key) == _names(old, key):
            spec[key] = [
                edited(was, resources=container["resources"], resizePolicy=container.get("resizePolicy"))
                for container, was in zip(spec[key], old["spec"][key], strict=True)
            ]
    return without_gated_fields({**new, "spec": spec})


def _unresizable(new: Obj, old: Obj) -> str:
    if any(dig(pod, "spec", "resources", bound) for pod in (new, old) for bound in ("limits", "requests")):
        return "pods with pod-level resources"
    if MIRROR in annotations_of(old):
        return "static pods"
    return "windows pods" if dig(old, "spec", "os", "name") == "windows" else ""


def _rearrangements(new: Obj, old: Obj) -> Iterator[FieldError]:
    for key in _LISTS:
        names, before = _names(new, key), _names(old, key)
        if len(names) != len(before):
            yield Forbidden(SPEC / key, f"{key} may not be added or removed on resize")
            continue
        for index in (index for index, name in enumerate(names) if name != before[index]):
            yield Forbidden(SPEC / key / index / "name", f"{key} may not be renamed or reordered on resize")


def _other_resources(container: Obj) -> Obj:
    resources = container["resources"]
    return {bound: edited(resources.get(bound, {}), cpu=None, memory=None) for bound in ("limits", "requests")}


def _container_changes(new: Obj, old: Obj) -> Iterator[FieldError]:
    for key in _LISTS:
        for index, (container, was) in enumerate(zip(new.get(key, ()), old.get(key, ()), strict=True)):
            resources, before = container["resources"], was["resources"]
            has_new_policy = container.get("resizePolicy") != was.get("resizePolicy")
            if key == "initContainers" and not is_sidecar(was):
                if has_new_policy or not same_amounts(resources, before):
                    yield Forbidden(SPEC, "resources for non-sidecar init containers are immutable")
                continue
            for bound in ("requests", "limits"):
                if before.get(bound, {}).keys() - resources.get(bound, ()):
                    yield Forbidden(SPEC / key / index / "resources" / bound, f"resource {bound} cannot be removed")
            # Kubernetes drops the claims before this comparison, so a container that has any is always refused.
            if has_new_policy or "claims" in before or not same_amounts(*map(_other_resources, (container, was))):
                whose = " for sidecar containers" if key == "initContainers" else ""
                yield Forbidden(SPEC, f"only cpu and memory resources{whose} are mutable")


def _resize(new: Obj, old: Obj) -> Iterator[FieldError]:
    if which := _unresizable(new, old):
        yield Forbidden("[]", f"{which} cannot be resized")
        return
    yield from whole_pod(new, ROOT)
    if qos_class(new["spec"]) != old["status"]["qosClass"]:
        yield Invalid(SPEC, old["status"]["qosClass"], "Pod QOS Class may not change as a result of resizing")
    running = [status for status in old["status"].get("containerStatuses", ()) if "running" in status["state"]]
    if running and "resources" not in running[0]:
        yield Forbidden(SPEC, "Pod running on node without support for resize")
    yield from list(_rearrangements(new, old)) or _container_changes(new["spec"], old["spec"])


RESIZE = Subresource(
    name="resize",
    fixed=("metadata", "status"),
    unowned=("status",),
    prepare_for_write=_only_resources,
    validate_update=(_resize,),
)
