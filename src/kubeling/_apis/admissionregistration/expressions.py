"""Checks for the CEL in webhooks and policies."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import Duplicate, FieldError, Invalid, Path, Required, TooMany
from kubeling._apimachinery.objects import Obj
from kubeling._apis.validation.field_validators import FieldValidator, Validator, required
from kubeling._apis.validation.formats import qualified_name
from kubeling._schema.cel.admission_env import CelEnvironment
from kubeling._schema.cel.ast import CompileError
from kubeling._schema.cel.types import BOOL, Type

_MAX_CONDITIONS = 64


def evaluates_to(scope: CelEnvironment, *types: Type) -> Validator:
    """With no types, any will do."""

    def check(source: str, at: Path) -> Iterator[FieldError]:
        try:
            found = scope.compile(source).type
        except CompileError as error:
            yield Invalid(at, source, f"compilation failed: {error}")
            return
        if types and found not in types:
            wanted = f"one of [{' '.join(type_.name for type_ in types)}]" if len(types) > 1 else types[0].name
            yield Invalid(at, source, f"must evaluate to {wanted} but got {found if found.parameters else found.name}")

    return check


def specified(detail: str, check: Validator) -> Validator:
    """For text that may not be blank."""
    return lambda text, at: check(text, at) if text.strip() else [Required(at, detail)]


def match_conditions(scope: CelEnvironment) -> Validator:
    is_boolean = specified("", evaluates_to(scope, BOOL))

    def check(conditions: list[Obj], at: Path) -> Iterator[FieldError]:
        if len(conditions) > _MAX_CONDITIONS:
            yield TooMany(at, len(conditions), _MAX_CONDITIONS)
        seen = set()
        for index, condition in enumerate(conditions):
            yield from is_boolean(condition["expression"].strip(), at / index / "expression")
            yield from FieldValidator("name", required, qualified_name)(condition, at / index)
            if condition["name"] and condition["name"] in seen:
                yield Duplicate(at / index / "name", condition["name"])
            seen.add(condition["name"])

    return check
