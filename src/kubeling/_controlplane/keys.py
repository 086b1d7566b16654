"""Makes keys and certificates. Run as a program, it prints a new cluster's, and so it imports little.

`cryptography` is imported only when it is used, which a start with stored credentials is spared.
"""

from __future__ import annotations

import gc
import ipaddress
import os
import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from kubeling._controlplane.front_proxy import front_proxy_authority

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

# A certificate and its private key.
Pems = tuple[str, str]

_LIFETIME = timedelta(days=3650)


def cluster_keys(admin: str, admin_group: str, *server_names: str) -> list[str]:
    """The certificates and keys of the authority, the server and the administrator, and then the key for tokens."""
    authority = issue(None, "kubeling-ca")
    server = issue(authority, "kubeling", names=server_names)
    return [*authority, *server, *issue(authority, admin, organization=admin_group), _new_key()[1]]


def _new_key() -> tuple[EllipticCurvePrivateKey, str]:
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    return key, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def issue(authority: Pems | None, common_name: str, organization: str = "", names: Sequence[str] = ()) -> Pems:
    """Issues a self-signed authority if none is given, a server's certificate if there are names, or a client's."""
    from cryptography import x509
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
    from cryptography.x509.oid import ExtendedKeyUsageOID

    key, key_text = _new_key()
    attributes = ((x509.NameOID.ORGANIZATION_NAME, organization), (x509.NameOID.COMMON_NAME, common_name))
    subject = x509.Name([x509.NameAttribute(kind, value) for kind, value in attributes if value])
    issuer = x509.load_pem_x509_certificate(authority[0].encode()).subject if authority else subject
    signer: Any = load_pem_private_key(authority[1].encode(), None) if authority else key
    unused = dict.fromkeys(("content_commitment", "key_encipherment", "data_encipherment", "key_agreement"), False)
    unused |= dict.fromkeys(("crl_sign", "encipher_only", "decipher_only"), False)
    # Python 3.13 refuses a chain that lacks any of these four.
    extensions: list[tuple[x509.ExtensionType, bool]] = [
        (x509.BasicConstraints(ca=not authority, path_length=None), True),
        (x509.KeyUsage(digital_signature=True, key_cert_sign=not authority, **unused), True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
    ]
    if authority:
        usage = ExtendedKeyUsageOID.SERVER_AUTH if names else ExtendedKeyUsageOID.CLIENT_AUTH
        extensions.append((x509.ExtendedKeyUsage([usage]), False))
    if names:
        alternatives = [x509.IPAddress(ip) if (ip := _as_address(name)) else x509.DNSName(name) for name in names]
        extensions.append((x509.SubjectAlternativeName(alternatives), False))
    # TLS checks dates by the system's clock, not the cluster's.
    start = datetime.now(UTC) - timedelta(days=1)
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
    builder = builder.not_valid_before(start).not_valid_after(start + _LIFETIME)
    for extension, critical in extensions:
        builder = builder.add_extension(extension, critical)
    return builder.sign(signer, SHA256()).public_bytes(Encoding.PEM).decode(), key_text


def _as_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


if __name__ == "__main__":
    # A start waits for this process, so it spends no time on freeing memory, either as it runs or as it ends.
    gc.disable()
    keys = cluster_keys(*sys.argv[1:])
    sys.stdout.buffer.write("\0".join([*keys, front_proxy_authority(keys[1])]).encode())
    sys.stdout.flush()
    os._exit(0)
