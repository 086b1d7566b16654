"""Kubernetes' quantity, semver, format, URL, IP and CIDR libraries."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar
from urllib.parse import SplitResult, parse_qs, unquote
from urllib.parse import quote as percent_encode

from msgspec import Struct

from kubeling._apimachinery import names
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.text import quote
from kubeling._schema.cel.functions import Overload, overload, scan_cost, scan_first, size_of_first, succeeds
from kubeling._schema.cel.types import Type
from kubeling._schema.cel.values import NANOS, EvaluationError, OptionalValue
from kubeling._schema.structural import formats

_NUMBER = "0|[1-9][0-9]{0,18}"
_LABEL = rf"(?:{_NUMBER}|[0-9]*[-A-Za-z][-0-9A-Za-z]*)"
_SEMVER = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_LABEL}(?:\.{_LABEL})*))?(?:\+[-0-9A-Za-z]+(?:\.[-0-9A-Za-z]+)*)?"
)
_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True, slots=True, order=True)
class _CelQuantity:
    """A quantity as a CEL value."""

    cel_type: ClassVar = Type("kubernetes.Quantity")
    nanos: int
    # This depends on how the quantity was written: 1k is an integer, but 1.0 and 1000m are not.
    is_integer: bool = field(default=True, compare=False)

    def plus(self, other: _CelQuantity, sign: int = 1) -> _CelQuantity:
        is_integer = all(term.is_integer for term in (self, other) if term.nanos)
        return _CelQuantity(self.nanos + sign * other.nanos, is_integer)


class _Semver(Struct, frozen=True, order=True):
    """A semantic version, ordered by precedence."""

    cel_type: ClassVar = Type("kubernetes.Semver")
    numbers: tuple[int, int, int]
    is_release: bool
    # The pre-release identifiers. The flag sorts numeric ones before the others.
    labels: tuple[tuple[bool, int | str], ...]


class _NamedFormat(Struct, frozen=True):
    """A string format, such as `format.dns1123Label()` returns."""

    cel_type: ClassVar = Type("kubernetes.NamedFormat")
    name: str


def parse_quantity(text: str) -> _CelQuantity:
    try:
        return _CelQuantity(Quantity.parse(text).nanos, _is_written_whole(text))
    except ValueError as error:
        raise EvaluationError(str(error)) from None


def _is_written_whole(text: str) -> bool:
    whole, fraction, suffix = re.findall(r"[-+]?0*([0-9]*)\.?([0-9]*)(.*)", text)[0]
    if suffix.endswith("i"):
        return not fraction and len(whole) + 3 * " KMGTPE".index(suffix[0]) < 15
    return len(whole + fraction) <= 18 and Quantity.parse(f"1{suffix}").nanos >= NANOS * 10 ** len(fraction)


def _integer(quantity: _CelQuantity) -> int:
    units, rest = divmod(quantity.nanos, NANOS)
    if rest or not quantity.is_integer or not -(2**63) <= units < 2**63:
        raise EvaluationError("cannot convert value to integer")
    return units


def parse_semver(text: str, normalize: bool = False) -> _Semver:
    if normalize:
        parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
        text = ".".join([*parts, "0", "0"][:3])
    match = _SEMVER.fullmatch(text)
    if not match:
        raise EvaluationError("No Major.Minor.Patch elements found" if text.count(".") < 2 else "Invalid version")
    words = match[4].split(".") if match[4] else ()
    labels = tuple((False, int(word)) if word.isdigit() else (True, word) for word in words)
    return _Semver((int(match[1]), int(match[2]), int(match[3])), not labels, labels)


def _prefix(format_: names.Format) -> names.Format:
    return lambda text: format_(text[:-2] + "a" if len(text) > 1 and text.endswith("-") else text)


def _openapi(name: str, problem: str) -> names.Format:
    return lambda text: [] if formats.conforms(name, text) else [problem]


def _uri(text: str) -> list[str]:
    try:
        formats.read_request_uri(text)
    except ValueError as error:
        return [str(error)]
    return []


_NAMES = {
    "dns1123Label": names.dns_label,
    "dns1123Subdomain": names.dns_subdomain,
    "dns1035Label": names.dns_1035_label,
}
_FORMATS: dict[str, names.Format] = {
    **_NAMES,
    **{f"{name}Prefix": _prefix(format_) for name, format_ in _NAMES.items()},
    "qualifiedName": names.qualified_name,
    "labelValue": names.label_value,
    "uri": _uri,
    "uuid": _openapi("uuid", "does not match the UUID format"),
    "byte": _openapi("byte", "invalid base64"),
    "date": _openapi("date", "invalid date"),
    "datetime": _openapi("datetime", "invalid datetime"),
}


def _validate(format_: _NamedFormat, text: str) -> OptionalValue:
    problems = _FORMATS[format_.name](text)
    return OptionalValue.of(problems) if problems else OptionalValue()


def _comparisons(type_: str) -> Iterator[Overload]:
    yield overload(f"({type_}) isLessThan({type_}) bool", lambda left, right: left < right)
    yield overload(f"({type_}) isGreaterThan({type_}) bool", lambda left, right: left > right)
    yield overload(f"({type_}) compareTo({type_}) int", lambda left, right: (left > right) - (left < right))


class _Url(Struct, frozen=True):
    """A URL as a CEL value."""

    cel_type: ClassVar = Type("kubernetes.URL")
    parts: SplitResult

    @property
    def host(self) -> str:
        return self.parts.netloc.rpartition("@")[2]

    @property
    def port(self) -> str:
        return found[1] if (found := re.search(r":([0-9]*)\Z", self.host)) else ""


class _Ip(Struct, frozen=True):
    """An IP address as a CEL value."""

    cel_type: ClassVar = Type("net.IP")
    address: _Address


class _Cidr(Struct, frozen=True):
    """An address and a prefix length as a CEL value. The address need not be masked."""

    cel_type: ClassVar = Type("net.CIDR")
    address: _Address
    length: int

    @property
    def network(self) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
        return ipaddress.ip_network(f"{self.address}/{self.length}", strict=False)


def _url(text: str) -> _Url:
    try:
        return _Url(formats.read_request_uri(text))
    except ValueError as error:
        raise EvaluationError(f"URL parse error during conversion from string: {error}") from None


def _escaped_path(url: _Url) -> str:
    path = url.parts.path
    is_escaped = re.fullmatch(r"[-\w.~!$&'()*+,;=:@/%\[\]]*", path, re.ASCII)
    return path if is_escaped else percent_encode(unquote(path), safe="/$&+,:;=@")


def _ip(text: str) -> _Ip:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        cause = f"ParseAddr({quote(text)}): unable to parse IP"
        raise EvaluationError(f"IP Address {quote(text)} parse error during conversion from string: {cause}") from None
    if "%" in text:
        raise EvaluationError(f"IP address {quote(text)} with zone value is not allowed")
    if getattr(address, "ipv4_mapped", None):
        raise EvaluationError(f"IPv4-mapped IPv6 address {quote(text)} is not allowed")
    return _Ip(address)


def _cidr(text: str) -> _Cidr:
    address, _, length = text.rpartition("/")
    if succeeds(_ip)(address) and re.fullmatch(r"0|[1-9][0-9]{0,2}", length):
        cidr = _Cidr(_ip(address).address, int(length))
        if cidr.length <= cidr.address.max_prefixlen:
            return cidr
    raise EvaluationError(f"network address parse error during conversion from string: {quote(text)}")


def _is_link_local_multicast(ip: _Ip) -> bool:
    packed = ip.address.packed
    return packed[:3] == b"\xe0\0\0" if ip.address.version == 4 else packed[0] == 0xFF and packed[1] & 0xF == 2


def _is_global_unicast(ip: _Ip) -> bool:
    address = ip.address
    is_special = address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
    return not is_special and str(address) != "255.255.255.255"


def _contains(cidr: _Cidr, other: _Ip | _Cidr) -> bool:
    return other.address in cidr.network and (isinstance(other, _Ip) or other.length >= cidr.length)


def _scan_plus(fixed_cost: int) -> Callable[..., int]:
    return lambda _, text: fixed_cost + scan_cost(text.max)


_QUANTITY, _VERSION, _FORMAT = _CelQuantity.cel_type.name, _Semver.cel_type.name, _NamedFormat.cel_type.name

OVERLOADS = (
    overload(f"quantity(string) {_QUANTITY}", parse_quantity, scan_first),
    overload("isQuantity(string) bool", succeeds(parse_quantity), scan_first),
    *_comparisons(_QUANTITY),
    overload(f"sign({_QUANTITY}) int", lambda quantity: (quantity.nanos > 0) - (quantity.nanos < 0)),
    overload(f"({_QUANTITY}) isInteger() bool", succeeds(_integer)),
    overload(f"({_QUANTITY}) asInteger() int", _integer),
    overload(f"({_QUANTITY}) asApproximateFloat() double", lambda quantity: float(f"{quantity.nanos}e-9")),
    overload(f"({_QUANTITY}) add({_QUANTITY}) {_QUANTITY}", _CelQuantity.plus),
    overload(f"({_QUANTITY}) sub({_QUANTITY}) {_QUANTITY}", lambda left, right: left.plus(right, -1)),
    overload(f"({_QUANTITY}) add(int) {_QUANTITY}", lambda left, units: left.plus(_CelQuantity(units * NANOS))),
    overload(f"({_QUANTITY}) sub(int) {_QUANTITY}", lambda left, units: left.plus(_CelQuantity(-units * NANOS))),
    overload(f"semver(string) {_VERSION}", parse_semver, scan_first),
    overload(f"semver(string, bool) {_VERSION}", parse_semver, scan_first),
    overload("isSemver(string) bool", succeeds(parse_semver), scan_first),
    overload("isSemver(string, bool) bool", succeeds(parse_semver), scan_first),
    *_comparisons(_VERSION),
    overload(f"({_VERSION}) major() int", lambda version: version.numbers[0]),
    overload(f"({_VERSION}) minor() int", lambda version: version.numbers[1]),
    overload(f"({_VERSION}) patch() int", lambda version: version.numbers[2]),
    *(overload(f"format.{name}() {_FORMAT}", partial(_NamedFormat, name)) for name in _FORMATS),
    overload(
        f"format.named(string) optional({_FORMAT})",
        lambda name: OptionalValue.of(_NamedFormat(name)) if name in _FORMATS else OptionalValue(),
    ),
    overload(
        f"({_FORMAT}) validate(string) optional(list(string))", _validate, lambda _, text: 32 * scan_cost(text.max)
    ),
    overload("url(string) kubernetes.URL", _url, scan_first, size_of_first),
    overload("isURL(string) bool", succeeds(_url)),
    overload("(kubernetes.URL) getScheme() string", lambda url: url.parts.scheme),
    overload("(kubernetes.URL) getHost() string", lambda url: url.host),
    overload("(kubernetes.URL) getHostname() string", lambda url: url.host.removesuffix(f":{url.port}").strip("[]")),
    overload("(kubernetes.URL) getPort() string", lambda url: url.port),
    overload("(kubernetes.URL) getEscapedPath() string", _escaped_path),
    overload("(kubernetes.URL) getQuery() map(string, list(string))", lambda url: parse_qs(url.parts.query, True)),
    overload("ip(string) net.IP", _ip, scan_first),
    overload("isIP(string) bool", succeeds(_ip), scan_first),
    overload(
        "ip.isCanonical(string) bool", lambda text: str(_ip(text).address) == text, lambda s: scan_cost(2 * s.max)
    ),
    overload("string(net.IP) string", lambda ip: str(ip.address)),
    overload("(net.IP) family() int", lambda ip: ip.address.version),
    overload("(net.IP) isUnspecified() bool", lambda ip: ip.address.is_unspecified),
    overload("(net.IP) isLoopback() bool", lambda ip: ip.address.is_loopback),
    overload("(net.IP) isLinkLocalMulticast() bool", _is_link_local_multicast),
    overload("(net.IP) isLinkLocalUnicast() bool", lambda ip: ip.address.is_link_local),
    overload("(net.IP) isGlobalUnicast() bool", _is_global_unicast),
    overload("cidr(string) net.CIDR", _cidr, scan_first),
    overload("isCIDR(string) bool", succeeds(_cidr), scan_first),
    overload("string(net.CIDR) string", lambda cidr: f"{cidr.address}/{cidr.length}"),
    overload("(net.CIDR) ip() net.IP", lambda cidr: _Ip(cidr.address)),
    overload("(net.CIDR) masked() net.CIDR", lambda cidr: _Cidr(cidr.network.network_address, cidr.length)),
    overload("(net.CIDR) prefixLength() int", lambda cidr: cidr.length),
    overload("(net.CIDR) containsIP(net.IP) bool", _contains, lambda *_: 4),
    overload("(net.CIDR) containsCIDR(net.CIDR) bool", _contains, lambda *_: 7),
    overload("(net.CIDR) containsIP(string) bool", lambda cidr, text: _contains(cidr, _ip(text)), _scan_plus(4)),
    overload("(net.CIDR) containsCIDR(string) bool", lambda cidr, text: _contains(cidr, _cidr(text)), _scan_plus(7)),
)
