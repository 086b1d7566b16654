"""Turns what a client sent for a built-in type into what Kubernetes stores, in one walk.

The walk checks types, drops unknown fields and empty optional ones, adds the fields that are always written,
spells scalars canonically and fills in defaults. Whatever equals the stored object is shared with it, so that
later steps can skip it by identity.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from kubeling._apimachinery.field_errors import ROOT, Path
from kubeling._apimachinery.objects import NOTHING, Obj, same
from kubeling._schema.compiled import Field, Schema, SchemaType, builtin_schema
from kubeling._schema.serializer.json_text import check_depth
from kubeling._schema.serializer.scalars import READERS, ZEROS, TypeMismatchError

# Values for absent fields, or a function that fills them in. It runs after the struct's children are decoded and
# may set keys on the struct itself, but must copy whatever it changes further down, which may be shared.
Default = Mapping[str, Any] | Callable[[Obj], None]
# By the short name of the type that they belong to, wherever that type appears: {"Probe": {"periodSeconds": 10}}.
Defaults = Mapping[str, Default]

# Takes the value, its stored counterpart or None, and a list that gets the unknown keys.
_Decode = Callable[[Any, Any, list[str]], Any]

_STRUCTS_IN_GO = frozenset(
    (SchemaType.QUANTITY, SchemaType.INT_OR_STRING, SchemaType.TIME, SchemaType.MICRO_TIME, SchemaType.ANY)
)
# Elsewhere an empty list or map means the same as none.
_REFUSED_IF_EMPTY = frozenset(
    {("JSONSchemaProps", "dependencies"), ("PodSpec", "overhead"), ("HPAScalingRules", "policies")}
)


class Decoded(Struct, frozen=True):
    """A decoded object, and the paths of the unknown fields that were dropped from it."""

    object: Obj
    unknown_fields: list[str]


class Decoder:
    """The decoder of one built-in type."""

    def __init__(self, schema: Schema, defaults: Defaults | None = None) -> None:
        """Without `defaults`, even those that the schema states are left out."""
        self._schema, self._defaults = schema, defaults
        self._structs: dict[str, _Decode] = {}
        self._decode = self._compile(schema)

    def decode(self, value: Any, stored: Obj | None = None) -> Decoded:
        """Raises ValueError."""
        unknown_keys: list[str] = []
        decoded = self._decode(value, stored, unknown_keys)
        return Decoded(decoded, list(_unknown_fields(self._schema, value, ROOT)) if unknown_keys else [])

    def _compile(self, schema: Schema) -> _Decode:
        if schema.type is SchemaType.LIST and schema.element:
            return _list(self._compile(schema.element), _zero_element(schema.element))
        if schema.type is SchemaType.OBJECT and schema.element:
            return _map(self._compile(schema.element), _zero_element(schema.element))
        if schema.type is SchemaType.OBJECT:
            if schema.name not in self._structs:
                self._structs[schema.name] = _Struct(schema, self._compile, self._defaults).decode
            return self._structs[schema.name]
        if inner := inner_schema(schema):
            decode = self._compile(inner)
            return lambda value, stored, unknown: (decode if type(value) is dict else _any)(value, stored, unknown)
        if schema.type is SchemaType.ANY:
            return _any
        read = READERS[schema.type]
        return lambda value, _stored, _unknown_keys: read(value)


def _is_struct(schema: Schema) -> bool:
    return schema.type is SchemaType.OBJECT and not schema.element


def _is_never_empty(schema: Schema) -> bool:
    return _is_struct(schema) or schema.type in _STRUCTS_IN_GO


def inner_schema(schema: Schema) -> Schema | None:
    """A CRD's `items` and `additionalProperties` hold a schema, or something else."""
    prefix, found, _ = schema.name.partition("JSONSchemaPropsOr")
    return builtin_schema(f"{prefix}JSONSchemaProps") if found else None


def _zero_element(schema: Schema) -> Any:
    return {} if _is_struct(schema) else "" if schema.type is SchemaType.BYTES else ZEROS.get(schema.type)


def _any(value: Any, stored: Any, _unknown_keys: list[str]) -> Any:
    if same(value, stored):
        return stored
    check_depth(value)
    return value


