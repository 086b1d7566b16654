"""Kubernetes' URL, IP and CIDR libraries."""

from __future__ import annotations

import ipaddress
import re
from typing import ClassVar
from urllib.parse import SplitResult, parse_qs, quote, unquote

from msgspec import Struct

from kubeling._apimachinery import text as texts
from kubeling._schema.cel.functions import overload, scan_cost, scan_first, size_of_first, succeeds
from kubeling._schema.cel.types import Type
from kubeling._schema.cel.values import EvaluationError
from kubeling._schema.structural.formats import read_request_uri

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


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
        return _Url(read_request_uri(text))
    except ValueError as error:
        raise EvaluationError(f"URL parse error during conversion from string: {error}") from None


def _escaped_path(url: _Url) -> str:
    path = url.parts.path
    is_escaped = re.fullmatch(r"[-\w.~!$&'()*+,;=:@/%\[\]]*", path, re.ASCII)
    return path if is_escaped else quote(unquote(path), safe="/$&+,:;=@")


def _ip(text: str) -> _Ip:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        cause = f"ParseAddr({texts.quote(text)}): unable to parse IP"
        raise EvaluationError(
            f"IP Address {texts.quote(text)} parse error during conversion from string: {cause}"
        ) from None
    if "%" in text:
        raise EvaluationError(f"IP address {texts.quote(text)} with zone value is not allowed")
    if getattr(address, "ipv4_mapped", None):
        raise EvaluationError(f"IPv4-mapped IPv6 address {texts.quote(text)} is not allowed")
    return _Ip(address)


def _cidr(text: str) -> _Cidr:
    address, _, length = text.rpartition("/")
    if succeeds(_ip)(address) and re.fullmatch(r"0|[1-9][0-9]{0,2}", length):
        cidr = _Cidr(_ip(address).address, int(length))
        if cidr.length <= cidr.address.max_prefixlen:
            return cidr
    raise EvaluationError(f"network address parse error during conversion from string: {texts.quote(text)}")


def _is_link_local_multicast(ip: _Ip) -> bool:
    packed = ip.address.packed
    return packed[:3] == b"\xe0\0\0" if ip.address.version == 4 else packed[0] == 0xFF and packed[1] & 0xF == 2


def _is_global_unicast(ip: _Ip) -> bool:
    address = ip.address
    is_special = address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
    return not is_special and str(address) != "255.255.255.255"


def _contains(cidr: _Cidr, other: _Ip | _Cidr) -> bool:
    return other.address in cidr.network and (isinstance(other, _Ip) or other.length >= cidr.length)


OVERLOADS = (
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
    overload(
        "(net.CIDR) containsIP(string) bool",
        lambda cidr, text: _contains(cidr, _ip(text)),
        lambda _, text: 4 + scan_cost(text.max),
    ),
    overload(
        "(net.CIDR) containsCIDR(string) bool",
        lambda cidr, text: _contains(cidr, _cidr(text)),
        lambda _, text: 7 + scan_cost(text.max),
    ),
)
