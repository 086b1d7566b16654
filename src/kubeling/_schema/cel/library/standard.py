"""CEL's operators, optional values, and conversions between the scalar types (cel-go's stdlib)."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kubeling._apimachinery.numbers import float_text
from kubeling._schema.cel import values
from kubeling._schema.cel.functions import Overload, Size, overload, scan_cost, scan_first, size_of_first
from kubeling._schema.cel.values import CostTracker, Duration, EvaluationError, OptionalValue, UInt, UnorderedList

ORDERED = ("int", "uint", "double", "bool", "duration", "timestamp", "string", "bytes")
_NUMBERS = ORDERED[:3]
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
_DOUBLE = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf|infinity)|nan", re.ASCII | re.IGNORECASE)


def _quotient(left: int, right: int) -> int:
    if right == 0:
        raise EvaluationError("division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _remainder(left: int, right: int) -> int:
    if right == 0:
        raise EvaluationError("modulus by zero")
    return left - right * (_quotient(left, right) if type(left) is UInt else values.checked_int(_quotient(left, right)))


def _divide(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _with_overflow_check(checked: Callable[[int], int], compute: Callable[[int, int], int]) -> Callable[..., int]:
    return lambda left, right: checked(compute(left, right))


def _arithmetic() -> Iterator[Overload]:
    common = {"+": operator.add, "-": operator.sub, "*": operator.mul}
    for symbol, compute in {**common, "/": _quotient, "%": _remainder}.items():
        yield overload(f"_{symbol}_(int, int) int", _with_overflow_check(values.checked_int, compute))
        yield overload(f"_{symbol}_(uint, uint) uint", _with_overflow_check(values.checked_uint, compute))
    for symbol, compute in {**common, "/": _divide}.items():
        yield overload(f"_{symbol}_(double, double) double", compute)


def _ordering(holds: Callable[[int, int], bool]) -> Callable[[Any, Any], bool]:
    return lambda left, right: holds(values.compare(left, right), 0)


def _comparisons() -> Iterator[Overload]:
    pairs = [*((type_, type_) for type_ in ORDERED), *((a, b) for a in _NUMBERS for b in _NUMBERS if a != b)]
    for symbol, holds in _ORDERINGS.items():
        for left, right in pairs:
            cost = _scan_shorter if left in ("string", "bytes") else None
            yield overload(f"_{symbol}_({left}, {right}) bool", _ordering(holds), cost)


def _scan_shorter(left: Size, right: Size) -> int:
    return scan_cost(min(left.max, right.max))


def _total_size(left: Size, right: Size) -> int:
    return left.max + right.max


def _concatenate(tracker: CostTracker, left: list[Any], right: list[Any]) -> list[Any]:
    tracker.charge_items(len(left) + len(right))
    if isinstance(left, UnorderedList):
        return left.with_items(list({left.identity(item): item for item in left + right}.values()))
    return left + right


def is_in(tracker: CostTracker, wanted: Any, items: list[Any]) -> bool:
    return wanted in items if type(wanted) is str else any(values.equal(tracker, wanted, item) for item in items)


def checked_key(key: Any) -> Any:
    if type(key) not in (str, int, UInt, bool):
        raise EvaluationError(f"unsupported key type: {values.type_of(key)}")
    return key


def _has_key(key: Any, entries: Mapping[Any, Any]) -> bool:
    return type(key) in (str, int, UInt, bool, float) and key in entries


def _look_up(container: Any, key: Any) -> OptionalValue:
    if type(container) is OptionalValue:
        return _look_up(container.value, key) if container.is_present else container
    if isinstance(container, list):
        if type(key) not in (int, UInt) and not (type(key) is float and key.is_integer()):
            raise EvaluationError(f"unsupported index type '{values.type_of(key)}' in list")
        return OptionalValue.of(container[int(key)]) if 0 <= key < len(container) else OptionalValue()
    has_default = type(container) is values.MapWithDefault and type(key) is str
    is_present = has_default or (isinstance(container, Mapping) and _has_key(key, container))
    return OptionalValue.of(container[key]) if is_present else OptionalValue()


def _index(container: Any, key: Any) -> Any:
    found = _look_up(container, key)
    if not found.is_present:
        shown = key if isinstance(key, (str, int, float)) else values.type_of(key)
        raise EvaluationError(f"{'index out of bounds' if isinstance(container, list) else 'no such key'}: {shown}")
    return found.value


def _value(optional: OptionalValue) -> Any:
    if not optional.is_present:
        raise EvaluationError("optional.none() dereference")
    return optional.value


def _of_non_zero(value: Any) -> OptionalValue:
    return OptionalValue.of(value) if value and value not in (Duration(0), values.EARLIEST) else OptionalValue()


def _unwrap(tracker: CostTracker, optionals: list[Any]) -> list[Any]:
    tracker.charge_items(len(optionals))
    return [item.value for item in optionals if type(item) is OptionalValue and item.is_present]


def _lazy(*_: Any) -> None:
    raise AssertionError("the interpreter runs this itself, since not all its arguments are evaluated")


def conversion_error(target: str) -> EvaluationError:
    return EvaluationError(f"type conversion error from 'string' to '{target}'")


def _int_of_double(number: float) -> int:
    return values.checked_int(int(number) if -(2.0**63) < number < 2.0**63 else 2**63)


def _uint_of_double(number: float) -> UInt:
    return values.checked_uint(int(number) if 0 <= number < 2.0**64 else -1)


def _int_of_string(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,100}", text) or not -(2**63) <= int(text) < 2**63:
        raise conversion_error("int")
    return int(text)


def _uint_of_string(text: str) -> UInt:
    if not re.fullmatch(r"[0-9]{1,100}", text) or int(text) >= 2**64:
        raise conversion_error("uint")
    return UInt(text)


def _double_of_string(text: str) -> float:
    if not _DOUBLE.fullmatch(text) or (math.isinf(float(text)) and "inf" not in text.lower()):
        raise conversion_error("double")
    return float(text)


def _bool_of_string(text: str) -> bool:
    if text not in _BOOLEANS:
        raise conversion_error("bool")
    return _BOOLEANS[text]


def _string_of_bytes(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise EvaluationError("invalid UTF-8 in bytes, cannot convert to string") from None


def _identity(value: Any) -> Any:
    return value


OVERLOADS = (
    *_arithmetic(),
    *_comparisons(),
    overload("-_(int) int", lambda number: values.checked_int(-number)),
    overload("-_(double) double", operator.neg),
    overload("!_(bool) bool", operator.not_),
    overload("_?_:_(bool, T, T) T", _lazy),
    overload("_==_(T, T) bool", values.equal, _scan_shorter, tracked=True),
    overload("_!=_(T, T) bool", lambda tracker, a, b: not values.equal(tracker, a, b), _scan_shorter, tracked=True),
    overload("_+_(string, string) string", operator.add, lambda *sizes: scan_cost(_total_size(*sizes)), _total_size),
    overload("_+_(bytes, bytes) bytes", operator.add, lambda *sizes: scan_cost(_total_size(*sizes)), _total_size),
    overload("_+_(list(T), list(T)) list(T)", _concatenate, size=_total_size, tracked=True),
    overload("@in(T, list(T)) bool", is_in, lambda _, items: items.max, tracked=True),
    overload("@in(K, map(K, V)) bool", _has_key),
    overload("_[_](list(T), int) T", _index),
    overload("_[_](map(K, V), K) V", _index),
    overload("_[_](optional(list(T)), int) optional(T)", _look_up),
    overload("_[_](optional(map(K, V)), K) optional(V)", _look_up),
    overload("_[?_](list(T), int) optional(T)", _look_up),
    overload("_[?_](map(K, V), K) optional(V)", _look_up),
    overload("_[?_](optional(list(T)), int) optional(T)", _look_up),
    overload("_[?_](optional(map(K, V)), K) optional(V)", _look_up),
    overload("optional.of(T) optional(T)", OptionalValue.of),
    overload("optional.ofNonZeroValue(T) optional(T)", _of_non_zero),
    overload("optional.none() optional(T)", OptionalValue),
    overload("optional.unwrap(list(optional(T))) list(T)", _unwrap, tracked=True),
    overload("(list(optional(T))) unwrapOpt() list(T)", _unwrap, tracked=True),
    overload("(optional(T)) hasValue() bool", lambda optional: optional.is_present),
    overload("(optional(T)) value() T", _value),
    overload("(optional(T)) or(optional(T)) optional(T)", _lazy),
    overload("(optional(T)) orValue(T) T", _lazy),
    overload("(list(T)) first() optional(T)", lambda items: _look_up(items, 0)),
    overload("(list(T)) last() optional(T)", lambda items: _look_up(items, len(items) - 1)),
    *(overload(f"{type_}({type_}) {type_}", _identity) for type_ in ORDERED),
    overload("dyn(T) dyn", _identity),
    overload("type(T) type(T)", values.type_of),
    overload("bool(string) bool", _bool_of_string),
    overload("bytes(string) bytes", str.encode, scan_first, lambda text: 4 * text.max),
    overload("double(int) double", float),
    overload("double(uint) double", float),
    overload("double(string) double", _double_of_string),
    overload("int(uint) int", values.checked_int),
    overload("int(double) int", _int_of_double),
    overload("int(string) int", _int_of_string),
    overload("uint(int) uint", values.checked_uint),
    overload("uint(double) uint", _uint_of_double),
    overload("uint(string) uint", _uint_of_string),
    overload("string(bool) string", lambda value: str(value).lower()),
    overload("string(int) string", str),
    overload("string(uint) string", str),
    overload("string(double) string", float_text),
    overload("string(bytes) string", _string_of_bytes, scan_first, size_of_first),
)
