"""Functions of strings, and regular expressions."""

from __future__ import annotations

import itertools
import string
from typing import Any

from kubeling._schema.cel.functions import Size, overload, scan_cost, scan_first, scan_second, size_of_first
from kubeling._schema.cel.library.formatting import formatted, quoted
from kubeling._schema.cel.values import CostTracker, EvaluationError, type_of
from kubeling._schema.structural.patterns import Pattern, PatternError, compiled

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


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
    overload("(string) format(list(dyn)) string", formatted, scan_first, tracked=True),
    overload("strings.quote(string) string", quoted, scan_first, lambda text: 2 * text.max + 2),
    overload("(string) matches(string) bool", _matches, _match_cost),
    overload("matches(string, string) bool", _matches, _match_cost),
    overload(
        "(string) find(string) string",
        lambda text, source: "".join(_find_all(text, source, 1)),
        _match_cost,
        size_of_first,
    ),
    overload("(string) findAll(string) list(string)", _find_all, _match_cost, size_of_first),
    overload("(string) findAll(string, int) list(string)", _find_all, _match_cost, size_of_first),
)
