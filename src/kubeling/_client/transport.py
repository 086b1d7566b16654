"""How a connection is made, as kubectl makes it: TLS from the kubeconfig, and a proxy from the environment."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import ssl
import tempfile
from pathlib import Path

import httpx2

from kubeling._client.errors import KubeconfigError
from kubeling._client.kubeconfig import Server

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")
_HOST_AND_PORT = re.compile(r"(?:\[(.*)\]|([^:]*)):([^:]*)")


def server_context(server: Server, certificate: bytes = b"", key: bytes = b"") -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    authority = server.authority()
    if server.insecure_skip_tls_verify and authority:
        raise KubeconfigError("the kubeconfig gives both a certificate authority and insecure-skip-tls-verify")
    if server.insecure_skip_tls_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif authority:
        _trust(context, authority)
    else:
        context.load_default_certs()
    if certificate:
        # The ssl module reads a key only from a file. The folder is private to this user.
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "client.pem")).write_bytes(certificate + b"\n" + key)
            try:
                context.load_cert_chain(path, password="")
            except ssl.SSLError as error:
                raise KubeconfigError(f"a certificate or key in the kubeconfig is not usable: {error}") from None
    return context


def proxy_context(server: Server) -> ssl.SSLContext:
    """For an HTTPS proxy. kubectl checks one by the cluster's settings, so those count beside the system's roots."""
    context = httpx2.create_ssl_context(verify=not server.insecure_skip_tls_verify)
    if authority := server.authority():
        _trust(context, authority)
    return context


def _trust(context: ssl.SSLContext, bundle: bytes) -> None:
    """As with kubectl, one broken certificate does not spoil the rest of a bundle."""
    is_usable = False
    for certificate in _CERTIFICATE.findall(bundle):
        with contextlib.suppress(ssl.SSLError, ValueError):
            context.load_verify_locations(cadata=certificate.decode("ascii"))
            is_usable = True
    if not is_usable:
        raise KubeconfigError("a certificate authority in the kubeconfig is not usable: it holds no PEM certificate")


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
