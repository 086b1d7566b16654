"""Remembers which nodes have no room, so that each pod that waits in a full cluster does not try every node again."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Sequence


class FullNodes:
    """Which feasible nodes lack room for pods of one size and priority. A node is forgotten when it changes."""

    def __init__(self, feasible: Iterable[str]) -> None:
        # How many full nodes gave each reason, to the filters and to preemption.
        self.reasons, self.preemption_reasons = Counter[str](), Counter[str]()
        self._others = OrderedDict.fromkeys(feasible)
        self._full: dict[str, Sequence[str]] = {}
        # A full node on which the pod would fit alone is in the first of these until preemption has failed there.
        self._preemptible = OrderedDict[str, None]()
        self._preemption_failures: dict[str, Sequence[str]] = {}

    @property
    def resolvable_count(self) -> int:
        return len(self._preemptible) + len(self._preemption_failures)

    def is_resolvable(self, node: str) -> bool:
        return node in self._preemptible or node in self._preemption_failures

    def others(self) -> Iterator[str]:
        return _rotating(self._others)

    def preemptible(self) -> Iterator[str]:
        return _rotating(self._preemptible)

    def add(self, node: str, reasons: Sequence[str], *, is_resolvable: bool) -> None:
        del self._others[node]
        self._full[node] = reasons
        self.reasons.update(reasons)
        if is_resolvable:
            self._preemptible[node] = None

    def add_preemption_failure(self, node: str, reasons: Sequence[str]) -> None:
        del self._preemptible[node]
        self._preemption_failures[node] = reasons
        self.preemption_reasons.update(reasons)

    def forget(self, node: str) -> None:
        if node in self._full:
            self.reasons -= Counter(self._full.pop(node))
            self.preemption_reasons -= Counter(self._preemption_failures.pop(node, ()))
            self._preemptible.pop(node, None)
            self._others[node] = None

    def set_feasible(self, node: str, *, is_feasible: bool) -> None:
        self.forget(node)
        if is_feasible:
            self._others[node] = None
        else:
            self._others.pop(node, None)


def _rotating(nodes: OrderedDict[str, None]) -> Iterator[str]:
    """Each node once, beginning where the last pass stopped. The caller may remove the node that it was just given."""
    for _ in range(len(nodes)):
        nodes.move_to_end(node := next(iter(nodes)))
        yield node
