"""Sets of completion indexes, in the spelling of a Job's status: `0,2-5`."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable, Iterator
from typing import Self

from msgspec import Struct

_SPAN = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")


class Indexes(Struct, frozen=True):
    """A set of completion indexes (orderedIntervals), kept as sorted ranges because one range may hold billions."""

    spans: tuple[range, ...] = ()

    @classmethod
    def parse(cls, text: str, limit: int) -> Self:
        """Leaves out what is malformed, and every index from `limit` on."""
        matches = filter(None, map(_SPAN.fullmatch, text.split(",")))
        return cls._merged(range(int(match[1]), min(int(match[2] or match[1]) + 1, limit)) for match in matches)

    @classmethod
    def _merged(cls, spans: Iterable[range]) -> Self:
        merged: list[range] = []
        for span in sorted(filter(None, spans), key=lambda span: span.start):
            if merged and span.start <= merged[-1].stop:
                merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
            else:
                merged.append(span)
        return cls(tuple(merged))

    def plus(self, indexes: Iterable[int]) -> Self:
        return self._merged([*self.spans, *(range(index, index + 1) for index in indexes)])

    def missing(self, limit: int) -> Iterator[int]:
        start = 0
        for span in self.spans:
            yield from range(start, span.start)
            start = span.stop
        yield from range(start, limit)

    def __or__(self, other: Indexes) -> Self:
        return self._merged([*self.spans, *other.spans])

    def __contains__(self, index: int) -> bool:
        position = bisect.bisect_right(self.spans, index, key=lambda span: span.start)
        return position > 0 and index in self.spans[position - 1]

    def __len__(self) -> int:
        return sum(map(len, self.spans))

    def __str__(self) -> str:
        parts = (f"{span.start}-{span[-1]}" if len(span) > 2 else ",".join(map(str, span)) for span in self.spans)
        return ",".join(parts)
