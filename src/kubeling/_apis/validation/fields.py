"""Combinators that build validators as tables. A validator takes a value and its path, and gives every error.

Validators see decoded objects: types are right, defaults are in, and an optional field that is empty is absent.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.json import decode, encode

from kubeling._apimachinery.field_errors import (
    ROOT,
    Duplicate,
    FieldError,
    Forbidden,
    Invalid,
    NotSupported,
    Path,
    Required,
    TooMany,
)
from kubeling._apimachinery.names import Format
from kubeling._apimachinery.objects import Obj, same, value_of

T = TypeVar("T")

Validator = Callable[[Any, Path], Iterable[FieldError]]
# Takes the new object and the old one.
UpdateValidator = Callable[[Obj, Obj], Iterable[FieldError]]


class RequiredMarker(Struct, frozen=True):
    """The marker that makes a `FieldValidator` report an absent value, with `detail` in the message."""

    detail: str = ""

    def because(self, detail: str) -> RequiredMarker:
        return RequiredMarker(detail)


required = RequiredMarker()


class FieldValidator:
    """A validator of the value at a dotted path in a struct. Field validators nest.

    A value that is absent is an error if `required` is among the checks, is checked as `absent` if that is given,
    and is otherwise left alone. An empty string counts as absent for `required`.
    """

    __slots__ = ("_absent", "_checks", "_keys", "_path", "_required")

    def __init__(self, path: str, *checks: Validator | RequiredMarker, absent: Any = None) -> None:
        self._path, self._keys, self._absent = path, path.split("."), absent
        self._required = next((check for check in checks if isinstance(check, RequiredMarker)), None)
        self._checks = [_direct(check) for check in checks if not isinstance(check, RequiredMarker)]

    def __call__(self, parent: Obj, at: Path) -> Iterable[FieldError]:
        value = parent.get(self._path) if len(self._keys) == 1 else value_of(parent, self._keys)
        if self._required is not None and (value is None or value == ""):
            return [Required(at / self._path, self._required.detail)]
        if value is None and (value := self._absent) is None:
            return ()
        errors: list[FieldError] = []
        at /= self._path
        for check in self._checks:
            errors += check(value, at)
        return errors

    def table_row(self) -> tuple[Any, Validator, Sequence[Validator]]:
        """For `all_of`: any key without which it finds nothing, itself, and its checks if they take that value."""
        if self._required or self._absent is not None:
            return None, self.__call__, ()
        return self._keys[0], self.__call__, self._checks if len(self._keys) == 1 else ()

    def sees_no_change(self, new: Obj, old: Obj) -> bool:
        first = self._keys[0]
        return new.get(first) is old.get(first) or value_of(new, self._keys) is value_of(old, self._keys)


def run(checks: Iterable[Validator], value: Any, at: Path) -> list[FieldError]:
    errors: list[FieldError] = []
    for check in checks:
        errors += check(value, at)
    return errors


def _direct(check: Validator) -> Validator:
    """A call of a bound method takes a third less time than a call of its instance."""
    return check.__call__ if isinstance(check, FieldValidator) else check


def all_of(*checks: Validator) -> Validator:
    """Skips the validators of absent fields, and runs the checks of an optional one without a call of its validator.

    Together these save about 5% of a create that misses the template cache.
    """
    table = [check.table_row() if isinstance(check, FieldValidator) else (None, check, ()) for check in checks]

    def validate(value: Any, at: Path) -> list[FieldError]:
        errors: list[FieldError] = []
        for key, check, field_checks in table:
            if key is None or key in value:
                if field_checks and (field := value[key]) is not None:
                    here = at / key
                    for field_check in field_checks:
                        errors += field_check(field, here)
                else:
                    errors += check(value, at)
        return errors

    return validate


def cached(check: Callable[[Any, Path], Iterable[T]]) -> Callable[[Any, Path], Iterable[T]]:
    """Remembers the small values in which a validator, or a function that gives warnings, finds nothing."""

    @lru_cache(maxsize=128)
    def passes(encoded: bytes) -> bool:
        return not list(check(decode(encoded), Path()))

    return lambda value, at: () if len(encoded := encode(value)) < 2048 and passes(encoded) else check(value, at)


def in_turn(*checks: Validator) -> Validator:
    """Runs the validators until one of them reports an error."""
    return lambda value, at: next(filter(None, (list(check(value, at)) for check in checks)), ())


def if_set(*checks: Validator) -> Validator:
    """Validates a value unless it is empty or zero."""
    return lambda value, at: run(checks, value, at) if value else ()


def non_empty(*checks: Validator, detail: str = "") -> Validator:
    """Reports an empty value as missing, and validates any other."""
    return lambda value, at: run(checks, value, at) if value else [Required(at, detail)]


def when(condition: Callable[[Any], object], check: Validator | None, otherwise: Validator | None = None) -> Validator:
    """Chooses a validator by a condition on the value."""
    return lambda value, at: chosen(value, at) if (chosen := check if condition(value) else otherwise) else ()


def each(*checks: Validator) -> Validator:
    """Validates every item of a list."""
    checks = tuple(map(_direct, checks))

    def validate(items: Iterable[Any], at: Path) -> list[FieldError]:
        errors: list[FieldError] = []
        for index, item in enumerate(items):
            here = at / index
            for check in checks:
                errors += check(item, here)
        return errors

    return validate


def each_value(*checks: Validator) -> Validator:
    """Validates every value of a map."""
    return lambda entries, at: [error for key, item in entries.items() for error in run(checks, item, at.key(key))]


def each_unindexed(*checks: Validator) -> Validator:
    """Validates every item of a list, where Kubernetes leaves the index out of the errors' paths."""
    return lambda items, at: [error for item in items for error in run(checks, item, at)]


