"""Finds the values that certain nodes of a schema describe, without walking the rest of an object."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from kubeling._apimachinery.field_errors import Path
from kubeling._apimachinery.objects import Obj
from kubeling._schema.structural.correlation import CorrelatedValue
from kubeling._schema.structural.schema import inner

T = TypeVar("T")


class Site(NamedTuple):
    value: Any
    at: Path
    change: CorrelatedValue | None = None
    # The change of this value, or else of the nearest one around it that has a predecessor.
    nearest: CorrelatedValue | None = None

    def part(self, value: Any, at: Path, change: CorrelatedValue | None) -> Site:
        return Site(value, at, change, change or self.nearest)


class Sites(Generic[T]):
    """`pick` gives what is of interest in a node, or None. It is false if there is nothing of interest at all."""

    def __init__(self, schema: Obj, pick: Callable[[Obj], T | None]) -> None:
        self._picked, self._declared = pick(schema), schema.get("properties", {})
        self._fields = {name: found for name, each in self._declared.items() if (found := Sites(each, pick))}
        self._values, self._items = (
            Sites(each, pick) if (each := inner(schema, key)) else None for key in ("additionalProperties", "items")
        )
        self._has_any = self._picked is not None or bool(self._fields or self._values or self._items)

    def __bool__(self) -> bool:
        return self._has_any

    def visit(self, site: Site) -> Iterator[tuple[T, Site]]:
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
