"""`'%s has %d'.format([...])`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kubeling._schema.cel.library.times import duration_text, timestamp_text
from kubeling._schema.cel.types import DURATION, DYN, NULL, TIMESTAMP, Type
from kubeling._schema.cel.values import CostTracker, Duration, EvaluationError, Timestamp, UInt, type_of
from kubeling._schema.structural.formats import number_text

_CLAUSE = re.compile(r"%(?:%|(?:\.([0-9]{1,3}))?(.?))", re.DOTALL)
_ESCAPES = str.maketrans({each: f"\\{name}" for each, name in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)})
_SUPERSCRIPTS = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "+")
_WHOLE = ("int", "uint")
# The types that each clause takes, and how Kubernetes says so.
_VERBS = {
    "s": (
        (*_WHOLE, "string", "bool", "bytes", "double", "list", "map", "type", NULL.name, DURATION.name, TIMESTAMP.name),
        "string clause can only be used on strings, bools, bytes, ints, doubles, maps, lists, types, durations, and "
        "timestamps",
    ),
    "d": (_WHOLE, "decimal clause can only be used on integers"),
    "f": (("double", "string"), "fixed-point clause can only be used on doubles"),
    "e": (("double", "string"), "scientific clause can only be used on doubles"),
    "b": ((*_WHOLE, "bool"), "only integers and bools can be formatted as binary"),
    "o": (_WHOLE, "octal clause can only be used on integers"),
    **dict.fromkeys(
        "xX", ((*_WHOLE, "string", "bytes"), "only integers, byte buffers, and strings can be formatted as hex")
    ),
}


def quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def format_problem(template: str, types: Sequence[Type]) -> tuple[int | None, str] | None:
    """What is wrong with formatting arguments of these types, and the index of the one at fault, if any is."""
    verbs = [clause[2] for clause in _CLAUSE.finditer(template) if clause[0] != "%%"]
    for index, verb in enumerate(verbs):
        if index >= len(types):
            return None, f"index {index} out of range"
        if verb not in _VERBS:
            return None, _unknown_clause(verb)
        if types[index] != DYN and types[index].name not in _VERBS[verb][0]:
            return index, _misfit(verb, types[index])
    if len(verbs) < len(types):
        return None, f"too many arguments supplied to string.format (expected {len(verbs)}, got {len(types)})"
    return None


def _unknown_clause(verb: str) -> str:
    if not verb:
        return "unexpected end of string"
    return f'could not parse formatting clause: unrecognized formatting clause "{verb}"'


def _misfit(verb: str, given: Type) -> str:
    return f"error during formatting: {_VERBS[verb][1]}, was given {given.name}"


def formatted(meter: CostTracker, template: str, arguments: list[Any]) -> str:
    remaining = enumerate(arguments)

    def fill(clause: re.Match[str]) -> str:
        if clause[0] == "%%":
            return "%"
        if clause[2] not in _VERBS:
            raise EvaluationError(_unknown_clause(clause[2]))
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
            return ("NaN" if math.isnan(number) else "∞" if number > 0 else "-∞").rjust(precision * (verb == "e"))
        if verb == "f":
            return f"{number:,.{precision}f}"
        mantissa, _, exponent = f"{number:.6e}".partition("e")
        return f"{mantissa}\xd710{exponent.translate(_SUPERSCRIPTS)}"
    if verb in "dboxX" and (type(value) in (int, UInt) or (verb == "b" and type(value) is bool)):
        return format(int(value), verb)
    if verb in "xX" and type(value) in (str, bytes):
        digits: str = (value.encode() if type(value) is str else value).hex()
        return digits.upper() if verb == "X" else digits
    raise EvaluationError(_misfit(verb, type_of(value)))


def _text(meter: CostTracker, value: Any) -> str:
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
    raise EvaluationError(_misfit("s", type_of(value)))


def _literal(meter: CostTracker, value: Any) -> str:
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
