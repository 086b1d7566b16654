"""Validates the defaults in a structural schema against that schema."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kubeling._apimachinery.field_errors import ROOT, FieldError, Invalid, Path
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import summarize
from kubeling._apis.apiextensions.custom_resource_validation import ExtensionValidator, resource_errors
from kubeling._schema.structural.prune_default import Coercer, ResourceFieldError
from kubeling._schema.structural.schema import EMBEDDED, RESOURCE_FIELDS, subschema
from kubeling._schema.structural.validation import Validator
from kubeling._schema.structural.walk import CorrelatedValue

# The path from a resource to a value in its type or metadata. None stands for an item of a list.
_Steps = tuple[str | None, ...]


def default_errors(schema: Obj, at: Path) -> Iterator[FieldError]:
    return _errors_within({**schema, EMBEDDED: True}, at, ())


def _errors_within(node: Obj, at: Path, steps: _Steps) -> Iterator[FieldError]:
    """Kubernetes does not look inside `additionalProperties`."""
    steps = () if EMBEDDED in node else steps
    if "default" in node:
        yield from _errors(node, node["default"], at / "default", steps)
    if items := subschema(node, "items"):
        yield from _errors_within(items, at / "items", steps and (*steps, None))
    for name, field in node.get("properties", {}).items():
        is_meta = steps or (EMBEDDED in node and name in RESOURCE_FIELDS)
        yield from _errors_within(field, (at / "properties").key(name), (*steps, name) if is_meta else ())


def _errors(node: Obj, default: Any, at: Path, steps: _Steps) -> Iterator[FieldError]:
    validator = ExtensionValidator(node)
    if steps:
        if problem := _metadata_problem(default, steps):
            yield Invalid(at, default, f"must result in valid metadata: {problem}")
            return
        embedded = []
    else:
        try:
            coerced = Coercer(node, defaults=False).coerce(default)
        except ResourceFieldError as error:
            yield FieldError(at / error.cause.field, error.cause.reason, error.cause.message)
            return
        except ValueError as error:
            yield Invalid(at / "metadata", default, str(error))
            return
        if any("metadata." not in path for path in coerced.unknown_fields):
            yield Invalid(at, default, "must not have unknown fields")
        embedded = validator.embedded_errors(coerced.object, at)
    # A default must be valid both on a create and on an update that leaves it unchanged.
    yield from (
        embedded
        or Validator(node, for_defaults=True).errors(default, at)
        or validator.rule_errors(default, at, CorrelatedValue(node, default, default), ratchets=False)
        or validator.rule_errors(default, at, None)
    )


def _metadata_problem(value: Any, steps: _Steps) -> str:
    for step in reversed(steps):
        value = [value] if step is None else {step: value}
    try:
        resource = Coercer({}, is_resource=True).coerce({"apiVersion": "v1", "kind": "Any", **value}).object
    except ValueError as error:
        return str(error)
    errors = list(resource_errors(resource, ROOT))
    return summarize(map(str, errors)) if errors else ""
