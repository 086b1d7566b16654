"""Topology spread: how many of a pod's kin each zone, or other domain, already has."""

from __future__ import annotations

from typing import NamedTuple

from kubeling._controllers.scheduler.ledger import Ledger
from kubeling._controllers.scheduler.tenants import Group, selector_at
from kubeling._core.objects import Obj, labels_of, namespace_of
from kubeling._core.placement import selects_node, taints_of, untolerated
from kubeling._core.selectors import Selector


class Spread(NamedTuple):
    topology_key: str
    max_skew: int
    counts: dict[str, int]
    # The most that a domain may have and still take this pod.
    limit: int


def spreads(pod: Obj, ledger: Ledger, when_unsatisfiable: str) -> list[Spread]:
    constraints = pod["spec"].get("topologySpreadConstraints", ())
    constraints = [each for each in constraints if each["whenUnsatisfiable"] == when_unsatisfiable]
    keys = {each["topologyKey"] for each in constraints}
    return [_spread(each, pod, ledger, keys) for each in constraints]


def _spread(constraint: Obj, pod: Obj, ledger: Ledger, keys: set[str]) -> Spread:
    spec, key, group = pod["spec"], constraint["topologyKey"], _kin(constraint, pod)
    heeds_affinity = constraint.get("nodeAffinityPolicy") != "Ignore"
    heeds_taints = constraint.get("nodeTaintsPolicy") == "Honor"
    # An empty selector counts no pods here, unlike anywhere else.
    census, counts = ledger.census(group) if group.selector else {}, dict[str, int]()
    for host in ledger.nodes.values():
        if (
            host.labels.keys() >= keys
            and (not heeds_affinity or selects_node(spec, host.node))
            and not (heeds_taints and untolerated(spec, taints_of(host.node)))
        ):
            counts[host.labels[key]] = counts.get(host.labels[key], 0) + census.get(host.name, 0)
    least = min(counts.values()) if len(counts) >= constraint.get("minDomains", 1) else 0
    return Spread(key, constraint["maxSkew"], counts, least + constraint["maxSkew"] - group.includes(pod))


def _kin(constraint: Obj, pod: Obj) -> Group:
    selector, labels = selector_at(constraint, "labelSelector"), labels_of(pod)
    if selector is not None:
        alike = Selector.equal_to({key: labels[key] for key in constraint.get("matchLabelKeys", ()) if key in labels})
        selector = Selector(selector.requirements + alike.requirements)
    return Group(frozenset((namespace_of(pod),)), selector, counts_terminating=False)
