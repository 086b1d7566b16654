"""The `format` function of strings, as in `'%s has %d'.format([...])`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kubeling._apimachinery.numbers import float_text
from kubeling._schema.cel.library.times import duration_text, timestamp_text
from kubeling._schema.cel.types import DURATION, DYN, NULL, TIMESTAMP, Type
from kubeling._schema.cel.values import CostTracker, Duration, EvaluationError, Timestamp, UInt, type_of

_CLAUSE = re.compile(r"%(?:%|(?:\.([0-9]{1,3}))?(.?))", re.DOTALL)
_ESCAPES = str.maketrans({char: f"\\{name}" for char, name in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)})
_SUPERSCRIPTS = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "+")
_INTEGERS = ("int", "uint")
# The types that each clause takes, and the message for any other type.
_VERBS = {
    "s": (
        (
            *_INTEGERS,
            "string",
            "bool",
            "bytes",
            "double",
            "list",
            "map",
            "type",
            NULL.name,
            DURATION.name,
            TIMESTAMP.name,
        ),
        "string clause can only be used on strings, bools, bytes, ints, doubles, maps, lists, types, durations, and "
        "timestamps",
    ),
    "d": (_INTEGERS, "decimal clause can only be used on integers"),
    "f": (("double", "string"), "fixed-point clause can only be used on doubles"),
    "e": (("double", "string"), "scientific clause can only be used on doubles"),
    "b": ((*_INTEGERS, "bool"), "only integers and bools can be formatted as binary"),
    "o": (_INTEGERS, "octal clause can only be used on integers"),
    **dict.fromkeys(
        "xX", ((*_INTEGERS, "string", "bytes"), "only integers, byte buffers, and strings can be formatted as hex")
    ),
}


def quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def format_problem(template: str, types: Sequence[Type]) -> tuple[int | None, str] | None:
    """The error in formatting arguments of these types, if any, with the index of the argument at fault."""
    verbs = [clause[2] for clause in _CLAUSE.finditer(template) if clause[0] != "%%"]
    for index, verb in enumerate(verbs):
        if index >= len(types):
            return None, f"index {index} out of range"
        if verb not in _VERBS:
            return None, _unknown_clause(verb)
        if types[index] != DYN and types[index].name not in _VERBS[verb][0]:
            return index, _wrong_type(verb, types[index])
    if len(verbs) < len(types):
        return None, f"too many arguments supplied to string.format (expected {len(verbs)}, got {len(types)})"
    return None


def _unknown_clause(verb: str) -> str:
    if not verb:
        return "unexpected end of string"
    return f'could not parse formatting clause: unrecognized formatting clause "{verb}"'


def _wrong_type(verb: str, given: Type) -> str:
    return f"error during formatting: {_VERBS[verb][1]}, was given {given.name}"


def formatted(tracker: CostTracker, template: str, arguments: list[Any]) -> str:
    remaining = enumerate(arguments)

    def fill(clause: re.Match[str]) -> str:
        if clause[0] == "%%":
            return "%"
        if clause[2] not in _VERBS:
            raise EvaluationError(_unknown_clause(clause[2]))
        index, value = next(remaining, (len(arguments), None))
        if index == len(arguments):
            raise EvaluationError(f"index {index} out of range")
        text = _text(tracker, value) if clause[2] == "s" else _number(value, clause[2], int(clause[1] or 6))
        tracker.charge_items(len(text))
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
    raise EvaluationError(_wrong_type(verb, type_of(value)))


def _text(tracker: CostTracker, value: Any) -> str:
    match value:
        case None | bool():
            return "null" if value is None else str(value).lower()
        case str() | int():
            return str(value)
        case float():
            return float_text(value)
        case bytes():
            return value.decode(errors="replace")
        case Duration():
            return duration_text(value)
        case Timestamp():
            return timestamp_text(value)
        case Type():
            return value.name
        case list():
            return f"[{', '.join(_literal(tracker, item) for item in value)}]"
        case Mapping():
            return (
                f"{{{', '.join(sorted(f'{_literal(tracker, k)}:{_literal(tracker, v)}' for k, v in value.items()))}}}"
            )
    raise EvaluationError(_wrong_type("s", type_of(value)))


def _literal(tracker: CostTracker, value: Any) -> str:
    """An item of a list or a map, which is written as a CEL literal."""
    text = _text(tracker, value)
    tracker.charge_items(len(text) + 1)
    match value:
        case str() | bytes():
            return "b" * (type(value) is bytes) + quoted(text)
        case float():
            return f"{value:.6f}" if math.isfinite(value) else quoted(text)
        case Duration() | Timestamp():
            return f"{type_of(value)}({quoted(text)})"
    return text
