"""The syntax tree of an expression, and compile errors. The checker fills in the tree's types and overloads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from kubeling._schema.cel.functions import Overload
from kubeling._schema.cel.types import DYN, Type


class CompileError(Exception):
    """An expression is malformed, or its types do not fit."""

    def __init__(self, source: str, problems: Sequence[tuple[int, str]]) -> None:
        first = sorted(problems, key=lambda problem: problem[0])[:100]
        super().__init__("\n".join(_located(source, *problem) for problem in first))


class ConstantError(CompileError):
    """A constant subexpression, such as a literal pattern, failed to evaluate at compile time."""

    def __init__(self, cause: str) -> None:
        Exception.__init__(self, cause)


def _located(source: str, offset: int, problem: str) -> str:
    row, start = source.count("\n", 0, offset), source.rfind("\n", 0, offset) + 1
    line = source[start:].partition("\n")[0].replace("\t", " ")
    excerpt = f"\n | {line}\n | {'.' * (offset - start)}^" if 0 < len(line) <= 16384 else ""
    return f"ERROR: <input>:{row + 1}:{offset - start + 1}: {problem}{excerpt}"


class _Typed(Struct, kw_only=True):
    """The base that gives every node a `type`, which the checker sets."""

    type: Type = DYN


class Expr(_Typed):
    """A node of the tree (ast.Expr). `offset` is its position in the source."""

    offset: int


class Literal(Expr):
    """A constant."""

    value: Any


class Ident(Expr):
    """A reference to a variable."""

    name: str


class Select(Expr):
    """A field selection: `a.b`, `a.?b` (`is_optional`) or `has(a.b)` (`is_test`). `key` is the unescaped name."""

    operand: Expr
    name: str
    is_optional: bool = False
    is_test: bool = False
    key: str = ""


class CallExpr(Expr):
    """A function call. Operators have names such as `_+_`, and a member call's receiver is its first argument."""

    function: str
    arguments: list[Expr]
    is_member: bool = False
    overloads: Sequence[Overload] = ()


class LogicalOp(Expr):
    """A chain of `||` or `&&`. An operand that equals `decisive` (true for `||`) decides the result."""

    decisive: bool
    operands: list[Expr]


class AggregateEntry(Struct):
    """An item of a list literal, or a key and value of a map literal. An empty optional one is left out."""

    key: Expr | None
    value: Expr
    is_optional: bool


class Aggregate(Expr):
    """A list or map literal."""

    is_map: bool
    entries: list[AggregateEntry]


class Comprehension(Expr):
    """A macro such as `all` or `map`. Its `body` runs for the items of `iter_range` that pass its `condition`."""

    macro: str
    iter_range: Expr
    variables: list[str]
    condition: Expr | None
    body: Expr
