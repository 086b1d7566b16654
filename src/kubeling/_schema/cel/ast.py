"""The syntax tree of an expression. The checker fills in its types and overloads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeling._schema.cel.functions import Overload
from kubeling._schema.cel.types import DYN, Type


class CompileError(Exception):
    """An expression is malformed, or its types do not fit."""

    def __init__(self, source: str, problems: Sequence[tuple[int, str]]) -> None:
        super().__init__(
            "\n".join(_located(source, *each) for each in sorted(problems, key=lambda each: each[0])[:100])
        )


class ConstantError(CompileError):
    """A part of an expression that is worked out beforehand has no value."""

    def __init__(self, cause: str) -> None:
        Exception.__init__(self, cause)


def _located(source: str, offset: int, problem: str) -> str:
    row, start = source.count("\n", 0, offset), source.rfind("\n", 0, offset) + 1
    line = source[start:].partition("\n")[0].replace("\t", " ")
    excerpt = f"\n | {line}\n | {'.' * (offset - start)}^" if 0 < len(line) <= 16384 else ""
    return f"ERROR: <input>:{row + 1}:{offset - start + 1}: {problem}{excerpt}"


@dataclass(slots=True)
class Expr:
    offset: int
    type: Type = field(default=DYN, kw_only=True)


@dataclass(slots=True)
class Literal(Expr):
    value: Any


@dataclass(slots=True)
class Name(Expr):
    name: str


@dataclass(slots=True)
class Select(Expr):
    """`a.b`, or `a.?b` if `is_optional`, or `has(a.b)` if `is_test`. `key` is the field as the data spells it."""

    operand: Expr
    name: str
    is_optional: bool = False
    is_test: bool = False
    key: str = ""


@dataclass(slots=True)
class CallExpr(Expr):
    """Operators are calls too, with names such as `_+_`. A member's receiver is its first argument."""

    function: str
    arguments: list[Expr]
    is_member: bool = False
    overloads: Sequence[Overload] = ()


@dataclass(slots=True)
class Logic(Expr):
    """A chain of `||`, which a true operand decides, or of `&&`, which a false one does."""

    deciding: bool
    operands: list[Expr]


@dataclass(slots=True)
class Entry:
    """Of a literal. A list's have no key. An optional one is left out if it has no value."""

    key: Expr | None
    value: Expr
    is_optional: bool


@dataclass(slots=True)
class Aggregate(Expr):
    is_map: bool
    entries: list[Entry]


@dataclass(slots=True)
class Loop(Expr):
    """A macro such as `all` or `map`. Its `body` runs for the items of `over` that pass its `condition`."""

    macro: str
    over: Expr
    variables: list[str]
    condition: Expr | None
    body: Expr
