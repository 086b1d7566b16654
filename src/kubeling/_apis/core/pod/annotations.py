"""The pod annotations that Kubernetes interprets, with their errors and warnings. Fields have replaced most of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping

from kubeling._apimachinery.field_errors import ROOT, FieldError, Forbidden, Invalid, Path
from kubeling._apimachinery.objects import Obj, annotations_of, dig, with_value
from kubeling._apimachinery.text import quote
from kubeling._apis.core.pod.helpers import CONTAINER_LISTS, every_container, with_each
from kubeling._apis.core.pod.scheduling import tolerations
from kubeling._apis.validation.formats import descending_path
from kubeling._apis.validation.metadata import METADATA, list_in_annotation

MIRROR = "kubernetes.io/config.mirror"
_POD_SECCOMP = "seccomp.security.alpha.kubernetes.io/pod"
_CONTAINER_SECCOMP = "container.seccomp.security.alpha.kubernetes.io/"
_APP_ARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"
_APP_ARMOR_ADVICE = 'deprecated since v1.30; use the "appArmorProfile" field instead'
_TOLERATIONS = "scheduler.alpha.kubernetes.io/tolerations"
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_DEPRECATED_ANNOTATIONS = {
    "scheduler.alpha.kubernetes.io/critical-pod": 'non-functional in v1.16+; use the "priorityClassName" field instead',
    "security.alpha.kubernetes.io/sysctls": 'non-functional in v1.11+; use the "sysctls" field instead',
    "security.alpha.kubernetes.io/unsafe-sysctls": 'non-functional in v1.11+; use the "sysctls" field instead',
}
_SECCOMP_ANNOTATED = 'non-functional in v1.27+; use the "seccompProfile" field instead'

_annotated_tolerations = list_in_annotation(_TOLERATIONS, "PodSpec", "tolerations", tolerations)


def _annotated_profile(annotation: str) -> Obj | None:
    """A seccomp or AppArmor profile in the spelling of the field that replaced its annotation."""
    if annotation.startswith("localhost/"):
        return {"type": "Localhost", "localhostProfile": annotation.removeprefix("localhost/")}
    type_ = {"unconfined": "Unconfined", "runtime/default": "RuntimeDefault"}.get(annotation)
    return {"type": type_} if type_ else None


def _seccomp_profile(annotation: str) -> Obj | None:
    return _annotated_profile("runtime/default" if annotation == "docker/default" else annotation)


def pod_annotations(pod: Obj, at: Path) -> Iterator[FieldError]:
    """Validates the annotations of a pod or a template. `at` is their path."""
    spec = pod["spec"]
    for key, value in annotations_of(pod).items():
        if key == MIRROR and "nodeName" not in spec:
            yield Invalid(at.key(key), value, "must set spec.nodeName if mirror pod annotation is set")
        elif key == _TOLERATIONS:
            yield from _annotated_tolerations(annotations_of(pod), at)
        elif key == _DELETION_COST:
            if not re.fullmatch(r"0|[1-9][0-9]{0,9}|-0*[0-9]{1,10}", value) or not -(2**31) <= int(value[:99]) < 2**31:
                yield Invalid(at.key(key), value, "must be a 32bit integer")
        elif key == _POD_SECCOMP or key.startswith(_CONTAINER_SECCOMP):
            if profile := _seccomp_profile(value):
                yield from descending_path(profile.get("localhostProfile", ""), at / key)
            else:
                yield Invalid(at / key, value, "must be a valid seccomp profile")
        elif key.startswith(_APP_ARMOR_ANNOTATION):
            name = key.removeprefix(_APP_ARMOR_ANNOTATION)
            if all(container["name"] != name for container, _ in every_container(spec, at)):
                yield Invalid(at.key(key), name, "container not found")
            if value and not _annotated_profile(value):
                yield Invalid(at.key(key), value, f"invalid AppArmor profile name: {quote(value)}")


def _mismatch(annotated: Obj | None, profile: Obj, at: Path, noun: str) -> Iterator[FieldError]:
    if profile["type"] not in ("Localhost", "RuntimeDefault", "Unconfined"):
        return
    if not annotated or annotated["type"] != profile["type"]:
        yield Forbidden(at / "type", f"{noun} type in annotation and field must match")
    elif profile["type"] == "Localhost" and annotated != profile:
        yield Forbidden(at / "localhostProfile", f"{noun} profile in annotation and field must match")


def profiles_agree(pod: Obj, at: Path) -> Iterator[FieldError]:
    """Validates that a pod's or a template's seccomp and AppArmor annotations match its fields."""
    if not (annotations := annotations_of(pod)):
        return
    spec, at = pod["spec"], at / "spec"
    for holder, here in ((spec, at), *every_container(spec, at)):
        key = _POD_SECCOMP if holder is spec else _CONTAINER_SECCOMP + holder["name"]
        if key in annotations and (profile := dig(holder, "securityContext", "seccompProfile")):
            annotated = _seccomp_profile(annotations[key])
            yield from _mismatch(annotated, profile, here / "securityContext.seccompProfile", "seccomp")
    if dig(spec, "os", "name") == "windows":
        return
    path = ("securityContext", "appArmorProfile")
    for container, here in every_container(spec, at):
        key = _APP_ARMOR_ANNOTATION + container["name"]
        if key in annotations and (profile := dig(container, *path) or dig(spec, *path)):
            yield from _mismatch(_annotated_profile(annotations[key]), profile, here / ".".join(path), "apparmor")


def annotation_changes(new: Obj, old: Obj) -> Iterator[FieldError]:
    now, before, at = annotations_of(new), annotations_of(old), METADATA / "annotations"
    if now is before:
        return
    for key in (*before, *(key for key in now if key not in before)):
        if (key == MIRROR or key.startswith(_APP_ARMOR_ANNOTATION)) and now.get(key) != before.get(key):
            verb = "remove or update" if key in before else "add"
            noun = "mirror pod annotation" if key == MIRROR else "AppArmor annotations"
            yield Forbidden(at.key(key), f"may not {verb} {noun}")
    yield from pod_annotations(new, at)


def with_annotated_profiles(spec: Obj, annotations: Mapping[str, str], warn: Callable[[str], None]) -> Obj:
    path = ("securityContext", "appArmorProfile")

    def with_profile(container: Obj) -> Obj:
        if (key := _APP_ARMOR_ANNOTATION + container["name"]) not in annotations or dig(container, *path):
            return container
        if (profile := _annotated_profile(annotations[key])) and profile == dig(spec, *path):
            return container
        warn(f"metadata.annotations[{key}]: {_APP_ARMOR_ADVICE}")
        if not profile:
            return container
        name = profile.get("localhostProfile")
        is_valid = name is None or (0 < len(name) < 4096 and name == name.strip())
        return with_value(container, path, profile) if is_valid else container

    if any(key.startswith(_APP_ARMOR_ANNOTATION) for key in annotations) and dig(spec, "os", "name") != "windows":
        for key in CONTAINER_LISTS:
            spec = with_each(spec, key, with_profile)
    return spec


def annotation_warnings(annotations: Mapping[str, str], spec: Obj, at: Path) -> Iterator[str]:
    here, is_template = at / "metadata" / "annotations", at != ROOT
    yield from (f"{here.key(key)}: {advice}" for key, advice in _DEPRECATED_ANNOTATIONS.items() if key in annotations)
    if _POD_SECCOMP in annotations and "seccompProfile" not in spec["securityContext"]:
        yield f"{here.key(_POD_SECCOMP)}: {_SECCOMP_ANNOTATED}"
    for container, _ in every_container(spec, at):
        context = container.get("securityContext", {})
        if (key := _CONTAINER_SECCOMP + container["name"]) in annotations and "seccompProfile" not in context:
            yield f"{here.key(key)}: {_SECCOMP_ANNOTATED}"
        # A pod gets this warning when the annotation is copied to the field, so only a template gets it here.
        if is_template and (key := _APP_ARMOR_ANNOTATION + container["name"]) in annotations:
            inherited = spec["securityContext"].get("appArmorProfile", {})
            if "appArmorProfile" not in context and _annotated_profile(annotations[key]) != inherited:
                yield f"{here.key(key)}: {_APP_ARMOR_ADVICE}"
