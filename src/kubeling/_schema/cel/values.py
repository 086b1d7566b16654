"""CEL's runtime values, errors and cost tracker. JSON values are used as they are; other classes have a `cel_type`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from msgspec import Struct

from kubeling._schema.cel.types import BOOL, BYTES, DOUBLE, DURATION, INT, NULL, OPTIONAL, STRING, TIMESTAMP, UINT, Type
from kubeling._util import offload

NANOS = 10**9
_CALL_COST_LIMIT = 1_000_000
# Kubernetes charges next to nothing for some work on large values. This many items count as one unit of cost.
_ITEMS_PER_COST = 20
_COST_BETWEEN_CHECKS = 2000
_FIRST_SECOND, _LAST_SECOND = -62135596800, 253402300799


class EvaluationError(Exception):
    """An expression failed to evaluate. `false && error` and `true || error` do not fail."""


class CostLimitError(EvaluationError):
    """The cost limit was exceeded. No operator hides this error."""

    def __init__(self) -> None:
        super().__init__("operation cancelled: actual cost limit exceeded")


def no_such_overload() -> EvaluationError:
    return EvaluationError("no such overload")


class CostTracker:
    """The running cost of one evaluation, and its limit (interpreter.CostTracker)."""

    __slots__ = ("_items", "_next_check", "_reported", "cost", "limit")

    def __init__(self, limit: int = _CALL_COST_LIMIT) -> None:
        self.cost, self.limit, self._items = 0, limit, 0
        self._reported, self._next_check = 0, min(_COST_BETWEEN_CHECKS, limit)

    @property
    def spent(self) -> int:
        """The cost, or the equivalent of the items processed if that is more."""
        return max(self.cost, self._items // _ITEMS_PER_COST)

    def charge(self, cost: int) -> None:
        self.cost += cost
        if self.cost > self._next_check:
            self.check_limit()

    def charge_items(self, items: int) -> None:
        """Counts items processed, which bounds time and memory where Kubernetes' cost does not."""
        self._items += items
        if self._items > self._next_check * _ITEMS_PER_COST + _ITEMS_PER_COST:
            self.check_limit()

    def check_limit(self) -> None:
        """Stops an evaluation that is over its limit, and moves a long one off the event loop."""
        spent = self.spent
        if spent > self.limit:
            raise CostLimitError
        offload.spend(spent - self._reported + 5)
        self._reported, self._next_check = spent, min(spent + _COST_BETWEEN_CHECKS, self.limit)


class UInt(int):
    """A CEL `uint`."""

    __slots__ = ()
    cel_type = UINT


class Duration(Struct, frozen=True, order=True):
    """A CEL duration."""

    cel_type: ClassVar = DURATION
    nanos: int

    def __post_init__(self) -> None:
        checked_int(self.nanos)


class Timestamp(Struct, frozen=True, order=True):
    """A CEL timestamp, in nanoseconds since the epoch."""

    cel_type: ClassVar = TIMESTAMP
    nanos: int

    def __post_init__(self) -> None:
        if not _FIRST_SECOND <= self.nanos // NANOS <= _LAST_SECOND:
            raise EvaluationError("timestamp overflow")


EARLIEST = Timestamp(_FIRST_SECOND * NANOS)


class OptionalValue(Struct, frozen=True):
    """A CEL optional (types.Optional)."""

    cel_type: ClassVar = Type(OPTIONAL)
    value: Any = None
    is_present: bool = False

    @classmethod
    def of(cls, value: Any) -> Self:
        return cls(value, True)


class UnorderedList(list[Any]):
    """A list of type `set`, or with `keys` of type `map`. Its order plays no part in equality."""

    keys: tuple[str, ...] = ()

    def with_items(self, items: list[Any]) -> UnorderedList:
        result = UnorderedList(items)
        result.keys = self.keys
        return result

    def identity(self, item: Any) -> str:
        return repr([item.get(key) for key in self.keys] if self.keys and type(item) is dict else item)


class MapWithDefault(dict[str, Any]):
    """A map in which indexing finds an empty map under any key that it lacks."""

    def __missing__(self, _key: str) -> dict[str, Any]:
        return {}


_TYPES = {bool: BOOL, bytes: BYTES, float: DOUBLE, int: INT, str: STRING, type(None): NULL, Type: Type("type")}
_NUMBERS = (int, UInt, float)


def type_of(value: Any) -> Type:
    if found := _TYPES.get(type(value)) or getattr(type(value), "cel_type", None):
        return found
    return Type("list" if isinstance(value, list) else "map")


def checked_int(number: int) -> int:
    if not -(2**63) <= number < 2**63:
        raise EvaluationError("integer overflow")
    return int(number)


def checked_uint(number: int) -> UInt:
    if not 0 <= number < 2**64:
        raise EvaluationError("unsigned integer overflow")
    return UInt(number)


def size_of(value: Any) -> int:
    return len(value) if isinstance(value, (str, bytes, list, dict)) else 1


def equal(tracker: CostTracker, left: Any, right: Any) -> bool:
    if type(left) is str:
        return bool(left == right)
    if isinstance(left, list) and isinstance(right, list):
        tracker.charge_items(len(left))
        if len(left) != len(right):
            return False
        if isinstance(left, UnorderedList):
            left, right = sorted(left, key=left.identity), sorted(right, key=left.identity)
        return all(equal(tracker, one, other) for one, other in zip(left, right, strict=True))
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        tracker.charge_items(len(left))
        return len(left) == len(right) and all(key in right and equal(tracker, left[key], right[key]) for key in left)
    if type(left) is OptionalValue and type(right) is OptionalValue:
        return left.is_present == right.is_present and equal(tracker, left.value, right.value)
    if type(left) is type(right):
        return bool(left == right)
    return type(left) in _NUMBERS and type(right) in _NUMBERS and compare(left, right, unordered=1) == 0


def compare(left: Any, right: Any, unordered: int | None = None) -> int:
    """Negative, zero or positive. `unordered` is the answer for NaN, which is otherwise an error."""
    if type(left) in _NUMBERS and type(right) in _NUMBERS:
        if float in (type(left), type(right)):
            left, right = float(left), float(right)
        if left != left or right != right:
            if unordered is None:
                raise EvaluationError("NaN values cannot be ordered")
            return unordered
    elif type(left) is not type(right) or type(left) not in (str, bytes, bool, Duration, Timestamp):
        raise no_such_overload()
    return int(left > right) - int(left < right)
