"""Functions of strings: the basic ones, regular expressions, and `format` as in `'%s has %d'.format([...])`."""

from __future__ import annotations

import itertools
import math
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

from kubeling._apimachinery.numbers import float_text
from kubeling._schema.cel.functions import Size, overload, scan_cost, scan_first, scan_second, size_of_first
from kubeling._schema.cel.library.times import duration_text, timestamp_text
from kubeling._schema.cel.types import DURATION, DYN, NULL, TIMESTAMP, Type
from kubeling._schema.cel.values import CostTracker, Duration, EvaluationError, Timestamp, UInt, type_of
from kubeling._schema.structural.patterns import Pattern, PatternError, compiled

_CLAUSE = re.compile(r"%(?:%|(?:\.([0-9]{1,3}))?(.?))", re.DOTALL)
_ESCAPES = str.maketrans({char: f"\\{name}" for char, name in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)})
_SUPERSCRIPTS = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "+")
_INTEGERS, _TEXTS = ("int", "uint"), ("string", "bytes")
# The types that each clause takes, and the message for any other type.
_VERBS = {
    "s": (
        (*_INTEGERS, *_TEXTS, "bool", "double", "list", "map", "type", NULL.name, DURATION.name, TIMESTAMP.name),
        "string clause can only be used on strings, bools, bytes, ints, doubles, maps, lists, types, durations, and "
        "timestamps",
    ),
    "d": (_INTEGERS, "decimal clause can only be used on integers"),
    "f": (("double", "string"), "fixed-point clause can only be used on doubles"),
    "e": (("double", "string"), "scientific clause can only be used on doubles"),
    "b": ((*_INTEGERS, "bool"), "only integers and bools can be formatted as binary"),
    "o": (_INTEGERS, "octal clause can only be used on integers"),
    **dict.fromkeys("xX", ((*_INTEGERS, *_TEXTS), "only integers, byte buffers, and strings can be formatted as hex")),
}
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def _quoted(text: str) -> str:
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


def _format(tracker: CostTracker, template: str, arguments: list[Any]) -> str:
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
            entries = sorted(f"{_literal(tracker, key)}:{_literal(tracker, item)}" for key, item in value.items())
            return "{" + ", ".join(entries) + "}"
    raise EvaluationError(_wrong_type("s", type_of(value)))


def _literal(tracker: CostTracker, value: Any) -> str:
    """An item of a list or a map, which is written as a CEL literal."""
    text = _text(tracker, value)
    tracker.charge_items(len(text) + 1)
    match value:
        case str() | bytes():
            return "b" * (type(value) is bytes) + _quoted(text)
        case float():
            return f"{value:.6f}" if math.isfinite(value) else _quoted(text)
        case Duration() | Timestamp():
            return f"{type_of(value)}({_quoted(text)})"
    return text


def _position(text: str, index: int) -> int:
    if not 0 <= index <= len(text):
        raise EvaluationError(f"index out of range: {index}")
    return index


def _substring(text: str, start: int, end: int | None = None) -> str:
    if end is not None and start > end:
        raise EvaluationError(f"invalid substring range. start: {start}, end: {end}")
    return text[_position(text, start) : None if end is None else _position(text, end)]


def _index_of(text: str, part: str, start: int = 0) -> int:
    """In Kubernetes' `indexOf` and `lastIndexOf`, an empty substring is found at any `start`, even past the end."""
    return text.find(part, _position(text, min(start, len(text)))) if part else start


def _last_index_of(text: str, part: str, start: int | None = None) -> int:
    if start is None:
        return text.rfind(part)
    if not part:
        return start
    return text.rfind(part, 0, _position(text, start) + len(part)) if start < len(text) else -1


def _replace(tracker: CostTracker, text: str, old: str, new: str, count: int = -1) -> str:
    tracker.charge_items(text.count(old) * len(new))
    return text.replace(old, new, count)


def _split(text: str, separator: str, limit: int = -1) -> list[str]:
    if limit == 0:
        return []
    if separator:
        return text.split(separator, max(limit - 1, -1))
    return [*text[: limit - 1], text[limit - 1 :]] if 0 < limit < len(text) else list(text)


