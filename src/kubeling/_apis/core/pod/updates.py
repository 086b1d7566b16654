"""The changes that a pod's spec allows: in an update, to its ephemeral containers, and through `resize`."""

from __future__ import annotations

import json
from collections.abc import Iterator

from kubeling._apimachinery.field_errors import ROOT, FieldError, Forbidden, Invalid, Path
from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited, same, with_value
from kubeling._apis.core.pod.annotations import MIRROR
from kubeling._apis.core.pod.containers import trimmed_image
from kubeling._apis.core.pod.disabled_fields import without_gated_fields
from kubeling._apis.core.pod.resources import qos_class
from kubeling._apis.core.pod.scheduling import tolerations
from kubeling._apis.core.pod.spec import whole_pod
from kubeling._apis.strategy import Subresource, WriteContext
from kubeling._apis.validation.fields import FieldValidator, between, each, required
from kubeling._apis.validation.go_format import printed
from kubeling._helpers.node_affinity import REQUIRED
from kubeling._helpers.pod_resources import parse_resource_list
from kubeling._helpers.pods import is_sidecar

_SPEC = Path("spec")
_UPDATABLE = (
    "`spec.containers[*].image`,`spec.initContainers[*].image`,`spec.activeDeadlineSeconds`,"
    "`spec.tolerations` (only additions to existing tolerations),"
    "`spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was previously negative)"
)
_TERMS = ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")
_TERM = {key: {"Key": "", "Operator": "", "Values": None} for key in ("MatchExpressions", "MatchFields")}
_images = each(FieldValidator("image", required), trimmed_image)


def _difference(old: Obj, new: Obj) -> str:
    import difflib

    before, after = (json.dumps(obj, indent=1, sort_keys=True).splitlines(keepends=True) for obj in (old, new))
    return "".join(list(difflib.unified_diff(before, after))[2:])


def spec_changes(new_pod: Obj, old_pod: Obj) -> Iterator[FieldError]:
    new, old = new_pod["spec"], old_pod["spec"]
    if new is old:
        return
    for key in ("containers", "initContainers"):
        if len(new.get(key) or ()) != len(old.get(key, ())):
            yield Forbidden(_SPEC / key, "pod updates may not add or remove containers")
            return
        yield from _images(new.get(key, ()), _SPEC / key)
    if errors := _deadline_errors(new.get("activeDeadlineSeconds"), old.get("activeDeadlineSeconds")):
        yield from errors
        if "activeDeadlineSeconds" in new:
            return
    yield from _only_added_tolerations(new.get("tolerations", []), old.get("tolerations", []))
    yield from _only_removed_gates(new.get("schedulingGates", []), old.get("schedulingGates", []))
    rest = _without_allowed_changes(new, old)
    if "schedulingGates" in old:
        yield from _only_narrowed_placement(new, old)
        rest = edited(rest, nodeSelector=old.get("nodeSelector"))
        rest = with_value(rest, _TERMS[:2], dig(old, *_TERMS[:2]))
        if not rest.get("affinity") and "affinity" not in old:
            rest = edited(rest, affinity=None)
    if not same(rest, old):
        yield Forbidden(_SPEC, f"pod updates may not change fields other than {_UPDATABLE}\n{_difference(old, rest)}")


def _deadline_errors(seconds: int | None, before: int | None) -> list[FieldError]:
    at = _SPEC / "activeDeadlineSeconds"
    if seconds is None:
        return [] if before is None else [Invalid(at, None, "must not update from a positive integer to nil value")]
    if errors := list(between(0, 2**31 - 1)(seconds, at)):
        return errors
    return [Invalid(at, seconds, "must be less than or equal to previous value")] if before and seconds > before else []


def _only_added_tolerations(new: list[Obj], old: list[Obj]) -> Iterator[FieldError]:
    kept = [edited(toleration, tolerationSeconds=None) for toleration in new]
    if all(edited(toleration, tolerationSeconds=None) in kept for toleration in old):
        yield from tolerations(new, _SPEC / "tolerations")
    else:
        yield Forbidden(_SPEC / "tolerations", "existing toleration can not be modified except its tolerationSeconds")


def _only_removed_gates(new: list[Obj], old: list[Obj]) -> Iterator[FieldError]:
    for name, index in {gate["name"]: index for index, gate in enumerate(new) if gate not in old}.items():
        detail = f"only deletion is allowed, but found new scheduling gate '{name}'"
        yield Forbidden(_SPEC / "schedulingGates" / index / "name", detail)


def _only_narrowed_placement(new: Obj, old: Obj) -> Iterator[FieldError]:
    if not old.get("nodeSelector", {}).items() <= new.get("nodeSelector", {}).items():
        detail = "only additions to spec.nodeSelector are allowed (no mutations or deletions)"
        yield Invalid(_SPEC / "nodeSelector", new.get("nodeSelector"), detail)
    terms, before, at = dig(new, *_TERMS, default=[]), dig(old, *_TERMS, default=[]), _SPEC / ".".join(_TERMS)
    if before and len(terms) != len(before):
        detail = "no additions/deletions to non-empty NodeSelectorTerms list are allowed"
        yield Invalid(at, printed(terms or None, _TERM), detail)
        return
    for index, (term, was) in enumerate(zip(terms, before, strict=False)):
        if any(term.get(key, [])[: len(requirements)] != requirements for key, requirements in was.items()):
            yield Invalid(at / index, printed(term, _TERM), "only additions are allowed (no mutations or deletions)")


