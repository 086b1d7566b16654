"""The discovery.k8s.io group: EndpointSlices."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import ROOT, FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, added_items, dig, edited, generation_of, labels_of, with_metadata
from kubeling._apimachinery.resources import ENDPOINT_SLICES
from kubeling._apis.columns import AGE, NAME, Column, abridged, derived, value_at
from kubeling._apis.strategy import Strategy, WriteContext
from kubeling._apis.validation import fields, formats, ip_formats
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, each, one_of, required

_MOST_ENDPOINTS = 1000
_SLICE_CONTROLLERS = ("endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io")


def _without_topology(new: Obj, old: Obj | None, _ctx: WriteContext) -> Obj:
    """Drops `deprecatedTopology`, which v1 cannot write. An attempt to set it still raises the generation."""
    if not any("deprecatedTopology" in endpoint for endpoint in added_items(new["endpoints"], dig(old, "endpoints"))):
        return new
    new = {**new, "endpoints": [edited(endpoint, deprecatedTopology=None) for endpoint in new["endpoints"]]}
    return with_metadata(new, generation=generation_of(old) + 1) if old else new


def _of_family(version: int, well_formed: Validator) -> Validator:
    def check(text: str, at: Path) -> Iterator[FieldError]:
        if (address := ip_formats.parse_ip(text)) and address.version != version:
            yield Invalid(at.rpartition("[")[0], text, f"must be an IPv{version} address")

    return fields.in_turn(well_formed, all_of(check, ip_formats.routable_ip_address))


def _domain_name(text: str, at: Path) -> Iterator[FieldError]:
    name = text.removesuffix(".")
    if not text:
        yield Required(at)
    elif problems := names.dns_subdomain(name):
        yield Invalid(at, name, ",".join(problems))
    elif "." not in name:
        yield Invalid(at, name, "should be a domain with at least two segments separated by dots")
    elif label := next(filter(names.dns_label, name.split(".")), None):
        yield Invalid(at, label, ",".join(names.dns_label(label)))


def _hints(field: str, name_check: Validator) -> Validator:
    names_differ = fields.distinct(FieldValidator("name", name_check), key="name")
    return FieldValidator(f"hints.{field}", fields.at_most_items(8, names_differ))


def _slice_endpoints(*address: Validator) -> Validator:
    endpoint = (
        FieldValidator(
            "addresses", required.because("must contain at least 1 address"), fields.at_most_items(100), each(*address)
        ),
        FieldValidator("nodeName", formats.dns_subdomain),
        FieldValidator("hostname", formats.dns_label),
        _hints("forZones", fields.formatted(names.label_value)),
        _hints("forNodes", formats.dns_subdomain),
    )
    return FieldValidator("endpoints", fields.at_most_items(_MOST_ENDPOINTS, each(*endpoint)))


_ENDPOINTS_BY_TYPE = {
    "FQDN": _slice_endpoints(_domain_name),
    "IPv4": _slice_endpoints(_of_family(4, ip_formats.ip_address)),
    "IPv6": _slice_endpoints(_of_family(6, ip_formats.canonical_ip_address)),
}
_endpoints_of_unknown_type = _slice_endpoints()
_slice_ports = fields.distinct(
    FieldValidator("name", fields.if_set(formats.dns_label)),
    key="name",
    then=all_of(FieldValidator("protocol", formats.protocol), FieldValidator("appProtocol", formats.qualified_name)),
)
_port_list = FieldValidator("ports", fields.at_most_items(20000, _slice_ports))


def _typed_endpoints(slice_: Obj, at: Path) -> Iterable[FieldError]:
    return _ENDPOINTS_BY_TYPE.get(slice_["addressType"], _endpoints_of_unknown_type)(slice_, at)


def _changed_endpoints(new: Obj, old: Obj) -> Iterable[FieldError]:
    """The stored endpoints are valid, so all are checked only to give an error its index."""
    endpoints, stored = new["endpoints"], old["endpoints"]
    if new["addressType"] == old["addressType"] and len(endpoints or ()) <= _MOST_ENDPOINTS:
        added = {**new, "endpoints": added_items(endpoints, stored)}
        if not list(_typed_endpoints(added, ROOT)):
            return ()
    return () if endpoints == stored else _typed_endpoints(new, ROOT)


def _slice_warnings(slice_: Obj, old: Obj | None) -> Iterator[str]:
    if slice_["addressType"] == "FQDN":
        if not old:
            yield "spec.addressType: FQDN endpoints are deprecated"
    elif labels_of(slice_).get("endpointslice.kubernetes.io/managed-by") not in _SLICE_CONTROLLERS:
        yield from ip_formats.ip_warnings(slice_, "endpoints.addresses")


def _slice_port_list(slice_: Obj) -> str:
    return abridged([str(port.get("port", port["name"])) for port in slice_["ports"] or ()], "<unset>")


def _slice_address_list(slice_: Obj) -> str:
    return abridged([text for endpoint in slice_["endpoints"] or () for text in endpoint["addresses"]], "<unset>")


ENDPOINT_SLICE = Strategy(
    resource=ENDPOINT_SLICES,
    defaults={"EndpointPort": {"name": "", "protocol": "TCP"}},
    prepare_for_write=_without_topology,
    generation_follows=("addressType", "endpoints", "ports", "metadata.labels"),
    validate=(FieldValidator("addressType", required, one_of(*_ENDPOINTS_BY_TYPE)),),
    validate_create=(_typed_endpoints, _port_list),
    validate_update=(_changed_endpoints, fields.on_update(_port_list), fields.immutable("addressType")),
    warnings=_slice_warnings,
    columns=(
        NAME,
        Column("AddressType", value_at("addressType")),
        Column("Ports", derived(_slice_port_list)),
        Column("Endpoints", derived(_slice_address_list)),
        AGE,
    ),
)
