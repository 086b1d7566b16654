"""ConfigMaps and Secrets."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path, Required, TooLong
from kubeling._apimachinery.objects import NOTHING, Obj, annotations_of
from kubeling._apimachinery.resources import CONFIG_MAPS, SECRETS
from kubeling._apis.columns import AGE, NAME, Column, count_of, value_at
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.field_validators import FieldValidator, UpdateValidator, immutable, on_update
from kubeling._apis.validation.formats import config_key_problems
from kubeling._apis.validation.metadata import METADATA

_MAX_BYTES = 1024 * 1024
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


def _keys(entries: Mapping[str, str], at: Path) -> Iterator[FieldError]:
    for key in entries:
        for problem in config_key_problems(key):
            yield Invalid(at.key(key), key, problem)


def _decoded_size(entries: Mapping[str, str]) -> int:
    return sum(len(text) // 4 * 3 - text[-2:].count("=") for text in entries.values())


def _frozen_when_marked(*fields: str) -> UpdateValidator:
    def check(new: Obj, old: Obj) -> Iterator[FieldError]:
        if old.get("immutable"):
            changed = (field for field in ("immutable", *fields) if new.get(field) != old.get(field))
            yield from (Forbidden(field, "field is immutable when `immutable` is set") for field in changed)

    return check


def _config_map_content(config_map: Obj, at: Path) -> Iterator[FieldError]:
    texts, binaries = config_map.get("data", NOTHING), config_map.get("binaryData", NOTHING)
    size = sum(map(len, map(str.encode, texts.values())))
    yield from _keys(texts, at / "data")
    if binaries:
        for key in filter(binaries.__contains__, texts):
            yield Invalid((at / "data").key(key), key, "duplicate of key present in binaryData")
        yield from _keys(binaries, at / "binaryData")
        size += _decoded_size(binaries)
    if size > _MAX_BYTES:
        yield TooLong("[]", _MAX_BYTES)


def _default_secret(secret: Obj) -> None:
    secret.setdefault("type", "Opaque")
    if texts := secret.pop("stringData", None):
        encoded = {key: b64encode(text.encode()).decode() for key, text in texts.items()}
        secret["data"] = dict(sorted((secret.get("data", {}) | encoded).items()))


def _secret_size(data: Mapping[str, str], at: Path) -> Iterator[FieldError]:
    if _decoded_size(data) > _MAX_BYTES:
        yield TooLong(at, _MAX_BYTES)


def _json_object_problem(content: bytes) -> str:
    """Says what is wrong without showing more than one character of a secret."""
    text = content.decode(errors="replace")
    try:
        # Python knows NaN and Infinity. Their first letter alone gives the error that Go does.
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


def _secret_warnings(secret: Obj, _old: Obj | None) -> Iterator[str]:
    if secret["type"] == "kubernetes.io/tls":
        from kubeling._apis.core.tls_key_pair import key_pair_problem

        certificate, key = (b64decode(secret["data"][key]) for key in _REQUIRED_KEYS[secret["type"]])
        if problem := key_pair_problem(certificate, key):
            yield problem


_SECRET_RULES = (FieldValidator("data", _keys, _secret_size), _content_fits_type)

STRATEGIES = (
    Strategy(
        resource=CONFIG_MAPS,
        validate_create=(_config_map_content,),
        validate_update=(_frozen_when_marked("data", "binaryData"), on_update(_config_map_content)),
        columns=(NAME, Column("Data", count_of("data", "binaryData")), AGE),
    ),
    Strategy(
        resource=SECRETS,
        defaults={"Secret": _default_secret},
        validate_create=_SECRET_RULES,
        validate_update=(immutable("type"), _frozen_when_marked("data"), on_update(*_SECRET_RULES)),
        warnings=_secret_warnings,
        columns=(NAME, Column("Type", value_at("type")), Column("Data", count_of("data")), AGE),
        selectable_fields={"type": "type"},
    ),
)
