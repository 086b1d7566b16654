"""A cluster's certificate authority, its certificates and its keys."""

from __future__ import annotations

import ipaddress
import secrets
import ssl
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.identity import ADMIN, MASTERS
from kubeling._controlplane.private_files import write_private
from kubeling._helpers.ip_allocator import NODE_RANGE

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

LOCAL_NAMES = (
    *("localhost", "127.0.0.1", "::1"),
    # Pods use the `kubernetes` Service's names and address, or its endpoint.
    *("kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"),
    *("10.96.0.1", str(ipaddress.IPv4Network(NODE_RANGE)[1])),
)
_LIFETIME = timedelta(days=3650)


class KeyPair(msgspec.Struct, frozen=True):
    """A certificate and its private key, in PEM."""

    certificate: str
    key: str

    def __repr__(self) -> str:
        return "KeyPair(…)"


class Credentials(msgspec.Struct, frozen=True):
    """All of a cluster's certificates and secrets. The field names are part of the stored format."""

    authority: KeyPair
    server: KeyPair
    server_names: tuple[str, ...]
    admin: KeyPair
    admin_token: str
    signing_key: str

    def __repr__(self) -> str:
        return "Credentials(…)"

    @staticmethod
    def generate(server_names: Sequence[str] = LOCAL_NAMES) -> Credentials:
        authority = _issue(None, "kubeling-ca")
        return Credentials(
            authority,
            _issue(authority, "kubeling", names=server_names),
            tuple(server_names),
            _issue(authority, ADMIN.name, organization=MASTERS),
            secrets.token_urlsafe(32),
            _new_key()[1],
        )

    @staticmethod
    def parse(text: bytes, origin: str, advice: str = "") -> Credentials:
        try:
            return msgspec.json.decode(text, type=Credentials)
        except (msgspec.DecodeError, UnicodeError):
            raise KubelingError(f"{origin} is damaged{advice}") from None

    def serving(self, names: Sequence[str]) -> Credentials:
        """These credentials, with a server certificate that covers these names too."""
        if set(names) <= set(self.server_names):
            return self
        names = tuple(dict.fromkeys((*self.server_names, *names)))
        return msgspec.structs.replace(self, server=_issue(self.authority, "kubeling", names=names), server_names=names)

    def server_context(self, private_folder: Path) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.verify_mode = ssl.CERT_OPTIONAL
        context.load_verify_locations(cadata=self.authority.certificate)
        # The ssl module reads a key only from a file.
        path = private_folder / "server.pem"
        write_private(path, self.server.certificate + self.server.key)
        try:
            context.load_cert_chain(path)
        finally:
            path.unlink()
        return context


def throwaway_credentials() -> tuple[Credentials, ssl.SSLContext]:
    """Clusters in one process share their certificates, which are slow to make. Each has its own token."""
    shared, context = _shared_credentials()
    return msgspec.structs.replace(shared, admin_token=secrets.token_urlsafe(32)), context


@cache
def _shared_credentials() -> tuple[Credentials, ssl.SSLContext]:
    credentials = Credentials.generate()
    with tempfile.TemporaryDirectory(prefix="kubeling-") as folder:
        return credentials, credentials.server_context(Path(folder))


# `cryptography` takes about 30 ms to import, which a start with stored credentials is spared.
def _new_key() -> tuple[EllipticCurvePrivateKey, str]:
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    return key, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def _issue(authority: KeyPair | None, common_name: str, organization: str = "", names: Sequence[str] = ()) -> KeyPair:
    """Issues a self-signed authority if none is given, a server's certificate if there are names, or a client's."""
    from cryptography import x509
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
    from cryptography.x509.oid import ExtendedKeyUsageOID

    key, key_text = _new_key()
    attributes = ((x509.NameOID.ORGANIZATION_NAME, organization), (x509.NameOID.COMMON_NAME, common_name))
    subject = x509.Name([x509.NameAttribute(kind, value) for kind, value in attributes if value])
    issuer = x509.load_pem_x509_certificate(authority.certificate.encode()).subject if authority else subject
    signer: Any = load_pem_private_key(authority.key.encode(), None) if authority else key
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
    return KeyPair(builder.sign(signer, SHA256()).public_bytes(Encoding.PEM).decode(), key_text)


def _as_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
