"""Compiles OpenAPI schemas, built-in or custom, into the form that decoding, patching and managed fields walk."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, cached_property
from typing import Any

from msgspec import Struct

from kubeling._apimachinery.objects import Obj
from kubeling._schema import scheme


class SchemaType(Enum):
    """The type of value that a schema describes."""

    OBJECT = auto()
    LIST = auto()
    STRING = auto()
    BYTES = auto()
    INT32 = auto()
    INT64 = auto()
    NUMBER = auto()
    BOOLEAN = auto()
    TIME = auto()
    MICRO_TIME = auto()
    QUANTITY = auto()
    INT_OR_STRING = auto()
    ANY = auto()


class Field(Struct, frozen=True):
    """A named field of an object, with its patch strategy and its Go and protobuf tags."""

    schema: Schema
    default: Any = None
    patch_strategies: frozenset[str] = frozenset()
    merge_key: str = ""
    # Only built-in types have the attributes below.
    go_type: str = ""
    pointer: bool = False
    omit_empty: bool = False
    omit_zero: bool = False
    wrapped_list: bool = False
    protobuf_numbers: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Schema:
    """A compiled schema node (structured-merge-diff's schema.Atom).

    An object has named `fields`, an `element` for any other key, or both. A list has an `element`. An `atomic` value
    has one owner and is replaced whole. A list that is not atomic is a set of scalars, or with `keys` a map of objects.
    """

    type: SchemaType
    name: str = ""
    element: Schema | None = None
    atomic: bool = True
    keys: tuple[str, ...] = ()
    # Fields are compiled on first use, since types are recursive and most are never needed.
    make_fields: Callable[[], Mapping[str, Field]] = dict

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        return self.make_fields()

    @cached_property
    def field_set_keys(self) -> Mapping[str, tuple[str, Schema]]:
        """Each named field's key in a field set, and its schema."""
        return {name: (f"f:{name}", field.schema) for name, field in self.fields.items()}

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def child(self, key: str) -> Schema | None:
        if field := self.fields.get(key):
            return field.schema
        return self if self is DEDUCED else self.element


# The schema of untyped values (DeducedParseableType): objects are owned key by key, and lists whole.
DEDUCED = Schema(SchemaType.ANY, atomic=False)

_SPECIAL_TYPES = {
    "Time": SchemaType.TIME,
    "MicroTime": SchemaType.MICRO_TIME,
    "Quantity": SchemaType.QUANTITY,
    "IntOrString": SchemaType.INT_OR_STRING,
    **dict.fromkeys(("RawExtension", "FieldsV1", "JSON"), SchemaType.ANY),
    **{f"JSONSchemaPropsOr{other}": SchemaType.ANY for other in ("Array", "Bool", "StringArray")},
}
_SCALARS = {
    "string": SchemaType.STRING,
    "integer": SchemaType.INT64,
    "number": SchemaType.NUMBER,
    "boolean": SchemaType.BOOLEAN,
}
_FORMATS = {("string", "byte"): SchemaType.BYTES, ("integer", "int32"): SchemaType.INT32}


@cache
def builtin_schema(name: str) -> Schema:
    if type_ := _SPECIAL_TYPES.get(name.rpartition(".")[2]):
        return Schema(type_, name)
    return compile_schema(scheme.schema(name), name)


def compile_schema(schema: Obj, name: str = "", *, is_open: bool = False) -> Schema:
    """Compiles an OpenAPI v3 schema: a built-in type's, or a custom resource's structural schema.

    Within a schema that preserves unknown fields, every object `is_open` to an applier, though pruning resumes there.
    """
    is_open = is_open or schema.get("x-kubernetes-preserve-unknown-fields", False)
    atomic = schema.get("x-kubernetes-map-type") == "atomic"
    if reference := scheme.reference_in(schema):
        target = builtin_schema(reference)
        return replace(target, atomic=atomic) if "x-kubernetes-map-type" in schema else target
    if schema.get("x-kubernetes-int-or-string"):
        return Schema(SchemaType.INT_OR_STRING)
    match schema.get("type", "object" if "properties" in schema else None):
        case "object":
            element = _additional_properties(schema, name, is_open)
            return Schema(SchemaType.OBJECT, name, element, atomic, make_fields=lambda: _fields(schema, name, is_open))
        case "array":
            atomic = schema.get("x-kubernetes-list-type", "atomic") == "atomic"
            keys = tuple(sorted(schema.get("x-kubernetes-list-map-keys", ())))
            return Schema(SchemaType.LIST, "", compile_schema(schema.get("items", {}), is_open=is_open), atomic, keys)
        case None:
            return DEDUCED
        case scalar:
            return Schema(_FORMATS.get((scalar, schema.get("format", "")), _SCALARS[scalar]))


def _additional_properties(schema: Obj, name: str, is_open: bool) -> Schema | None:
    others = schema.get("additionalProperties")
    if isinstance(others, dict):
        return compile_schema(others, is_open=is_open)
    return DEDUCED if others or is_open or not (name or "properties" in schema) else None


def _fields(schema: Obj, name: str, is_open: bool) -> dict[str, Field]:
    properties, layout = schema.get("properties", {}), scheme.layout(name)
    fields = {}
    for key in layout or properties:
        declared, (go_type, flags, numbers) = properties[key], layout.get(key, ("", "", ()))
        fields[key] = Field(
            compile_schema(declared, is_open=is_open),
            declared.get("default"),
            frozenset(declared.get("x-kubernetes-patch-strategy", "").split(",")),
            declared.get("x-kubernetes-patch-merge-key", ""),
            go_type,
            pointer="p" in flags,
            omit_empty="e" in flags,
            omit_zero="z" in flags,
            wrapped_list="w" in flags,
            protobuf_numbers=numbers,
        )
    return fields
