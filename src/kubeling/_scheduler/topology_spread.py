"""Topology spread: how many of a pod's kin each zone, or other domain, already has."""

from __future__ import annotations

from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, labels_of, namespace_of
from kubeling._apimachinery.selectors import Selector
from kubeling._controllers.util.label_index import selector_at
from kubeling._scheduler.cache import SchedulerCache
from kubeling._scheduler.pod_info import PodSelector
from kubeling._scheduler.topology_counts import DomainCounts


class Spread(NamedTuple):
    topology_key: str
    max_skew: int
    census: DomainCounts
    # The most that a domain may have and still take this pod.
    limit: int


def spreads(pod: Obj, ledger: SchedulerCache, when_unsatisfiable: str) -> list[Spread]:
    constraints = pod["spec"].get("topologySpreadConstraints", ())
    constraints = [each for each in constraints if each["whenUnsatisfiable"] == when_unsatisfiable]
    keys = [each["topologyKey"] for each in constraints]
    return [_spread(each, pod, ledger, keys) for each in constraints]


def _spread(constraint: Obj, pod: Obj, ledger: SchedulerCache, keys: list[str]) -> Spread:
    spec, key, group = pod["spec"], constraint["topologyKey"], _kin(constraint, pod)
    selecting = None if constraint.get("nodeAffinityPolicy") == "Ignore" else spec
    topology = ledger.topology(key, keys, selecting, spec if constraint.get("nodeTaintsPolicy") == "Honor" else None)
    # An empty selector counts no pods here, unlike anywhere else.
    census = ledger.census(group, topology) if group.selector else DomainCounts(topology)
    least = census.least if topology.size >= constraint.get("minDomains", 1) else 0
    return Spread(key, constraint["maxSkew"], census, least + constraint["maxSkew"] - group.includes(pod))


def _kin(constraint: Obj, pod: Obj) -> PodSelector:
    selector, labels = selector_at(constraint, "labelSelector"), labels_of(pod)
    if selector is not None:
        alike = Selector.equal_to({key: labels[key] for key in constraint.get("matchLabelKeys", ()) if key in labels})
        selector = Selector(selector.requirements + alike.requirements)
    return PodSelector(frozenset((namespace_of(pod),)), selector, counts_terminating=False)
