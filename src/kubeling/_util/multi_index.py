"""A dict with secondary keys."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class MultiIndex(Generic[K, V]):
    """A dict whose values are also filed under index keys, so that those with one key are found and counted at once.

    It returns live views, in which the value that was put last comes last.
    """

    def __init__(self) -> None:
        self.members: dict[K, V] = {}
        self._index_keys: dict[K, tuple[Hashable, ...]] = {}
        self._index: dict[Hashable, dict[K, V]] = {}

    @property
    def index_keys(self) -> Iterable[Hashable]:
        """The index keys that at least one value has."""
        return self._index.keys()

    def find(self, index_key: Hashable) -> dict[K, V]:
        return self._index.get(index_key) or {}

    def count(self, index_key: Hashable) -> int:
        return len(self._index.get(index_key, ()))

    def put(self, key: K, member: V, index_keys: Iterable[Hashable]) -> None:
        self.remove(key)
        self.members[key], self._index_keys[key] = member, tuple(index_keys)
        for index_key in self._index_keys[key]:
            self._index.setdefault(index_key, {})[key] = member

    def remove(self, key: K) -> V | None:
        for index_key in self._index_keys.pop(key, ()):
            self.remove_index_key(key, index_key)
        return self.members.pop(key, None)

    def remove_index_key(self, key: K, index_key: Hashable) -> None:
        if members := self._index.get(index_key):
            members.pop(key, None)
            if not members:
                del self._index[index_key]
