"""Declares function overloads: their signatures, implementations and costs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from kubeling._schema.cel.types import DURATION, OPTIONAL, TIMESTAMP, Type
from kubeling._schema.cel.values import EvaluationError

UNBOUNDED = 2**64 - 1

_SIGNATURE = re.compile(r"(?:\((?P<receiver>.+?)\) )?(?P<name>[^\s(]+)\((?P<parameters>.*)\) (?P<result>\S.*)")
_ALIASES = {
    "duration": DURATION.name,
    "timestamp": TIMESTAMP.name,
    "optional": OPTIONAL,
    **{letter: f"?{letter}" for letter in "TKV"},
}


class Size(NamedTuple):
    """The bounds on an argument's length (checker.SizeEstimate). In an evaluation, `max` is the actual length."""

    max: int
    min: int = 0
    # For a list of strings, the maximum length of one item.
    item: int = 0


# Computes a cost or a result's size from the `Size` of each argument, the receiver first.
_SizeFunction = Callable[..., int]


class Overload(Struct, frozen=True):
    """One signature of a function, with its implementation and cost (decls.OverloadDecl)."""

    name: str
    is_member: bool
    parameters: tuple[Type, ...]
    result: Type
    run: Callable[..., Any]
    cost: _SizeFunction | None
    size: _SizeFunction | None
    is_tracked: bool


def overload(
    signature: str,
    run: Callable[..., Any],
    cost: _SizeFunction | None = None,
    size: _SizeFunction | None = None,
    *,
    tracked: bool = False,
) -> Overload:
    """A signature reads `isIP(string) bool`, or with a receiver `(list(T)) indexOf(T) int`. T, K and V are any type.

    `run` raises `EvaluationError`. If `tracked`, its first argument is the `CostTracker`. `cost` defaults to 1, and
    `size` bounds the size of the result.
    """
    parts = _SIGNATURE.fullmatch(signature)
    assert parts, signature
    parameters = (*_types(parts["receiver"] or ""), *_types(parts["parameters"]))
    (result,) = _types(parts["result"])
    return Overload(parts["name"], bool(parts["receiver"]), parameters, result, run, cost, size, tracked)


def _types(text: str) -> tuple[Type, ...]:
    return _read_types(iter(re.findall(r"[\w.]+\(?|\)", text)))


def _read_types(words: Iterator[str]) -> tuple[Type, ...]:
    types = []
    while (word := next(words, ")")) != ")":
        name = word.removesuffix("(")
        types.append(Type(_ALIASES.get(name, name), _read_types(words) if name != word else ()))
    return tuple(types)


def succeeds(read: Callable[..., object]) -> Callable[..., bool]:
    """Turns a parser such as `ip` into its test, `isIP`."""

    def attempt(*arguments: Any) -> bool:
        try:
            read(*arguments)
        except EvaluationError:
            return False
        return True

    return attempt


def scan_cost(length: int) -> int:
    """The cost of traversing a string of this length."""
    return -(-length // 10)


def scan_first(text: Size, *_: Size) -> int:
    return scan_cost(text.max)


def scan_second(_first: Size, text: Size) -> int:
    return scan_cost(text.max)


def size_of_first(first: Size, *_: Size) -> int:
    return first.max
