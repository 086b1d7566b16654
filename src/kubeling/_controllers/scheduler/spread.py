"""Topology spread: how many of a pod's kin each zone, or other domain, already has."""

from __future__ import annotations

from typing import NamedTuple

from kubeling._controllers.scheduler.counting import Census
from kubeling._controllers.scheduler.ledger import Ledger
from kubeling._controllers.scheduler.tenants import Group
from kubeling._controllers.selecting import selector_at
from kubeling._core.objects import Obj, labels_of, namespace_of
from kubeling._core.selectors import Selector


class Spread(NamedTuple):
    topology_key: str
    max_skew: int
    census: Census
    # The most that a domain may have and still take this pod.
    limit: int


def spreads(pod: Obj, ledger: Ledger, when_unsatisfiable: str) -> list[Spread]:
    constraints = pod["spec"].get("topologySpreadConstraints", ())
    constraints = [each for each in constraints if each["whenUnsatisfiable"] == when_unsatisfiable]
    keys = [each["topologyKey"] for each in constraints]
    return [_spread(each, pod, ledger, keys) for each in constraints]


def _spread(constraint: Obj, pod: Obj, ledger: Ledger, keys: list[str]) -> Spread:
    spec, key, group = pod["spec"], constraint["topologyKey"], _kin(constraint, pod)
    selecting = None if constraint.get("nodeAffinityPolicy") == "Ignore" else spec
    topology = ledger.topology(key, keys, selecting, spec if constraint.get("nodeTaintsPolicy") == "Honor" else None)
    # An empty selector counts no pods here, unlike anywhere else.
    census = ledger.census(group, topology) if group.selector else Census(topology)
    least = census.least if topology.size >= constraint.get("minDomains", 1) else 0
    return Spread(key, constraint["maxSkew"], census, least + constraint["maxSkew"] - group.includes(pod))


def _kin(constraint: Obj, pod: Obj) -> Group:
    selector, labels = selector_at(constraint, "labelSelector"), labels_of(pod)
    if selector is not None:
        alike = Selector.equal_to({key: labels[key] for key in constraint.get("matchLabelKeys", ()) if key in labels})
        selector = Selector(selector.requirements + alike.requirements)
    return Group(frozenset((namespace_of(pod),)), selector, counts_terminating=False)
