"""Validates a custom resource, or a default for a part of one. Each validator is compiled on first use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import ROOT, Duplicate, FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, dig, name_of, without_empty
from kubeling._apis.validation import metadata
from kubeling._apis.validation.fields import run
from kubeling._apis.validation.formats import group_version, kind_name
from kubeling._schema.managedfields.fieldset import canonical_json
from kubeling._schema.structural.schema import EMBEDDED, LIST_TYPE, NO_FIELD, RULES
from kubeling._schema.structural.validation import Validator
from kubeling._schema.structural.walk import CorrelatedValue, LocatedValue, SchemaWalker, list_key

if TYPE_CHECKING:
    from kubeling._schema.structural.cel_rules import NodeRules

# These errors stop the CEL rules, which rely on the types, sizes and fields that the schema promises.
_STOPS_RULES = {f"FieldValue{reason}" for reason in ("NotSupported", "Required", "TooLong", "TooMany", "TypeInvalid")}
_RULES_NOT_RUN = (
    "some validation rules were not checked because the object was invalid; "
    "correct the existing errors to complete validation"
)


class ExtensionValidator:
    """Validator of a schema's `x-kubernetes-` extensions: embedded resources, list types and CEL rules."""

    def __init__(self, schema: Obj, *, is_resource: bool = False) -> None:
        self._schema, self._is_resource = schema, is_resource

    def embedded_errors(self, value: Any, at: Path) -> list[FieldError]:
        found = (located for _, located in self._embedded.visit(LocatedValue(value, at)) if type(located.value) is dict)
        return [error for located in found for error in resource_errors(located.value, located.at)]

    def list_errors(self, obj: Obj) -> list[FieldError]:
        found = self._lists.visit(LocatedValue(obj, ROOT))
        lists = ((schema, located) for schema, located in found if type(located.value) is list)
        return [error for schema, located in lists for error in _repeats(schema, located.value, located.at)]

    @property
    def has_rules(self) -> bool:
        return bool(self._rules)

    def rule_errors(
        self, value: Any, at: Path, change: CorrelatedValue | None, *, ratchets: bool = True
    ) -> list[FieldError]:
        if not self._rules:
            return []
        from kubeling._schema.structural.cel_rules import rule_errors

        return list(rule_errors(self._rules.visit(LocatedValue(value, at, change, change)), ratchets=ratchets))

    @cached_property
    def _embedded(self) -> SchemaWalker[bool]:
        return SchemaWalker(self._schema, lambda node: node.get(EMBEDDED))

    @cached_property
    def _lists(self) -> SchemaWalker[Obj]:
        return SchemaWalker(self._schema, lambda node: node if node.get(LIST_TYPE) in ("set", "map") else None)

    @cached_property
    def _rules(self) -> SchemaWalker[NodeRules]:
        def rules_of(node: Obj) -> NodeRules | None:
            if RULES not in node:
                return None
            from kubeling._schema.structural.cel_rules import NodeRules

            return NodeRules(node, is_resource=self._is_resource and node is self._schema)

        return SchemaWalker(self._schema, rules_of)


class CustomResourceValidator:
    """Validator of whole objects of one version of a custom kind (customResourceValidator)."""

    def __init__(self, schema: Obj, scale_errors: Callable[[Obj], Iterable[FieldError]]) -> None:
        self._schema, self._scale_errors = schema, scale_errors
        self._whole, self._status = Validator(schema), Validator(dig(schema, "properties", "status", default={}))
        self._values = ExtensionValidator(schema, is_resource=True)

    def errors(self, new: Obj, old: Obj | None) -> list[FieldError]:
        change = CorrelatedValue(self._schema, new, old) if old else None
        errors = [*self._whole.errors(new, ROOT, change), *self._scale_errors(new)]
        return self._completed([*errors, *self._values.embedded_errors(new, ROOT)], new, change)

    def status_errors(self, new: Obj, old: Obj) -> list[FieldError]:
        change = CorrelatedValue(self._schema, new, old)
        errors = self._status.errors(new["status"], ROOT / "status", change.field("status")) if "status" in new else []
        return self._completed([*errors, *self._scale_errors(new)], new, change)

    def _completed(self, errors: list[FieldError], new: Obj, change: CorrelatedValue | None) -> list[FieldError]:
        repeats = self._values.list_errors(new)
        if repeats and not (change and self._values.list_errors(change.old)):
            errors += repeats
        if self._values.has_rules and (not name_of(new) or any(error.reason in _STOPS_RULES for error in errors)):
            return [*errors, Invalid(NO_FIELD, None, _RULES_NOT_RUN)]
        return errors + self._values.rule_errors(new, ROOT, change)


def resource_errors(resource: Obj, at: Path) -> Iterator[FieldError]:
    """Validates an embedded resource, which need not have a name."""
    for key in ("apiVersion", "kind"):
        if key not in resource:
            yield Required(at / key)
        elif not resource[key]:
            yield Invalid(at / key, "", "must not be empty")
    yield from group_version(resource.get("apiVersion", ""), at / "apiVersion")
    if kind := resource.get("kind"):
        yield from kind_name(kind, at / "kind")
    if meta := resource.get("metadata"):
        meta = without_empty(**meta)
        yield from metadata.identity_errors({"name": "any", **meta}, names.path_segment, at / "metadata")
        yield from run(metadata.CONTENT_VALIDATORS, meta, at / "metadata")


def _repeats(schema: Obj, items: list[Any], at: Path) -> Iterator[FieldError]:
    """Reports each repeated item once, at its second occurrence."""
    if schema[LIST_TYPE] == "map":
        for index, item in enumerate(items):
            if item is not None and type(item) is not dict:
                yield Invalid(at / index, item, "must be an object for an array of list-type map")
                return
        items = [list_key(schema, item) for item in items]
    seen: Counter[bytes] = Counter()
    for index, item in enumerate(items):
        seen[key := canonical_json(item)] += 1
        if seen[key] == 2:
            yield Duplicate(at / index, item)
