"""Indexes that let a controller find objects without reading all of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import Generic, TypeVar

from kubeling._apimachinery.objects import NOTHING, Obj, labels_of, namespace_of
from kubeling._apimachinery.resources import Resource
from kubeling._apimachinery.selectors import Selector
from kubeling._controller_runtime.cache import Cache, Index
from kubeling._controller_runtime.informer import Informers

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
# A namespace, a label's key and its value; or a namespace alone.
LabelKey = tuple[str, ...]


def by_label(obj: Obj) -> list[LabelKey]:
    metadata = obj["metadata"]
    keys: list[LabelKey] = [scope := (metadata.get("namespace", ""),)]
    keys += map(scope.__add__, (metadata.get("labels") or NOTHING).items())
    return keys


def select(selector: Selector, namespace: str, cache: Cache, index: Index = by_label) -> list[Obj]:
    """The objects in a namespace that a selector matches."""
    keys: list[LabelKey] = [(namespace, *label) for label in selector.exact_labels()] or [(namespace,)]
    fewest = min((cache.find(index, key) for key in keys), key=len)
    return [obj for obj in fewest if selector.matches(labels_of(obj))]


def selector_keys(selector: Selector, scope: Hashable) -> list[Hashable]:
    """The index keys under which `keys_selecting` finds a selector: each prefix of its exact labels, and their end.

    They form a trie, so that selectors which share some labels, as those of one release do, are still told apart.
    """
    paths: list[tuple[Hashable, ...]] = [(scope,)]
    for label in selector.exact_labels():
        paths.append((*paths[-1], label))
    return [*paths, (*paths[-1], None)]


def keys_selecting(
    labels: Mapping[str, str], scope: Hashable, is_in_use: Callable[[Hashable], object]
) -> list[Hashable]:
    """The index keys of the selectors in a scope, such as a namespace, whose exact labels are all among these."""
    if not is_in_use((scope,)):
        return []
    paths: list[tuple[Hashable, ...]] = [(scope,)]
    for label in sorted(labels.items()):
        paths += [longer for path in paths if is_in_use(longer := (*path, label))]
    return [(*path, None) for path in paths]


class SelectorIndex:
    """Finds the objects of one resource, such as Services, whose selectors match a given object."""

    def __init__(self, resource: Resource, selector_of: Callable[[Obj], Selector | None]) -> None:
        self._resource, self._selector_of = resource, selector_of

    def selecting(self, obj: Obj, informers: Informers) -> Iterator[Obj]:
        find = partial(informers[self._resource].find, self._by_selector)
        for key in keys_selecting(labels_of(obj), namespace_of(obj), find):
            for holder in find(key):
                if (selector := self._selector_of(holder)) is not None and selector.matches(labels_of(obj)):
                    yield holder

    def _by_selector(self, holder: Obj) -> list[Hashable]:
        selector = self._selector_of(holder)
        return [] if selector is None else selector_keys(selector, namespace_of(holder))


def selector_at(holder: Obj, key: str) -> Selector | None:
    """The LabelSelector in a field, or None if the field is null. A null selector matches nothing."""
    return None if holder.get(key) is None else Selector.of(holder[key])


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
