"""OpenAPI v2, as far as kubectl needs it: the definitions, in protobuf, to validate a `kind: List` and to explain."""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from kubeling._apimachinery.objects import Obj
from kubeling._apiserver.endpoints.openapi import v3
from kubeling._apiserver.endpoints.openapi.v3 import INFO
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._schema import scheme
from kubeling._schema.serializer.protobuf_wire import field

_KEPT = ("description", "enum", "format", "required", "type")


def document(resources: Iterable[ServedResource]) -> Obj:
    schemas = v3.document(resources)["components"]["schemas"]
    return {"swagger": "2.0", "info": INFO, "paths": {}, "definitions": {k: _to_v2(v) for k, v in schemas.items()}}


def _to_v2(schema: Obj) -> Obj:
    """What version 2 cannot express is left open, so that a client never refuses what the server would accept."""
    kept = {key: value for key, value in schema.items() if key in _KEPT or key.startswith("x-")}
    if reference := scheme.reference_in(schema):
        return {**kept, "$ref": f"#/definitions/{reference}"}
    if schema.get("nullable") or schema.get("x-kubernetes-preserve-unknown-fields"):
        return {key: value for key, value in kept.items() if key not in ("type", "required")}
    if "oneOf" in schema and "type" not in schema:
        kept["type"] = "string"
    if properties := schema.get("properties"):
        kept["properties"] = {name: _to_v2(child) for name, child in properties.items()}
        if "required" in kept:
            kept["required"] = [name for name in kept["required"] if not properties.get(name, {}).get("nullable")]
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            kept[key] = _to_v2(schema[key])
    return kept


def as_protobuf(swagger: Obj) -> bytes:
    """Encodes a document as gnostic's messages, which client-go reads."""
    info = field(1, INFO["title"]) + field(2, INFO["version"])
    return field(1, "2.0") + field(2, info) + field(8, b"") + field(9, _named_schemas(swagger["definitions"]))


def _named_schemas(schemas: Obj) -> bytes:
    return b"".join(field(1, field(1, name) + field(2, _schema(child))) for name, child in schemas.items())


def _schema(schema: Obj) -> bytes:
    texts = {"$ref": 1, "format": 2, "description": 4}
    parts = [field(number, schema[key]) for key, number in texts.items() if key in schema]
    parts += (field(19, name) for name in schema.get("required", ()))
    if "type" in schema:
        parts.append(field(22, field(1, schema["type"])))
    for key, number in (("additionalProperties", 21), ("items", 23)):
        if key in schema:
            parts.append(field(number, field(1, _schema(schema[key]))))
    if "properties" in schema:
        parts.append(field(25, _named_schemas(schema["properties"])))
    extensions = ((key, msgspec.json.encode(value)) for key, value in schema.items() if key.startswith("x-"))
    parts += (field(31, field(1, key) + field(2, field(2, value))) for key, value in extensions)
    return b"".join(parts)
