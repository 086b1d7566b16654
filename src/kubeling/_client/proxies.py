"""Chooses a proxy from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, as kubectl does."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re

import httpx2

_HOST_AND_PORT = re.compile(r"(?:\[(.*)\]|([^:]*)):([^:]*)")


def proxy_from_environment(url: httpx2.URL) -> str | None:
    """The proxy's URL, or None for a direct connection. Loopback is always direct."""
    host, port = url.raw_host.decode().lower(), str(url.port or (443 if url.scheme == "https" else 80))
    proxy = _variable(f"{url.scheme}_proxy")
    if not proxy or is_loopback(host):
        return None
    if any(_exempts(entry.strip(), host, port) for entry in _variable("no_proxy").lower().split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def is_loopback(host: str) -> bool:
    address = _ip_address(host)
    return address.is_loopback if address else host == "localhost"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, host: str, port: str) -> bool:
    """Whether one entry of `NO_PROXY` covers this host and port."""
    address = _ip_address(host)
    if entry == "*":
        return True
    if "/" in entry:
        with contextlib.suppress(ValueError):
            return address is not None and address in ipaddress.ip_network(entry, strict=False)
        return False
    if parts := _HOST_AND_PORT.fullmatch(entry):
        if parts[3] not in ("", port):
            return False
        entry = parts[1] or parts[2] or ""
    if address:
        return address == _ip_address(entry)
    # A leading `.` or `*.` asks for the subdomains alone.
    domain = re.sub(r"^\*?\.", "", entry)
    includes_domain = domain == entry
    with contextlib.suppress(UnicodeError):
        domain = domain.encode("idna").decode()
    return bool(domain) and (host.endswith(f".{domain}") or (includes_domain and host == domain))


def _ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
