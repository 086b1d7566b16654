"""The columns that `kubectl get` prints, and cells that many kinds share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.selectors import Selector, SelectorError
from kubeling._apimachinery.times import format_age, parse_time

# Takes the object and the present time.
Cell = Callable[[Obj, datetime], Any]


class Column(Struct, frozen=True):
    """A column of a kind's Table: a `metav1.TableColumnDefinition`, and the function that computes its cell."""

    name: str
    cell: Cell
    type: str = "string"
    format: str = ""
    # kubectl shows a column of priority above 0 only with `-o wide`.
    priority: int = 0
    description: str = ""


def value_at(path: str, absent: Any = "") -> Cell:
    keys = path.split(".")
    return lambda obj, _now: dig(obj, *keys) or absent


def derived(function: Callable[[Obj], Any]) -> Cell:
    return lambda obj, _now: function(obj)


def count_of(*paths: str) -> Cell:
    """How many entries these lists or maps hold together."""
    return lambda obj, _now: sum(len(dig(obj, *path.split("."), default=())) for path in paths)


def abridged(items: Sequence[str], absent: str, total: int | None = None) -> str:
    """The first three items, and how many more there are."""
    more = (len(items) if total is None else total) - 3
    shown = ",".join(items[:3])
    return f"{shown} + {more} more..." if more > 0 else shown or absent


def selector_text(selector: Obj | None) -> str:
    try:
        return str(Selector.of(selector or {})) or "<none>"
    except SelectorError:
        return "<error>"


def label_list(labels: Obj | None) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items())) if labels else "<none>"


def age(timestamp: str | None, now: datetime) -> str:
    return format_age(now - parse_time(timestamp)) if timestamp else "<unknown>"


def boolean_column(title: str, field: str) -> Column:
    return Column(title, value_at(field, False), type="boolean")


NAME = Column("Name", value_at("metadata.name"), format="name")
AGE = Column("Age", lambda obj, now: age(obj["metadata"].get("creationTimestamp"), now))
CREATED_AT = Column("Created At", value_at("metadata.creationTimestamp"), type="date")
