"""Nodes."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import filterfalse
from typing import TypedDict

import msgspec

from kubeling._apimachinery import names
from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.field_errors import Duplicate, FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, dig, edited, labels_of
from kubeling._apimachinery.resources import NODES
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.core.pod.resources import resource_amount
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation import formats, ip_formats
from kubeling._apis.validation.fields import FieldValidator, all_of, distinct, each, on_update, required
from kubeling._apis.validation.metadata import list_in_annotation

_ROLE_PREFIX = "node-role.kubernetes.io/"
_TAINTS_ANNOTATION = "scheduler.alpha.kubernetes.io/taints"
_AVOID_ANNOTATION = "scheduler.alpha.kubernetes.io/preferAvoidPods"
_round_amounts = formats.rounded_resources("capacity", "allocatable")


class _AvoidedPods(TypedDict, total=False):
    """The JSON in the preferAvoidPods annotation (`v1.AvoidPods`)."""

    preferAvoidPods: list[Obj | None] | None


def _default_spec(spec: Obj) -> None:
    """`podCIDR` is the first of `podCIDRs`, and wins where they disagree."""
    if "podCIDR" in spec and spec.get("podCIDRs", [None])[0] != spec["podCIDR"]:
        spec["podCIDRs"] = [spec["podCIDR"]]
    elif "podCIDRs" in spec:
        spec["podCIDR"] = spec["podCIDRs"][0]


def _default_status(status: Obj) -> None:
    _round_amounts(status)
    if "capacity" in status:
        status.setdefault("allocatable", status["capacity"])


def _without_dynamic_config(new: Obj, _old: Obj | None, _ctx: WriteContext) -> Obj:
    return {**new, "spec": edited(new["spec"], configSource=None), "status": edited(new["status"], config=None)}


_taint = all_of(
    FieldValidator("key", formats.qualified_name),
    FieldValidator("value", formats.in_one_error(names.label_value, ";")),
    FieldValidator("effect", required, formats.taint_effect),
)


def _taints(taints: list[Obj], at: Path) -> Iterator[FieldError]:
    seen = set()
    for index, taint in enumerate(taints):
        yield from _taint(taint, at / index)
        if (taint["key"], taint["effect"]) in seen:
            shown = {"Key": taint["key"], "Value": taint.get("value", ""), "Effect": taint["effect"]}
            shown["TimeAdded"] = taint.get("timeAdded")
            yield Duplicate(at / index, shown, "taints must be unique by key and effect pair")
        seen.add((taint["key"], taint["effect"]))


def _avoided_pods(annotations: Obj, at: Path) -> Iterator[FieldError]:
    try:
        avoided = msgspec.json.decode(annotations.get(_AVOID_ANNOTATION) or "{}", type=_AvoidedPods | None)
    except (msgspec.DecodeError, RecursionError) as error:
        yield Invalid(at / "AvoidPods", _AVOID_ANNOTATION, str(error))
        return
    for index, entry in enumerate((avoided or {}).get("preferAvoidPods") or ()):
        owner, signature = dig(entry, "podSignature", "podController"), at / _AVOID_ANNOTATION / index / "PodSignature"
        if owner is None:
            yield Required(signature)
        elif dig(owner, "controller") is not True:
            yield Invalid(signature / "PodController" / "Controller", False, "must point to a controller")


def _amounts(amounts: Obj, at: Path) -> Iterator[FieldError]:
    for name, amount in amounts.items():
        yield from resource_amount(name, amount, at / name)


def _one_range_per_family(cidrs: list[str], at: Path) -> Iterator[FieldError]:
    if len(cidrs) < 2:
        return
    if (malformed := next(filterfalse(ip_formats.parse_cidr, cidrs), None)) is not None:
        cause = f"invalid CIDR[{cidrs.index(malformed)}]: <nil> (invalid CIDR address: {malformed})"
        detail = f"invalid PodCIDRs. failed to check with dual stack with error:{cause}"
        yield FieldError(at, "InternalError", f"Internal error: {detail}")
    if not ip_formats.is_dual_stack(cidrs):
        yield Invalid(at, cidrs, "may specify no more than one CIDR for each IP family")


# Kubernetes reports errors in taints under `metadata`.
_taint_list = FieldValidator("spec.taints", lambda taints, _at: _taints(taints, Path("metadata.taints")))
_RESOURCES = (FieldValidator("status.capacity", _amounts), FieldValidator("status.allocatable", _amounts))
# Kubernetes no longer reads these annotations, but still validates them.
_ANNOTATIONS = FieldValidator(
    "metadata.annotations", list_in_annotation(_TAINTS_ANNOTATION, "NodeSpec", "taints", _taints), _avoided_pods
)
_VALIDATORS = (
    _taint_list,
    _ANNOTATIONS,
    *_RESOURCES,
    FieldValidator("status.nodeInfo.swap.capacity", formats.above_zero),
    FieldValidator("spec.podCIDRs", each(ip_formats.cidr), _one_range_per_family),
)


_distinct_addresses = distinct(identity=lambda address: {"Type": address["type"], "Address": address["address"]})


def _identity_is_kept(new: Obj, old: Obj) -> Iterator[FieldError]:
    spec, before = new["spec"], old["spec"]
    for field, label in (("podCIDRs", "podCIDR"), ("providerID", "providerID")):
        if field in before and spec.get(field) != before[field]:
            yield Forbidden(f"spec.{field}", f'node updates may not change {label} except from "" to valid')
    if spec.get("externalID") != before.get("externalID"):
        yield Forbidden("spec.externalID", "may not be updated")


_unique_addresses = on_update(FieldValidator("status.addresses", _distinct_addresses))


def _warnings(node: Obj, _old: Obj | None) -> Iterator[str]:
    if "externalID" in node["spec"]:
        yield "spec.externalID: this field is deprecated, and is unused by Kubernetes"
    yield from ip_formats.cidr_warnings(node, "spec.podCIDRs")


def _readiness(node: Obj) -> str:
    ready = find_condition(conditions_of(node)[::-1], "Ready")
    text = "Unknown" if ready is None else "Ready" if ready["status"] == "True" else "NotReady"
    return f"{text},SchedulingDisabled" if node["spec"].get("unschedulable") else text


def _roles(node: Obj) -> str:
    labels = labels_of(node)
    roles = {key.removeprefix(_ROLE_PREFIX) for key in labels if key.startswith(_ROLE_PREFIX)}
    return ",".join(sorted({*roles, labels.get("kubernetes.io/role", "")} - {""})) or "<none>"


def _address_column(title: str, type_: str) -> Column:
    def first(node: Obj) -> str:
        addresses = dig(node, "status", "addresses", default=())
        return next((address["address"] for address in addresses if address["type"] == type_), "<none>")

    return Column(title, derived(first), priority=1)


NODE = Strategy(
    resource=NODES,
    defaults={"NodeSpec": _default_spec, "NodeStatus": _default_status},
    prepare_for_write=_without_dynamic_config,
    validate=_VALIDATORS,
    validate_update=(_unique_addresses, _identity_is_kept, on_update(_taint_list)),
    warnings=_warnings,
    subresources=(
        StatusSubresource(
            settable_on_create=True,
            prepare_for_write=_without_dynamic_config,
            validate=(_ANNOTATIONS, *_RESOURCES),
            validate_update=(_unique_addresses,),
        ),
    ),
    columns=(
        NAME,
        Column("Status", derived(_readiness)),
        Column("Roles", derived(_roles)),
        AGE,
        Column("Version", value_at("status.nodeInfo.kubeletVersion")),
        _address_column("Internal-IP", "InternalIP"),
        _address_column("External-IP", "ExternalIP"),
        Column("OS-Image", value_at("status.nodeInfo.osImage", "<unknown>"), priority=1),
        Column("Kernel-Version", value_at("status.nodeInfo.kernelVersion", "<unknown>"), priority=1),
        Column("Container-Runtime", value_at("status.nodeInfo.containerRuntimeVersion", "<unknown>"), priority=1),
    ),
    selectable_fields={"spec.unschedulable": lambda node: node["spec"].get("unschedulable", False)},
)
