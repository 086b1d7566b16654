"""Counts by zone, or other domain, that are kept up pod by pod."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import TypeVar

from kubeling._apimachinery.objects import Obj
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.label_index import LabelKey, anchor, by_label
from kubeling._scheduler.pod_info import Term

K = TypeVar("K", bound=Hashable)
Counts = Mapping[str | None, int]


def tally(counts: Counter[K], key: K, change: int) -> None:
    """A key is present only while it counts for something."""
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        del counts[key]


class Topology:
    """The domain of each node that takes part, by the node's name."""

    def __init__(self, domains: Mapping[str, str]) -> None:
        self.domains, self.size = domains, len(set(domains.values()))


class DomainCounts:
    """How many of some pods each domain has."""

    def __init__(self, topology: Topology) -> None:
        self.topology, self.counts = topology, Counter[str | None]()
        # How many domains have each count.
        self._frequencies = Counter({0: topology.size})

    @property
    def least(self) -> int:
        return min(self._frequencies)

    def count(self, node: str, sign: int) -> None:
        if (domain := self.topology.domains.get(node)) is not None:
            tally(self._frequencies, self.counts[domain], -1)
            tally(self.counts, domain, sign)
            tally(self._frequencies, self.counts[domain], 1)


class AffinityTermIndex:
    """What the pods that have a node ask of newcomers: for each of their terms, its total weight in each domain."""

    def __init__(self) -> None:
        # By a label that the term asks for. The namespace is left out, since a term may have many.
        self._terms: dict[LabelKey, dict[Term, Counter[str | None]]] = {}

    def add(self, term: Term, node_labels: Mapping[str, str], weight: int) -> None:
        if term.selector is not None and term.topology_key in node_labels:
            terms = self._terms.setdefault(key := anchor(term.selector, "")[1:], {})
            tally(terms.setdefault(term, Counter()), node_labels[term.topology_key], weight)
            if not terms[term]:
                del terms[term]
            if not terms:
                del self._terms[key]

    def towards(self, pod: Obj, informers: Informers) -> Iterator[tuple[str, Counts]]:
        """Each term that is about this pod: its topology key, and its weights."""
        for key in by_label(pod) if self._terms else ():
            for term, weights in self._terms.get(key[1:], {}).items():
                if term.group(informers).includes(pod):
                    yield term.topology_key, weights
