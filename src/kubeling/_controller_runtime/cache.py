"""An informer's copy of one resource, with indexes. The copy may lag the server."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

from kubeling._apimachinery.objects import Obj, controller_of, is_terminating, namespace_of, uid_of

# Gives the values under which an object is found. The function is also the index's name, so it cannot be a closure.
Index = Callable[[Obj], Iterable[Hashable]]

_Key = tuple[str, str]
# The same for an index that keeps the objects under each value in order. It gives each value once, with a rank.
Rank = tuple[Any, ...]
OrderedIndex = Callable[[Obj], Iterable[tuple[Hashable, Rank]]]
RankedObject = tuple[Rank, _Key, Obj]

_NONE: Mapping[_Key, Obj] = {}


def by_namespace(obj: Obj) -> Iterable[str]:
    return (namespace_of(obj),)


def by_controller(obj: Obj) -> Iterable[tuple[str, str]]:
    """The namespace and the controller's UID, which is empty for an orphan."""
    owner = controller_of(obj)
    return ((obj["metadata"].get("namespace", ""), owner["uid"] if owner else ""),)


class Cache:
    """Objects by namespace and name (client-go's Indexer). Collections are live views: copy one before an `await`."""

    def __init__(self) -> None:
        self._objects: dict[_Key, Obj] = {}
        # The UIDs of objects that a controller has asked to delete, until the cache shows that.
        self.assumed_deleted: set[str] = set()
        self._indexes: dict[Index, dict[Hashable, dict[_Key, Obj]]] = {}
        self._ordered_indexes: dict[OrderedIndex, dict[Hashable, list[RankedObject]]] = {}

    def get(self, namespace: str, name: str) -> Obj | None:
        return self._objects.get((namespace, name))

    def all(self) -> Collection[Obj]:
        return self._objects.values()

    def in_namespace(self, namespace: str) -> Collection[Obj]:
        return self.find(by_namespace, namespace)

    def find(self, index: Index, value: Hashable) -> Collection[Obj]:
        """An index is built when it is first used, and kept up from then on."""
        if index not in self._indexes:
            entries = self._indexes[index] = {}
            for key, obj in self._objects.items():
                for indexed in index(obj):
                    entries.setdefault(indexed, {})[key] = obj
        return self._indexes[index].get(value, _NONE).values()

    def find_ordered(self, index: OrderedIndex, value: Hashable) -> Sequence[RankedObject]:
        """By rank, and then by namespace and name."""
        if index not in self._ordered_indexes:
            self._ordered_indexes[index] = {}
            for key, obj in self._objects.items():
                self._reorder(index, key, None, obj)
        return self._ordered_indexes[index].get(value, ())

    def put(self, namespace: str, name: str, obj: Obj | None) -> None:
        key = namespace, name
        old = self._objects.get(key)
        if obj:
            self._objects[key] = obj
        else:
            self._objects.pop(key, None)
        if self.assumed_deleted and old and (not obj or is_terminating(obj)):
            self.assumed_deleted.discard(uid_of(old))
        for index, entries in self._indexes.items():
            values = set(index(obj)) if obj else ()
            for value in index(old) if old and entries else ():
                if value not in values and value in entries:
                    entries[value].pop(key, None)
                    if not entries[value]:
                        del entries[value]
            if obj:
                for value in values:
                    entries.setdefault(value, {})[key] = obj
        for ordered_index in self._ordered_indexes:
            self._reorder(ordered_index, key, old, obj)

    def _reorder(self, index: OrderedIndex, key: _Key, old: Obj | None, new: Obj | None) -> None:
        entries = self._ordered_indexes[index]
        for value, rank in index(old) if old else ():
            del entries[value][bisect.bisect_left(entries[value], (rank, key))]
            if not entries[value]:
                del entries[value]
        if new:
            for value, rank in index(new):
                bisect.insort(entries.setdefault(value, []), (rank, key, new))
