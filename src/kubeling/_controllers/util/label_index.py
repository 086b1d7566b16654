"""Selectors in both directions, by index: the objects that a selector picks, and the selectors that pick an object."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj, labels_of, namespace_of
from kubeling._apimachinery.selectors import Selector
from kubeling._controller_runtime.cache import Cache, Index

# A namespace with a label and its value, or a namespace alone.
LabelKey = tuple[str, ...]


def by_label(obj: Obj) -> list[LabelKey]:
    namespace = namespace_of(obj)
    return [(namespace,), *((namespace, key, value) for key, value in labels_of(obj).items())]


def selected(selector: Selector, namespace: str, cache: Cache, index: Index = by_label) -> list[Obj]:
    fewest = min((cache.find(index, key) for key in _required_labels(selector, namespace)), key=len)
    return [each for each in fewest if selector.matches(labels_of(each))]


def anchor(selector: Selector, namespace: str) -> LabelKey:
    """One of the keys by which `by_label` finds everything that this selects."""
    return _required_labels(selector, namespace)[0]


def suitors(obj: Obj, cache: Cache, by_anchor: Index) -> Iterator[Obj]:
    """Those whose selectors may pick the object. No other's does."""
    for key in by_label(obj):
        yield from cache.find(by_anchor, key)


def selector_at(holder: Obj, key: str) -> Selector | None:
    """A null selector selects nothing, and an empty one all."""
    return None if holder.get(key) is None else Selector.of(holder[key])


def _required_labels(selector: Selector, namespace: str) -> list[LabelKey]:
    exact = (each for each in selector.requirements if each.operator in ("=", "in") and len(each.values) == 1)
    return [(namespace, each.key, each.values[0]) for each in exact] or [(namespace,)]