def _same_amounts(resources: Obj, others: Obj) -> bool:
    """Compares requests and limits by value, so that `1Gi` equals `1073741824`."""
    return resources.get("claims") == others.get("claims") and all(
        parse_resource_list(resources.get(bound)) == parse_resource_list(others.get(bound))
        for bound in ("limits", "requests")
    )


def _without_allowed_changes(new: Obj, old: Obj) -> Obj:
    restored = {key: old.get(key) for key in ("activeDeadlineSeconds", "tolerations", "schedulingGates")}
    for key in old.keys() & {"containers", "initContainers"}:
        restored[key] = [
            edited(
                container,
                image=was["image"],
                resources=(was if _same_amounts(container["resources"], was["resources"]) else container)["resources"],
            )
            for container, was in zip(new[key], old[key], strict=True)
        ]
    return edited(new, **restored)


def ephemeral_changes(new: Obj, old: Obj) -> Iterator[FieldError]:
    at = _SPEC / "ephemeralContainers"
    wanted = {container["name"]: container for container in new["spec"].get("ephemeralContainers", ())}
    for was in old["spec"].get("ephemeralContainers", ()):
        subject = f'existing ephemeral containers "{was["name"]}"'
        if (container := wanted.get(was["name"])) is None:
            yield Forbidden(at, f"{subject} may not be removed\n")
        elif not same(container, was):
            yield Forbidden(at, f"{subject} may not be changed\n{_difference(was, container)}")


_RESIZABLE_LISTS = ("containers", "initContainers")


def _names(pod: Obj, key: str) -> list[str]:
    return [container["name"] for container in pod["spec"].get(key) or ()]


def _only_resources(new: Obj, old: Obj, _ctx: WriteContext) -> Obj:
    """Keeps only the changes to resources. Added, removed or moved containers are kept for validation to refuse."""
    if any(len(_names(new, key)) != len(_names(old, key)) for key in _RESIZABLE_LISTS):
        return new
    spec = dict(old["spec"])
    for key in spec.keys() & _RESIZABLE_LISTS:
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
    for key in _RESIZABLE_LISTS:
        names, before = _names(new, key), _names(old, key)
        if len(names) != len(before):
            yield Forbidden(_SPEC / key, f"{key} may not be added or removed on resize")
            continue
        for index in (index for index, name in enumerate(names) if name != before[index]):
            yield Forbidden(_SPEC / key / index / "name", f"{key} may not be renamed or reordered on resize")


def _other_resources(container: Obj) -> Obj:
    resources = container["resources"]
    return {bound: edited(resources.get(bound, {}), cpu=None, memory=None) for bound in ("limits", "requests")}


def _resource_changes(new: Obj, old: Obj) -> Iterator[FieldError]:
    for key in _RESIZABLE_LISTS:
        for index, (container, was) in enumerate(zip(new.get(key, ()), old.get(key, ()), strict=True)):
            resources, before = container["resources"], was["resources"]
            has_new_policy = container.get("resizePolicy") != was.get("resizePolicy")
            if key == "initContainers" and not is_sidecar(was):
                if has_new_policy or not _same_amounts(resources, before):
                    yield Forbidden(_SPEC, "resources for non-sidecar init containers are immutable")
                continue
            for bound in ("requests", "limits"):
                if before.get(bound, {}).keys() - resources.get(bound, ()):
                    yield Forbidden(_SPEC / key / index / "resources" / bound, f"resource {bound} cannot be removed")
            # Kubernetes drops the claims before this comparison, so a container that has any is always refused.
            if has_new_policy or "claims" in before or not _same_amounts(*map(_other_resources, (container, was))):
                whose = " for sidecar containers" if key == "initContainers" else ""
                yield Forbidden(_SPEC, f"only cpu and memory resources{whose} are mutable")


def _resize(new: Obj, old: Obj) -> Iterator[FieldError]:
    if which := _unresizable(new, old):
        yield Forbidden("[]", f"{which} cannot be resized")
        return
    yield from whole_pod(new, ROOT)
    if qos_class(new["spec"]) != old["status"]["qosClass"]:
        yield Invalid(_SPEC, old["status"]["qosClass"], "Pod QOS Class may not change as a result of resizing")
    running = [status for status in old["status"].get("containerStatuses", ()) if "running" in status["state"]]
    if running and "resources" not in running[0]:
        yield Forbidden(_SPEC, "Pod running on node without support for resize")
    yield from list(_rearrangements(new, old)) or _resource_changes(new["spec"], old["spec"])


RESIZE = Subresource(
    name="resize",
    fixed=("metadata", "status"),
    unowned=(),
    prepare_for_write=_only_resources,
    validate_update=(_resize,),
)
