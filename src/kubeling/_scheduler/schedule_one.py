"""Chooses a node for one pod, or says why none fits. It does no I/O, so decisions never interleave."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.objects import dig, is_terminating
from kubeling._scheduler.cache import FeasibleNodes, NodeInfo, rejection
from kubeling._scheduler.devices.requests import AllocationError
from kubeling._scheduler.filter import CycleState, NodeFilter, is_about_room
from kubeling._scheduler.full_nodes import FullNodes
from kubeling._scheduler.pinning import pinned_nodes
from kubeling._scheduler.pod_info import PodInfo
from kubeling._scheduler.preemption import PreemptionCandidate, find_preemption_candidate
from kubeling._scheduler.queueing_hints import fingerprint
from kubeling._scheduler.score import has_preferences, select_node
from kubeling._util.lru import LRUCache

# How many feasible nodes are scored, for a pod without preferences and for one with (numFeasibleNodesToFind).
_FEW, _MANY = 4, 100
_MOST_SEARCHES = 128
# Once a search has met more full nodes than this, they are remembered for pods of about that size.
_MOST_FULL = 8


class Unschedulable(NamedTuple):
    """Why a pod fits on no node (framework.FitError), and the result of preemption."""

    message: str
    # The nominated node, and the pods to preempt on it.
    nominated: str = ""
    victims: Sequence[PodInfo] = ()
    reason: str = "Unschedulable"
    # Whether some node lacks only resources or ports, as far as the filters looked.
    lacks_room: bool = False


class _Search(Struct, frozen=True):
    """The result of filtering every node for a pod. A pod with the same signature reuses it.

    For 900 replicas with anti-affinity on 300 nodes, this nearly halves the CPU time of the whole cluster.
    """

    removal_count: int
    addition_count: int
    fitting: list[NodeInfo]
    failure: Unschedulable | None


class SchedulingCycle:
    """Filters and scores nodes for one pod at a time, and tries preemption if none fits (schedulingCycle)."""

    def __init__(self) -> None:
        # Each search starts where the last one ended, so that every node is considered (nextStartNodeIndex).
        self._next_start_index = 0
        self._searches = LRUCache[bytes, _Search](_MOST_SEARCHES)

    def forget_searches(self) -> None:
        self._searches.clear()

    def schedule_pod(self, state: CycleState) -> NodeInfo | Unschedulable:
        _, claims, cache, _, devices = state
        if not cache.nodes:
            return Unschedulable("no nodes available to schedule pods")
        if claims.prefilter_error:
            # The odd ending is kube-scheduler's own.
            return Unschedulable(f"0/{len(cache.nodes)} nodes are available: {claims.prefilter_error}. not found")
        if devices and devices.prefilter_error:
            return _post_filter(state, devices.prefilter_error, [], None)
        try:
            return self._find_node(state)
        except AllocationError as error:
            return Unschedulable(f'running "DynamicResources" filter plugin: {error}', reason="SchedulerError")

    def schedule_among(self, state: CycleState, nodes: Sequence[NodeInfo]) -> NodeInfo | Unschedulable | None:
        """For a pod that fitted nowhere before these nodes changed. It is None if they make no difference."""
        feasible = FeasibleNodes(state.pod_info.pod["spec"], nodes)
        try:
            fitting, resolvable, _ = _search(
                self._in_rotation(feasible.nodes), NodeFilter(state), _enough(state, feasible)
            )
            may_preempt = not fitting and isinstance(find_preemption_candidate(state, resolvable), PreemptionCandidate)
        except AllocationError:
            return self.schedule_pod(state)
        if fitting:
            return select_node(state, fitting)
        return self.schedule_pod(state) if may_preempt else None

    def _find_node(self, state: CycleState) -> NodeInfo | Unschedulable:
        pod_info, _, cache, _, devices = state
        spec, node_filter, nominated = pod_info.pod["spec"], NodeFilter(state), _nominated_node(state)
        if nominated and not rejection(spec, nominated.node) and not node_filter.run_filters(nominated):
            return nominated
        if pod_info.claims and (pinned := pinned_nodes(state, with_volumes=True)):
            # Only a failure needs the other nodes, for their reasons.
            fitting, _, _ = _search(iter(FeasibleNodes(spec, pinned).nodes), node_filter, len(pinned))
            if fitting:
                return select_node(state, fitting)
        feasible = cache.feasible_nodes(spec, pinned_nodes(state, with_volumes=False))
        is_reusable = not ((devices and devices.has_allocations) or nominated or cache.nominated_pods)
        # On a few nodes a new search costs no more, and it finds those that a pod's affinity has just opened.
        is_large = len(feasible.nodes) > _MANY and not pod_info.claims
        if is_reusable and (last := self._last_search(state)):
            if last.failure and last.addition_count == cache.addition_count:
                return last.failure
            if fitting := [node_info for node_info in last.fitting if not node_filter.run_filters(node_info)]:
                return select_node(state, fitting)
        enough, failure, full = _enough(state, feasible), None, cache.full_nodes(pod_info)
        nodes = map(cache.nodes.__getitem__, full.others()) if full else self._in_rotation(feasible.nodes)
        fitting, resolvable, reasons = _search(nodes, node_filter, enough, full)
        if not full and any(count > _MOST_FULL and is_about_room(reason) for reason, count in reasons.items()):
            cache.remember_full_nodes(pod_info, feasible)
        if not fitting:
            reasons += full.reasons if full else Counter()
            failure = _post_filter(state, _summary(feasible.reasons + reasons), resolvable, full)
            failure = failure._replace(lacks_room=any(map(is_about_room, reasons)))
        if is_reusable and (not failure.nominated if failure else is_large and len(fitting) < enough):
            self._searches.put(fingerprint(state), _Search(cache.removal_count, cache.addition_count, fitting, failure))
        return failure or select_node(state, fitting)

    def _in_rotation(self, nodes: Sequence[NodeInfo]) -> Iterator[NodeInfo]:
        for _ in nodes:
            self._next_start_index += 1
            yield nodes[(self._next_start_index - 1) % len(nodes)]

    def _last_search(self, state: CycleState) -> _Search | None:
        if self._searches and next(iter(self._searches.values())).removal_count != state.cache.removal_count:
            self.forget_searches()
        return self._searches.get(fingerprint(state)) if self._searches else None


def _search(
    nodes: Iterator[NodeInfo], node_filter: NodeFilter, enough: int, full: FullNodes | None = None
) -> tuple[list[NodeInfo], list[NodeInfo], Counter[str]]:
    """The nodes that fit, those that preemption might make fit, and the reasons of those that do not fit.

    A node that lacks room goes to `full` instead.
    """
    fitting, resolvable, reasons = list[NodeInfo](), list[NodeInfo](), list[str]()
    for node_info in nodes:
        if not (status := node_filter.run_filters(node_info)):
            fitting.append(node_info)
            if len(fitting) == enough:
                break
        elif full and status.is_about_room:
            full.narrow(node_filter.pod_info.requests, status.limits)
            full.add(node_info.name, status.reasons, is_resolvable=status.is_resolvable)
        else:
            reasons += status.reasons
            if status.is_resolvable:
                resolvable.append(node_info)
    return fitting, resolvable, Counter(reasons)


def _enough(state: CycleState, feasible: FeasibleNodes) -> int:
    return _MANY if feasible.softly_tainted or has_preferences(state) else _FEW


def _post_filter(state: CycleState, reasons: str, resolvable: list[NodeInfo], full: FullNodes | None) -> Unschedulable:
    """Tries preemption on the `resolvable` nodes and the `full` ones, for a pod that fits nowhere."""
    pod_info, nominated, node_count = state.pod_info, _nominated_node(state), len(state.cache.nodes)
    none_of = f"0/{node_count} nodes are available:"
    message = f"{none_of} {reasons}."
    prefix = f"{message} {_deallocation(state)}, preemption:"
    if pod_info.pod["spec"].get("preemptionPolicy") == "Never":
        return Unschedulable(f"{prefix} not eligible due to preemptionPolicy=Never.")
    if nominated and _has_terminating_victim(nominated, pod_info) and _is_resolvable(nominated, resolvable, full):
        return Unschedulable(f"{prefix} not eligible due to a terminating pod on the nominated node.", nominated.name)
    result = find_preemption_candidate(state, resolvable, full)
    if isinstance(result, PreemptionCandidate):
        return Unschedulable(message, result.node_info.name, result.victims)
    unresolvable = node_count - len(resolvable) - (full.resolvable_count if full else 0)
    result += Counter({"Preemption is not helpful for scheduling": unresolvable})
    return Unschedulable(f"{prefix} {none_of} {_summary(result)}.")


def _deallocation(state: CycleState) -> str:
    if not state.devices or state.devices.prefilter_error:
        return "no new claims to deallocate"
    return "deallocation of ResourceClaim completed" if state.devices.to_deallocate else "still not schedulable"


def _nominated_node(state: CycleState) -> NodeInfo | None:
    pod_info = state.pod_info
    return state.cache.nodes.get(pod_info.node or dig(pod_info.pod, "status", "nominatedNodeName", default=""))


def _is_resolvable(node_info: NodeInfo, resolvable: list[NodeInfo], full: FullNodes | None) -> bool:
    return node_info in resolvable or bool(full and full.is_resolvable(node_info.name))


def _has_terminating_victim(node_info: NodeInfo, pod_info: PodInfo) -> bool:
    return any(other.priority < pod_info.priority and is_terminating(other.pod) for other in node_info.pods.values())


def _summary(reasons: Counter[str]) -> str:
    return ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items()))
