"""Secrets."""

from __future__ import annotations

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping

from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required, TooLong
from kubeling._apimachinery.objects import NOTHING, Obj, annotations_of
from kubeling._apimachinery.resources import SECRETS
from kubeling._apis.columns import AGE, NAME, Column, count_of, value_at
from kubeling._apis.core.configmap import MAX_DATA_BYTES, data_keys, decoded_size, frozen_when_immutable
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator, immutable, on_update
from kubeling._apis.validation.metadata import METADATA

_ACCOUNT_NAME = "kubernetes.io/service-account.name"
_REQUIRED_KEYS = {
    "kubernetes.io/dockercfg": (".dockercfg",),
    "kubernetes.io/dockerconfigjson": (".dockerconfigjson",),
    "kubernetes.io/tls": ("tls.crt", "tls.key"),
}
_JSON_TYPES = {list: "array", str: "string", float: "number", bool: "bool"}
_JSON_PLACES = {
    "Expecting value": "looking for beginning of value",
    "Expecting property name enclosed in double quotes": "looking for beginning of object key string",
    "Expecting ':' delimiter": "after object key",
    "Expecting ',' delimiter": "after object key:value pair",
    "Extra data": "after top-level value",
}


def _default_secret(secret: Obj) -> None:
    secret.setdefault("type", "Opaque")
    if texts := secret.pop("stringData", None):
        encoded = {key: b64encode(text.encode()).decode() for key, text in texts.items()}
        secret["data"] = dict(sorted((secret.get("data", {}) | encoded).items()))


def _secret_size(data: Mapping[str, str], at: Path) -> Iterator[FieldError]:
    if decoded_size(data) > MAX_DATA_BYTES:
        yield TooLong(at, MAX_DATA_BYTES)


def _json_object_problem(content: bytes) -> str:
    """Go's message for text that is not a JSON object. It quotes at most one character of the secret."""
    text = content.decode(errors="replace")
    try:
        # Python accepts NaN and Infinity. Parsing their first letter alone gives the error that Go gives.
        value = json.loads(text, parse_int=float, parse_constant=lambda name: json.loads(name[0]))
    except RecursionError:
        return "exceeded max depth"
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 1]
        if not found or error.msg.startswith("Unterminated"):
            return "unexpected end of JSON input"
        if error.msg == "Expecting value" and (word := {"n": "null", "t": "true", "f": "false"}.get(found)):
            pairs = zip(f"{error.doc[error.pos :]} ", word, strict=False)
            given, wanted = next((given, wanted) for given, wanted in pairs if given != wanted)
            return f"invalid character {given!r} in literal {word} (expecting {wanted!r})"
        return f"invalid character {found!r} {_JSON_PLACES.get(error.msg, 'in string literal')}"
    if found := _JSON_TYPES.get(type(value), ""):
        return f"json: cannot unmarshal {found} into Go value of type map[string]interface {{}}"
    return ""


def _content_fits_type(secret: Obj, _at: Path) -> Iterator[FieldError]:
    type_, data, at = secret["type"], secret.get("data", NOTHING), Path("data")
    yield from (Required(at.key(key)) for key in _REQUIRED_KEYS.get(type_, ()) if key not in data)
    match type_:
        case "kubernetes.io/service-account-token" if not annotations_of(secret).get(_ACCOUNT_NAME):
            yield Required((METADATA / "annotations").key(_ACCOUNT_NAME))
        case "kubernetes.io/basic-auth" if "username" not in data and "password" not in data:
            yield from (Required(at.key("username")), Required(at.key("password")))
        case "kubernetes.io/ssh-auth" if not data.get("ssh-privatekey"):
            yield Required(at.key("ssh-privatekey"))
        case "kubernetes.io/dockercfg" | "kubernetes.io/dockerconfigjson":
            (key,) = _REQUIRED_KEYS[type_]
            if key in data and (problem := _json_object_problem(b64decode(data[key]))):
                yield Invalid(at.key(key), "<secret contents redacted>", problem)


_PEM_BLOCK = re.compile(rb"^-----BEGIN ([ -~]{1,64})-----\r?\n(?:(?!-----).*\n)*-----END \1-----", re.MULTILINE)
_SKIPPED = "input after skipping PEM blocks of the following types"


def _pem_blocks(content: bytes) -> list[tuple[str, bytes]]:
    return [(block[1].decode(), block[0]) for block in _PEM_BLOCK.finditer(content)]


def _key_pair_problem(certificate: bytes, key: bytes) -> str:
    """Why a TLS Secret's certificate and key cannot be used together, in the server's words, or ""."""
    certificates, keys = _pem_blocks(certificate), _pem_blocks(key)
    leaf = next((block for type_, block in certificates if type_ == "CERTIFICATE"), None)
    if leaf is None:
        return _no_certificate([type_ for type_, _ in certificates])
    private = next((block for type_, block in keys if type_.endswith("PRIVATE KEY")), None)
    if private is None:
        return _no_key([type_ for type_, _ in keys])
    return _key_mismatch(leaf, private)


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


def _key_mismatch(certificate: bytes, key: bytes) -> str:
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        public = x509.load_pem_x509_certificate(certificate).public_key()
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        return "x509: malformed certificate"
    try:
        # Checking an RSA key takes tens of milliseconds, and this key is never used to sign.
        derived = load_pem_private_key(key, None, unsafe_skip_rsa_key_validation=True).public_key()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return "tls: failed to parse private key"
    if type(derived) is not type(public):
        return "tls: private key type does not match public key type"
    return "" if derived == public else "tls: private key does not match public key"


def _secret_warnings(secret: Obj, _old: Obj | None) -> Iterator[str]:
    if secret["type"] == "kubernetes.io/tls":
        certificate, key = (b64decode(secret["data"][key]) for key in _REQUIRED_KEYS[secret["type"]])
        if problem := _key_pair_problem(certificate, key):
            yield problem


_VALIDATORS = (FieldValidator("data", data_keys, _secret_size), _content_fits_type)

SECRET = Strategy(
    resource=SECRETS,
    is_mostly_text=True,
    secret_fields=("data", "stringData"),
    defaults={"Secret": _default_secret},
    validate_create=_VALIDATORS,
    validate_update=(immutable("type"), frozen_when_immutable("data"), on_update(*_VALIDATORS)),
    warnings=_secret_warnings,
    columns=(NAME, Column("Type", value_at("type")), Column("Data", count_of("data")), AGE),
    selectable_fields={"type": "type"},
)
