"""Pairs the values of an updated object with those that they replace."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from kubeling._apimachinery.objects import Obj, same
from kubeling._schema.managedfields.fieldset import canonical_json
from kubeling._schema.structural.schema import LIST_KEYS, LIST_TYPE, field_schema, inner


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
        return None if old is None else CorrelatedValue(inner(self._schema, "items") or {}, self._new[index], old)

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
