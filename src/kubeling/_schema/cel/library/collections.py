"""Functions of lists, and of lists seen as sets."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from kubeling._schema.cel.functions import Size, overload, traversal
from kubeling._schema.cel.library.operators import ORDERED, contains
from kubeling._schema.cel.values import (
    CostTracker,
    Duration,
    EvaluationError,
    UInt,
    checked_int,
    checked_uint,
    compare,
    equal,
    no_such_overload,
)

_ZEROS = {"int": 0, "uint": UInt(0), "double": 0.0, "duration": Duration(0)}
_SIZED = ("string", "bytes", "list(T)", "map(K, V)")


def _summing(zero: Any) -> Callable[[list[Any]], Any]:
    def total(items: list[Any]) -> Any:
        kinds = {type(each) for each in items}
        if not kinds:
            return zero
        if kinds == {Duration}:
            return Duration(sum(each.nanos for each in items))
        if kinds == {float}:
            return functools.reduce(float.__add__, items)
        if kinds in ({int}, {UInt}):
            return (checked_int if kinds == {int} else checked_uint)(sum(items))
        raise no_such_overload()

    return total


def _extreme(pick: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    def find(items: list[Any]) -> Any:
        if not items:
            raise EvaluationError(f"{pick.__name__} called on empty list")
        return pick(items, key=functools.cmp_to_key(compare))

    return find


def _is_sorted(items: list[Any]) -> bool:
    return all(compare(*pair) <= 0 for pair in itertools.pairwise(items))


def _first_among(meter: CostTracker, items: list[Any], wanted: Any, indexes: Iterable[int]) -> int:
    return next((index for index in indexes if equal(meter, items[index], wanted)), -1)


def _index_of(meter: CostTracker, items: list[Any], wanted: Any) -> int:
    return _first_among(meter, items, wanted, range(len(items)))


def _last_index_of(meter: CostTracker, items: list[Any], wanted: Any) -> int:
    return _first_among(meter, items, wanted, reversed(range(len(items))))


def _includes(meter: CostTracker, whole: list[Any], part: list[Any]) -> bool:
    return all(contains(meter, whole, each) for each in part)


def _equivalent(meter: CostTracker, left: list[Any], right: list[Any]) -> bool:
    return _includes(meter, left, right) and _includes(meter, right, left)


def _intersects(meter: CostTracker, left: list[Any], right: list[Any]) -> bool:
    return any(contains(meter, right, each) for each in left)


def _reads_items(items: Size, *_: Size) -> int:
    return items.most * (1 + traversal(items.item))


def _pairs(left: Size, right: Size) -> int:
    return 1 + left.most * right.most


OVERLOADS = (
    *(overload(f"size({each}) int", len) for each in _SIZED),
    *(overload(f"({each}) size() int", len) for each in _SIZED),
    *(overload(f"(list({each})) sum() {each}", _summing(zero), _reads_items) for each, zero in _ZEROS.items()),
    *(overload(f"(list({each})) min() {each}", _extreme(min), _reads_items) for each in ORDERED),
    *(overload(f"(list({each})) max() {each}", _extreme(max), _reads_items) for each in ORDERED),
    *(overload(f"(list({each})) isSorted() bool", _is_sorted, _reads_items) for each in ORDERED),
    overload("(list(T)) indexOf(T) int", _index_of, _reads_items, metered=True),
    overload("(list(T)) lastIndexOf(T) int", _last_index_of, _reads_items, metered=True),
    overload("sets.contains(list(T), list(T)) bool", _includes, _pairs, metered=True),
    overload("sets.intersects(list(T), list(T)) bool", _intersects, _pairs, metered=True),
    overload("sets.equivalent(list(T), list(T)) bool", _equivalent, lambda *both: 2 * _pairs(*both) - 1, metered=True),
)