def _join(tracker: CostTracker, parts: list[Any], separator: str = "") -> str:
    for part in parts:
        if type(part) is not str:
            raise EvaluationError(f"join: invalid input: {type_of(part)}")
    tracker.charge_items(len(parts))
    tracker.charge(scan_cost(2 * (sum(map(len, parts)) + len(separator) * len(parts))))
    return separator.join(parts)


def _pattern(source: str) -> Pattern:
    try:
        return compiled(source)
    except PatternError as error:
        raise EvaluationError(str(error)) from None


def _matches(text: str, source: str) -> bool:
    return _pattern(source).matches(text)


def _find(text: str, source: str) -> str:
    return next(_pattern(source).find_all(text), "")


def _find_all(text: str, source: str, limit: int = -1) -> list[str]:
    return list(itertools.islice(_pattern(source).find_all(text), None if limit < 0 else limit))


def _match_cost(text: Size, pattern: Size, *_: Size) -> int:
    return scan_cost(text.max + 1) * -(-pattern.max // 4)


def _scan_twice(text: Size, *_: Size) -> int:
    return scan_cost(2 * text.max)


def _replaced_size(text: Size, old: Size, new: Size, *_: Size) -> int:
    if old.min == 0:
        return (text.max + 1) * new.max + text.max
    return text.max if new.max <= old.min else -(-text.max // old.min) * new.max


def _joined_size(parts: Size, *separator: Size) -> int:
    return parts.max * parts.item + sum(size.max * max(parts.max - 1, 0) for size in separator)


def _join_cost(*sizes: Size) -> int:
    return scan_cost(_joined_size(*sizes))


OVERLOADS = (
    overload("(string) contains(string) bool", str.__contains__, lambda a, b: scan_cost(a.max) * scan_cost(b.max)),
    overload("(string) startsWith(string) bool", str.startswith, scan_second),
    overload("(string) endsWith(string) bool", str.endswith, scan_second),
    overload("(string) charAt(int) string", lambda text, index: text[_position(text, index) : index + 1]),
    overload("(string) indexOf(string) int", _index_of, scan_first),
    overload("(string) indexOf(string, int) int", _index_of, scan_first),
    overload("(string) lastIndexOf(string) int", _last_index_of, scan_first),
    overload("(string) lastIndexOf(string, int) int", _last_index_of, scan_first),
    overload("(string) lowerAscii() string", lambda text: text.translate(_LOWER), scan_first, size_of_first),
    overload("(string) upperAscii() string", lambda text: text.translate(_UPPER), scan_first, size_of_first),
    overload("(string) trim() string", lambda text: text.strip(_SPACES), scan_first, size_of_first),
    overload("(string) substring(int) string", _substring, scan_first, size_of_first),
    overload("(string) substring(int, int) string", _substring, scan_first, size_of_first),
    overload("(string) replace(string, string) string", _replace, _scan_twice, _replaced_size, tracked=True),
    overload("(string) replace(string, string, int) string", _replace, _scan_twice, _replaced_size, tracked=True),
    overload("(string) split(string) list(string)", _split, _scan_twice, size_of_first),
    overload("(string) split(string, int) list(string)", _split, _scan_twice, size_of_first),
    overload("(list(string)) join() string", _join, _join_cost, _joined_size, tracked=True),
    overload("(list(string)) join(string) string", _join, _join_cost, _joined_size, tracked=True),
    overload("(string) format(list(dyn)) string", _format, scan_first, tracked=True),
    overload("strings.quote(string) string", _quoted, scan_first, lambda text: 2 * text.max + 2),
    overload("(string) matches(string) bool", _matches, _match_cost),
    overload("matches(string, string) bool", _matches, _match_cost),
    overload("(string) find(string) string", _find, _match_cost, size_of_first),
    overload("(string) findAll(string) list(string)", _find_all, _match_cost, size_of_first),
    overload("(string) findAll(string, int) list(string)", _find_all, _match_cost, size_of_first),
)
