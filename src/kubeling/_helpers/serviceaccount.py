"""The user names of ServiceAccounts, and their signed tokens (JWTs, ES256)."""

from __future__ import annotations

import base64
import hashlib
import hmac
import re
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from kubeling._apimachinery import names
from kubeling._apimachinery.objects import Obj

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

ISSUER = "https://kubernetes.default.svc"
# The tokens that are kept in Secrets have their own issuer, and claims with this prefix.
LEGACY_ISSUER = "kubernetes/serviceaccount"
LEGACY_CLAIM = "kubernetes.io/serviceaccount/"

_USER_PREFIX = "system:serviceaccount:"
_COMPACT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)
_COORDINATE_BYTES = 32


def account_username(namespace: str, name: str) -> str:
    return f"{_USER_PREFIX}{namespace}:{name}"


def account_groups(namespace: str) -> tuple[str, ...]:
    return "system:serviceaccounts", f"system:serviceaccounts:{namespace}"


def account_of(username: str) -> tuple[str, str] | None:
    """The namespace and the name, if the user is a ServiceAccount."""
    if not username.startswith(_USER_PREFIX):
        return None
    namespace, _, name = username.removeprefix(_USER_PREFIX).partition(":")
    return None if names.dns_label(namespace) or names.dns_subdomain(name) else (namespace, name)


def unverified_claims(token: str) -> Obj:
    """A token's claims, without checking its signature. The result is empty if the token is not a JWT."""
    try:
        return msgspec.json.decode(_decoded(token.split(".")[1]), type=Obj) if _COMPACT.fullmatch(token) else {}
    except (ValueError, RecursionError, msgspec.DecodeError):
        return {}


class Signer:
    """Signs and verifies ServiceAccount tokens (serviceaccount.TokenGenerator)."""

    def __init__(self, key: bytes, cluster_secret: str) -> None:
        """Clusters in one process share `key`. Each signs with its own, derived from it and from its secret."""
        self._seed = hmac.digest(key, cluster_secret.encode(), "sha256")

    def sign(self, claims: Obj) -> str:
        from cryptography.hazmat.primitives.asymmetric import ec, utils
        from cryptography.hazmat.primitives.hashes import SHA256

        header = {"alg": "ES256", "kid": self.public_key["kid"]}
        signed = ".".join(_encoded(msgspec.json.encode(part, order="sorted")) for part in (header, claims))
        pair = utils.decode_dss_signature(self._key.sign(signed.encode(), ec.ECDSA(SHA256())))
        return f"{signed}.{_encoded(b''.join(number.to_bytes(_COORDINATE_BYTES) for number in pair))}"

    def has_signed(self, token: str) -> bool:
        """The algorithm is always ES256, whatever the token's header says."""
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric import ec, utils
        from cryptography.hazmat.primitives.hashes import SHA256

        signed, _, signature = token.rpartition(".")
        try:
            raw = _decoded(signature)
            pair = int.from_bytes(raw[:_COORDINATE_BYTES]), int.from_bytes(raw[_COORDINATE_BYTES:])
            self._key.public_key().verify(utils.encode_dss_signature(*pair), signed.encode(), ec.ECDSA(SHA256()))
        except (InvalidSignature, ValueError):
            return False
        return len(raw) == 2 * _COORDINATE_BYTES

    @cached_property
    def public_key(self) -> Obj:
        """The public key as a JSON Web Key."""
        from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

        key = self._key.public_key()
        key_id = _encoded(hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest())
        point = key.public_numbers()
        x, y = (_encoded(number.to_bytes(_COORDINATE_BYTES)) for number in (point.x, point.y))
        return {"use": "sig", "kty": "EC", "kid": key_id, "crv": "P-256", "alg": "ES256", "x": x, "y": y}

    @cached_property
    def _key(self) -> EllipticCurvePrivateKey:
        from cryptography.hazmat.primitives.asymmetric import ec

        # With 255 bits the number is below the order of the curve.
        return ec.derive_private_key(1 + (int.from_bytes(self._seed) >> 1), ec.SECP256R1())


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _decoded(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")
