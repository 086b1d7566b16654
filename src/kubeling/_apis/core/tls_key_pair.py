"""Whether the certificate and the key in a TLS Secret can be used together."""

from __future__ import annotations

import re

_BLOCK = re.compile(rb"^-----BEGIN ([ -~]{1,64})-----\r?\n(?:(?!-----).*\n)*-----END \1-----", re.MULTILINE)
_SKIPPED = "input after skipping PEM blocks of the following types"


def _blocks(content: bytes) -> list[tuple[str, bytes]]:
    return [(block[1].decode(), block[0]) for block in _BLOCK.finditer(content)]


def key_pair_problem(certificate: bytes, key: bytes) -> str:
    """What is wrong, in the server's words, or nothing."""
    certificates, keys = _blocks(certificate), _blocks(key)
    leaf = next((block for type_, block in certificates if type_ == "CERTIFICATE"), None)
    if leaf is None:
        return _no_certificate([type_ for type_, _ in certificates])
    private = next((block for type_, block in keys if type_.endswith("PRIVATE KEY")), None)
    if private is None:
        return _no_key([type_ for type_, _ in keys])
    return _mismatch(leaf, private)


def _no_certificate(found: list[str]) -> str:
    if not found:
        return "tls: failed to find any PEM data in certificate input"
    if len(found) == 1 and found[0].endswith("PRIVATE KEY"):
        return (
            "tls: failed to find certificate PEM data in certificate input, but did find a private key; "
            "PEM inputs may have been switched"
        )
    return f'tls: failed to find "CERTIFICATE" PEM block in certificate {_SKIPPED}: [{" ".join(found)}]'


def _no_key(found: list[str]) -> str:
    if not found:
        return "tls: failed to find any PEM data in key input"
    if found == ["CERTIFICATE"]:
        return "tls: found a certificate rather than a key in the PEM for the private key"
    return f'tls: failed to find PEM block with type ending in "PRIVATE KEY" in key {_SKIPPED}: [{" ".join(found)}]'


def _mismatch(certificate: bytes, key: bytes) -> str:
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        public = x509.load_pem_x509_certificate(certificate).public_key()
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        return "x509: malformed certificate"
    try:
        # Checking an RSA key takes tens of milliseconds, and this one signs nothing.
        derived = load_pem_private_key(key, None, unsafe_skip_rsa_key_validation=True).public_key()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return "tls: failed to parse private key"
    if type(derived) is not type(public):
        return "tls: private key type does not match public key type"
    return "" if derived == public else "tls: private key does not match public key"
