"""Checks a value against the keywords of a schema, and of the schemas within it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from kubeling._apimachinery.field_errors import FieldError, Invalid, Path
from kubeling._apimachinery.objects import Obj, edited
from kubeling._apimachinery.text import quote
from kubeling._schema.structural import formats
from kubeling._schema.structural.keywords import KeywordCheck, checks_for
from kubeling._schema.structural.schema import INT_OR_STRING, NO_FIELD, field_schema, subschema
from kubeling._schema.structural.walk import CorrelatedValue
from kubeling._util import offload

_STEPS_PER_VALUE = 3
_JUNCTORS = ("anyOf", "oneOf", "allOf", "not")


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
        self._checks: dict[type, list[KeywordCheck]] = {}
        self._fields: dict[str, Validator] = {}

    def errors(self, value: Any, at: Path, change: CorrelatedValue | None = None) -> list[FieldError]:
        """Their messages name fields from this value down. What an update leaves as it was is not an error."""
        distinct = {str(each): each for each in self._new_errors(value, "", change)}.values()
        fields = (at / each.field.removeprefix(".") if each.field else at for each in distinct)
        return [
            FieldError(field or NO_FIELD, each.reason, each.message)
            for field, each in zip(fields, distinct, strict=True)
        ]

    def _new_errors(self, value: Any, at: str, change: CorrelatedValue | None) -> list[FieldError]:
        if change and value is change.old and change.is_unchanged:
            return []
        errors = self._errors(value, at, change)
        return [] if errors and change and change.is_unchanged else errors

    def _errors(self, value: Any, at: str, change: CorrelatedValue | None) -> list[FieldError]:
        class_ = type(value)
        errors: list[FieldError] = []
        if class_ not in self._checks:
            self._checks[class_] = checks_for(self._schema, class_)
        for check in self._checks[class_]:
            errors += check(value, at, self._schema)
        if self._has_junctors and value is not None:
            errors += self._junctor_errors(value, at, change)
        if class_ is list or class_ is dict:
            offload.spend(_STEPS_PER_VALUE * len(value))
        if class_ is list and (items := self._items):
            for index, item in enumerate(value):
                errors += items._new_errors(item, f"{at}[{index}]", change and change.item(index))
        elif class_ is dict:
            for key, item in value.items():
                if field := self._fields.get(key) or self._field(key):
                    errors += field._new_errors(item, f"{at}.{key}" if at else key, change and change.field(key))
        return errors

    def _junctor_errors(self, value: Any, at: str, change: CorrelatedValue | None) -> Iterator[FieldError]:
        for keyword, choices in self._junctors.items():
            results = [each._errors(value, at, change) for each in choices]
            if demand := _unmet(keyword, results.count([]), len(results)):
                yield Invalid("", "", f"{quote(at)} must {demand}")
                if keyword == "allOf":
                    yield from (error for each in results for error in each)
                elif all(results):
                    reaches = [_reach(each._schema, value) for each in choices]
                    yield from results[reaches.index(max(reaches))]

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
        found = {keyword: self._schema[keyword] for keyword in _JUNCTORS if keyword in self._schema}
        return {key: [*map(self._child, [each] if key == "not" else each)] for key, each in found.items()}

    def _child(self, schema: Obj) -> Validator:
        return Validator(schema, for_defaults=self._for_defaults)


def _unmet(keyword: str, valid: int, total: int) -> str:
    match keyword:
        case "anyOf" if not valid:
            return "validate at least one schema (anyOf)"
        case "oneOf" if valid != 1:
            found = f"{valid} valid alternatives" if valid else "none valid"
            return f"validate one and only one schema (oneOf). Found {found}"
        case "allOf" if valid < total:
            return f"validate all the schemas (allOf){'' if valid else '. None validated'}"
        case "not" if valid:
            return "not validate the schema (not)"
    return ""


def _reach(schema: Obj, value: Any) -> int:
    """How much of a value a schema speaks of. Of alternatives that all fail, the most telling one is reported."""
    if type(value) is dict:
        parts = [(field_schema(schema, key), item) for key, item in value.items()]
    else:
        parts = [(subschema(schema, "items"), item) for item in value] if type(value) is list else []
    own = 4 + ("format" in schema and type(value) is str)
    return own + sum(_reach(each, item) for each, item in parts if each is not None)
