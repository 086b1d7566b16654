"""One check for each OpenAPI validation keyword. A check takes a value, its path and its schema node."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from kubeling._apimachinery.field_errors import (
    FieldError,
    Invalid,
    NotSupported,
    Required,
    TooLong,
    TooMany,
    TypeInvalid,
)
from kubeling._apimachinery.numbers import float_text
from kubeling._apimachinery.objects import Obj, same
from kubeling._apimachinery.text import quote, show
from kubeling._schema.structural import formats, patterns

KeywordCheck = Callable[[Any, str, Obj], Iterator[FieldError]]

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_GO_TYPES = {int: "int64", float: "float64"}
_LIMITS = {
    ("minimum", False): (operator.ge, "greater than or equal to"),
    ("minimum", True): (operator.gt, "greater than"),
    ("maximum", False): (operator.le, "less than or equal to"),
    ("maximum", True): (operator.lt, "less than"),
}


def _invalid(at: str, value: Any, expectation: str) -> FieldError:
    shown = msgspec.Raw(float_text(value)) if type(value) is float else value
    return Invalid(at, shown, f"{at} in body should {expectation}")


def _not_of_type(at: str, wanted: str, found: str) -> FieldError:
    return TypeInvalid(at, found, f"{at} in body must be of type {wanted}: {quote(found)}")


def _is_whole(number: float) -> bool:
    """Whether the number is an integer, allowing for the rounding error of a division."""
    return abs(number) < 2**53 and (number.is_integer() or abs(number - int(number)) < 2e-9 * number)


def _type(value: Any, at: str, schema: Obj) -> Iterator[FieldError]:
    wanted, format_, found = schema.get("type", ""), schema.get("format"), _TYPES.get(type(value), "null")
    if value is None:
        if wanted and not schema.get("nullable"):
            yield _not_of_type(at, wanted, found)
    elif found in wanted or (found == "integer" and wanted == "number"):
        return
    elif format_ and type(value) not in (str, list):
        yield _not_of_type(at, format_, _GO_TYPES.get(type(value), ""))
    elif not format_ or "integer" in wanted or wanted == "number":
        yield _not_of_type(at, wanted, found)


def _enum(value: Any, at: str, schema: Obj) -> Iterator[FieldError]:
    if value is None or not any(same(value, choice) for choice in schema["enum"]):
        yield NotSupported(at, value, [choice if type(choice) is str else show(choice) for choice in schema["enum"]])


def _text(text: str, at: str, schema: Obj) -> Iterator[FieldError]:
    if len(text) > schema.get("maxLength", len(text)):
        yield TooLong(at, schema["maxLength"])
    elif len(text) < schema.get("minLength", 0):
        yield _invalid(at, text, f"be at least {schema['minLength']} chars long")
    elif "pattern" in schema and not patterns.compiled(schema["pattern"]).matches(text):
        yield _invalid(at, text, f"match '{schema['pattern']}'")


def _format(text: str, at: str, schema: Obj) -> Iterator[FieldError]:
    if not formats.conforms(schema["format"], text):
        yield _not_of_type(at, schema["format"], text)


def _bound_for(number: float, bound: float) -> tuple[float, str]:
    """The bound that applies to this number, and its text. For an integer, Kubernetes truncates the bound."""
    if type(number) is int:
        whole = int(bound) if abs(bound) < 2**63 else -(2**63)
        return whole, str(whole)
    return bound, float_text(bound)


def _multiple(number: float, at: str, schema: Obj) -> Iterator[FieldError]:
    factor, shown = _bound_for(number, schema["multipleOf"])
    if factor <= 0:
        yield Invalid(at, factor, f"factor MultipleOf declared for {at} must be positive: {shown}")
    elif number % factor if type(number) is type(factor) is int else not _is_whole(_ratio(number, factor)):
        yield _invalid(at, number, f"be a multiple of {shown}")


def _ratio(number: float, factor: float) -> float:
    return 1 / factor * number if factor < 1 else number / factor


def _bounds(number: float, at: str, schema: Obj) -> Iterator[FieldError]:
    for keyword, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if keyword in schema:
            holds, relation = _LIMITS[keyword, exclusive in schema]
            bound, shown = _bound_for(number, schema[keyword])
            if not holds(number, bound):
                yield _invalid(at, number, f"be {relation} {shown}")


def _size(value: list[Any] | Obj, at: str, schema: Obj) -> Iterator[FieldError]:
    parts = "Items" if type(value) is list else "Properties"
    minimum, maximum = schema.get(f"min{parts}", 0), schema.get(f"max{parts}", len(value))
    if len(value) < minimum:
        yield _invalid(at, len(value), f"have at least {minimum} {parts.lower()}")
    if len(value) > maximum:
        yield TooMany(at, len(value), maximum)


def _required(value: Obj, at: str, schema: Obj) -> Iterator[FieldError]:
    return (Required(f"{at}.{key}") for key in schema["required"] if key not in value)


def _no_additional_properties(value: Obj, at: str, schema: Obj) -> Iterator[FieldError]:
    if schema["additionalProperties"] is False:
        yield from (Invalid(at, key, f"{at}.{key} in body is a forbidden property") for key in value)


_NUMBERS, _ALL = (int, float), (*_TYPES, type(None))
# Each check, the classes of value that it applies to, and the keywords that turn it on.
_CHECKS: tuple[tuple[KeywordCheck, tuple[type, ...], tuple[str, ...]], ...] = (
    (_type, _ALL, ("type", "format")),
    (_text, (str,), ("maxLength", "minLength", "pattern")),
    (_format, (str,), ("format",)),
    (_multiple, _NUMBERS, ("multipleOf",)),
    (_bounds, _NUMBERS, ("minimum", "maximum")),
    (_size, (list,), ("minItems", "maxItems")),
    (_enum, _ALL, ("enum",)),
    (_size, (dict,), ("minProperties", "maxProperties")),
    (_no_additional_properties, (dict,), ("additionalProperties",)),
    (_required, (dict,), ("required",)),
)


def checks_for(schema: Obj, class_: type) -> list[KeywordCheck]:
    """The checks of this schema node that a value of this class could fail."""
    checks = [check for check, classes, keywords in _CHECKS if class_ in classes and schema.keys() & keywords]
    if schema.get("type") == _TYPES.get(class_, ""):
        checks.remove(_type)
    return checks
