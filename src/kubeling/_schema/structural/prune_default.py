"""Turns what a client sent for a custom kind into what Kubernetes stores, in one walk.

The walk drops unknown fields and misplaced nulls, and fills in defaults. It checks no types but those of metadata.
Whatever equals the stored object is shared with it, so that later steps can skip it by identity.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from kubeling._apimachinery.field_errors import ROOT, Invalid, Path
from kubeling._apimachinery.numbers import json_number
from kubeling._apimachinery.objects import NOTHING, Obj, same
from kubeling._schema.compiled import builtin_schema
from kubeling._schema.serializer.decoding import Decoded, Decoder
from kubeling._schema.serializer.json_text import check_depth
from kubeling._schema.structural.schema import (
    EMBEDDED,
    OBJECT_META,
    PRESERVE_UNKNOWN_FIELDS,
    RESOURCE_FIELDS,
    subschema,
)

_INT64 = 2**63
# A path as nested pairs, which cost next to nothing until one is needed.
_Trail = tuple["_Trail", str | int] | None


class ResourceFieldError(ValueError):
    """The type or the metadata of a resource cannot be read."""

    def __init__(self, at: Path, value: Any, detail: str) -> None:
        self.cause = Invalid(at, value, detail)
        super().__init__(str(self.cause))


class Coercer:
    """For one node of a schema. It makes its children when it first meets a value for them."""

    def __init__(
        self, schema: Obj, *, is_resource: bool = False, defaults: bool = True, keeps_unknown: bool = False
    ) -> None:
        self._schema, self._fills_defaults = schema, defaults
        self._is_resource = is_resource or schema.get(EMBEDDED, False)
        self._keeps_unknown = keeps_unknown or schema.get(PRESERVE_UNKNOWN_FIELDS, False)
        self._properties: Obj = schema.get("properties", {})
        self._children: dict[str | None, Coercer] = {}
        self._defaulted = [name for name, each in self._properties.items() if defaults and "default" in each]

    def coerce(self, value: Any, stored: Obj | None = None) -> Decoded:
        """Raises ValueError for malformed metadata."""
        check_depth(value)
        unknown: list[str] = []
        coerced = self._value(value, stored, None, unknown)
        return Decoded(coerced, sorted(unknown, key=lambda path: (not path.startswith("metadata."), path)))

    def _value(self, value: Any, stored: Any, trail: _Trail, unknown: list[str]) -> Any:
        if type(value) is str or value is stored:
            return value
        if type(value) is dict:
            result: Any = self._object(value, stored if type(stored) is dict else NOTHING, trail, unknown)
        elif type(value) is list:
            result = self._list(value, stored if type(stored) is list else [], trail, unknown)
        else:
            return _plain(value)
        return stored if stored is not None and same(result, stored) else result

    def _object(self, value: Obj, stored: Any, trail: _Trail, unknown: list[str]) -> Obj:
        result = {}
        for key in sorted({*value, *self._defaulted} if self._defaulted else value):
            item = value.get(key)
            if self._is_resource and key in RESOURCE_FIELDS and key in value:
                result[key] = _resource_field(key, item, stored.get(key), trail, unknown)
            elif child := self._field(key):
                if item is None and (key not in value or not child._schema.get("nullable")):
                    # Another version's schema, or a later read, may yet give this null its default.
                    if "default" not in child._schema and child._schema:
                        continue
                    item = child._default()
                result[key] = child._value(item, stored.get(key), (trail, key), unknown)
            elif self._keeps_unknown:
                result[key] = _plain(item)
            else:
                unknown.append(_path((trail, key)))
        return result

    def _list(self, value: list[Any], stored: list[Any], trail: _Trail, unknown: list[str]) -> list[Any]:
        child = self._child(None, subschema(self._schema, "items") or {}, keeps_unknown=self._keeps_unknown)
        filler = None if child._schema.get("nullable") else child._default()
        return [
            child._value(filler if item is None else item, stored[i] if i < len(stored) else None, (trail, i), unknown)
            for i, item in enumerate(value)
        ]

    def _field(self, key: str) -> Coercer | None:
        if key in self._properties:
            return self._child(key, self._properties[key])
        if "additionalProperties" in self._schema:
            return self._child(None, subschema(self._schema, "additionalProperties") or {})
        return None

    def _child(self, key: str | None, schema: Obj, *, keeps_unknown: bool = False) -> Coercer:
        if key not in self._children:
            self._children[key] = Coercer(schema, defaults=self._fills_defaults, keeps_unknown=keeps_unknown)
        return self._children[key]

    def _default(self) -> Any:
        return self._schema.get("default") if self._fills_defaults else None


def _plain(value: Any) -> Any:
    """With numbers as they come back from Kubernetes: 1.0 is 1, and an integer beyond 64 bits is a float."""
    if type(value) is dict:
        return {key: _plain(value[key]) for key in sorted(value)}
    if type(value) is list:
        return [_plain(each) for each in value]
    if type(value) in (int, float):
        number = json_number(value) if -_INT64 <= value < _INT64 else value
        return number if -_INT64 <= number < _INT64 else _as_float(number)
    return value


def _as_float(number: float) -> float:
    try:
        return float(number)
    except OverflowError:
        raise ValueError("json: cannot unmarshal a number this large into Go value of type float64") from None


def _resource_field(key: str, value: Any, stored: Any, trail: _Trail, unknown: list[str]) -> Any:
    at = _path((trail, key))
    if key != "metadata":
        if type(value) is not str:
            raise ResourceFieldError(at, value, "must be a string")
        return value
    if value is stored and stored is not None:
        return stored
    try:
        decoded = _metadata_decoder().decode({} if value is None else value, stored)
    except ValueError as error:
        raise (ResourceFieldError(at, _plain(value), str(error)) if trail else error) from None
    unknown += (at / each for each in decoded.unknown_fields)
    return decoded.object


@cache
def _metadata_decoder() -> Decoder:
    return Decoder(builtin_schema(OBJECT_META))


def _path(trail: _Trail) -> Path:
    return _path(trail[0]) / trail[1] if trail else ROOT
