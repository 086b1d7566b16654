"""Makes the certificate for a request. Of what the request holds, it takes only the key, the subject and the names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kubeling._apimachinery.objects import Obj
from kubeling._controllers.util.certificate_requests import CertificateRequest, SignerValidationError

_LONGEST = timedelta(days=365)
# A certificate starts early, for the sake of slow clocks. That time is taken from its end, unless it is short.
_BACKDATE, _SHORT = timedelta(minutes=5), timedelta(hours=8)
# The parts of a subject that Go knows, in its order. Of the last two it keeps only the last value.
_LISTED_ATTRIBUTES = (
    *(NameOID.COUNTRY_NAME, NameOID.STATE_OR_PROVINCE_NAME, NameOID.LOCALITY_NAME, NameOID.STREET_ADDRESS),
    *(NameOID.POSTAL_CODE, NameOID.ORGANIZATION_NAME, NameOID.ORGANIZATIONAL_UNIT_NAME),
)
_SINGLE_ATTRIBUTES = (NameOID.COMMON_NAME, NameOID.SERIAL_NUMBER)
_OTHER_KEY_USAGES = (
    *("content_commitment", "data_encipherment", "key_agreement"),
    *("key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


def issue_certificate(request: CertificateRequest, spec: Obj, authority: str, key: str, now: datetime) -> bytes:
    """The authority's certificate and key are in PEM, and so is the result. Raises `SignerValidationError`."""
    issuer = x509.load_pem_x509_certificate(authority.encode())
    signer: Any = load_pem_private_key(key.encode(), None)
    if now >= issuer.not_valid_after_utc:
        raise SignerValidationError(f"the signer has expired: NotAfter={issuer.not_valid_after_utc}")
    lifetime = min(timedelta(seconds=spec.get("expirationSeconds") or _LONGEST.total_seconds()), _LONGEST)
    end = now + lifetime if lifetime < _SHORT else now + lifetime - _BACKDATE
    subject, names = _subject(request.pkcs10.subject), request.alternative_names
    builder = x509.CertificateBuilder(issuer.subject, subject, request.pkcs10.public_key(), x509.random_serial_number())
    builder = builder.not_valid_before(now - _BACKDATE).not_valid_after(min(end, issuer.not_valid_after_utc))
    for extension, is_critical in _usage_extensions(spec["usages"]):
        builder = builder.add_extension(extension, is_critical)
    builder = builder.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=not subject.rdns)
    return builder.sign(signer, SHA256()).public_bytes(Encoding.PEM)


def _subject(asked: x509.Name) -> x509.Name:
    parts = [dict.fromkeys(asked.get_attributes_for_oid(attribute)) for attribute in _LISTED_ATTRIBUTES]
    parts += (dict.fromkeys(asked.get_attributes_for_oid(attribute)[-1:]) for attribute in _SINGLE_ATTRIBUTES)
    return x509.Name([x509.RelativeDistinguishedName(part) for part in parts if part])


def _usage_extensions(usages: Sequence[str]) -> Iterator[tuple[x509.ExtensionType, bool]]:
    signs, enciphers = "digital signature" in usages, "key encipherment" in usages
    if signs or enciphers:
        unused = dict.fromkeys(_OTHER_KEY_USAGES, False)
        yield x509.KeyUsage(digital_signature=signs, key_encipherment=enciphers, **unused), True
    purpose = ExtendedKeyUsageOID.SERVER_AUTH if "server auth" in usages else ExtendedKeyUsageOID.CLIENT_AUTH
    yield x509.ExtendedKeyUsage([purpose]), False
    yield x509.BasicConstraints(ca=False, path_length=None), True
