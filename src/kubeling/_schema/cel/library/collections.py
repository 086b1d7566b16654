"""Functions of lists, and of lists seen as sets."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from kubeling._schema.cel import values
from kubeling._schema.cel.functions import Size, overload, scan_cost
from kubeling._schema.cel.library.standard import ORDERED, is_in
from kubeling._schema.cel.values import CostTracker, Duration, EvaluationError, UInt

_ZEROS = {"int": 0, "uint": UInt(0), "double": 0.0, "duration": Duration(0)}
_SIZED = ("string", "bytes", "list(T)", "map(K, V)")


def _summing(zero: Any) -> Callable[[list[Any]], Any]:
    def total(items: list[Any]) -> Any:
        classes = {type(item) for item in items}
        if not classes:
            return zero
        if classes == {Duration}:
            return Duration(sum(item.nanos for item in items))
        if classes == {float}:
            return functools.reduce(float.__add__, items)
        if classes in ({int}, {UInt}):
            return (values.checked_int if classes == {int} else values.checked_uint)(sum(items))
        raise values.no_such_overload()

    return total


def _extreme(pick: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    def find(items: list[Any]) -> Any:
        if not items:
            raise EvaluationError(f"{pick.__name__} called on empty list")
        return pick(items, key=functools.cmp_to_key(values.compare))

    return find


def _is_sorted(items: list[Any]) -> bool:
    return all(values.compare(*pair) <= 0 for pair in itertools.pairwise(items))


def _first_among(tracker: CostTracker, items: list[Any], wanted: Any, indexes: Iterable[int]) -> int:
    return next((index for index in indexes if values.equal(tracker, items[index], wanted)), -1)


def _index_of(tracker: CostTracker, items: list[Any], wanted: Any) -> int:
    return _first_among(tracker, items, wanted, range(len(items)))


def _last_index_of(tracker: CostTracker, items: list[Any], wanted: Any) -> int:
    return _first_among(tracker, items, wanted, reversed(range(len(items))))


def _includes(tracker: CostTracker, whole: list[Any], part: list[Any]) -> bool:
    return all(is_in(tracker, item, whole) for item in part)


def _equivalent(tracker: CostTracker, left: list[Any], right: list[Any]) -> bool:
    return _includes(tracker, left, right) and _includes(tracker, right, left)


def _intersects(tracker: CostTracker, left: list[Any], right: list[Any]) -> bool:
    return any(is_in(tracker, item, right) for item in left)


def _scan_items(items: Size, *_: Size) -> int:
    return items.max * (1 + scan_cost(items.item))


def _pairwise_cost(left: Size, right: Size) -> int:
    return 1 + left.max * right.max


OVERLOADS = (
    *(overload(f"size({type_}) int", len) for type_ in _SIZED),
    *(overload(f"({type_}) size() int", len) for type_ in _SIZED),
    *(overload(f"(list({type_})) sum() {type_}", _summing(zero), _scan_items) for type_, zero in _ZEROS.items()),
    *(overload(f"(list({type_})) min() {type_}", _extreme(min), _scan_items) for type_ in ORDERED),
    *(overload(f"(list({type_})) max() {type_}", _extreme(max), _scan_items) for type_ in ORDERED),
    *(overload(f"(list({type_})) isSorted() bool", _is_sorted, _scan_items) for type_ in ORDERED),
    overload("(list(T)) indexOf(T) int", _index_of, _scan_items, tracked=True),
    overload("(list(T)) lastIndexOf(T) int", _last_index_of, _scan_items, tracked=True),
    overload("sets.contains(list(T), list(T)) bool", _includes, _pairwise_cost, tracked=True),
    overload("sets.intersects(list(T), list(T)) bool", _intersects, _pairwise_cost, tracked=True),
    overload(
        "sets.equivalent(list(T), list(T)) bool", _equivalent, lambda *both: 2 * _pairwise_cost(*both) - 1, tracked=True
    ),
)
