"""What the built-in signers require of a CertificateSigningRequest. The messages are Kubernetes'."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Sequence

from cryptography import x509
from msgspec import Struct

from kubeling._apimachinery.objects import Obj
from kubeling._helpers.certificates import KUBELET_CLIENT_SIGNER, KUBELET_SERVING_SIGNER

_PEM = re.compile(rb"^-----BEGIN CERTIFICATE REQUEST-----[^-]*-----END CERTIFICATE REQUEST-----", re.MULTILINE)
_NAME_TYPES = {
    "DNS": x509.DNSName,
    "Email": x509.RFC822Name,
    "IP": x509.IPAddress,
    "URI": x509.UniformResourceIdentifier,
}
_UNREADABLE = (ValueError, TypeError, x509.DuplicateExtension, x509.UnsupportedGeneralNameType, x509.InvalidVersion)


class SignerValidationError(Exception):
    """A request is not one that its signer signs."""


class CertificateRequest(Struct, frozen=True):
    """A request that its signer may sign (x509.CertificateRequest)."""

    pkcs10: x509.CertificateSigningRequest
    # Only those of the types that a certificate is given.
    alternative_names: Sequence[x509.GeneralName]

    @property
    def common_name(self) -> str:
        return (self.values_of(x509.NameOID.COMMON_NAME) or [""])[-1]

    def values_of(self, attribute: x509.ObjectIdentifier) -> list[str]:
        return [str(entry.value) for entry in self.pkcs10.subject.get_attributes_for_oid(attribute)]

    def has_name(self, type_: str) -> bool:
        return any(isinstance(name, _NAME_TYPES[type_]) for name in self.alternative_names)


def checked_request(spec: Obj) -> CertificateRequest:
    """Reads the `spec` of a request to a built-in signer. Raises `SignerValidationError`."""
    try:
        pkcs10 = x509.load_pem_x509_csr(b"".join(_PEM.findall(base64.b64decode(spec["request"]))[:1]))
        values = (extension.value for extension in pkcs10.extensions)
        asked = [name for value in values if isinstance(value, x509.SubjectAlternativeName) for name in value]
        names = [name for type_ in _NAME_TYPES.values() for name in asked if isinstance(name, type_)]
        request = CertificateRequest(pkcs10, names)
        problem = next(_problems(request, spec["signerName"], spec["usages"]), "")
    except _UNREADABLE as error:
        problem = f"unable to parse the request: {error}"
    if problem:
        raise SignerValidationError(problem)
    return request


def _problems(request: CertificateRequest, signer: str, usages: Sequence[str]) -> Iterator[str]:
    """In the order in which Kubernetes looks for them."""
    optional = ("digital signature", "key encipherment")
    if signer not in (KUBELET_CLIENT_SIGNER, KUBELET_SERVING_SIGNER):
        allowed = ("client auth", *optional)
        yield from (f"invalid usage for client certificate: {usage}" for usage in usages if usage not in allowed)
        if "client auth" not in usages:
            yield "missing required usage for client certificate: client auth"
        return
    is_serving = signer == KUBELET_SERVING_SIGNER
    if request.values_of(x509.NameOID.ORGANIZATION_NAME) != ["system:nodes"]:
        yield "subject organization is not system:nodes"
    if is_serving and not (request.has_name("DNS") or request.has_name("IP")):
        yield "DNS or IP subjectAltName is required"
    for type_ in filter(request.has_name, ("Email", "URI") if is_serving else _NAME_TYPES):
        yield f"{type_} subjectAltNames are not allowed"
    wanted, problems = sorted([*optional, "server auth" if is_serving else "client auth"]), []
    if not request.common_name.startswith("system:node:"):
        problems.append("subject common name does not begin with system:node:")
    if sorted({*usages, "key encipherment"}) != wanted:
        problems.insert(0 if is_serving else 1, f"usages did not match [{' '.join(wanted)}]")
    yield from problems
