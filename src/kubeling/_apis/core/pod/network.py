"""Validates a pod's DNS settings, host aliases and ports on the host's network."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apis.validation.fields import FieldValidator, all_of, each, holds, values_at
from kubeling._apis.validation.formats import dns_subdomain
from kubeling._apis.validation.ip_formats import ip_address

_LABEL = "_?[a-z0-9]([-_a-z0-9]*[a-z0-9])?"
_search_problems = names.matching(
    rf"{_LABEL}(\.{_LABEL})*",
    "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '_', '-' or '.', "
    "and must start and end with an alphanumeric character",
    "example.com",
    limit=253,
)


def _search(domain: str, at: Path) -> list[FieldError]:
    name = domain.removesuffix(".")
    return [Invalid(at, name, problem) for problem in _search_problems(name) if domain != "."]


_dns_config = all_of(
    FieldValidator(
        "nameservers",
        holds(lambda servers: len(servers) <= 3, "must not have more than 3 nameservers"),
        each(ip_address),
    ),
    FieldValidator(
        "searches",
        holds(lambda domains: len(domains) <= 32, "must not have more than 32 search paths"),
        holds(
            lambda domains: len(" ".join(domains).encode()) <= 2048,
            "must not have more than 2048 characters (including spaces) in the search list",
        ),
        each(_search),
    ),
    FieldValidator("options", each(lambda option, at: () if "name" in option else [Required(at, "must not be empty")])),
)
host_aliases = each(FieldValidator("ip", ip_address), FieldValidator("hostnames", each(dns_subdomain)))


def dns(spec: Obj, at: Path) -> Iterator[FieldError]:
    config, is_only_source = spec.get("dnsConfig"), spec["dnsPolicy"] == "None"
    if config is None:
        if is_only_source:
            yield Required(at / "dnsConfig", "must provide `dnsConfig` when `dnsPolicy` is None")
    elif is_only_source and "nameservers" not in config:
        detail = "must provide at least one DNS nameserver when `dnsPolicy` is None"
        yield Required(at / "dnsConfig" / "nameservers", detail)
    else:
        yield from _dns_config(config, at / "dnsConfig")


def host_network_ports(spec: Obj, at: Path, is_pod: bool) -> Iterator[FieldError]:
    for port, here in values_at(spec, "containers.ports", at) if "hostNetwork" in spec else ():
        if (number := port.get("hostPort", 0)) != port["containerPort"] and (number or is_pod):
            yield Invalid(here / "hostPort", number, "must match `containerPort` when `hostNetwork` is true")
