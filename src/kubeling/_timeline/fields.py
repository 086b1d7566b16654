"""The fields in which two states of an object differ."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from msgspec import UNSET, Struct

from kubeling._apimachinery.objects import Obj, same, with_metadata

_PLAIN_KEY = re.compile(r"[\w-]+")
# Items of a list are paired by the first of these fields that tells them all apart.
_ITEM_KEYS = ("name", "type")


class ChangedField(Struct, frozen=True):
    """A field's two values, of which one is unset if the field was added or removed. The whole object has no path."""

    path: str
    before: Any = UNSET
    after: Any = UNSET


def without_bookkeeping(obj: Obj) -> Obj:
    """The object without the metadata that every write changes."""
    return with_metadata(obj, managedFields=None, resourceVersion=None)


def changed_fields(before: Any, after: Any, path: str = "") -> Iterator[ChangedField]:
    if before is after or same(before, after):
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            step = f".{key}" if _PLAIN_KEY.fullmatch(key) else f'["{key}"]'
            yield from changed_fields(before.get(key, UNSET), after.get(key, UNSET), (path + step).removeprefix("."))
    elif isinstance(before, list) and isinstance(after, list) and (items := _paired_items(before, after)):
        for label, old, new in items:
            yield from changed_fields(old, new, f"{path}[{label}]")
    else:
        yield ChangedField(path, before, after)


def _paired_items(before: list[Any], after: list[Any]) -> list[tuple[str, Any, Any]]:
    """Empty if the lists are better shown whole."""
    for field in _ITEM_KEYS:
        old, new = _keyed(before, field), _keyed(after, field)
        # Pairing by a key would hide that the order changed.
        if old and new and [key for key in old if key in new] == [key for key in new if key in old]:
            return [(f"{field}={key}", old.get(key, UNSET), new.get(key, UNSET)) for key in old | new]
    if len(before) != len(after):
        return []
    return [(str(index), *pair) for index, pair in enumerate(zip(before, after, strict=True))]


def _keyed(items: list[Any], field: str) -> dict[str, Any]:
    keyed = {item[field]: item for item in items if isinstance(item, dict) and isinstance(item.get(field), str)}
    return keyed if len(keyed) == len(items) else {}
