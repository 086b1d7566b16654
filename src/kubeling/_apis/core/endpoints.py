"""Endpoints."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

from kubeling._apimachinery.field_errors import ROOT, FieldError, Path, Required
from kubeling._apimachinery.objects import Obj, added_items, labels_of
from kubeling._apimachinery.resources import ENDPOINTS
from kubeling._apis.columns import AGE, NAME, Column, abridged, derived
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation import formats, ip_formats
from kubeling._apis.validation.fields import FieldValidator, all_of, each, holds, values_at

_ADDRESS_LISTS = ("addresses", "notReadyAddresses")

_addresses = each(
    FieldValidator("ip", ip_formats.routable_ip_address, holds(ip_formats.parse_ip, "must be a valid IP address")),
    FieldValidator("hostname", formats.dns_label),
    FieldValidator("nodeName", formats.dns_subdomain),
)
_port = all_of(
    FieldValidator("name", formats.dns_label),
    FieldValidator("port", formats.port_number),
    FieldValidator("protocol", formats.protocol),
    FieldValidator("appProtocol", formats.qualified_name),
)


def _has_addresses(subset: Obj, at: Path) -> Iterator[FieldError]:
    if not any(field in subset for field in _ADDRESS_LISTS):
        yield Required(at, "must specify `addresses` or `notReadyAddresses`")


def _ports(ports: list[Obj], at: Path) -> Iterator[FieldError]:
    for index, port in enumerate(ports):
        if len(ports) > 1 and "name" not in port:
            yield Required(at / index / "name")
        yield from _port(port, at / index)


_subset = all_of(
    _has_addresses, *(FieldValidator(field, _addresses) for field in _ADDRESS_LISTS), FieldValidator("ports", _ports)
)
_subsets = FieldValidator("subsets", each(_subset))


def _changed_subsets(new: Obj, old: Obj) -> Iterable[FieldError]:
    """The stored addresses are valid, so all are checked only to give an error its index."""
    stored = [*chain.from_iterable(subset.get(key, ()) for subset in old.get("subsets", ()) for key in _ADDRESS_LISTS)]
    added = [
        subset | {field: added_items(subset[field], stored) for field in _ADDRESS_LISTS if field in subset}
        for subset in added_items(new.get("subsets"), old.get("subsets"))
    ]
    return _subsets(new, ROOT) if list(_subsets({"subsets": added}, ROOT)) else ()


def _endpoints_warnings(endpoints: Obj, _old: Obj | None) -> Iterator[str]:
    if labels_of(endpoints).get("endpoints.kubernetes.io/managed-by") == "endpoint-controller":
        return
    for subset, at in values_at(endpoints, "subsets"):
        for field in _ADDRESS_LISTS:
            yield from ip_formats.ip_warnings(subset, f"{field}.ip", at)


def _targets(endpoints: Obj) -> str:
    if "subsets" not in endpoints:
        return "<none>"
    targets: list[str] = []
    for subset in endpoints["subsets"]:
        ips = [address["ip"] for address in subset.get("addresses", ())]
        hosts = [f"[{ip}]" if ":" in ip else ip for ip in ips]
        ports = [port["port"] for port in subset.get("ports", ())]
        targets += [f"{host}:{port}" for port in ports for host in hosts] if "ports" in subset else ips
    return abridged(targets, "")


ENDPOINTS_STRATEGY = Strategy(
    resource=ENDPOINTS,
    defaults={"EndpointPort": {"protocol": "TCP"}},
    validate_create=(_subsets,),
    validate_update=(_changed_subsets,),
    warnings=_endpoints_warnings,
    columns=(NAME, Column("Endpoints", derived(_targets)), AGE),
    allow_create_on_update=True,
)