def formatted(format_: Format) -> Validator:
    return lambda text, at: [Invalid(at, text, problem) for problem in found] if (found := format_(text)) else ()


def holds(predicate: Callable[[Any], object], detail: str) -> Validator:
    return lambda value, at: () if predicate(value) else [Invalid(at, value, detail)]


def at_least(minimum: int) -> Validator:
    return holds(lambda number: number >= minimum, f"must be greater than or equal to {minimum}")


def between(low: int, high: int) -> Validator:
    return holds(lambda number: low <= number <= high, f"must be between {low} and {high}, inclusive")


def at_most_items(limit: int, *checks: Validator) -> Validator:
    """Limits a list's length. `checks` run only on a list that is short enough."""
    return lambda items, at: [TooMany(at, len(items), limit)] if len(items) > limit else run(checks, items, at)


def one_of(*supported: str) -> Validator:
    return lambda value, at: () if value in supported else [NotSupported(at, value, supported)]


def never(detail: str) -> Validator:
    """Forbids the field."""
    return lambda _value, at: [Forbidden(at, detail)]


def requires(*fields: str) -> Validator:
    return all_of(*(FieldValidator(field, required) for field in fields))


def forbids(detail: str, *fields: str) -> Validator:
    return all_of(*(FieldValidator(field, never(detail)) for field in fields))


def distinct(
    *checks: Validator,
    key: str = "",
    identity: Callable[[Any], object] | None = None,
    ignore_empty: bool = False,
    then: Validator | None = None,
) -> Validator:
    """Reports each item of a list that repeats an earlier one, as a whole, in its `key` or in its `identity`.

    Errors are listed item by item: first those of `checks`, then the repeat, then those of `then`.
    """

    def check(items: list[Any], at: Path) -> Iterator[FieldError]:
        seen = set()
        for index, item in enumerate(items):
            yield from run(checks, item, at / index)
            value = identity(item) if identity else item.get(key, "") if key else item
            if repr(value) in seen and (value or not ignore_empty):
                yield Duplicate(at / index / key if key else at / index, value)
            seen.add(repr(value))
            yield from then(item, at / index) if then else ()

    return check


def on_update(*checks: Validator) -> UpdateValidator:
    """Runs validators of the new object among the update validators, where the order of errors needs that."""
    return lambda new, _old: run(checks, new, ROOT)


def immutable(*paths: str) -> UpdateValidator:
    steps = {path: path.split(".") for path in paths}

    def check(new: Obj, old: Obj) -> Iterator[FieldError]:
        for path, keys in steps.items():
            value, before = value_of(new, keys), value_of(old, keys)
            if not same(value, before):
                yield Invalid(path, "" if value is None and type(before) is str else value, "field is immutable")

    return check


def updates_forbidden(detail: str, *paths: str) -> UpdateValidator:
    """As `immutable`, where Kubernetes calls the change forbidden. `{}` in `detail` stands for the path."""
    return lambda new, old: [
        Forbidden(path, detail.format(path))
        for path in paths
        if value_of(new, path.split(".")) != value_of(old, path.split("."))
    ]


def values_at(value: Any, path: str, at: Path = ROOT) -> Iterator[tuple[Any, Path]]:
    """Every value at a dotted path, with where it is. The path passes through lists, and ends at their items."""
    rest = path
    while rest and type(value) is dict:
        key, _, rest = rest.partition(".")
        if (value := value.get(key)) is None:
            return
    if walked := path.removesuffix(rest).rstrip("."):
        at /= walked
    if type(value) is list:
        for index, item in enumerate(value):
            yield from values_at(item, rest, at / index)
    else:
        yield value, at
