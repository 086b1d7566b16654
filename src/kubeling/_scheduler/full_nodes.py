"""Remembers which nodes have no room, so that each pod that waits in a full cluster does not try every node again."""

from __future__ import annotations

import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

Amounts = Mapping[str, int]


class FullNodes:
    """Which feasible nodes lack room for pods of one priority, within a range of sizes.

    The range narrows with each node that is added. A node is forgotten when it changes.
    """

    def __init__(self, feasible: Iterable[str]) -> None:
        # By resource, the range is above the first of these, and up to the second.
        self._above: dict[str, float] = defaultdict(lambda: -math.inf)
        self._up_to: dict[str, float] = defaultdict(lambda: math.inf)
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

    def holds_for(self, requests: Amounts) -> bool:
        return all(self._above[name] < size <= self._up_to[name] for name, size in requests.items())

    def narrow(self, requests: Amounts, limits: Iterable[Amounts]) -> None:
        """Leaves in the range only the sizes that compare with these limits as `requests` does."""
        for amounts in limits:
            for name, size in requests.items():
                if size > (limit := amounts.get(name, 0)):
                    self._above[name] = max(self._above[name], limit)
                else:
                    self._up_to[name] = min(self._up_to[name], limit)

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
