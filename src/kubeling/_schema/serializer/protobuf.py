"""Reads Kubernetes' protobuf into JSON values, by the table's field numbers.

Zero values come through as they were sent: decoding drops the optional ones, as it does for JSON.
"""

from __future__ import annotations

import base64
import struct
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.times import EPOCH, format_micro_time, format_time
from kubeling._schema import scheme
from kubeling._schema.compiled import Field, Schema, SchemaType, builtin_schema
from kubeling._schema.serializer.json_text import TOO_DEEP, read_json
from kubeling._schema.serializer.protobuf_wire import Message, last, split, varint

MAGIC = b"k8s\x00"

# Maps a field number to its field, or to the field numbers of an embedded struct.
_FieldsByNumber = dict[int, "tuple[str, Field] | _FieldsByNumber"]


def read_protobuf(body: bytes, expected: Schema) -> Obj:
    """Raises ValueError. `expected` is the type to read when the envelope names none."""
    if not body.startswith(MAGIC):
        raise ValueError("provided data does not appear to be a protobuf message, expected prefix [107 56 115 0]")
    try:
        envelope = _split(body[len(MAGIC) :])
        type_meta = _split(last(envelope, 1, b""))
        api_version, kind = (_text(last(type_meta, number, b"")) for number in (1, 2))
        name = scheme.schema_name(api_version, kind)
        if kind and not name:
            raise ValueError(f'no kind "{kind}" is registered for version "{api_version}"')
        content = _struct(builtin_schema(name) if name else expected, last(envelope, 2, b""))
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except (IndexError, OverflowError, struct.error):
        raise ValueError("proto: unexpected end of data, or a number out of range") from None
    return {"kind": kind, "apiVersion": api_version, **content} if kind else content


def _split(data: Any) -> Message:
    return split(_delimited(data))


def _delimited(value: Any) -> bytes:
    if type(value) is not bytes:
        raise ValueError("proto: wrong wireType: a number where a message or a string belongs")
    return value


def _text(value: Any) -> str:
    return _delimited(value).decode(errors="replace")


def _signed(value: Any) -> int:
    if type(value) is not int:
        raise ValueError("proto: wrong wireType: a message or a string where a number belongs")
    return (value + 2**63) % 2**64 - 2**63


def _time(write: Callable[[datetime], str]) -> Callable[[Any], str | None]:
    def read(value: Any) -> str | None:
        message = _split(value)
        seconds, nanos = (_signed(last(message, number, 0)) for number in (1, 2))
        return write(EPOCH + timedelta(seconds=seconds, microseconds=nanos // 1000)) if message else None

    return read


def _int_or_string(value: Any) -> int | str:
    message = _split(value)
    return _text(last(message, 3, b"")) if last(message, 1, 0) else _signed(last(message, 2, 0))


def _double(value: Any) -> float | int:
    number: float = struct.unpack("<d", _delimited(value))[0]
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


_SCALARS: Mapping[SchemaType, Callable[[Any], Any]] = {
    SchemaType.STRING: _text,
    SchemaType.BYTES: lambda value: base64.b64encode(_delimited(value)).decode(),
    SchemaType.INT32: _signed,
    SchemaType.INT64: _signed,
    SchemaType.BOOLEAN: lambda value: bool(_signed(value)),
    SchemaType.NUMBER: _double,
    SchemaType.TIME: _time(format_time),
    SchemaType.MICRO_TIME: _time(format_micro_time),
    SchemaType.QUANTITY: lambda value: _text(last(_split(value), 1, b"0")),
    SchemaType.INT_OR_STRING: _int_or_string,
}


@cache
def _fields_by_number(schema: Schema) -> _FieldsByNumber:
    numbers: _FieldsByNumber = {}
    for key, field in schema.fields.items():
        if field.protobuf_numbers:
            level: Any = numbers
            for outer in field.protobuf_numbers[:-1]:
                level = level.setdefault(outer, {})
            level[field.protobuf_numbers[-1]] = key, field
    return numbers


def _struct(schema: Schema, data: Any) -> Obj:
    return _fields(_fields_by_number(schema), data)


def _fields(numbers: _FieldsByNumber, data: Any) -> Obj:
    fields: Obj = {}
    for number, values in _split(data).items():
        entry = numbers.get(number)
        if isinstance(entry, dict):
            fields |= _fields(entry, values[-1])
        elif entry:
            fields[entry[0]] = _value(entry[1].schema, values, entry[1].wrapped_list)
    return fields


def _value(schema: Schema, values: list[Any], wrapped_list: bool = False) -> Any:
    if schema.type is SchemaType.LIST and schema.element:
        items = _split(values[-1]).get(1, []) if wrapped_list else values
        if schema.element.type in (SchemaType.INT32, SchemaType.INT64):
            items = [number for item in items for number in _unpacked(item)]
        return [_value(schema.element, [item]) for item in items]
    if schema.element:
        entries = map(_split, values)
        return {
            _text(last(entry, 1, b"")): _value(schema.element, entry[2], wrapped_list) if 2 in entry else None
            for entry in entries
        }
    if schema.type is SchemaType.OBJECT:
        return _struct(schema, values[-1])
    if schema.type is SchemaType.ANY:
        return _free_form(schema, _split(values[-1]))
    return _SCALARS[schema.type](values[-1])


def _unpacked(value: Any) -> list[int]:
    if type(value) is int:
        return [value]
    numbers, at = [], 0
    while at < len(value):
        number, at = varint(value, at)
        numbers.append(number)
    return numbers


def _free_form(schema: Schema, message: Message) -> Any:
    prefix, _, alternative = schema.name.partition("JSONSchemaPropsOr")
    if not alternative:
        raw = _delimited(last(message, 1, b""))
        return read_json(raw) if raw else None
    props = builtin_schema(f"{prefix}JSONSchemaProps")
    if alternative == "Bool":
        return _struct(props, message[2][-1]) if 2 in message else bool(last(message, 1, 0))
    if 1 in message:
        return _struct(props, message[1][-1])
    return [_struct(props, item) if alternative == "Array" else _text(item) for item in message.get(2, ())]