def _list(decode: _Decode, zero: Any) -> _Decode:
    def decode_list(value: Any, stored: Any, unknown_keys: list[str]) -> Any:
        if type(value) is not list:
            raise TypeMismatchError(value)
        known, items = len(stored) if stored else 0, []
        # An item of the stored list needs no decoding, though it has moved.
        kept = set(map(id, stored)) if known > 1 else ()
        try:
            for index, item in enumerate(value):
                if id(item) not in kept:
                    item, old = zero if item is None else item, stored[index] if index < known else None
                    item = item if item is old or item is None else decode(item, old, unknown_keys)
                items.append(item)
        except TypeMismatchError as error:
            error.in_element()
            raise
        return stored if known and same(items, stored) else items

    return decode_list


def _map(decode: _Decode, zero: Any) -> _Decode:
    def decode_map(value: Any, stored: Any, unknown_keys: list[str]) -> Any:
        if type(value) is not dict:
            raise TypeMismatchError(value)
        entries = {}
        try:
            for key in sorted(value):
                item, old = zero if value[key] is None else value[key], stored.get(key) if stored else None
                entries[key] = item if item is old or item is None else decode(item, old, unknown_keys)
        except TypeMismatchError as error:
            error.in_element()
            raise
        return stored if stored and same(entries, stored) else entries

    return decode_map


class _Struct:
    """The decoder of one struct. It compiles itself, and each of its fields, on first use."""

    def __init__(self, schema: Schema, compile_: Callable[[Schema], _Decode], defaults: Defaults | None) -> None:
        self._schema, self._compile, self._defaults = schema, compile_, defaults
        self._fields: dict[str, tuple[_Decode, bool]] = {}
        self._optional_strings: frozenset[str] = frozenset()
        self._finish: Callable[[Obj], None] | None = None
        self._when_absent: Obj | None = None

    def decode(self, value: Any, stored: Any, unknown_keys: list[str]) -> Any:
        if type(value) is not dict:
            raise TypeMismatchError(value)
        when_absent = self._prepare() if self._when_absent is None else self._when_absent
        fields, optional_strings = self._fields, self._optional_strings
        before, struct = stored if type(stored) is dict else None, {}
        for key, item in value.items():
            if type(item) is str and key in optional_strings:
                if item:
                    struct[key] = item
                continue
            entry = fields.get(key) or self._compile_field(key)
            if entry is None:
                unknown_keys.append(key)
            elif item is not None:
                old = before.get(key) if before else None
                if item is not old:
                    try:
                        item = entry[0](item, old, unknown_keys)
                    except TypeMismatchError as error:
                        error.in_field(self._schema.short_name, key, self._schema.fields[key].go_type)
                        raise
                if item or (entry[1] and item is not None):
                    struct[key] = item
        for key in when_absent:
            if key not in struct:
                struct[key] = when_absent[key]
        if self._finish:
            self._finish(struct)
        return stored if before is not None and same(struct, stored) else struct

    def _compile_field(self, key: str) -> tuple[_Decode, bool] | None:
        field = self._schema.fields.get(key)
        if field is None:
            return None
        is_refused = (self._schema.short_name, key) in _REFUSED_IF_EMPTY
        self._fields[key] = self._compile(field.schema), field.pointer or _is_never_empty(field.schema) or is_refused
        return self._fields[key]

    def _prepare(self) -> Obj:
        fields = self._schema.fields
        when_absent = {key: self._zero(field) for key, field in fields.items() if _always_written(field)}
        if self._defaults is not None:
            when_absent |= {key: field.default for key, field in fields.items() if field.default}
            default = self._defaults.get(self._schema.short_name, NOTHING)
            if callable(default):
                self._finish = default
            else:
                when_absent |= default
        strings = (key for key, field in fields.items() if field.schema.type is SchemaType.STRING and not field.pointer)
        self._optional_strings = frozenset(strings)
        self._when_absent = when_absent
        return when_absent

    def _zero(self, field: Field) -> Any:
        if field.pointer:
            return None
        return self._compile(field.schema)({}, None, []) if _is_struct(field.schema) else ZEROS.get(field.schema.type)


def _always_written(field: Field) -> bool:
    if field.omit_zero:
        return False
    return not field.omit_empty or (not field.pointer and _is_never_empty(field.schema))


def _unknown_fields(schema: Schema, value: Any, at: Path) -> Iterator[str]:
    schema = inner_schema(schema) or schema
    if schema.type is SchemaType.OBJECT and type(value) is dict:
        for key, item in value.items():
            child = schema.child(key)
            yield from _unknown_fields(child, item, at / key) if child else [at / key]
    elif schema.element and type(value) is list:
        for index, item in enumerate(value):
            yield from _unknown_fields(schema.element, item, at / index)
