"""ResourceClaims, ResourceClaimTemplates, and the DeviceClasses that their requests name."""

from __future__ import annotations

from collections.abc import Iterator
from ipaddress import ip_interface

from kubeling._apimachinery import names, objects
from kubeling._apimachinery.errors import invalid
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj, dig, name_of, namespace_of, same
from kubeling._apimachinery.resources import (
    DEVICE_CLASSES,
    NAMESPACES,
    RESOURCE_CLAIM_TEMPLATES,
    RESOURCE_CLAIMS,
    Ref,
    Resource,
)
from kubeling._apis.columns import AGE, NAME, Column, derived
from kubeling._apis.core.pod.scheduling import node_selector
from kubeling._apis.resource import validation
from kubeling._apis.resource.validation import DEVICE_DEFAULTS, DRIVER, OPAQUE, SELECTORS, at_most
from kubeling._apis.strategy import Prepare, StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation import fields, formats
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, each, holds, one_of, required, requires
from kubeling._apis.validation.metadata import template_metadata

_ADMIN_LABEL = "resource.kubernetes.io/admin-access"
_KEPT_METADATA = ("labels", "annotations", "finalizers", "ownerReferences", "deletionTimestamp")

_ONE_FORM = "exactly one of `exactly` or `firstAvailable` is required"
_NO_SUCH_REQUEST = (
    "must be the name of a request in the claim or the name of a request and a subrequest separated by '/'"
)


def _count(request: Obj, at: Path) -> Iterator[FieldError]:
    mode, count = request["allocationMode"], request.get("count", 0)
    if mode == "All" and count:
        yield Invalid(at / "count", count, "must not be specified when allocationMode is 'All'")
    elif mode == "ExactCount" and count <= 0:
        yield Invalid(at / "count", count, "must be greater than zero")


def _toleration(toleration: Obj, at: Path) -> Iterator[FieldError]:
    if toleration["operator"] == "Equal":
        yield from FieldValidator("value", fields.formatted(names.label_value))(toleration, at)
    elif toleration["operator"] != "Exists":
        yield NotSupported(at / "operator", toleration["operator"], ("Equal", "Exists"))
    elif "value" in toleration:
        yield Invalid(at / "value", toleration["value"], "must be empty for operator `Exists`")


_tolerations = FieldValidator(
    "tolerations",
    each(
        FieldValidator("key", formats.qualified_name),
        _toleration,
        FieldValidator("effect", one_of("NoExecute", "NoSchedule")),
    ),
)
_device_request = all_of(
    FieldValidator("deviceClassName", required, formats.dns_subdomain),
    SELECTORS,
    FieldValidator("allocationMode", one_of("All", "ExactCount")),
    _count,
    _tolerations,
)
_FORMS = (
    FieldValidator("exactly", _device_request),
    FieldValidator(
        "firstAvailable",
        at_most(8, FieldValidator("name", formats.dns_label), _device_request),
        fields.distinct(key="name"),
    ),
)


def _one_form(request: Obj, at: Path) -> Iterator[FieldError]:
    if "exactly" in request and "firstAvailable" in request:
        yield Invalid(at, None, f"{_ONE_FORM}, but multiple fields are set")
    elif "exactly" not in request and "firstAvailable" not in request:
        yield Required(at, _ONE_FORM)
    yield from fields.run(_FORMS, request, at)


def _request_in(devices: Obj) -> Validator:
    requests = devices.get("requests") or ()
    known = {request["name"] for request in requests}
    for request in requests:
        known.update(f"{request['name']}/{option['name']}" for option in request.get("firstAvailable", ()))

    def check(name: str, at: Path) -> Iterator[FieldError]:
        if name.count("/") < 2:
            yield from (error for part in name.split("/") for error in formats.dns_label(part, at))
        if name.count("/") > 1 or name not in known:
            yield Invalid(at, name, _NO_SUCH_REQUEST)

    return check


