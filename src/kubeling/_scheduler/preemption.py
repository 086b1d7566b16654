"""Chooses the node and the lower-priority pods to preempt so that a pod fits (the DefaultPreemption plugin)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from kubeling._apimachinery.objects import dig, name_of, uid_of
from kubeling._controller_runtime.informer import Informers
from kubeling._controllers.disruption import BUDGETS
from kubeling._scheduler.cache import NodeInfo
from kubeling._scheduler.filter import CycleState, FilterStatus, NodeFilter
from kubeling._scheduler.full_nodes import FullNodes
from kubeling._scheduler.pod_info import PodInfo

_MOST_CANDIDATES = 16
_NO_VICTIMS = FilterStatus(["No preemption victims found for incoming pod"])


class PreemptionCandidate(Struct, frozen=True):
    """A node, and the pods that would have to leave it (preemption.Candidate)."""

    node_info: NodeInfo
    victims: list[PodInfo]
    pdb_violations: int

    def cost(self) -> tuple[int, ...]:
        priorities = [victim.priority for victim in self.victims]
        return self.pdb_violations, max(priorities), sum(priority + 2**31 for priority in priorities), len(priorities)


def find_preemption_candidate(
    state: CycleState, nodes: Sequence[NodeInfo], full: FullNodes | None = None
) -> PreemptionCandidate | Counter[str]:
    """The cheapest candidate among these nodes and the full ones, or else how many of them failed for each reason."""
    candidates, reasons = list[PreemptionCandidate](), Counter[str]()
    with state.cache.dry_run():
        for result in _results(state, nodes, full):
            if isinstance(result, FilterStatus):
                reasons.update(result.reasons)
                continue
            candidates.append(result)
            if len(candidates) >= _MOST_CANDIDATES and not all(other.pdb_violations for other in candidates):
                break
    if candidates:
        return min(candidates, key=PreemptionCandidate.cost)
    return reasons + full.preemption_reasons if full else reasons


def _results(
    state: CycleState, nodes: Sequence[NodeInfo], full: FullNodes | None
) -> Iterator[PreemptionCandidate | FilterStatus]:
    """A failure that lasts until its node changes goes to `full` instead."""
    if full:
        for name in full.preemptible():
            result = _select_victims(state, state.cache.nodes[name])
            if isinstance(result, FilterStatus) and (result is _NO_VICTIMS or result.is_about_room):
                full.narrow(state.pod_info.requests, result.limits)
                full.add_preemption_failure(name, result.reasons)
            else:
                yield result
    yield from (_select_victims(state, node_info) for node_info in nodes)


def _select_victims(state: CycleState, node_info: NodeInfo) -> PreemptionCandidate | FilterStatus:
    """Removes every lower-priority pod from the cache, and restores those that can stay. The cache ends as it began."""
    priority, cache = state.pod_info.priority, state.cache
    if min(node_info.priorities, default=priority) >= priority:
        return _NO_VICTIMS
    lower = [other for other in node_info.pods.values() if other.priority < priority]
    lower.sort(key=lambda other: (-other.priority, dig(other.pod, "status", "startTime", default="~")))
    violating, victims = _pods_violating_pdbs(lower, state.informers), []
    for other in lower:
        cache.remove(other)
    try:
        if status := NodeFilter(state).run_filters(node_info):
            return status
        for other in sorted(lower, key=lambda other: other.uid not in violating):
            cache.add(other)
            if NodeFilter(state).run_filters(node_info):
                cache.remove(other)
                victims.append(other)
    finally:
        for other in lower:
            if other.uid not in cache.pods:
                cache.add(other)
    violations = sum(victim.uid in violating for victim in victims)
    return PreemptionCandidate(node_info, victims, violations) if victims else _NO_VICTIMS


def _pods_violating_pdbs(pods: Sequence[PodInfo], informers: Informers) -> set[str]:
    """The UIDs of the pods whose eviction would exceed a disruption budget, if all were evicted in this order."""
    disruptions, violating = Counter[str](), set()
    for pod_info in pods:
        for budget in BUDGETS.selecting(pod_info.pod, informers):
            status = budget.get("status", {})
            if name_of(pod_info.pod) not in status.get("disruptedPods", ()):
                disruptions[uid_of(budget)] += 1
                if disruptions[uid_of(budget)] > status.get("disruptionsAllowed", 0):
                    violating.add(pod_info.uid)
    return violating
