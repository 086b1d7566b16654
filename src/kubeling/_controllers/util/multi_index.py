"""A collection that is kept sorted by its members' traits, so that counting some of them costs nothing."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class MultiIndex(Generic[K, V]):
    """What it returns are live views, with the member that was put last at the end."""

    def __init__(self) -> None:
        self.members: dict[K, V] = {}
        self._traits: dict[K, tuple[Hashable, ...]] = {}
        self._groups: dict[Hashable, dict[K, V]] = {}

    @property
    def traits(self) -> Iterable[Hashable]:
        """Those that some member has."""
        return self._groups.keys()

    def having(self, trait: Hashable) -> dict[K, V]:
        return self._groups.get(trait) or {}

    def count(self, trait: Hashable) -> int:
        return len(self._groups.get(trait, ()))

    def put(self, key: K, member: V, traits: Iterable[Hashable]) -> None:
        self.remove(key)
        self.members[key], self._traits[key] = member, tuple(traits)
        for trait in self._traits[key]:
            self._groups.setdefault(trait, {})[key] = member

    def remove(self, key: K) -> V | None:
        for trait in self._traits.pop(key, ()):
            self.drop_trait(key, trait)
        return self.members.pop(key, None)

    def drop_trait(self, key: K, trait: Hashable) -> None:
        if group := self._groups.get(trait):
            group.pop(key, None)
            if not group:
                del self._groups[trait]
