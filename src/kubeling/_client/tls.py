"""TLS contexts from the certificates and keys that a kubeconfig holds or names."""

from __future__ import annotations

import contextlib
import re
import ssl
import tempfile
from pathlib import Path

import httpx2

from kubeling._client.errors import KubeconfigError
from kubeling._client.kubeconfig import Server

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")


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
