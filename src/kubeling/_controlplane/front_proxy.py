"""The authority that extension API servers trust to say who a user is, and the API server's certificate from it.

It is apart from the cluster's authority, which signs any name that an approved request asks for. Its key is derived
from that authority's, so every replica, backup and older data folder has the same one with nothing more to store.
"""

from __future__ import annotations

import hmac
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from kubeling._helpers.apiservice import FRONT_PROXY_CLIENT

if TYPE_CHECKING:
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

_AUTHORITY = "front-proxy-ca"
_VALIDITY = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)


@lru_cache(maxsize=8)
def front_proxy_authority(cluster_key: str) -> str:
    """The certificate, in PEM. Ed25519 signs without randomness, so it is the same text each time."""
    from cryptography import x509

    key = _authority_key(cluster_key)
    unused = dict.fromkeys(("content_commitment", "key_encipherment", "data_encipherment", "key_agreement"), False)
    unused |= dict.fromkeys(("crl_sign", "encipher_only", "decipher_only"), False)
    usage = x509.KeyUsage(digital_signature=True, key_cert_sign=True, **unused)
    return _certificate(key, _AUTHORITY, key.public_key(), usage)


@lru_cache(maxsize=8)
def front_proxy_client(cluster_key: str) -> str:
    """A certificate and its new key, in PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, usage = ec.generate_private_key(ec.SECP256R1()), x509.ExtendedKeyUsage([x509.OID_CLIENT_AUTH])
    certificate = _certificate(_authority_key(cluster_key), FRONT_PROXY_CLIENT, key.public_key(), usage)
    return certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def _authority_key(cluster_key: str) -> Ed25519PrivateKey:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    return Ed25519PrivateKey.from_private_bytes(hmac.digest(cluster_key.encode(), _AUTHORITY.encode(), "sha256"))


def _certificate(
    signer: Ed25519PrivateKey, common_name: str, key: CertificatePublicKeyTypes, usage: x509.ExtensionType
) -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    is_authority = common_name == _AUTHORITY
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in (_AUTHORITY, common_name))
    builder = x509.CertificateBuilder(issuer, subject, key, 1 if is_authority else x509.random_serial_number())
    for extension, is_critical in (
        (x509.BasicConstraints(ca=is_authority, path_length=None), True),
        (usage, is_authority),
        (x509.SubjectKeyIdentifier.from_public_key(key), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
    ):
        builder = builder.add_extension(extension, is_critical)
    builder = builder.not_valid_before(_VALIDITY[0]).not_valid_after(_VALIDITY[1])
    return builder.sign(signer, None).public_bytes(Encoding.PEM).decode()
