"""Reads JSON that has a key twice as the decoder of a built-in type does: later objects add to earlier ones."""

from __future__ import annotations

from typing import Any

from kubeling._apimachinery.field_errors import ROOT, Path
from kubeling._apimachinery.text import quote
from kubeling._schema.compiled import DEDUCED, Schema, SchemaType
from kubeling._schema.serializer.decoding import inner_schema
from kubeling._schema.serializer.json_text import Pairs


def read_pairs(schema: Schema, pairs: Pairs) -> tuple[Any, list[str]]:
    """The value, and its unknown and duplicate fields in the order of the document."""
    errors: list[str] = []
    return _read(schema, pairs, None, ROOT, errors), errors


def _read(schema: Schema, value: Any, earlier: Any, at: Path, errors: list[str]) -> Any:
    schema = inner_schema(schema) or schema
    if type(value) is list:
        element = schema.element or DEDUCED
        return [_read(element, item, None, at / index, errors) for index, item in enumerate(value)]
    if type(value) is not tuple:
        return value
    if schema.type is not SchemaType.OBJECT:
        return {key: _read(DEDUCED, item, None, at, errors) for key, item in value}
    result, seen = dict(earlier) if type(earlier) is dict else {}, set()
    for key, item in value:
        if not (child := schema.child(key)):
            errors.append(f"unknown field {quote(at / key)}")
            continue
        if key in seen:
            errors.append(f"duplicate field {quote(at / key)}")
        seen.add(key)
        result[key] = _read(child, item, None if schema.element else result.get(key), at / key, errors)
    return result
