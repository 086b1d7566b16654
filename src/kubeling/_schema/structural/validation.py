"""Validates a custom object against the OpenAPI keywords of its schema."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import msgspec

from kubeling._apimachinery import field_errors
from kubeling._apimachinery.field_errors import FieldError, Path
from kubeling._apimachinery.numbers import float_text
from kubeling._apimachinery.objects import Obj, edited, same
from kubeling._apimachinery.text import quote, show
from kubeling._schema.structural import formats, patterns
from kubeling._schema.structural.schema import INT_OR_STRING, NO_FIELD, field_schema, subschema
from kubeling._schema.structural.walk import CorrelatedValue
from kubeling._util import offload

_STEPS_PER_VALUE = 3
_JUNCTORS = ("anyOf", "oneOf", "allOf", "not")
# The check of one keyword takes a value, its path and its schema node.
_KeywordCheck = Callable[[Any, str, Obj], Iterator[FieldError]]

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_GO_TYPES = {int: "int64", float: "float64"}
_LIMITS = {
    ("minimum", False): (operator.ge, "greater than or equal to"),
    ("minimum", True): (operator.gt, "greater than"),
    ("maximum", False): (operator.le, "less than or equal to"),
    ("maximum", True): (operator.lt, "less than"),
}


class Validator:
    """The validator of one schema node (kube-openapi's SchemaValidator). Its children are made on first use.

    Kubernetes ignores unknown formats and gives int-or-string values a type, except when it checks a schema's own
    defaults (`for_defaults`).
    """

    def __init__(self, schema: Obj, *, for_defaults: bool = False) -> None:
        if not for_defaults and "format" in schema and not formats.is_known(schema["format"]):
            schema = edited(schema, format=None)
        if not for_defaults and schema.get(INT_OR_STRING):
            schema = edited(schema, type="integer,string")
        self._schema, self._for_defaults = schema, for_defaults
        self._has_junctors = not schema.keys().isdisjoint(_JUNCTORS)
        self._checks: dict[type, list[_KeywordCheck]] = {}
        self._fields: dict[str, Validator] = {}

    def errors(self, value: Any, at: Path, correlated: CorrelatedValue | None = None) -> list[FieldError]:
        """The errors in a value. Messages name fields relative to it. Errors in unchanged values are ratcheted away."""
        distinct = {str(error): error for error in self._new_errors(value, "", correlated)}.values()
        fields = (at / error.field.removeprefix(".") if error.field else at for error in distinct)
        return [
            FieldError(field or NO_FIELD, error.reason, error.message)
            for field, error in zip(fields, distinct, strict=True)
        ]

    def _new_errors(self, value: Any, at: str, correlated: CorrelatedValue | None) -> list[FieldError]:
        if correlated and value is correlated.old and correlated.is_unchanged:
            return []
        errors = self._errors(value, at, correlated)
        return [] if errors and correlated and correlated.is_unchanged else errors

    def _errors(self, value: Any, at: str, correlated: CorrelatedValue | None) -> list[FieldError]:
        class_ = type(value)
        errors: list[FieldError] = []
        if class_ not in self._checks:
            self._checks[class_] = _checks_for(self._schema, class_)
        for check in self._checks[class_]:
            errors += check(value, at, self._schema)
        if self._has_junctors and value is not None:
            errors += self._junctor_errors(value, at, correlated)
        if class_ is list or class_ is dict:
            offload.spend(_STEPS_PER_VALUE * len(value))
        if class_ is list and (items := self._items):
            for index, item in enumerate(value):
                errors += items._new_errors(item, f"{at}[{index}]", correlated and correlated.item(index))
        elif class_ is dict:
            for key, item in value.items():
                if field := self._fields.get(key) or self._field(key):
                    field_at = f"{at}.{key}" if at else key
                    errors += field._new_errors(item, field_at, correlated and correlated.field(key))
        return errors

    def _junctor_errors(self, value: Any, at: str, correlated: CorrelatedValue | None) -> Iterator[FieldError]:
        for keyword, choices in self._junctors.items():
            results = [choice._errors(value, at, correlated) for choice in choices]
            if requirement := _junctor_failure(keyword, results.count([]), len(results)):
                yield field_errors.Invalid("", "", f"{quote(at)} must {requirement}")
                if keyword == "allOf":
                    yield from (error for errors in results for error in errors)
                elif all(results):
                    counts = [_match_count(choice._schema, value) for choice in choices]
                    yield from results[counts.index(max(counts))]

    def _field(self, key: str) -> Validator | None:
        if key not in self._schema.get("properties", ()):
            return self._values
        self._fields[key] = self._child(self._schema["properties"][key])
        return self._fields[key]

    @cached_property
    def _values(self) -> Validator | None:
        return self._child(schema) if (schema := subschema(self._schema, "additionalProperties")) else None

    @cached_property
    def _items(self) -> Validator | None:
        return self._child(schema) if (schema := subschema(self._schema, "items")) else None

    @cached_property
    def _junctors(self) -> dict[str, list[Validator]]:
        declared = {keyword: self._schema[keyword] for keyword in _JUNCTORS if keyword in self._schema}
        return {key: [*map(self._child, [nested] if key == "not" else nested)] for key, nested in declared.items()}

    def _child(self, schema: Obj) -> Validator:
        return Validator(schema, for_defaults=self._for_defaults)


def _junctor_failure(keyword: str, valid: int, total: int) -> str:
    match keyword:
        case "anyOf" if not valid:
            return "validate at least one schema (anyOf)"
        case "oneOf" if valid != 1:
            count = f"{valid} valid alternatives" if valid else "none valid"
            return f"validate one and only one schema (oneOf). Found {count}"
        case "allOf" if valid < total:
            return f"validate all the schemas (allOf){'' if valid else '. None validated'}"
        case "not" if valid:
            return "not validate the schema (not)"
    return ""


def _match_count(schema: Obj, value: Any) -> int:
    """How much of a value a schema describes. When all alternatives fail, the highest count's errors are reported."""
    if type(value) is dict:
        parts = [(field_schema(schema, key), item) for key, item in value.items()]
    else:
        parts = [(subschema(schema, "items"), item) for item in value] if type(value) is list else []
    own = 4 + ("format" in schema and type(value) is str)
    return own + sum(_match_count(child, item) for child, item in parts if child is not None)


def _invalid(at: str, value: Any, expectation: str) -> FieldError:
    shown = msgspec.Raw(float_text(value)) if type(value) is float else value
    return field_errors.Invalid(at, shown, f"{at} in body should {expectation}")


def _not_of_type(at: str, wanted: str, found: str) -> FieldError:
    return field_errors.TypeInvalid(at, found, f"{at} in body must be of type {wanted}: {quote(found)}")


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
        choices = [choice if type(choice) is str else show(choice) for choice in schema["enum"]]
        yield field_errors.NotSupported(at, value, choices)


def _text(text: str, at: str, schema: Obj) -> Iterator[FieldError]:
    if len(text) > schema.get("maxLength", len(text)):
        yield field_errors.TooLong(at, schema["maxLength"])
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
        yield field_errors.Invalid(at, factor, f"factor MultipleOf declared for {at} must be positive: {shown}")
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
        yield field_errors.TooMany(at, len(value), maximum)


def _required(value: Obj, at: str, schema: Obj) -> Iterator[FieldError]:
    return (field_errors.Required(f"{at}.{key}") for key in schema["required"] if key not in value)


def _no_additional_properties(value: Obj, at: str, schema: Obj) -> Iterator[FieldError]:
    if schema["additionalProperties"] is False:
        yield from (field_errors.Invalid(at, key, f"{at}.{key} in body is a forbidden property") for key in value)


_NUMBERS, _ALL = (int, float), (*_TYPES, type(None))
# Each check, the classes of value that it applies to, and the keywords that turn it on.
_CHECKS: tuple[tuple[_KeywordCheck, tuple[type, ...], tuple[str, ...]], ...] = (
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


def _checks_for(schema: Obj, class_: type) -> list[_KeywordCheck]:
    """The checks of this schema node that a value of this class could fail."""
    checks = [check for check, classes, keywords in _CHECKS if class_ in classes and schema.keys() & keywords]
    if schema.get("type") == _TYPES.get(class_, ""):
        checks.remove(_type)
    return checks
