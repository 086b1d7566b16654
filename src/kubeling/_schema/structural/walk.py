"""Walks a custom object beside its schema, and pairs its values with their old values in an update."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from kubeling._apimachinery.field_errors import Path
from kubeling._apimachinery.objects import Obj, same
from kubeling._schema.managedfields.fieldset import canonical_json
from kubeling._schema.structural.schema import LIST_KEYS, LIST_TYPE, field_schema, subschema

T = TypeVar("T")


def list_key(schema: Obj, item: Any) -> Obj:
    """The key fields of an item in a list of type `map`. The schema may name none, since defaults are checked first."""
    return {key: item[key] for key in sorted(schema.get(LIST_KEYS, ())) if type(item) is dict and key in item}


class CorrelatedValue:
    """A new value and the old value that it replaces (common.CorrelatedObject).

    Only declared fields, and the items of a list of type `map`, can be correlated.
    """

    def __init__(self, schema: Obj, new: Any, old: Any) -> None:
        self._schema, self._new, self.old = schema, new, old

    def field(self, key: str) -> CorrelatedValue | None:
        if type(self.old) is not dict or key not in self.old or (schema := field_schema(self._schema, key)) is None:
            return None
        return CorrelatedValue(schema, self._new[key], self.old[key])

    def item(self, index: int) -> CorrelatedValue | None:
        if not self._old_items:
            return None
        old = self._old_items.get(canonical_json(list_key(self._schema, self._new[index])))
        return None if old is None else CorrelatedValue(subschema(self._schema, "items") or {}, self._new[index], old)

    @cached_property
    def is_unchanged(self) -> bool:
        """Whether the value is known to equal its old value, in which case its errors are ratcheted."""
        new, old = self._new, self.old
        if type(new) is dict and type(old) is dict:
            parts = map(self.field, new)
        elif type(new) is list and type(old) is list and self._schema.get(LIST_TYPE) == "map":
            parts = map(self.item, range(len(new)))
        else:
            return same(new, old)
        return len(new) == len(old) and all(part and part.is_unchanged for part in parts)

    @cached_property
    def _old_items(self) -> dict[bytes, Any]:
        if type(self.old) is not list or self._schema.get(LIST_TYPE) != "map":
            return {}
        return {canonical_json(list_key(self._schema, item)): item for item in reversed(self.old)}


class LocatedValue(NamedTuple):
    """A value that a walk has reached, with its path and its correlation."""

    value: Any
    at: Path
    correlated: CorrelatedValue | None = None
    # The correlation of this value, or else of its nearest ancestor that has one.
    nearest: CorrelatedValue | None = None

    def child(self, value: Any, at: Path, correlated: CorrelatedValue | None) -> LocatedValue:
        return LocatedValue(value, at, correlated, correlated or self.nearest)


class SchemaWalker(Generic[T]):
    """Finds the values of the schema nodes for which `pick` returns something, and skips other subtrees.

    A walker is falsy if `pick` returns None for every node.
    """

    def __init__(self, schema: Obj, pick: Callable[[Obj], T | None]) -> None:
        self._picked, properties = pick(schema), schema.get("properties", {})
        self._fields = {name: walker for name, field in properties.items() if (walker := SchemaWalker(field, pick))}
        self._values, self._items = (
            SchemaWalker(node, pick) if (node := subschema(schema, key)) else None
            for key in ("additionalProperties", "items")
        )
        self._has_any = self._picked is not None or bool(self._fields or self._values or self._items)

    def __bool__(self) -> bool:
        return self._has_any

    def visit(self, located: LocatedValue) -> Iterator[tuple[T, LocatedValue]]:
        """Yields what `pick` returned with each value, parents first. Nulls are skipped."""
        value, at, correlated, _ = located
        if self._picked is not None and value is not None:
            yield self._picked, located
        if type(value) is list and (items := self._items):
            for index, item in enumerate(value):
                yield from items.visit(located.child(item, at / index, correlated and correlated.item(index)))
        elif type(value) is dict:
            for key, field in self._fields.items():
                if key in value:
                    yield from field.visit(located.child(value[key], at / key, correlated and correlated.field(key)))
            if values := self._values:
                for key, item in value.items():
                    yield from values.visit(located.child(item, at.key(key), correlated and correlated.field(key)))
