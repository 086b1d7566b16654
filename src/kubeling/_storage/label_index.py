"""Finds the objects that have a label, so that a list of one workload's pods does not read all the others."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial

from kubeling._apimachinery.objects import labels_of
from kubeling._storage.records import Record
from kubeling._util.lru import LRUCache

MOST_KEYS = 8

_NamesByValue = dict[str, set[str]]


class LabelIndex:
    """The names of one namespace's objects by label. It has only the keys that lists have asked for most recently."""

    def __init__(self, records: Mapping[str, Record]) -> None:
        self._records, self._by_key = records, LRUCache[str, _NamesByValue](MOST_KEYS)

    def names(self, key: str, value: str) -> Collection[str]:
        return self._by_key.get_or_create(key, partial(self._build, key)).get(value, ())

    def update(self, name: str, old: Record | None, new: Record | None) -> None:
        before, after = labels_of(old.object) if old else {}, labels_of(new.object) if new else {}
        for key, by_value in self._by_key.items() if before != after else ():
            if key in before:
                by_value[before[key]].remove(name)
                if not by_value[before[key]]:
                    del by_value[before[key]]
            if key in after:
                by_value.setdefault(after[key], set()).add(name)

    def _build(self, key: str) -> _NamesByValue:
        by_value: _NamesByValue = {}
        for name, record in self._records.items():
            if key in (labels := labels_of(record.object)):
                by_value.setdefault(labels[key], set()).add(name)
        return by_value
