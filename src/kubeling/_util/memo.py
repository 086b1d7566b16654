"""Work that depends only on a value's content, done once for all the replicas of a template."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from kubeling._util.lru import LRUCache

T = TypeVar("T")
A = TypeVar("A")

fingerprint = msgspec.json.encode

_MAX_ENTRIES = 256
_MAX_FINGERPRINT_BYTES = 16 * 1024


class Memo(Generic[T]):
    """Results are shared, so they are frozen. An exception is not kept."""

    def __init__(self) -> None:
        self._results = LRUCache[bytes, tuple[T]](_MAX_ENTRIES)
        # The result in a tuple, or None.
        self.get = self._results.get

    def recall(self, key: bytes, work: Callable[[A], T], argument: A) -> T:
        if known := self._results.get(key):
            return known[0]
        result = work(argument)
        self.keep(key, result)
        return result

    def keep(self, key: bytes, result: T) -> None:
        if len(key) <= _MAX_FINGERPRINT_BYTES:
            self._results.put(key, (result,))