def _requests_in(devices: Obj) -> FieldValidator:
    return FieldValidator("requests", at_most(32, _request_in(devices)), fields.distinct())


_has_domain = holds(lambda name: not name or "/" in name, "must include a domain")


def _constrained_attribute(constraint: Obj, at: Path) -> Iterator[FieldError]:
    if key := next((field for field in ("matchAttribute", "distinctAttribute") if field in constraint), None):
        yield from validation.attribute_name(constraint[key], at / key)
        yield from _has_domain(constraint[key], at / key)
    else:
        yield Required(at / "matchAttribute")


def _devices(devices: Obj, at: Path) -> list[FieldError]:
    requests = _requests_in(devices)
    rules = (
        FieldValidator(
            "requests", at_most(32, FieldValidator("name", formats.dns_label), _one_form), fields.distinct(key="name")
        ),
        FieldValidator("constraints", at_most(32, requests, _constrained_attribute)),
        FieldValidator("config", at_most(32, requests, OPAQUE)),
    )
    return fields.run(rules, devices, at)


_claim_spec = FieldValidator("devices", _devices)

_device = all_of(
    DRIVER, FieldValidator("pool", required, validation.pool_name), FieldValidator("device", formats.dns_label)
)


def _device_id(entry: Obj) -> str:
    return "{driver}/{pool}/{device}".format(**entry)


def _allocated_devices(claim: Obj) -> set[str]:
    return set(map(_device_id, dig(claim, "status", "allocation", "devices", "results", default=())))


def _interface_address(text: str, at: Path) -> Iterator[FieldError]:
    try:
        address = ip_interface(text if "/" in text else "")
    except ValueError:
        yield Invalid(at, text, "must be a valid address in CIDR form, (e.g. 10.9.8.7/24 or 2001:db8::1/64)")
    else:
        if str(address) != text:
            yield Invalid(at, text, f'must be in canonical form ("{address}")')


_device_status = all_of(
    _device,
    FieldValidator("conditions", at_most(8), formats.conditions),
    FieldValidator("data", validation.json_object),
    FieldValidator(
        "networkData",
        FieldValidator("interfaceName", formats.at_most_bytes(256)),
        FieldValidator("hardwareAddress", formats.at_most_bytes(128)),
        FieldValidator("ips", at_most(16, _interface_address), fields.distinct()),
    ),
)
_RESERVATIONS = FieldValidator(
    "status.reservedFor", at_most(256, requires("resource", "name", "uid")), fields.distinct(key="uid")
)


def _reported_devices(claim: Obj, at: Path) -> Iterator[FieldError]:
    entries, allocated, at = claim["status"].get("devices", []), _allocated_devices(claim), at / "status" / "devices"
    for index, entry in enumerate(entries):
        yield from _device_status(entry, at / index)
        if _device_id(entry) not in allocated:
            shown = {key: entry[key] for key in ("driver", "pool", "device")}
            yield Invalid(at / index, shown, "must be an allocated device in the claim")
    yield from fields.distinct(key="deviceID", identity=_device_id)(entries, at)


def _reservations_fit(new: Obj, old: Obj) -> Iterator[FieldError]:
    reserved, before = (claim["status"].get("reservedFor", ()) for claim in (new, old))
    if reserved and "allocation" not in new["status"]:
        yield Forbidden("status.reservedFor", "may not be specified when `allocated` is not set")
    elif objects.is_terminating(new) and any(consumer not in before for consumer in reserved):
        detail = "new entries may not be added while `deallocationRequested` or `deletionTimestamp` are set"
        yield Forbidden("status.reservedFor", detail)


def _allocated_once(new: Obj, old: Obj) -> Iterator[FieldError]:
    allocation, before, at = new["status"].get("allocation"), old["status"].get("allocation"), Path("status.allocation")
    if allocation and before and not same(allocation, before):
        yield Invalid(at, allocation, "field is immutable")
    elif allocation and not before:
        devices = new["spec"]["devices"]
        source = FieldValidator("source", required, one_of("FromClaim", "FromClass"))
        rules = (
            FieldValidator("devices.results", at_most(32, FieldValidator("request", _request_in(devices)), _device)),
            FieldValidator("devices.config", at_most(64, source, _requests_in(devices), OPAQUE)),
            FieldValidator("nodeSelector", node_selector),
        )
        yield from fields.run(rules, allocation, at)


