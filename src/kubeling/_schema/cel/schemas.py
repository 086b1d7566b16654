"""How CEL sees what an OpenAPI schema describes: its type, and its values."""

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
from kubeling._schema.cel.values import Duration, EvaluationError, Timestamp, Unordered
from kubeling._schema.structural import formats
from kubeling._schema.structural.schema import EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, subschema

_MAX_REQUEST_BYTES = 3 * 2**20
# What is left of a request for the inside of one string, list or map.
_ROOM = _MAX_REQUEST_BYTES - 2
_TEXT = {"type": "string"}
_ESCAPES = {"__underscores__": "__", "__dot__": ".", "__dash__": "-", "__slash__": "/"}
_SCALARS = {"boolean": types.BOOL, "integer": types.INT, "number": types.DOUBLE}
# A string's format: its type, and the fewest and most bytes that it takes in JSON.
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
    """For one schema, whether structural or one of the table's. A resource shows only the names in its metadata."""

    def __init__(self, schema: Obj, name: str = "selfType", *, is_resource: bool = False) -> None:
        self._schema = _as_resource(schema) if is_resource else schema
        # None if the schema does not say enough for an expression to use its values.
        self.type = _type(self._schema, name)
        self._adapt = cache(lambda: _adapter(self._schema))

    @property
    def max_cardinality(self) -> int:
        """How many such values could be sent at once."""
        return _MAX_REQUEST_BYTES // (_fewest_bytes(self._schema) + 1)

    def value(self, data: Any) -> Any:
        """For a structural schema: JSON data with the types that were declared."""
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
        return replace(types.DYN, max_size=_longest_string(schema, 4))
    match schema.get("type"):
        case "array":
            items = subschema(schema, "items") or {}
            item = _type(items, f"{name}.@idx")
            return item and types.list_of(item, max(0, schema.get("maxItems", _ROOM // (_fewest_bytes(items) + 1))))
        case "object" if (values := subschema(schema, "additionalProperties")) is not None:
            value, most = _type(values, f"{name}.@elem"), _ROOM // (_fewest_bytes(values) + 6)
            return value and types.map_of(types.STRING, value, max(0, schema.get("maxProperties", most)))
        case "object":
            return Type(name, find_field=cache(lambda field: _field(schema, name, field)))
        case "string" if known := _FORMATS.get(schema.get("format", "")):
            return replace(known[0], max_size=known[2])
        case "string" if schema.get("format") == "byte":
            return replace(types.BYTES, max_size=_longest_string(schema, 1))
        case "string":
            return replace(types.STRING, max_size=_longest_string(schema, 4))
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


def _longest_string(schema: Obj, bytes_per_character: int) -> int:
    if "maxLength" in schema:
        return max(0, int(schema["maxLength"])) * bytes_per_character
    return max((len(each.encode()) for each in schema.get("enum", ()) if type(each) is str), default=_ROOM)


def _fewest_bytes(schema: Obj) -> int:
    match schema.get("type"):
        case "object":
            properties = schema.get("properties", {})
            needed = {name: properties.get(name, {}) for name in schema.get("required", ())}
            counted = {name: each for name, each in needed.items() if "default" not in each and _type(each, "")}
            return 2 + sum(len(name) + 4 + _fewest_bytes(each) for name, each in counted.items())
        case "string" if known := _FORMATS.get(schema.get("format", "")):
            return known[1]
    return {"array": 2, "string": 2, "boolean": 4}.get(schema.get("type", ""), 1)


def _adapter(schema: Obj) -> _Adapt | None:
    """None where the data needs no change, as most does not."""
    match schema.get("type"):
        case "number":
            return lambda value: float(value) if type(value) is int else value
        case "string" if schema.get("format") in _READERS:
            return lambda value: _read(schema["format"], value) if type(value) is str else value
        case "array":
            return _list_adapter(schema, _adapter(subschema(schema, "items") or {}))
        case "object":
            other = _adapter(subschema(schema, "additionalProperties") or {})
            named = {key: adapt for key, each in schema.get("properties", {}).items() if (adapt := _adapter(each))}

            def adapt_object(value: Any) -> Any:
                if type(value) is not dict:
                    return value
                return {key: (named.get(key) or other or _unchanged)(item) for key, item in value.items()}

            return adapt_object if named or other else None
    return None


def _unchanged(value: Any) -> Any:
    return value


def _list_adapter(schema: Obj, adapt: _Adapt | None) -> _Adapt | None:
    model = Unordered()
    model.keys = tuple(schema.get(LIST_KEYS, ()))
    is_ordered = schema.get(LIST_TYPE) not in ("set", "map")

    def adapt_list(value: Any) -> Any:
        if type(value) is not list:
            return value
        items = [adapt(each) for each in value] if adapt else value
        return items if is_ordered else model.like(items)

    return None if is_ordered and not adapt else adapt_list


def _read(format_: str, text: str) -> Any:
    try:
        return _READERS[format_](text)
    except (ValueError, EvaluationError):
        # It may have been stored before the format was declared. Only a rule that uses it should fail.
        return text
