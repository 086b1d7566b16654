"""Prunes and defaults a custom object, in one walk.

The walk drops unknown fields and nulls that are not allowed, and fills in defaults. It checks types only in metadata.
Values that equal the stored object's are shared with it, so that later steps can skip them by identity.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from kubeling._apimachinery.field_errors import ROOT, Invalid, Path
from kubeling._apimachinery.numbers import is_int64, json_number
from kubeling._apimachinery.objects import NOTHING, Obj, same
from kubeling._schema.compiled import builtin_schema
from kubeling._schema.scheme import OBJECT_META
from kubeling._schema.serializer.decoding import Decoded, Decoder
from kubeling._schema.serializer.json_text import check_depth
from kubeling._schema.structural.schema import EMBEDDED, PRESERVE_UNKNOWN_FIELDS, RESOURCE_FIELDS, subschema

# A path as nested (parent, key) pairs. Building a `Path` for every value would make the walk 50% slower.
_LazyPath = tuple["_LazyPath", str | int] | None


class ResourceFieldError(ValueError):
    """The `apiVersion`, `kind` or `metadata` of a resource is malformed."""

    def __init__(self, at: Path, value: Any, detail: str) -> None:
        self.cause = Invalid(at, value, detail)
        super().__init__(str(self.cause))


class Coercer:
    """The pruner and defaulter of one schema node (unstructuredSchemaCoercer). Its children are made on first use."""

    def __init__(
        self, schema: Obj, *, is_resource: bool = False, defaults: bool = True, keeps_unknown: bool = False
    ) -> None:
        self._schema, self._fills_defaults = schema, defaults
        self._is_resource = is_resource or schema.get(EMBEDDED, False)
        self._keeps_unknown = keeps_unknown or schema.get(PRESERVE_UNKNOWN_FIELDS, False)
        self._properties: Obj = schema.get("properties", {})
        self._children: dict[str | None, Coercer] = {}
        self._defaulted = [name for name, field in self._properties.items() if defaults and "default" in field]

    def coerce(self, value: Any, stored: Obj | None = None) -> Decoded:
        """Raises ValueError for malformed metadata."""
        check_depth(value)
        unknown: list[str] = []
        coerced = self._value(value, stored, None, unknown)
        return Decoded(coerced, sorted(unknown, key=lambda field: (not field.startswith("metadata."), field)))

    def _value(self, value: Any, stored: Any, path: _LazyPath, unknown: list[str]) -> Any:
        if type(value) is str or value is stored:
            return value
        if type(value) is dict:
            result: Any = self._object(value, stored if type(stored) is dict else NOTHING, path, unknown)
        elif type(value) is list:
            result = self._list(value, stored if type(stored) is list else [], path, unknown)
        else:
            return _normalized(value)
        return stored if stored is not None and same(result, stored) else result

    def _object(self, value: Obj, stored: Any, path: _LazyPath, unknown: list[str]) -> Obj:
        result = {}
        for key in sorted({*value, *self._defaulted} if self._defaulted else value):
            item = value.get(key)
            if self._is_resource and key in RESOURCE_FIELDS and key in value:
                result[key] = _resource_field(key, item, stored.get(key), path, unknown)
            elif child := self._field(key):
                if item is None and (key not in value or not child._schema.get("nullable")):
                    # An untyped field keeps its null, which another version's schema or a later read may yet default.
                    if "default" not in child._schema and child._schema:
                        continue
                    item = child._default()
                result[key] = child._value(item, stored.get(key), (path, key), unknown)
            elif self._keeps_unknown:
                result[key] = _normalized(item)
            else:
                unknown.append(_full_path((path, key)))
        return result

    def _list(self, value: list[Any], stored: list[Any], path: _LazyPath, unknown: list[str]) -> list[Any]:
        child = self._child(None, subschema(self._schema, "items") or {}, keeps_unknown=self._keeps_unknown)
        null_default = None if child._schema.get("nullable") else child._default()
        result = []
        for index, item in enumerate(value):
            stored_item = stored[index] if index < len(stored) else None
            result.append(child._value(null_default if item is None else item, stored_item, (path, index), unknown))
        return result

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


def _normalized(value: Any) -> Any:
    """A copy with sorted keys and Kubernetes' numbers: 1.0 becomes 1, and an integer beyond 64 bits a float."""
    if type(value) is dict:
        return {key: _normalized(value[key]) for key in sorted(value)}
    if type(value) is list:
        return [_normalized(item) for item in value]
    if type(value) not in (int, float):
        return value
    try:
        return number if is_int64(number := json_number(value)) else float(value)
    except OverflowError:
        raise ValueError("json: cannot unmarshal a number this large into Go value of type float64") from None


def _resource_field(key: str, value: Any, stored: Any, path: _LazyPath, unknown: list[str]) -> Any:
    at = _full_path((path, key))
    if key != "metadata":
        if type(value) is not str:
            raise ResourceFieldError(at, value, "must be a string")
        return value
    if value is stored and stored is not None:
        return stored
    try:
        decoded = _metadata_decoder().decode({} if value is None else value, stored)
    except ValueError as error:
        raise (ResourceFieldError(at, _normalized(value), str(error)) if path else error) from None
    unknown += (at / field for field in decoded.unknown_fields)
    return decoded.object


@cache
def _metadata_decoder() -> Decoder:
    return Decoder(builtin_schema(OBJECT_META))


def _full_path(path: _LazyPath) -> Path:
    return _full_path(path[0]) / path[1] if path else ROOT
