"""Writes decoded objects as Kubernetes' protobuf, by the table's field numbers.

The bytes are those of Kubernetes' generated code: fields come in the order of their numbers, a map's keys are sorted,
no list is packed, and a field that is not a pointer is written even when it is zero.
"""

from __future__ import annotations

import base64
import struct
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any

import msgspec

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.times import EPOCH, parse_time
from kubeling._schema import scheme
from kubeling._schema.compiled import Field, Schema, SchemaType, builtin_schema
from kubeling._schema.serializer.protobuf import MAGIC
from kubeling._schema.serializer.protobuf_wire import field, fixed64_field
from kubeling._schema.serializer.scalars import ZEROS

# Takes a JSON value, and gives it as a field: with its number, and for a list once for each item.
_Write = Callable[[Any], bytes]

_METADATA_ONLY = "PartialObjectMetadata"
_VARINTS = (SchemaType.INT32, SchemaType.INT64, SchemaType.BOOLEAN)
_JSON = msgspec.json.Encoder(order="sorted")


def has_protobuf(api_version: str, kind: str) -> bool:
    return _kind_writer(api_version, kind) is not None


def write_protobuf(obj: Obj) -> bytes:
    """Raises LookupError for a kind that has no field numbers."""
    # The core group's discovery documents state no apiVersion.
    api_version, kind = obj.get("apiVersion", ""), obj["kind"]
    if (write := _kind_writer(api_version, kind)) is None:
        raise LookupError(f"{kind} in {api_version} has no form in protobuf")
    type_meta = field(1, api_version) + field(2, kind)
    return b"".join((MAGIC, field(1, type_meta), field(2, write(obj)), field(3, ""), field(4, "")))


def write_watch_frame(event: Obj) -> bytes:
    """A WatchEvent after its length. Only the object inside it has an envelope."""
    message = field(1, event["type"]) + field(2, field(1, write_protobuf(event["object"])))
    return len(message).to_bytes(4) + message


def _kind_writer(api_version: str, kind: str) -> _Write | None:
    if kind == _METADATA_ONLY:
        return lambda obj: field(1, _message(scheme.OBJECT_META).write(obj["metadata"]))
    if name := scheme.schema_name(api_version, kind):
        return _message(name).write
    # The table leaves out the lists that no resource has. Every list has the same two fields.
    if kind.endswith("List") and (write_item := _kind_writer(api_version, kind.removesuffix("List"))):
        write_metadata = _message(f"{scheme.META}ListMeta").write
        return lambda obj: b"".join(
            [field(1, write_metadata(obj["metadata"])), *(field(2, write_item(item)) for item in obj["items"] or ())]
        )
    return None


class _MessageWriter:
    """The writer of a struct's fields. It is compiled on first use, since types are recursive."""

    def __init__(self, fields: Mapping[str, Field], depth: int = 0) -> None:
        """`depth` counts the structs that this one is embedded in. In JSON it shares their object."""
        self._fields, self._depth = fields, depth

    def write(self, obj: Obj) -> bytes:
        zeros, writers, embedded = self._compiled
        parts = zeros.copy()
        for key, value in obj.items():
            if value is not None and key in writers:
                place, write = writers[key]
                parts[place] = write(value)
        for place, number, inner in embedded:
            parts[place] = field(number, inner.write(obj))
        return b"".join(parts)

    @cached_property
    def _compiled(self) -> tuple[list[bytes], dict[str, tuple[int, _Write]], list[tuple[int, int, _MessageWriter]]]:
        by_number: dict[int, dict[str, Field]] = {}
        for key, declared in self._fields.items():
            if declared.protobuf_numbers:
                by_number.setdefault(declared.protobuf_numbers[self._depth], {})[key] = declared
        zeros, writers, embedded = [b""] * len(by_number), {}, []
        for place, (number, fields) in enumerate(sorted(by_number.items())):
            key, declared = next(iter(fields.items()))
            if len(declared.protobuf_numbers) > self._depth + 1:
                embedded.append((place, number, _MessageWriter(fields, self._depth + 1)))
            else:
                write = _writer(number, declared.schema, declared.wrapped_list)
                writers[key], zeros[place] = (place, write), _when_absent(number, declared, write)
        return zeros, writers, embedded


@cache
def _message(name: str) -> _MessageWriter:
    return _MessageWriter(builtin_schema(name).fields)


def _when_absent(number: int, declared: Field, write: _Write) -> bytes:
    type_ = declared.schema.type
    if declared.pointer or declared.schema.element or type_ is SchemaType.BYTES:
        return b""
    if type_ is SchemaType.OBJECT:
        return write({})
    return write(ZEROS[type_]) if type_ in ZEROS else field(number, b"")


def _writer(number: int, schema: Schema, wrapped_list: bool = False) -> _Write:
    if schema.type is SchemaType.LIST and schema.element:
        write_item = _writer(1 if wrapped_list else number, schema.element)
        if wrapped_list:
            return lambda items: field(number, b"".join(map(write_item, items or ())))
        return lambda items: b"".join(map(write_item, items))
    if schema.element:
        write_value = _writer(2, schema.element, wrapped_list)
        return lambda entries: b"".join(
            [field(number, field(1, key) + write_value(entries[key])) for key in sorted(entries)]
        )
    if schema.type in _VARINTS:
        return lambda value: field(number, value % 2**64)
    if schema.type is SchemaType.NUMBER:
        return lambda value: fixed64_field(number, struct.pack("<d", value))
    content = _content_writer(schema)
    return lambda value: field(number, content(value))


def _content_writer(schema: Schema) -> _Write:
    if schema.type is SchemaType.OBJECT:
        return _message(schema.name).write
    prefix, _, alternative = schema.name.partition("JSONSchemaPropsOr")
    if alternative:
        return _schema_or(alternative, _message(f"{prefix}JSONSchemaProps").write)
    return _CONTENTS[schema.type]


def _schema_or(alternative: str, write_schema: _Write) -> _Write:
    """A CRD's `items`, `additionalProperties` and `dependencies` hold a schema, or something else."""

    def write(value: Any) -> bytes:
        if alternative == "Bool":
            return field(1, 1) + field(2, write_schema(value)) if type(value) is dict else field(1, int(value))
        if type(value) is dict:
            return field(1, write_schema(value))
        return b"".join(field(2, write_schema(item) if alternative == "Array" else item) for item in value or ())

    return write


def _time(text: str | None) -> bytes:
    if text is None:
        return b""
    since = parse_time(text) - EPOCH
    return field(1, (since.days * 86400 + since.seconds) % 2**64) + field(2, since.microseconds * 1000)


def _int_or_string(value: int | str) -> bytes:
    if isinstance(value, str):
        return field(1, 1) + field(2, 0) + field(3, value)
    return field(1, 0) + field(2, value % 2**64) + field(3, "")


_CONTENTS: Mapping[SchemaType, _Write] = {
    SchemaType.STRING: str.encode,
    SchemaType.BYTES: base64.b64decode,
    SchemaType.TIME: _time,
    SchemaType.MICRO_TIME: _time,
    SchemaType.QUANTITY: lambda text: field(1, text),
    SchemaType.INT_OR_STRING: _int_or_string,
    SchemaType.ANY: lambda value: b"" if value is None else field(1, _JSON.encode(value)),
}
