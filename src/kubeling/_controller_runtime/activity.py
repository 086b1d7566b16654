"""What controllers did while someone waited for them, so that a wait that times out can name what kept it going."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from kubeling._apimachinery.resources import Ref, Resource

MOST_NAMED = 3


class Activity:
    """Counts of reconciles, and of the writes that they made."""

    def __init__(self) -> None:
        # These are keyed by the controller's name and the object that it reconciled.
        self._runs: Counter[tuple[str, Ref]] = Counter()
        self._creates: Counter[tuple[str, Ref, Resource]] = Counter()
        # This is keyed by the controller's name and the object that it wrote.
        self._updates: Counter[tuple[str, Ref]] = Counter()

    def count_run(self, controller: str, key: Ref) -> None:
        self._runs[controller, key] += 1

    def count_write(self, controller: str, key: Ref, written: Ref, *, is_create: bool) -> None:
        if is_create:
            self._creates[controller, key, written.resource] += 1
        else:
            self._updates[controller, written] += 1

    def busiest(self) -> Iterator[str]:
        """The reconciles that created the most, those that ran most often, and the objects that were written most."""
        for (controller, key, resource), count in self._creates.most_common(MOST_NAMED):
            if count > 1:
                yield f"{controller}: {key} created {count:,} {resource}"
        for (controller, key), count in self._runs.most_common(MOST_NAMED):
            if count > 1:
                yield f"{controller}: {key} ran {count:,} times"
        yield from most_written(self._updates)


def most_written(writes: Counter[tuple[str, Ref]]) -> Iterator[str]:
    """Names the objects that were written most often, with their writers. `writes` is keyed by writer and object."""
    totals: Counter[Ref] = Counter()
    for (_, written), count in writes.items():
        totals[written] += count
    for busiest, count in totals.most_common(MOST_NAMED):
        if count > 1:
            writers = [writer for writer, written in writes if written == busiest]
            yield f"{busiest} was written {count:,} times, by {' and '.join(writers)}"