def _guard_admin_access(resource: Resource, obj: Obj, entries: list[Obj], at: str, ctx: WriteContext) -> None:
    """Refuses `adminAccess` unless the claim's namespace has the label that allows it."""
    index = next((index for index, entry in enumerate(entries) if entry.get("adminAccess")), None)
    namespace = ctx.lister.get(Ref(NAMESPACES, "", namespace_of(obj)))
    if index is not None and dig(namespace, "metadata", "labels", _ADMIN_LABEL) != "true":
        detail = f"admin access to devices requires the `{_ADMIN_LABEL}: true` label on the containing namespace"
        error = Forbidden(Path(at) / index / "adminAccess", detail)
        raise invalid(resource.group, resource.kind, name_of(obj), [error])


def _guarding_requests(resource: Resource, *path: str) -> Prepare:
    def prepare(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
        if not old:
            requests = [request.get("exactly", {}) for request in dig(new, *path, "devices", "requests", default=())]
            _guard_admin_access(resource, new, requests, "spec.devices.requests", ctx)
        return new

    return prepare


def _prepare_status(new: Obj, old: Obj, ctx: WriteContext) -> Obj:
    """Drops a driver's status of a device when the device is released."""
    if "allocation" not in old["status"]:
        results = dig(new, "status", "allocation", "devices", "results", default=[])
        _guard_admin_access(RESOURCE_CLAIMS, new, results, "status.allocation.devices.results", ctx)
    released = _allocated_devices(old) - _allocated_devices(new)
    kept = [device for device in new["status"].get("devices", ()) if _device_id(device) not in released]
    held = {key: old["metadata"].get(key) for key in _KEPT_METADATA}
    return objects.with_value(objects.with_metadata(new, **held), ("status", "devices"), kept or None)


def _state(claim: Obj) -> str:
    status = claim["status"]
    states = ["deleted"] * objects.is_terminating(claim) + ["allocated"] * ("allocation" in status)
    return ",".join(states + ["reserved"] * ("reservedFor" in status)) or "pending"


RESOURCE_CLAIM = Strategy(
    resource=RESOURCE_CLAIMS,
    defaults=DEVICE_DEFAULTS,
    prepare_for_write=_guarding_requests(RESOURCE_CLAIMS, "spec"),
    validate=(FieldValidator("spec", _claim_spec),),
    validate_update=(fields.immutable("spec"),),
    subresources=(
        StatusSubresource(
            prepare_for_write=_prepare_status,
            validate=(_RESERVATIONS, _reported_devices),
            validate_update=(_reservations_fit, _allocated_once),
        ),
    ),
    columns=(NAME, Column("State", derived(_state)), AGE),
    delete_returns_object=True,
)

RESOURCE_CLAIM_TEMPLATE = Strategy(
    resource=RESOURCE_CLAIM_TEMPLATES,
    defaults=DEVICE_DEFAULTS,
    prepare_for_write=_guarding_requests(RESOURCE_CLAIM_TEMPLATES, "spec", "spec"),
    validate=(FieldValidator("spec.metadata", template_metadata), FieldValidator("spec.spec", _claim_spec)),
    validate_update=(fields.immutable("spec"),),
    columns=(NAME, AGE),
    delete_returns_object=True,
)


DEVICE_CLASS = Strategy(
    resource=DEVICE_CLASSES,
    defaults=DEVICE_DEFAULTS,
    generation_follows=("spec",),
    validate=(FieldValidator("spec", SELECTORS), FieldValidator("spec.config", at_most(32, OPAQUE))),
    columns=(NAME, AGE),
    delete_returns_object=True,
)
