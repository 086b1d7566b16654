"""Dynamic resource allocation: DeviceClasses, ResourceClaims, their templates, and ResourceSlices."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from kubeling._apimachinery.errors import invalid
from kubeling._apimachinery.field_errors import Forbidden, Path
from kubeling._apimachinery.objects import (
    Obj,
    dig,
    generation_of,
    is_terminating,
    name_of,
    namespace_of,
    same,
    with_metadata,
    with_value,
)
from kubeling._apimachinery.resources import NAMESPACES, Ref, Resource
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.resource import resourceclaim
from kubeling._apis.resource.formats import OPAQUE, SELECTORS, at_most
from kubeling._apis.resource.resourceslice import SLICE_SPEC
from kubeling._apis.strategy import Prepare, StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation.field_validators import FieldValidator, immutable
from kubeling._apis.validation.metadata import template_metadata
from kubeling._schema.compiled import builtin_schema
from kubeling._schema.serializer.decoding import Decoder, Defaults

_DEVICE_CLASSES = Resource("resource.k8s.io", "v1", "deviceclasses", "DeviceClass", False)
_SLICES = Resource("resource.k8s.io", "v1", "resourceslices", "ResourceSlice", False)
_CLAIMS = Resource("resource.k8s.io", "v1", "resourceclaims", "ResourceClaim")
_CLAIM_TEMPLATES = Resource("resource.k8s.io", "v1", "resourceclaimtemplates", "ResourceClaimTemplate")

_ADMIN_LABEL = "resource.kubernetes.io/admin-access"
_HELD_METADATA = ("labels", "annotations", "finalizers", "ownerReferences", "deletionTimestamp")
# By type, the fields whose feature gates are off.
_GATED = {
    "AllocatedDeviceStatus": "shareID",
    "AllocationResult": "allocationTimestamp",
    "DeviceClassSpec": "extendedResourceName",
    "DeviceRequestAllocationResult": "bindingConditions bindingFailureConditions shareID consumedCapacity",
}
_GATED_IN_SLICES = {
    "Device": "consumesCounters nodeName nodeSelector allNodes taints bindsToNode bindingConditions "
    "bindingFailureConditions allowMultipleAllocations",
    "DeviceCapacity": "requestPolicy",
    "ResourceSliceSpec": "perDeviceNodeSelection sharedCounters",
}


def _dropping(fields: str) -> Callable[[Obj], None]:
    def drop(struct: Obj) -> None:
        for key in fields.split():
            struct.pop(key, None)

    return drop


def _default_request(request: Obj) -> None:
    # Its feature gate is off.
    request.pop("capacity", None)
    if request.setdefault("allocationMode", "ExactCount") == "ExactCount":
        request.setdefault("count", 1)


_DEFAULTS: Defaults = {
    **{type_: _dropping(fields) for type_, fields in _GATED.items()},
    **dict.fromkeys(("ExactDeviceRequest", "DeviceSubRequest"), _default_request),
    "DeviceToleration": {"operator": "Equal"},
}


@cache
def _slice_pruner() -> Decoder:
    dropped = {type_: _dropping(fields) for type_, fields in _GATED_IN_SLICES.items()}
    return Decoder(builtin_schema("io.k8s.api.resource.v1.ResourceSliceSpec"), dropped)


def _prepare_slice(new: Obj, old: Obj | None, _ctx: WriteContext) -> Obj:
    """A gated field is dropped, yet counts as a change."""
    if old and not same(new["spec"], old["spec"]):
        new = with_metadata(new, generation=generation_of(old) + 1)
    return {**new, "spec": _slice_pruner().decode(new["spec"]).object}


def _guard_admin_access(resource: Resource, obj: Obj, entries: list[Obj], at: str, ctx: WriteContext) -> None:
    """Only a namespace that is labelled for it may have devices that others are using."""
    index = next((index for index, entry in enumerate(entries) if entry.get("adminAccess")), None)
    namespace = ctx.lister.get(Ref(NAMESPACES, "", namespace_of(obj)))
    if index is not None and dig(namespace, "metadata", "labels", _ADMIN_LABEL) != "true":
        detail = f"admin access to devices requires the `{_ADMIN_LABEL}: true` label on the containing namespace"
        raise invalid(
            resource.group, resource.kind, name_of(obj), [Forbidden(Path(at) / index / "adminAccess", detail)]
        )


def _guarding_requests(resource: Resource, *path: str) -> Prepare:
    def prepare(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
        if not old:
            requests = [request.get("exactly", {}) for request in dig(new, *path, "devices", "requests", default=())]
            _guard_admin_access(resource, new, requests, "spec.devices.requests", ctx)
        return new

    return prepare


def _prepare_status(new: Obj, old: Obj, ctx: WriteContext) -> Obj:
    """What a driver reported of a device goes when the device is released."""
    if "allocation" not in old["status"]:
        results = dig(new, "status", "allocation", "devices", "results", default=[])
        _guard_admin_access(_CLAIMS, new, results, "status.allocation.devices.results", ctx)
    released = resourceclaim.allocated_devices(old) - resourceclaim.allocated_devices(new)
    kept = [device for device in new["status"].get("devices", ()) if resourceclaim.device_id(device) not in released]
    held = {key: old["metadata"].get(key) for key in _HELD_METADATA}
    return with_value(with_metadata(new, **held), ("status", "devices"), kept or None)


def _state(claim: Obj) -> str:
    status = claim["status"]
    states = ["deleted"] * is_terminating(claim) + ["allocated"] * ("allocation" in status)
    return ",".join(states + ["reserved"] * ("reservedFor" in status)) or "pending"


STRATEGIES = (
    Strategy(
        resource=_DEVICE_CLASSES,
        defaults=_DEFAULTS,
        generation_follows=("spec",),
        validate=(FieldValidator("spec", SELECTORS), FieldValidator("spec.config", at_most(32, OPAQUE))),
        columns=(NAME, AGE),
        delete_returns_object=True,
    ),
    Strategy(
        resource=_CLAIMS,
        defaults=_DEFAULTS,
        prepare_for_write=_guarding_requests(_CLAIMS, "spec"),
        validate=(FieldValidator("spec", resourceclaim.claim_spec),),
        validate_update=(immutable("spec"),),
        subresources=(
            StatusSubresource(
                prepare_for_write=_prepare_status,
                validate=(resourceclaim.RESERVATIONS, resourceclaim.reported_devices),
                validate_update=(resourceclaim.reservations_fit, resourceclaim.allocated_once),
            ),
        ),
        columns=(NAME, Column("State", derived(_state)), AGE),
        delete_returns_object=True,
    ),
    Strategy(
        resource=_CLAIM_TEMPLATES,
        defaults=_DEFAULTS,
        prepare_for_write=_guarding_requests(_CLAIM_TEMPLATES, "spec", "spec"),
        validate=(
            FieldValidator("spec.metadata", template_metadata),
            FieldValidator("spec.spec", resourceclaim.claim_spec),
        ),
        validate_update=(immutable("spec"),),
        columns=(NAME, AGE),
        delete_returns_object=True,
    ),
    Strategy(
        resource=_SLICES,
        prepare_for_write=_prepare_slice,
        generation_follows=("spec",),
        validate=(SLICE_SPEC,),
        validate_update=(immutable("spec.driver", "spec.nodeName", "spec.pool.name"),),
        columns=(
            NAME,
            Column("Node", value_at("spec.nodeName")),
            Column("Driver", value_at("spec.driver")),
            Column("Pool", value_at("spec.pool.name")),
            AGE,
        ),
        selectable_fields={"spec.nodeName": "spec.nodeName", "spec.driver": "spec.driver"},
        delete_returns_object=True,
    ),
)
