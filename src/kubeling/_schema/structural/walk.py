"""Pairs the values of an updated object with those that they replace."""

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
    """What identifies an item, in a list whose type is `map`. Defaults are checked even if the schema names no keys."""
    return {key: item[key] for key in sorted(schema.get(LIST_KEYS, ())) if type(item) is dict and key in item}


class CorrelatedValue:
    """Only declared fields, and the items of a list whose type is `map`, have a predecessor."""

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
        """Whether the value is known to be as it was. Then what is wrong with it is not this update's fault."""
        new, old = self._new, self.old
        if type(new) is dict and type(old) is dict:
            parts = map(self.field, new)
        elif type(new) is list and type(old) is list and self._schema.get(LIST_TYPE) == "map":
            parts = map(self.item, range(len(new)))
        else:
            return same(new, old)
        return len(new) == len(old) and all(each and each.is_unchanged for each in parts)

    @cached_property
    def _old_items(self) -> dict[bytes, Any]:
        if type(self.old) is not list or self._schema.get(LIST_TYPE) != "map":
            return {}
        return {canonical_json(list_key(self._schema, each)): each for each in reversed(self.old)}


class LocatedValue(NamedTuple):
    value: Any
    at: Path
    change: CorrelatedValue | None = None
    # The change of this value, or else of the nearest one around it that has a predecessor.
    nearest: CorrelatedValue | None = None

    def part(self, value: Any, at: Path, change: CorrelatedValue | None) -> LocatedValue:
        return LocatedValue(value, at, change, change or self.nearest)


class SchemaWalker(Generic[T]):
    """`pick` gives what is of interest in a node, or None. It is false if there is nothing of interest at all."""

    def __init__(self, schema: Obj, pick: Callable[[Obj], T | None]) -> None:
        self._picked, self._declared = pick(schema), schema.get("properties", {})
        self._fields = {name: found for name, each in self._declared.items() if (found := SchemaWalker(each, pick))}
        self._values, self._items = (
            SchemaWalker(each, pick) if (each := subschema(schema, key)) else None
            for key in ("additionalProperties", "items")
        )
        self._has_any = self._picked is not None or bool(self._fields or self._values or self._items)

    def __bool__(self) -> bool:
        return self._has_any

    def visit(self, site: LocatedValue) -> Iterator[tuple[T, LocatedValue]]:
        """Outer values come first. A null is passed over."""
        value, at, change, _ = site
        if self._picked is not None and value is not None:
            yield self._picked, site
        if type(value) is list and (items := self._items):
            for index, item in enumerate(value):
                yield from items.visit(site.part(item, at / index, change and change.item(index)))
        elif type(value) is dict:
            for key, field in self._fields.items():
                if key in value:
                    yield from field.visit(site.part(value[key], at / key, change and change.field(key)))
            if values := self._values:
                for key, item in value.items():
                    yield from values.visit(site.part(item, at.key(key), change and change.field(key)))
