"""Validates a custom object against the OpenAPI keywords of its schema."""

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
            self._checks[class_] = checks_for(self._schema, class_)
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
                    errors += field._new_errors(
                        item, f"{at}.{key}" if at else key, correlated and correlated.field(key)
                    )
        return errors

    def _junctor_errors(self, value: Any, at: str, correlated: CorrelatedValue | None) -> Iterator[FieldError]:
        for keyword, choices in self._junctors.items():
            results = [choice._errors(value, at, correlated) for choice in choices]
            if requirement := _junctor_failure(keyword, results.count([]), len(results)):
                yield Invalid("", "", f"{quote(at)} must {requirement}")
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
