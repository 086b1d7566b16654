"""A bounded cache, for values that `functools.lru_cache` cannot hold because their owner changes or lists them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class LRUCache(OrderedDict[K, V]):
    """A dict that drops its least recently used entry when full. Only `put` and `get_or_create` count as uses."""

    def __init__(self, max_size: int) -> None:
        super().__init__()
        self._max_size = max_size

    def put(self, key: K, value: V) -> V:
        self[key] = value
        self.move_to_end(key)
        if len(self) > self._max_size:
            self.popitem(last=False)
        return value

    def get_or_create(self, key: K, create: Callable[[], V]) -> V:
        if (value := self.get(key)) is None:
            return self.put(key, create())
        self.move_to_end(key)
        return value
