"""Validates the pod annotations that Kubernetes interprets. Fields have replaced most of them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path
from kubeling._apimachinery.objects import Obj, annotations_of, dig
from kubeling._apimachinery.text import quote
from kubeling._apis.core.pod.helpers import every_container
from kubeling._apis.core.pod.scheduling import tolerations
from kubeling._apis.validation.formats import descending_path
from kubeling._apis.validation.metadata import METADATA, list_in_annotation

MIRROR = "kubernetes.io/config.mirror"
POD_SECCOMP = "seccomp.security.alpha.kubernetes.io/pod"
CONTAINER_SECCOMP = "container.seccomp.security.alpha.kubernetes.io/"
APP_ARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"
APP_ARMOR_ADVICE = 'deprecated since v1.30; use the "appArmorProfile" field instead'
_TOLERATIONS = "scheduler.alpha.kubernetes.io/tolerations"
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


_annotated_tolerations = list_in_annotation(_TOLERATIONS, "PodSpec", "tolerations", tolerations)


def annotated_profile(annotation: str) -> Obj | None:
    """A seccomp or AppArmor profile in the spelling of the field that replaced its annotation."""
    if annotation.startswith("localhost/"):
        return {"type": "Localhost", "localhostProfile": annotation.removeprefix("localhost/")}
    type_ = {"unconfined": "Unconfined", "runtime/default": "RuntimeDefault"}.get(annotation)
    return {"type": type_} if type_ else None


def _seccomp_profile(annotation: str) -> Obj | None:
    return annotated_profile("runtime/default" if annotation == "docker/default" else annotation)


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
        elif key == POD_SECCOMP or key.startswith(CONTAINER_SECCOMP):
            if profile := _seccomp_profile(value):
                yield from descending_path(profile.get("localhostProfile", ""), at / key)
            else:
                yield Invalid(at / key, value, "must be a valid seccomp profile")
        elif key.startswith(APP_ARMOR_ANNOTATION):
            name = key.removeprefix(APP_ARMOR_ANNOTATION)
            if all(container["name"] != name for container, _ in every_container(spec, at)):
                yield Invalid(at.key(key), name, "container not found")
            if value and not annotated_profile(value):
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
        key = POD_SECCOMP if holder is spec else CONTAINER_SECCOMP + holder["name"]
        if key in annotations and (profile := dig(holder, "securityContext", "seccompProfile")):
            yield from _mismatch(
                _seccomp_profile(annotations[key]), profile, here / "securityContext.seccompProfile", "seccomp"
            )
    if dig(spec, "os", "name") == "windows":
        return
    path = ("securityContext", "appArmorProfile")
    for container, here in every_container(spec, at):
        key = APP_ARMOR_ANNOTATION + container["name"]
        if key in annotations and (profile := dig(container, *path) or dig(spec, *path)):
            yield from _mismatch(annotated_profile(annotations[key]), profile, here / ".".join(path), "apparmor")


def annotation_changes(new: Obj, old: Obj) -> Iterator[FieldError]:
    now, before, at = annotations_of(new), annotations_of(old), METADATA / "annotations"
    if now is before:
        return
    for key in (*before, *(key for key in now if key not in before)):
        if (key == MIRROR or key.startswith(APP_ARMOR_ANNOTATION)) and now.get(key) != before.get(key):
            verb = "remove or update" if key in before else "add"
            noun = "mirror pod annotation" if key == MIRROR else "AppArmor annotations"
            yield Forbidden(at.key(key), f"may not {verb} {noun}")
    yield from pod_annotations(new, at)
