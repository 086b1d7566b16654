"""Validators and defaults that the kinds of resource.k8s.io share."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required, TooLong
from kubeling._apimachinery.objects import Obj
from kubeling._apis.core.pod.volume_sources import csi_driver_name
from kubeling._apis.feature_gates import disabled_fields
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, at_most_items, each, formatted, required
from kubeling._apis.validation.formats import at_most_bytes, dns_subdomain
from kubeling._schema.serializer.decoding import Defaults

_MAX_EMBEDDED_BYTES = 10 * 1024

_identifier = all_of(
    at_most_bytes(32),
    formatted(
        names.matching(
            "[A-Za-z_][A-Za-z0-9_]*",
            "a valid C identifier must start with alphabetic character or '_', followed by a string of alphanumeric "
            "characters or '_'",
            "my_name",
            "MY_NAME",
            "MyName",
        )
    ),
)
DRIVER = FieldValidator("driver", csi_driver_name)


def at_most(limit: int, *checks: Validator) -> Validator:
    """Validates every item of a list, and then its length."""
    return all_of(each(*checks), at_most_items(limit))


def pool_name(name: str, at: Path) -> Iterator[FieldError]:
    yield from at_most_bytes(253)(name, at)
    for part in name.split("/"):
        yield from dns_subdomain(part, at)


def attribute_name(name: str, at: Path) -> Iterator[FieldError]:
    match name.split("/"):
        case [""]:
            yield Required(at, "name required")
        case [identifier]:
            yield from _identifier(identifier, at)
        case [domain, identifier]:
            yield from csi_driver_name(domain, at) if domain else [Required(at, "the domain must not be empty")]
            yield from _identifier(identifier, at) if identifier else [Required(at, "the name must not be empty")]


def json_object(value: Any, at: Path) -> Iterator[FieldError]:
    if len(msgspec.json.encode(value)) > _MAX_EMBEDDED_BYTES:
        yield TooLong(at, _MAX_EMBEDDED_BYTES)
    elif type(value) is not dict:
        yield Invalid(at, "<value omitted>", "must be a valid JSON object")


def _selector_expression(expression: str, at: Path) -> Iterator[FieldError]:
    # Most objects have no selector, and CEL is slow to import.
    from kubeling._schema.cel.ast import CompileError
    from kubeling._schema.cel.device_env import compile_selector
    from kubeling._schema.cel.types import BOOL, DYN

    if len(expression.encode()) > _MAX_EMBEDDED_BYTES:
        yield TooLong(at, _MAX_EMBEDDED_BYTES)
        return
    try:
        result = compile_selector(expression).type
    except CompileError as error:
        yield Invalid(at, expression, f"compilation failed: {error}")
    else:
        if result not in (BOOL, DYN):
            yield Invalid(at, expression, f"must evaluate to bool or the unknown type, not {result}")


SELECTORS = FieldValidator(
    "selectors", at_most(32, FieldValidator("cel", required, FieldValidator("expression", _selector_expression)))
)
OPAQUE = FieldValidator("opaque", required, DRIVER, FieldValidator("parameters", required, json_object))


def _drop_disabled(type_: str, struct: Obj) -> None:
    """Drops a gated field during decoding, so that no field manager owns it."""
    for key in disabled_fields(type_):
        struct.pop(key, None)


def _default_request(type_: str, request: Obj) -> None:
    _drop_disabled(type_, request)
    if request.setdefault("allocationMode", "ExactCount") == "ExactCount":
        request.setdefault("count", 1)


_GATED_TYPES = ("AllocatedDeviceStatus", "AllocationResult", "DeviceClassSpec", "DeviceRequestAllocationResult")
DEVICE_DEFAULTS: Defaults = {
    **{type_: partial(_drop_disabled, type_) for type_ in _GATED_TYPES},
    **{type_: partial(_default_request, type_) for type_ in ("ExactDeviceRequest", "DeviceSubRequest")},
    "DeviceToleration": {"operator": "Equal"},
}
