"""A pod's topology spread constraints, with the matching pods counted by domain (the PodTopologySpread plugin)."""

from __future__ import annotations

from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, labels_of, namespace_of
from kubeling._apimachinery.selectors import Selector
from kubeling._controllers.util.indexers import selector_at
from kubeling._scheduler.cache import SchedulerCache
from kubeling._scheduler.domain_counts import DomainCounts
from kubeling._scheduler.pod_info import PodSelector


class SpreadConstraint(NamedTuple):
    """One topology spread constraint, and its current counts."""

    topology_key: str
    max_skew: int
    domain_counts: DomainCounts
    # The most matching pods that a domain may have and still take this pod.
    limit: int


def spread_constraints(pod: Obj, cache: SchedulerCache, when_unsatisfiable: str) -> list[SpreadConstraint]:
    constraints = pod["spec"].get("topologySpreadConstraints", ())
    constraints = [constraint for constraint in constraints if constraint["whenUnsatisfiable"] == when_unsatisfiable]
    keys = [constraint["topologyKey"] for constraint in constraints]
    return [_with_counts(constraint, pod, cache, keys) for constraint in constraints]


def _with_counts(constraint: Obj, pod: Obj, cache: SchedulerCache, keys: list[str]) -> SpreadConstraint:
    spec, key, pods = pod["spec"], constraint["topologyKey"], pod_selector(constraint, pod)
    selecting = None if constraint.get("nodeAffinityPolicy") == "Ignore" else spec
    topology = cache.topology(key, keys, selecting, spec if constraint.get("nodeTaintsPolicy") == "Honor" else None)
    # An empty selector counts no pods here, unlike anywhere else.
    domain_counts = cache.domain_counts(pods, topology) if pods.labels else DomainCounts(topology)
    least = domain_counts.least if topology.size >= constraint.get("minDomains", 1) else 0
    max_skew = constraint["maxSkew"]
    return SpreadConstraint(key, max_skew, domain_counts, least + max_skew - pods.matches(pod, cache.namespaces))


def pod_selector(constraint: Obj, pod: Obj) -> PodSelector:
    selector, labels = selector_at(constraint, "labelSelector"), labels_of(pod)
    if selector is not None:
        keys = constraint.get("matchLabelKeys", ())
        same_labels = Selector.equal_to({key: labels[key] for key in keys if key in labels})
        selector = Selector(selector.requirements + same_labels.requirements)
    return PodSelector(frozenset((namespace_of(pod),)), selector, counts_terminating=False)
