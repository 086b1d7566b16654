"""`'%s has %d'.format([...])`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from kubeling._schema.cel.library.times import duration_text, timestamp_text
from kubeling._schema.cel.types import Type
from kubeling._schema.cel.values import Duration, EvaluationError, Meter, Timestamp, UInt, type_of
from kubeling._schema.custom.formats import number_text

_CLAUSE = re.compile(r"%(?:%|(?:\.([0-9]{1,3}))?(.?))", re.DOTALL)
_ESCAPES = str.maketrans({each: f"\\{name}" for each, name in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)})
_SUPERSCRIPTS = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "+")


def quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def formatted(meter: Meter, template: str, arguments: list[Any]) -> str:
    remaining = enumerate(arguments)

    def fill(clause: re.Match[str]) -> str:
        if clause[0] == "%%":
            return "%"
        if not clause[2] or clause[2] not in "sdfeboxX":
            raise EvaluationError(f'could not parse formatting clause: unrecognized formatting clause "{clause[2]}"')
        index, value = next(remaining, (len(arguments), None))
        if index == len(arguments):
            raise EvaluationError(f"index {index} out of range")
        text = _text(meter, value) if clause[2] == "s" else _number(value, clause[2], int(clause[1] or 6))
        meter.handle(len(text))
        return text

    return _CLAUSE.sub(fill, template)


def _number(value: Any, verb: str, precision: int) -> str:
    if verb in "fe" and (type(value) is float or value in ("NaN", "Infinity", "-Infinity")):
        if not math.isfinite(number := float(value)):
            return "NaN" if math.isnan(number) else "∞" if number > 0 else "-∞"
        if verb == "f":
            return f"{number:,.{precision}f}"
        mantissa, _, exponent = f"{number:.6e}".partition("e")
        return f"{mantissa}\u202f\xd7\u202f10{exponent.translate(_SUPERSCRIPTS)}"
    if verb in "dboxX" and (type(value) in (int, UInt) or (verb == "b" and type(value) is bool)):
        return format(int(value), verb)
    if verb in "xX" and type(value) in (str, bytes):
        digits: str = (value.encode() if type(value) is str else value).hex()
        return digits.upper() if verb == "X" else digits
    raise EvaluationError(f"error during formatting: the clause %{verb} cannot be used on {type_of(value)}")


def _text(meter: Meter, value: Any) -> str:
    match value:
        case None | bool():
            return "null" if value is None else str(value).lower()
        case str() | int():
            return str(value)
        case float():
            return number_text(value)
        case bytes():
            return value.decode(errors="replace")
        case Duration():
            return duration_text(value)
        case Timestamp():
            return timestamp_text(value)
        case Type():
            return value.name
        case list():
            return f"[{', '.join(_literal(meter, each) for each in value)}]"
        case Mapping():
            return f"{{{', '.join(sorted(f'{_literal(meter, k)}:{_literal(meter, v)}' for k, v in value.items()))}}}"
    raise EvaluationError(f"error during formatting: the clause %s cannot be used on {type_of(value)}")


def _literal(meter: Meter, value: Any) -> str:
    """Inside a list or a map, a value is written as it would be in an expression."""
    text = _text(meter, value)
    meter.handle(len(text) + 1)
    match value:
        case str() | bytes():
            return "b" * (type(value) is bytes) + quoted(text)
        case float():
            return f"{value:.6f}" if math.isfinite(value) else quoted(text)
        case Duration() | Timestamp():
            return f"{type_of(value)}({quoted(text)})"
    return text
