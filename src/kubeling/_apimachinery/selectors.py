"""Label selectors, from their text or from a `LabelSelector` object, and field selectors."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Self

from msgspec import Struct

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import Invalid
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote, summarize

OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "!"}
_SYMBOLS = frozenset(("==", "!=", "=", "!", "(", ")", ",", "<", ">"))
_TOKEN = re.compile(r"==|!=|[=!(),<>]|[^ \t\r\n=!(),<>]+")
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")


class SelectorError(ValueError):
    """A label or field selector is malformed."""


class Requirement(Struct, frozen=True):
    """One term of a label selector (labels.Requirement)."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "=" | "==" | "in":
                return value in self.values
            case "!=" | "notin":
                return value not in self.values
            case "exists":
                return value is not None
            case "!":
                return value is None
        if value is None or not _INTEGER.fullmatch(value):
            return False
        return int(value) > int(self.values[0]) if self.operator == ">" else int(value) < int(self.values[0])

    def __str__(self) -> str:
        if self.operator in ("in", "notin"):
            return f"{self.key} {self.operator} ({','.join(sorted(self.values))})"
        if self.values:
            return f"{self.key}{self.operator}{self.values[0]}"
        return f"!{self.key}" if self.operator == "!" else self.key


class Selector(Struct, frozen=True):
    """A label selector (labels.Selector). With no requirements it matches everything, and is falsy."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(tuple(_SelectorParser(text).requirements()))

    @classmethod
    def of(cls, selector: Obj) -> Self:
        """From `matchLabels` and `matchExpressions`. The caller decides what a null selector means."""
        requirements = [Requirement(key, "=", (value,)) for key, value in (selector.get("matchLabels") or {}).items()]
        for term in selector.get("matchExpressions") or ():
            if term.get("operator") not in OPERATORS:
                raise SelectorError(f"{quote(term.get('operator', ''))} is not a valid label selector operator")
            requirements.append(Requirement(term["key"], OPERATORS[term["operator"]], tuple(term.get("values") or ())))
        return cls(tuple(requirements))

    @classmethod
    def equal_to(cls, labels: Mapping[str, str]) -> Self:
        """From a plain map, as in a Service or a ReplicationController."""
        return cls.of({"matchLabels": labels})

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.requirements:  # noqa: SIM110  (twice as fast as all(), and lists run it per object)
            if not requirement.matches(labels):
                return False
        return True

    def exact_labels(self) -> list[tuple[str, str]]:
        """The labels that every matching object has, in order."""
        exact = (term for term in self.requirements if term.operator in ("=", "==", "in") and len(term.values) == 1)
        return sorted({(term.key, term.values[0]) for term in exact})

    def __bool__(self) -> bool:
        return bool(self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, sorted(self.requirements, key=lambda requirement: requirement.key)))


class _SelectorParser:
    """A parser for the text of a label selector (labels.Parser)."""

    def __init__(self, text: str) -> None:
        self._tokens = _TOKEN.findall(text)[::-1]

    def requirements(self) -> Iterator[Requirement]:
        while self._tokens:
            if self._peek() in _SYMBOLS - {"!"}:
                raise SelectorError(f"found '{self._peek()}', expected: !, identifier, or 'end of string'")
            try:
                yield self._requirement()
            except SelectorError as error:
                raise SelectorError(f"unable to parse requirement: {error}") from None
            separator = self._take()
            if separator not in (",", ""):
                raise SelectorError(f"found '{separator}', expected: ',' or 'end of string'")
            if separator and (not self._tokens or self._peek() in _SYMBOLS - {"!"}):
                raise SelectorError(f"found '{self._peek()}', expected: identifier after ','")

    def _peek(self) -> str:
        return self._tokens[-1] if self._tokens else ""

    def _take(self) -> str:
        return self._tokens.pop() if self._tokens else ""

    def _identifier(self) -> str:
        token = self._take()
        if not token or token in _SYMBOLS:
            raise SelectorError(f"found '{token}', expected: identifier")
        return token

    def _requirement(self) -> Requirement:
        negated = self._peek() == "!" and bool(self._take())
        key = self._identifier()
        if problems := names.qualified_name(key):
            raise SelectorError(str(Invalid("<nil>", key, "; ".join(problems))))
        if negated or self._peek() in (",", ""):
            return Requirement(key, "!" if negated else "exists")
        operator = self._take()
        if operator in ("in", "notin"):
            values = self._value_set()
        elif operator in ("=", "==", "!=", "<", ">"):
            values = ("" if self._peek() in (",", "") else self._identifier(),)
        else:
            raise SelectorError(f"found '{operator}', expected: in, notin, =, ==, !=, gt, lt")
        if errors := list(_value_errors(key, operator, values)):
            raise SelectorError(summarize(map(str, errors)))
        return Requirement(key, operator, values)

    def _value_set(self) -> tuple[str, ...]:
        if (token := self._take()) != "(":
            raise SelectorError(f"found '{token}' expected: '('")
        values = set()
        while token != ")":
            values.add("" if self._peek() in (",", ")") else self._identifier())
            if (token := self._take()) not in (",", ")"):
                raise SelectorError(f"found '{token}', expected: ',' or ')'")
        return tuple(sorted(values))


def _value_errors(key: str, operator: str, values: tuple[str, ...]) -> Iterator[Invalid]:
    for index, value in enumerate(values):
        if operator in ("<", ">") and not _INTEGER.fullmatch(value):
            yield Invalid(f"values[{index}]", value, "for 'Gt', 'Lt' operators, the value must be an integer")
        if problems := names.label_value(value):
            yield Invalid(f"values[{index}][{key}]", value, "; ".join(problems))


class FieldTerm(Struct, frozen=True):
    """One term of a field selector (fields.Requirement)."""

    field: str
    value: str
    equal: bool


def parse_field_selector(text: str) -> list[FieldTerm]:
    terms = []
    for term in sorted(re.findall(r"(?:\\.?|[^,\\])+", text, re.DOTALL)):
        parts = re.fullmatch(r"(.*?)(!=|==|=)(.*)", term, re.DOTALL)
        if not parts:
            raise SelectorError(f"invalid selector: '{text}'; can't understand '{term}'")
        terms.append(FieldTerm(parts[1], re.sub(r"\\.?|=", _unescape, parts[3]), parts[2] != "!="))
    return terms


def _unescape(match: re.Match[str]) -> str:
    if match[0] == "=":
        raise SelectorError("invalid field selector: unescaped character in value: 61")
    if match[0][1:] not in ("\\", ",", "="):
        raise SelectorError(f"invalid field selector: invalid escape sequence: {match[0]}")
    return match[0][1:]
