"""Conversions between the scalar types."""

from __future__ import annotations

import math
import re
from typing import Any

from kubeling._apimachinery.numbers import float_text
from kubeling._schema.cel.functions import overload, scan_first, size_of_first
from kubeling._schema.cel.values import EvaluationError, UInt, checked_int, checked_uint, type_of

_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
_DOUBLE = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf|infinity)|nan", re.ASCII | re.IGNORECASE)


def conversion_error(target: str) -> EvaluationError:
    return EvaluationError(f"type conversion error from 'string' to '{target}'")


def _int_of_double(number: float) -> int:
    return checked_int(int(number) if -(2.0**63) < number < 2.0**63 else 2**63)


def _uint_of_double(number: float) -> UInt:
    return checked_uint(int(number) if 0 <= number < 2.0**64 else -1)


def _int_of_string(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,100}", text) or not -(2**63) <= int(text) < 2**63:
        raise conversion_error("int")
    return int(text)


def _uint_of_string(text: str) -> UInt:
    if not re.fullmatch(r"[0-9]{1,100}", text) or int(text) >= 2**64:
        raise conversion_error("uint")
    return UInt(text)


def _double_of_string(text: str) -> float:
    if not _DOUBLE.fullmatch(text) or (math.isinf(float(text)) and "inf" not in text.lower()):
        raise conversion_error("double")
    return float(text)


def _bool_of_string(text: str) -> bool:
    if text not in _BOOLEANS:
        raise conversion_error("bool")
    return _BOOLEANS[text]


def _string_of_bytes(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise EvaluationError("invalid UTF-8 in bytes, cannot convert to string") from None


def _identity(value: Any) -> Any:
    return value


OVERLOADS = (
    *(
        overload(f"{type_}({type_}) {type_}", _identity)
        for type_ in ("bool", "bytes", "double", "int", "string", "uint", "duration", "timestamp")
    ),
    overload("dyn(T) dyn", _identity),
    overload("type(T) type(T)", type_of),
    overload("bool(string) bool", _bool_of_string),
    overload("bytes(string) bytes", str.encode, scan_first, lambda text: 4 * text.max),
    overload("double(int) double", float),
    overload("double(uint) double", float),
    overload("double(string) double", _double_of_string),
    overload("int(uint) int", checked_int),
    overload("int(double) int", _int_of_double),
    overload("int(string) int", _int_of_string),
    overload("uint(int) uint", checked_uint),
    overload("uint(double) uint", _uint_of_double),
    overload("uint(string) uint", _uint_of_string),
    overload("string(bool) string", lambda value: str(value).lower()),
    overload("string(int) string", str),
    overload("string(uint) string", str),
    overload("string(double) string", float_text),
    overload("string(bytes) string", _string_of_bytes, scan_first, size_of_first),
)
