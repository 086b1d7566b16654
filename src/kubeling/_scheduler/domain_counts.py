"""Counts of the assigned pods and of their affinity terms in each topology domain, which are kept up pod by pod."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TypeVar

from kubeling._apimachinery.objects import Obj
from kubeling._scheduler.pod_info import AffinityTerm, NamespaceLabels, keys_matching
from kubeling._util.multi_index import MultiIndex

K = TypeVar("K", bound=Hashable)
Counts = Mapping[str | None, int]


def add_count(counts: Counter[K], key: K, delta: int) -> None:
    """Adds to a count, and removes the key when its count is zero."""
    if total := counts.get(key, 0) + delta:
        counts[key] = total
    else:
        del counts[key]


class Topology:
    """The domain of each eligible node for one topology key, by the node's name."""

    def __init__(self, domain_of: Callable[[Obj], str | None]) -> None:
        self._domain_of, self._node_counts = domain_of, Counter[str]()
        self.domains: dict[str, str] = {}

    @property
    def size(self) -> int:
        return len(self._node_counts)

    def set_node(self, name: str, node: Obj | None) -> None:
        if name in self.domains:
            add_count(self._node_counts, self.domains.pop(name), -1)
        if node and (domain := self._domain_of(node)) is not None:
            self.domains[name] = domain
            add_count(self._node_counts, domain, 1)


class DomainCounts:
    """How many selected pods each domain of a topology has."""

    def __init__(self, topology: Topology) -> None:
        self.topology, self.counts = topology, Counter[str | None]()
        # How many domains have each count, but for zero.
        self._frequencies = Counter[int]()

    @property
    def least(self) -> int:
        return min(self._frequencies, default=0) if len(self.counts) == self.topology.size else 0

    def count(self, node: str, sign: int) -> None:
        if (domain := self.topology.domains.get(node)) is not None:
            if before := self.counts[domain]:
                add_count(self._frequencies, before, -1)
            if before + sign:
                add_count(self._frequencies, before + sign, 1)
            add_count(self.counts, domain, sign)


class AffinityTermIndex:
    """The affinity terms of the assigned pods, each with its total weight in each domain."""

    def __init__(self, namespaces: NamespaceLabels) -> None:
        self._namespaces, self._terms = namespaces, MultiIndex[AffinityTerm, Counter[str | None]]()

    def add(self, term: AffinityTerm, node_labels: Mapping[str, str], weight: int) -> None:
        if term.topology_key in node_labels:
            if (weights := self._terms.members.get(term)) is None:
                self._terms.put(term, weights := Counter(), term.pods.index_keys())
            add_count(weights, node_labels[term.topology_key], weight)
            if not weights:
                self._terms.remove(term)

    def matching(self, pod: Obj) -> Iterator[tuple[str, Counts]]:
        """The topology key and the weights of each term that matches this pod."""
        for key in keys_matching(pod, self._terms.count) if self._terms.members else ():
            for term, weights in self._terms.find(key).items():
                if term.pods.matches(pod, self._namespaces):
                    yield term.topology_key, weights
