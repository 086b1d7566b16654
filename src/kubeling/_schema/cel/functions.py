"""How a function is declared: its signature, what it does and what it costs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from kubeling._schema.cel.types import DURATION, OPTIONAL, TIMESTAMP, Type
from kubeling._schema.cel.values import EvaluationError

UNBOUNDED = 2**64 - 1

_SIGNATURE = re.compile(r"(?:\((?P<receiver>.+?)\) )?(?P<name>[^\s(]+)\((?P<parameters>.*)\) (?P<result>\S.*)")
_ALIASES = {
    "duration": DURATION.name,
    "timestamp": TIMESTAMP.name,
    "optional": OPTIONAL,
    **{each: f"?{each}" for each in "TKV"},
}


class Size(NamedTuple):
    """Of an argument: its actual length in an evaluation, and its bounds in an estimate."""

    most: int
    least: int = 0
    # The most that one item has, for a list of strings.
    item: int = 0


# Takes the size of each argument, the receiver first.
_Measure = Callable[..., int]


@dataclass(frozen=True, slots=True)
class Overload:
    name: str
    is_member: bool
    parameters: tuple[Type, ...]
    result: Type
    run: Callable[..., Any]
    cost: _Measure | None
    size: _Measure | None
    is_metered: bool


def overload(
    signature: str,
    run: Callable[..., Any],
    cost: _Measure | None = None,
    size: _Measure | None = None,
    *,
    metered: bool = False,
) -> Overload:
    """A signature reads `isIP(string) bool`, or with a receiver `(list(T)) indexOf(T) int`. T, K and V are any type.

    `run` raises `EvaluationError`. If `metered`, its first argument is the `CostTracker`. `cost` defaults to 1, and
    `size` bounds the size of the result.
    """
    parts = _SIGNATURE.fullmatch(signature)
    assert parts, signature
    parameters = (*_types(parts["receiver"] or ""), *_types(parts["parameters"]))
    (result,) = _types(parts["result"])
    return Overload(parts["name"], bool(parts["receiver"]), parameters, result, run, cost, size, metered)


def _types(text: str) -> tuple[Type, ...]:
    return _read_types(iter(re.findall(r"[\w.]+\(?|\)", text)))


def _read_types(words: Iterator[str]) -> tuple[Type, ...]:
    types = []
    while (word := next(words, ")")) != ")":
        name = word.removesuffix("(")
        types.append(Type(_ALIASES.get(name, name), _read_types(words) if name != word else ()))
    return tuple(types)


def succeeds(read: Callable[..., object]) -> Callable[..., bool]:
    """Makes `isIP` of `ip`."""

    def attempt(*arguments: Any) -> bool:
        try:
            read(*arguments)
        except EvaluationError:
            return False
        return True

    return attempt


def traversal(length: int) -> int:
    """The cost of reading a string."""
    return -(-length // 10)


def reads_first(text: Size, *_: Size) -> int:
    return traversal(text.most)


def reads_second(_first: Size, text: Size) -> int:
    return traversal(text.most)


def size_of_first(first: Size, *_: Size) -> int:
    return first.most
