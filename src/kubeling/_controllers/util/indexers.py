"""Indexes that let a controller find objects without reading all of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import partial

from kubeling._apimachinery.objects import NOTHING, Obj, labels_of, namespace_of
from kubeling._apimachinery.resources import Resource
from kubeling._apimachinery.selector_keys import keys_selecting, selector_keys
from kubeling._apimachinery.selectors import Selector
from kubeling._controller_runtime.cache import Cache, Index
from kubeling._controller_runtime.informer import Informers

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
