"""Counts for each topology domain, such as a zone, that are updated pod by pod."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import TypeVar

from kubeling._apimachinery.objects import Obj
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.indexers import LabelKey, by_label, selector_key
from kubeling._scheduler.pod_info import AffinityTerm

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

    def __init__(self, domains: Mapping[str, str]) -> None:
        self.domains, self.size = domains, len(set(domains.values()))


class DomainCounts:
    """How many selected pods each domain of a topology has."""

    def __init__(self, topology: Topology) -> None:
        self.topology, self.counts = topology, Counter[str | None]()
        # How many domains have each count.
        self._frequencies = Counter({0: topology.size})

    @property
    def least(self) -> int:
        return min(self._frequencies)

    def count(self, node: str, sign: int) -> None:
        if (domain := self.topology.domains.get(node)) is not None:
            add_count(self._frequencies, self.counts[domain], -1)
            add_count(self.counts, domain, sign)
            add_count(self._frequencies, self.counts[domain], 1)


class AffinityTermIndex:
    """The affinity terms of the assigned pods, each with its total weight in each domain."""

    def __init__(self) -> None:
        # Terms are keyed by one label that they require, without the namespace, since a term may cover many.
        self._terms: dict[LabelKey, dict[AffinityTerm, Counter[str | None]]] = {}

    def add(self, term: AffinityTerm, node_labels: Mapping[str, str], weight: int) -> None:
        if term.selector is not None and term.topology_key in node_labels:
            terms = self._terms.setdefault(key := selector_key(term.selector, "")[1:], {})
            add_count(terms.setdefault(term, Counter()), node_labels[term.topology_key], weight)
            if not terms[term]:
                del terms[term]
            if not terms:
                del self._terms[key]

    def matching(self, pod: Obj, informers: Informers) -> Iterator[tuple[str, Counts]]:
        """The topology key and the weights of each term that matches this pod."""
        for key in by_label(pod) if self._terms else ():
            for term, weights in self._terms.get(key[1:], {}).items():
                if term.pod_selector(informers).matches(pod):
                    yield term.topology_key, weights
