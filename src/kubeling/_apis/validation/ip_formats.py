"""Parsing, validation and warnings for IP addresses and CIDRs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_interface

from kubeling._apimachinery.field_errors import ROOT, FieldError, Invalid, Path
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._apis.validation.fields import all_of, holds, values_at
from kubeling._apis.validation.formats import dns_subdomain

_Address = IPv4Address | IPv6Address

_DOTTED = re.compile(r"0*([0-9]{1,3})\.0*([0-9]{1,3})\.0*([0-9]{1,3})\.0*([0-9]{1,3})")
_PREFIX_LENGTH = re.compile(r"0*([0-9]{1,3})")
_PADDED_GROUP = re.compile(r"(?<![0-9a-fA-F])0+(?=[0-9a-fA-F]{4}(?![0-9a-fA-F]))")
_NOT_AN_IP = "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)"
_NOT_A_CIDR = "must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)"
_FUTURE = "will be considered invalid in a future Kubernetes release"


def _without_padding(text: str) -> str:
    return _PADDED_GROUP.sub("", _DOTTED.sub(r"\1.\2.\3.\4", text))


@lru_cache(maxsize=256)
def parse_ip(text: str) -> _Address | None:
    """Parses as leniently as Kubernetes' older fields: leading zeros are decimal, and a mapped IPv4 address is IPv4."""
    try:
        if ":" not in text:
            return IPv4Address(_without_padding(text))
        address = IPv6Address(_without_padding(text))
    except ValueError:
        return None
    return None if address.scope_id else address.ipv4_mapped or address


def parse_cidr(text: str) -> IPv4Network | IPv6Network | None:
    """Parses as leniently as `parse_ip`, and ignores the bits beyond the prefix."""
    host, _, length = text.partition("/")
    address, digits = parse_ip(host), _PREFIX_LENGTH.fullmatch(length)
    if address is None or not digits or int(digits[1]) > (128 if ":" in host else 32):
        return None
    bits = int(digits[1])
    if address.version == 4 and ":" in host:
        if bits < 96:
            return IPv6Network((_without_padding(host), bits), strict=False)
        bits -= 96
    return ip_interface((address, bits)).network


def is_dual_stack(cidrs: list[str]) -> bool:
    """Whether these are one range of each IP family."""
    return sorted(network.version if network else 0 for network in map(parse_cidr, cidrs)) == [4, 6]


ip_address = holds(parse_ip, _NOT_AN_IP)
cidr = holds(parse_cidr, _NOT_A_CIDR)


def canonical_ip_address(text: str, at: Path) -> Iterator[FieldError]:
    if (address := parse_ip(text)) is None:
        yield Invalid(at, text, _NOT_AN_IP)
    elif _without_padding(text) != text:
        yield Invalid(at, text, "must not have leading 0s")
    elif address.version == 4 and ":" in text:
        yield Invalid(at, text, "must not be an IPv4-mapped IPv6 address")
    elif str(address) != text:
        yield Invalid(at, text, f'must be in canonical form ("{address}")')


_SPECIAL_RANGES: tuple[tuple[str, Callable[[_Address], object]], ...] = (
    ("loopback range (127.0.0.0/8, ::1/128)", lambda address: address.is_loopback),
    ("link-local range (169.254.0.0/16, fe80::/10)", lambda address: address.is_link_local),
    (
        "link-local multicast range (224.0.0.0/24, ff02::/10)",
        lambda address: re.match(r"224\.0\.0\.|ff.2:", str(address)),
    ),
)


def routable_ip_address(text: str, at: Path) -> Iterator[FieldError]:
    """Validates an address that traffic may be sent to."""
    if (address := parse_ip(text)) is None:
        yield Invalid(at, text, _NOT_AN_IP)
    elif address.is_unspecified:
        yield Invalid(at, text, f"may not be unspecified ({text})")
    else:
        yield from (Invalid(at, text, f"may not be in the {name}") for name, has in _SPECIAL_RANGES if has(address))


not_an_ip_address = holds(lambda text: not parse_ip(text), "must be a DNS name, not an IP address")
host_name = all_of(dns_subdomain, not_an_ip_address)


def canonical_cidr(text: str, at: Path) -> Iterator[FieldError]:
    if (network := parse_cidr(text)) is None:
        yield Invalid(at, text, _NOT_A_CIDR)
    elif _is_padded_cidr(text):
        yield Invalid(at, text, "must not have leading 0s in IP or prefix length")
    elif network.version == 4 and ":" in text:
        yield Invalid(at, text, "must not have an IPv4-mapped IPv6 address")
    elif parse_ip(text.partition("/")[0]) != network.network_address:
        yield Invalid(at, text, "must not have bits set beyond the prefix length")
    elif str(network) != text:
        yield Invalid(at, text, f'must be in canonical form ("{network}")')


def _is_padded_cidr(text: str) -> bool:
    return _without_padding(text) != text or ("/0" in text and not text.endswith("/0"))


def _ip_warnings(text: str, at: str) -> Iterator[str]:
    address = parse_ip(text)
    if address is None or str(address) == text:
        return
    if address.version == 4 or _without_padding(text) != text:
        yield f'{at}: non-standard IP address {quote(text)} {_FUTURE}: use "{address}"'
    else:
        yield f'{at}: IPv6 address {quote(text)} should be in RFC 5952 canonical format ("{address}")'


def _cidr_warnings(text: str, at: str) -> Iterator[str]:
    network, address = parse_cidr(text), parse_ip(text.partition("/")[0])
    if network is None or str(network) == text:
        return
    if address != network.network_address:
        choices = f'"{network}" or "{address}/{network.max_prefixlen}"'
        yield f"{at}: CIDR value {quote(text)} is ambiguous in this context (should be {choices}?)"
    if _is_padded_cidr(text) or (network.version == 4 and ":" in text):
        yield f'{at}: non-standard CIDR value {quote(text)} {_FUTURE}: use "{network}"'
    elif address == network.network_address:
        yield f'{at}: IPv6 CIDR value {quote(text)} should be in RFC 5952 canonical format ("{network}")'


def ip_warnings(obj: Obj, path: str, at: Path = ROOT) -> list[str]:
    """Warns of every oddly spelled address at a path of `values_at`."""
    return [warning for text, here in values_at(obj, path, at) for warning in _ip_warnings(text, here)]


def cidr_warnings(obj: Obj, path: str, at: Path = ROOT) -> list[str]:
    return [warning for text, here in values_at(obj, path, at) for warning in _cidr_warnings(text, here)]
