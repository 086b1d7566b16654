"""The OpenAPI v2 document, which is derived from that of v3, in JSON and in gnostic's protobuf messages."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from kubeling._apimachinery.objects import Obj, dig, edited, without_empty
from kubeling._schema import scheme
from kubeling._schema.serializer.protobuf_wire import field, fixed64_field
from kubeling._schema.structural.schema import (
    EMBEDDED,
    PRESERVE_UNKNOWN_FIELDS,
    RESOURCE_FIELDS,
    subschema,
    with_children,
)

_KINDS = "x-kubernetes-group-version-kind"
_ONLY_IN_V3 = frozenset(("allOf", "anyOf", "default", "not", "nullable", "oneOf"))

# The numbers of a Schema's plain fields, and of its doubles.
_PLAIN = {"$ref": 1, "format": 2, "title": 3, "description": 4, "exclusiveMaximum": 8, "exclusiveMinimum": 10}
_PLAIN |= {"maxLength": 11, "minLength": 12, "pattern": 13, "maxItems": 14, "minItems": 15, "uniqueItems": 16}
_PLAIN |= {"maxProperties": 17, "minProperties": 18}
_DOUBLES = {"multipleOf": 6, "maximum": 7, "minimum": 9}
_METHODS = {"get": 2, "put": 3, "post": 4, "delete": 5, "patch": 8}


def v2_document(v3: Obj) -> Obj:
    paths = {
        path: {key: [*map(_parameter, part)] if key == "parameters" else _operation(part) for key, part in item.items()}
        for path, item in v3["paths"].items()
    }
    definitions = {name: _definition(schema) for name, schema in v3["components"]["schemas"].items()}
    return {"swagger": "2.0", "info": v3["info"], "paths": paths, "definitions": definitions}


def _definition(schema: Obj) -> Obj:
    if schema.get(PRESERVE_UNKNOWN_FIELDS):
        return {"type": "object", _KINDS: schema[_KINDS]}
    # Of the built-in types, IntOrString and Quantity take either of two types.
    return {"type": "string", **_schema(schema)} if "oneOf" in schema else _schema(schema)


def _schema(schema: Obj) -> Obj:
    """What version 2 cannot express is left open, so that a client never refuses what the server would accept."""
    kept = with_children({key: value for key, value in schema.items() if key not in _ONLY_IN_V3}, _schema)
    if reference := scheme.reference_in(schema):
        return {**kept, "$ref": f"#/definitions/{reference}"}
    properties, required = schema.get("properties", {}), schema.get("required", ())
    if schema.get(PRESERVE_UNKNOWN_FIELDS):
        required = [name for name in required if not (schema.get(EMBEDDED) and name in RESOURCE_FIELDS)]
        type_ = None if schema.get("type") in ("object", "array") or schema.get("nullable") else schema.get("type")
        kept = edited(kept, type=type_, items=None, properties=None)
    elif schema.get("nullable"):
        typed = {name: kept["properties"][name] for name in RESOURCE_FIELDS} if schema.get(EMBEDDED) else None
        kept = edited(kept, type=None, items=None, properties=typed)
    else:
        others = subschema(schema, "additionalProperties") or {}
        required = [name for name in required if not properties.get(name, others).get("nullable")]
    return edited(kept, required=required or None)


def _parameter(parameter: Obj) -> Obj:
    return {**edited(parameter, schema=None), **parameter["schema"]}


def _content_schema(described: Obj) -> Obj:
    return next(({"schema": _schema(content["schema"])} for content in described.get("content", {}).values()), {})


def _operation(operation: Obj) -> Obj:
    parameters, body = [*map(_parameter, operation.get("parameters", ()))], operation.get("requestBody", {})
    if body:
        required = without_empty(required=body.get("required"))
        parameters.insert(0, {"name": "body", "in": "body", **required, **_content_schema(body)})
    responses = operation["responses"]
    return edited(
        operation,
        consumes=[*body.get("content", ["*/*"])],
        produces=[*dig(responses, "200", "content")],
        schemes=["https"],
        requestBody=None,
        parameters=parameters or None,
        responses={code: {"description": it["description"], **_content_schema(it)} for code, it in responses.items()},
    )


def v2_protobuf(document: Obj, encoded: tuple[bytes, bytes] = (b"", b"")) -> bytes:
    """`encoded` has further paths and definitions, from `encoded_entries`."""
    info = field(1, document["info"]["title"]) + field(2, document["info"]["version"])
    paths, definitions = encoded_entries(document)
    return field(1, "2.0") + field(2, info) + field(8, encoded[0] + paths) + field(9, encoded[1] + definitions)


def encoded_entries(document: Obj) -> tuple[bytes, bytes]:
    """The document's paths and its definitions, in protobuf."""
    paths = b"".join(_named(2, path, b"".join(_path_fields(item))) for path, item in document["paths"].items())
    return paths, _named_schemas(document["definitions"])


