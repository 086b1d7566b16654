"""IPAddresses."""

from __future__ import annotations

from kubeling._apimachinery.field_errors import ROOT
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import IP_ADDRESSES
from kubeling._apis.columns import NAME, Column, derived
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation import formats, ip_formats
from kubeling._apis.validation.fields import FieldValidator, immutable, required


def _address_problems(name: str) -> list[str]:
    return [error.message.rpartition('": ')[2] for error in ip_formats.canonical_ip_address(name, ROOT)]


def _parent(address: Obj) -> str:
    parent = address["spec"]["parentRef"]
    resource = ".".join(filter(None, (parent["resource"], parent.get("group")))).lower()
    return "/".join(filter(None, (resource, parent.get("namespace"), parent["name"])))


IP_ADDRESS = Strategy(
    resource=IP_ADDRESSES,
    name_format=_address_problems,
    validate=(
        FieldValidator(
            "spec.parentRef",
            required,
            FieldValidator("group", formats.dns_subdomain),
            FieldValidator("resource", required, formats.path_segment),
            FieldValidator("name", required, formats.path_segment),
            FieldValidator("namespace", formats.path_segment),
        ),
    ),
    validate_update=(immutable("spec.parentRef"),),
    columns=(NAME, Column("ParentRef", derived(_parent))),
)
