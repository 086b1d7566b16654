"""Readers for the scalars of built-in types. Each checks a JSON value and returns its canonical form."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from kubeling._apimachinery import quantity
from kubeling._apimachinery.text import quote, show
from kubeling._apimachinery.times import format_micro_time, format_time, parse_time
from kubeling._schema.compiled import SchemaType

_JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "bool", int: "number", float: "number"}
_TIME_PARTS = {"15": r"\d\d?", ".000000": r"[.,]\d{6}", "Z07:00": r"Z|[-+]\d\d:\d\d"}
# Matching a canonical time is 3.5 times as fast as parsing it, and starting a pod decodes 17 timestamps.
_DAY_OF_EVERY_YEAR = r"(0[1-9]|1[012])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[012])-(29|30)|(0[13578]|1[02])-31"
_CANONICAL_TIME = re.compile(rf"[1-9]\d{{3}}-({_DAY_OF_EVERY_YEAR})T([01]\d|2[0-3]):[0-5]\d:[0-5]\dZ", re.A)


class TypeMismatchError(ValueError):
    """A value has the wrong JSON type (json.UnmarshalTypeError). Each enclosing struct adds its field to the path."""

    def __init__(self, value: Any, wanted: str = "", *, shown: bool = False) -> None:
        self._found = f"number {show(value)}" if shown else _JSON_TYPES[type(value)]
        self._wanted, self._struct, self._elements = wanted, "", 0
        self._path: list[str] = []

    def in_element(self) -> None:
        self._elements += 1

    def in_field(self, struct: str, key: str, go_type: str) -> None:
        if not self._struct:
            self._struct = struct
            self._wanted = self._wanted or go_type.split("]", self._elements)[-1]
        self._path.insert(0, key)

    def __str__(self) -> str:
        place = f"struct field {self._struct}.{'.'.join(self._path)}" if self._struct else "value"
        return f"json: cannot unmarshal {self._found} into Go {place} of type {self._wanted}"


def _double(value: Any) -> Any:
    """Reads a float64, so a large integer keeps only the digits that a float holds."""
    if type(value) not in (int, float) or abs(value) >= 2**1023:
        raise TypeMismatchError(value)
    return value if abs(value) < 2**53 or abs(value) >= 1e21 else int(Decimal(repr(float(value))))


def _exactly(*types: type) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if type(value) not in types:
            raise TypeMismatchError(value)
        return value

    return read


def _integer(bits: int, go_type: str = "") -> Callable[[Any], int]:
    limit = 2 ** (bits - 1)

    def read(value: Any) -> int:
        if type(value) is int and -limit <= value < limit:
            return value
        raise TypeMismatchError(value, go_type, shown=type(value) in (int, float))

    return read


def _bytes(value: Any) -> str:
    if type(value) is not str:
        raise TypeMismatchError(value, "[]uint8")
    text = value.replace("\n", "").replace("\r", "")
    try:
        return base64.b64encode(base64.b64decode(text, validate=True)).decode()
    except ValueError:
        illegal = re.search(r"[^A-Za-z0-9+/=\r\n]", value)
        offset = illegal.start() if illegal else len(text) & ~3
        raise ValueError(f"illegal base64 data at input byte {offset}") from None


def _time(write: Callable[[Any], str], layout: str) -> Callable[[Any], str | None]:
    micro = write is format_micro_time

    def read(value: Any) -> str | None:
        if type(value) is not str:
            raise TypeMismatchError(value, "string")
        if not micro and _CANONICAL_TIME.fullmatch(value):
            return value
        try:
            if micro and not re.search(r"\.\d{6}\D", value):
                raise ValueError
            text = write(parse_time(value))
        except (ValueError, OverflowError):
            raise ValueError(f'parsing time {quote(value)} as "{layout}": {_time_error(value, layout)}') from None
        return None if text.startswith("0001-01-01T00:00:00") else text

    return read


def _time_error(text: str, layout: str) -> str:
    """Go's message for a malformed time, which names the first part of the layout that the text does not match."""
    for part in re.findall(r"Z07:00|\.0+|\d+|.", layout):
        fraction = r"([.,]\d+)?" if part == "05" and "." not in layout else ""
        if not (found := re.match(_TIME_PARTS.get(part, re.sub(r"\d", r"\\d", part)) + fraction, text)):
            return f'cannot parse {quote(text)} as "{part}"'
        text = text[found.end() :]
    return "out of range"


def _quantity(value: Any) -> str:
    return quantity.canonical(value.strip() if type(value) is str else show(value))


_int32 = _integer(32, "int32")


def _int_or_string(value: Any) -> int | str:
    return value if type(value) is str else _int32(value)


READERS: Mapping[SchemaType, Callable[[Any], Any]] = {
    SchemaType.STRING: _exactly(str),
    SchemaType.BOOLEAN: _exactly(bool),
    SchemaType.NUMBER: _double,
    SchemaType.INT32: _integer(32),
    SchemaType.INT64: _integer(64),
    SchemaType.BYTES: _bytes,
    SchemaType.TIME: _time(format_time, "2006-01-02T15:04:05Z07:00"),
    SchemaType.MICRO_TIME: _time(format_micro_time, "2006-01-02T15:04:05.000000Z07:00"),
    SchemaType.QUANTITY: _quantity,
    SchemaType.INT_OR_STRING: _int_or_string,
}
# Go's zero values, for absent fields that have no `omitempty`. The zero of any other type is null.
ZEROS: Mapping[SchemaType, Any] = {
    SchemaType.STRING: "",
    SchemaType.BOOLEAN: False,
    SchemaType.QUANTITY: "0",
    **dict.fromkeys((SchemaType.NUMBER, SchemaType.INT32, SchemaType.INT64, SchemaType.INT_OR_STRING), 0),
}