def _named(number: int, name: str, value: bytes) -> bytes:
    return field(number, field(1, name) + field(2, value))


def _any(value: Any) -> bytes:
    """gnostic holds a value of any type as YAML, of which JSON is a part."""
    return field(2, msgspec.json.encode(value))


def _extensions(number: int, described: Obj) -> Iterator[bytes]:
    return (_named(number, key, _any(value)) for key, value in described.items() if key.startswith("x-"))


def _named_schemas(schemas: Obj) -> bytes:
    return b"".join(_named(1, name, _schema_message(schema)) for name, schema in schemas.items())


def _schema_message(schema: Obj) -> bytes:
    parts = [field(_PLAIN[key], value) for key, value in schema.items() if value and key in _PLAIN]
    doubles = ((_DOUBLES[key], value) for key, value in schema.items() if value and key in _DOUBLES)
    parts += (fixed64_field(number, struct.pack("<d", value)) for number, value in doubles)
    parts += (field(19, name) for name in schema.get("required", ()))
    parts += (field(20, _any(value)) for value in schema.get("enum", ()))
    if (others := schema.get("additionalProperties")) is not None:
        parts.append(field(21, field(2, others) if type(others) is bool else field(1, _schema_message(others))))
    if "type" in schema:
        parts.append(field(22, field(1, schema["type"])))
    if "items" in schema:
        parts.append(field(23, field(1, _schema_message(schema["items"]))))
    if "properties" in schema:
        parts.append(field(25, _named_schemas(schema["properties"])))
    return b"".join([*parts, *_extensions(31, schema)])


def _path_fields(item: Obj) -> Iterator[bytes]:
    yield from (
        field(number, b"".join(_operation_fields(item[key]))) for key, number in _METHODS.items() if key in item
    )
    yield from (field(9, _parameter_message(parameter)) for parameter in item["parameters"])


def _operation_fields(operation: Obj) -> Iterator[bytes]:
    yield field(5, operation["operationId"])
    for key, number in (("tags", 1), ("produces", 6), ("consumes", 7), ("schemes", 10)):
        yield from (field(number, text) for text in operation[key])
    yield from (field(8, _parameter_message(parameter)) for parameter in operation.get("parameters", ()))
    yield field(9, b"".join(_named(1, code, _response_message(it)) for code, it in operation["responses"].items()))
    yield from _extensions(13, operation)


def _response_message(response: Obj) -> bytes:
    schema = field(2, field(1, _schema_message(response["schema"]))) if "schema" in response else b""
    return field(1, field(1, response["description"]) + schema)


def _parameter_message(parameter: Obj) -> bytes:
    if parameter["in"] != "body":
        return _plain_parameter_message(parameter["name"], parameter["in"], parameter["type"])
    required = field(4, parameter.get("required", False))
    body = field(2, "body") + field(3, "body") + required + field(5, _schema_message(parameter["schema"]))
    return field(1, field(1, body))


@lru_cache(maxsize=64)
def _plain_parameter_message(name: str, place: str, type_: str) -> bytes:
    common = field(2, place) + field(4, name)
    kind = (
        field(3, common + field(6, type_)) if place == "query" else field(4, field(1, True) + common + field(5, type_))
    )
    return field(1, field(2, kind))
