"""kubectl's dialect of JSONPath: single paths, as in printer columns and waits, and templates, as in `-o jsonpath`."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import eq, ge, gt, le, lt, ne
from typing import Any, NamedTuple

import msgspec

from kubeling._apimachinery.numbers import float_text, is_int64, json_number, with_json_numbers
from kubeling._apimachinery.text import quote

_Selector = Callable[[Any], Iterable[Any]]
# A step has several selectors if it is a union.
_Step = Sequence[_Selector]

_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_NAME = r"(?:[^\s.,\[\]$@{}\\]|\\.)+"
_STEP = re.compile(
    rf"""\s*(?:\.\.(?P<below>{_NAME})?|\.(?P<field>(?:{_NAME})?)|[$@]
    |\[\?\((?P<filter>(?:{_STRING}|[^"')])*)\)\]|\[(?P<choices>(?:{_STRING}|[^"'\]?])*)\])\s*""",
    re.VERBOSE,
)
_COMPARISON = re.compile(rf"((?:{_STRING}|[^\"'!<>=])+)([!<>=]+)(.+)", re.DOTALL)
_SLICE = re.compile(r"(-?\d{1,18})?:(-?\d{1,18})?(?::(?:0*([1-9]\d{0,17}))?)?")
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,300}(?:\.[0-9]*)?|(?<=[-+])\.[0-9]+)")
_ESCAPE = re.compile(r"\\(?:([abfnrtv]|x[0-9a-fA-F]{2}|[0-3][0-7]{2})|(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|(.))")
_ACTION = re.compile(rf"""\{{((?:{_STRING}|[^"'{{}}])*)\}}""")
# A `..` or a union visits a value several times, and the visits of consecutive steps multiply.
_DESCENT_VISITS, _MAX_VISITS, _MAX_RANGES = 10, 1000, 8
_JSON_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}


class JsonPathError(ValueError):
    """A path or a template is malformed, or exceeds a limit."""


class JsonPath:
    """A compiled path such as `.status.conditions[?(@.type=="Ready")].status`, with or without its braces."""

    def __init__(self, text: str) -> None:
        self.text = text
        path = text.strip()
        if path.startswith("{") and path.endswith("}"):
            path = path[1:-1].strip()
        unions = (bracket.count(",") + 1 for bracket in path.split("["))
        if _DESCENT_VISITS ** path.count("..") * math.prod(unions) > _MAX_VISITS:
            raise JsonPathError(f"the JSONPath {quote(path)} has too many unions and recursive descents")
        self._steps = tuple(_steps(path if path[:1] in ".[$@" else f".{path}"))

    def find(self, value: Any) -> list[Any]:
        """Every match, in order. A missing field, or a value of an unexpected type, is no match and no error."""
        found = [value]
        for step in self._steps:
            found = [child for select in step for parent in found for child in select(parent)]
        return found


class _RangeBlock(NamedTuple):
    """A `{range PATH}` action and the parts of the template up to its `{end}`."""

    path: JsonPath
    body: list[str | JsonPath | _RangeBlock]


class JsonPathTemplate:
    """A JSONPath template: text with paths in braces, quoted literals, and `{range PATH}` … `{end}`."""

    def __init__(self, text: str) -> None:
        open_bodies: list[list[str | JsonPath | _RangeBlock]] = [[]]
        for index, part in enumerate(_ACTION.split(text)):
            action = part.strip()
            if index % 2 == 0:
                if "{" in part:
                    raise JsonPathError(f"unclosed action in {quote(text)}")
                open_bodies[-1].append(part)
            elif (literal := _literal(action)) is not None:
                open_bodies[-1].append(as_text(literal))
            elif re.match(r"range(?![^\s.\[$@])", action):
                open_bodies[-1].append(loop := _RangeBlock(JsonPath(action.removeprefix("range")), []))
                open_bodies.append(loop.body)
                if len(open_bodies) > _MAX_RANGES + 1:
                    raise JsonPathError(f"more than {_MAX_RANGES} ranges lie inside one another")
            elif action != "end":
                open_bodies[-1].append(JsonPath(action))
            elif len(open_bodies) > 1:
                open_bodies.pop()
            else:
                raise JsonPathError("not in range, nothing to end")
        self._parts = open_bodies[0]

    def render(self, value: Any) -> str:
        return "".join(_render(self._parts, value))


def as_text(value: Any) -> str:
    """A match as kubectl prints it: a string bare, and anything else as JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | float) and not is_int64(json_number(value)):
        return float_text(value)
    return msgspec.json.encode(with_json_numbers(value), order="sorted").decode().translate(_JSON_ESCAPES)


def _render(parts: Sequence[str | JsonPath | _RangeBlock], value: Any) -> Iterator[str]:
    for part in parts:
        if isinstance(part, _RangeBlock):
            for item in part.path.find(value):
                yield from _render(part.body, item)
        else:
            yield part if isinstance(part, str) else " ".join(map(as_text, part.find(value)))


def _steps(path: str) -> Iterator[_Step]:
    position = 0
    while position < len(path):
        if not (step := _STEP.match(path, position)):
            raise JsonPathError(f"cannot read the JSONPath {quote(path)} from {quote(path[position:])} on")
        position = step.end()
        if step[0].lstrip().startswith(".."):
            yield [_descendants]
        if (name := step["below"] or step["field"]) is not None:
            yield [_children if name == "*" else partial(_field, re.sub(r"\\(.)", r"\1", name))]
        elif step["filter"] is not None:
            yield [partial(_filter, _predicate(step["filter"]))]
        elif step["choices"] is not None:
            choices = re.findall(rf"((?:{_STRING}|[^,])*),", f"{step['choices']},")
            # An index that is left out is 0.
            yield [_subscript(choice.strip() or "0") for choice in choices]


def _subscript(text: str) -> _Selector:
    if text == "*":
        return _children
    if re.fullmatch(_STRING, text):
        return JsonPath(f".{text[1:-1]}").find
    if re.fullmatch(r"-?\d{1,18}", text):
        return partial(_slice, slice(int(text), int(text) + 1 or None))
    if bounds := _SLICE.fullmatch(text):
        return partial(_slice, slice(*(int(bound) if bound else None for bound in bounds.groups())))
    raise JsonPathError(f"invalid array index {text}")


def _predicate(text: str) -> Callable[[Any], object]:
    if not (parts := _COMPARISON.fullmatch(text)):
        return JsonPath(text).find
    if parts[2] not in _OPERATORS:
        raise JsonPathError(f"unrecognized filter operator {parts[2]}")
    left, compare, right = _operand(parts[1].strip()), _OPERATORS[parts[2]], _operand(parts[3].strip())
    return lambda item: any(
        _comparable(one, other) and compare(one, other) for one in left(item) for other in right(item)
    )


def _operand(text: str) -> _Selector:
    if text.startswith(("@", ".", "$", "[")):
        return JsonPath(text).find
    if (literal := _literal(text)) is None:
        try:
            literal = msgspec.json.decode(text)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise JsonPathError(f"unrecognized identifier {text}") from None
    return lambda _: (literal,)


def _literal(text: str) -> str | float | None:
    if re.fullmatch(_STRING, text):
        return _unquote(text)
    if _NUMBER.fullmatch(text):
        return float(text) if "." in text else int(text)
    return {"true": True, "false": False}.get(text)


def _comparable(one: Any, other: Any) -> bool:
    types = {type(one), type(other)}
    return types <= {int, float} or types in ({str}, {bool})


def _unquote(text: str) -> str:
    try:
        quoted = _ESCAPE.sub(_unescape, text[1:-1])
        return quoted.encode(errors="surrogateescape").decode(errors="replace")
    except UnicodeError:
        raise JsonPathError(f"invalid character in {quote(text)}") from None


def _unescape(escape: re.Match[str]) -> str:
    if escape[3]:
        return escape[3]
    character = codecs.decode(escape[0], "unicode_escape")
    # A hexadecimal or octal escape is one byte of UTF-8, which the next may complete.
    return character.encode("latin-1").decode(errors="surrogateescape") if escape[1] else character


def _field(name: str, value: Any) -> Iterable[Any]:
    return (value[name],) if isinstance(value, dict) and name in value else ()


def _slice(bounds: slice, value: Any) -> Iterable[Any]:
    return value[bounds] if isinstance(value, list) else ()


def _filter(test: Callable[[Any], object], value: Any) -> Iterable[Any]:
    return filter(test, value) if isinstance(value, list) else ()


def _children(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _descendants(value: Any) -> Iterator[Any]:
    if value and isinstance(value, dict | list | str):
        yield value
        for child in _children(value):
            yield from _descendants(child)
