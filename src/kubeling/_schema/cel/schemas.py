"""Derives CEL types from OpenAPI schemas, and CEL values from JSON (SchemaDeclType and UnstructuredToVal)."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from kubeling._apimachinery.objects import Obj
from kubeling._schema import scheme
from kubeling._schema.cel import types
from kubeling._schema.cel.parser import RESERVED
from kubeling._schema.cel.types import Type
from kubeling._schema.cel.values import Duration, EvaluationError, Timestamp, UnorderedList
from kubeling._schema.structural import formats
from kubeling._schema.structural.schema import EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, subschema

_MAX_REQUEST_BYTES = 3 * 2**20
# The largest request, less the two delimiters of a string, list or map.
_MAX_CONTENT_BYTES = _MAX_REQUEST_BYTES - 2
_TEXT = {"type": "string"}
_ESCAPES = {"__underscores__": "__", "__dot__": ".", "__dash__": "-", "__slash__": "/"}
_SCALARS = {"boolean": types.BOOL, "integer": types.INT, "number": types.DOUBLE}
# For each string format: its CEL type, and its minimum and maximum size in JSON.
_FORMATS = {
    "duration": (types.DURATION, 3, 32),
    "date": (types.TIMESTAMP, 12, 12),
    "date-time": (types.TIMESTAMP, 21, 32),
}
_READERS: dict[str, Callable[[str], Any]] = {
    "byte": formats.read_bytes,
    "duration": lambda text: Duration(formats.read_duration(text)),
    "date": lambda text: Timestamp(formats.read_date(text)),
    "date-time": lambda text: Timestamp(formats.read_date_time(text)),
}

_Adapt = Callable[[Any], Any]


class CelSchema:
    """The CEL view of one schema, structural or built-in. A resource's metadata has only `name` and `generateName`."""

    def __init__(self, schema: Obj, name: str = "selfType", *, is_resource: bool = False) -> None:
        self._schema = _as_resource(schema) if is_resource else schema
        # The type is None if the schema is too loose for an expression to use its values.
        self.type = _type(self._schema, name)
        self._adapt = cache(lambda: _adapter(self._schema))

    @property
    def max_cardinality(self) -> int:
        """The most values of this schema that fit in one request."""
        return _MAX_REQUEST_BYTES // (_min_json_size(self._schema) + 1)

    def value(self, data: Any) -> Any:
        """Converts JSON data to the CEL values that its structural schema declares."""
        adapt = self._adapt()
        return adapt(data) if adapt else data


def _as_resource(schema: Obj) -> Obj:
    properties = schema.get("properties", {})
    declared = properties.get("metadata", {}).get("properties", {})
    if {"apiVersion", "kind"} <= properties.keys() and {"name", "generateName"} <= declared.keys():
        return schema
    metadata = {"type": "object", "properties": {"name": _TEXT, "generateName": _TEXT}}
    return {**schema, "properties": {**properties, "apiVersion": _TEXT, "kind": _TEXT, "metadata": metadata}}


def _type(schema: Obj, name: str) -> Type | None:
    if reference := scheme.reference_in(schema):
        schema = scheme.schema(reference)
    schema = _as_resource(schema) if schema.get(EMBEDDED) else schema
    if schema.get(INT_OR_STRING) or (reference and "oneOf" in schema):
        return replace(types.DYN, max_size=_max_string_size(schema, 4))
    match schema.get("type"):
        case "array":
            items = subschema(schema, "items") or {}
            item, limit = _type(items, f"{name}.@idx"), _MAX_CONTENT_BYTES // (_min_json_size(items) + 1)
            return item and types.list_of(item, max(0, schema.get("maxItems", limit)))
        case "object" if (values := subschema(schema, "additionalProperties")) is not None:
            value, limit = _type(values, f"{name}.@elem"), _MAX_CONTENT_BYTES // (_min_json_size(values) + 6)
            return value and types.map_of(types.STRING, value, max(0, schema.get("maxProperties", limit)))
        case "object":
            return Type(name, find_field=cache(lambda field: _field(schema, name, field)))
        case "string" if known := _FORMATS.get(schema.get("format", "")):
            return replace(known[0], max_size=known[2])
        case "string" if schema.get("format") == "byte":
            return replace(types.BYTES, max_size=_max_string_size(schema, 1))
        case "string":
            return replace(types.STRING, max_size=_max_string_size(schema, 4))
    return _SCALARS.get(schema.get("type", ""))


def _field(schema: Obj, owner: str, name: str) -> tuple[str, Type] | None:
    if name.startswith("__") and name.endswith("__") and name[2:-2] in RESERVED:
        key = name[2:-2]
    elif "__" in re.sub("|".join(_ESCAPES), "", name):
        return None
    else:
        key = re.sub("|".join(_ESCAPES), lambda escape: _ESCAPES[escape[0]], name)
    found = _type(schema.get("properties", {}).get(key, {}), f"{owner}.{key}")
    return (key, found) if found else None


def _max_string_size(schema: Obj, bytes_per_character: int) -> int:
    if "maxLength" in schema:
        return max(0, int(schema["maxLength"])) * bytes_per_character
    sizes = (len(choice.encode()) for choice in schema.get("enum", ()) if type(choice) is str)
    return max(sizes, default=_MAX_CONTENT_BYTES)


def _min_json_size(schema: Obj) -> int:
    match schema.get("type"):
        case "object":
            properties = schema.get("properties", {})
            needed = {name: properties.get(name, {}) for name in schema.get("required", ())}
            counted = {name: field for name, field in needed.items() if "default" not in field and _type(field, "")}
            return 2 + sum(len(name) + 4 + _min_json_size(field) for name, field in counted.items())
        case "string" if known := _FORMATS.get(schema.get("format", "")):
            return known[1]
    return {"array": 2, "string": 2, "boolean": 4}.get(schema.get("type", ""), 1)


def _adapter(schema: Obj) -> _Adapt | None:
    """The function that converts data of this schema, or None if the data needs no conversion."""
    match schema.get("type"):
        case "number":
            return lambda value: float(value) if type(value) is int else value
        case "string" if schema.get("format") in _READERS:
            return lambda value: _read(schema["format"], value) if type(value) is str else value
        case "array":
            return _list_adapter(schema, _adapter(subschema(schema, "items") or {}))
        case "object":
            other = _adapter(subschema(schema, "additionalProperties") or {})
            properties = schema.get("properties", {})
            named = {key: adapter for key, field in properties.items() if (adapter := _adapter(field))}

            def adapt_object(value: Any) -> Any:
                if type(value) is not dict:
                    return value
                return {key: adapt(item) if (adapt := named.get(key, other)) else item for key, item in value.items()}

            return adapt_object if named or other else None
    return None


def _list_adapter(schema: Obj, adapt: _Adapt | None) -> _Adapt | None:
    model = UnorderedList()
    model.keys = tuple(schema.get(LIST_KEYS, ()))
    is_ordered = schema.get(LIST_TYPE) not in ("set", "map")

    def adapt_list(value: Any) -> Any:
        if type(value) is not list:
            return value
        items = [adapt(item) for item in value] if adapt else value
        return items if is_ordered else model.with_items(items)

    return None if is_ordered and not adapt else adapt_list


def _read(format_: str, text: str) -> Any:
    try:
        return _READERS[format_](text)
    except (ValueError, EvaluationError):
        # The text may have been stored before the format was declared. Only a rule that uses it should fail.
        return text
