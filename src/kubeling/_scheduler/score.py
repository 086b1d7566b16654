"""The Score plugins, which rank the feasible nodes. Each scores from 0 to 1, and has kube-scheduler's weight."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from kubeling._apimachinery.objects import Obj, dig
from kubeling._helpers.node_affinity import PREFERRED, matches_node_term
from kubeling._helpers.taints import PREFER_NO_SCHEDULE, taints_of, untolerated_taints
from kubeling._scheduler.cache import NodeInfo
from kubeling._scheduler.filter import CycleState
from kubeling._scheduler.pod_info import PodInfo
from kubeling._scheduler.topology_spread import SpreadConstraint, spread_constraints

# The sum of maxSkew - 1 over kube-scheduler's default constraints, for hostnames and for zones.
_DEFAULT_SLACK = 2 + 4


def has_preferences(state: CycleState) -> bool:
    """Whether the pod has a preferred constraint, or an assigned pod has a preferred term that matches it."""
    pod, constraints = state.pod_info.pod, state.pod_info.pod["spec"].get("topologySpreadConstraints", ())
    return bool(
        state.pod_info.preferred_terms
        or dig(pod["spec"], "affinity", "nodeAffinity", PREFERRED)
        or any(constraint["whenUnsatisfiable"] == "ScheduleAnyway" for constraint in constraints)
        or any(state.cache.preferred_terms.matching(pod))
    )


def select_node(state: CycleState, nodes: Sequence[NodeInfo]) -> NodeInfo:
    totals = [_least_allocated(state.pod_info, node) for node in nodes]
    for weight, scores in _plugin_scores(state, nodes):
        totals = [total + weight * score for total, score in zip(totals, scores, strict=True)]
    return nodes[totals.index(max(totals))]


def _plugin_scores(state: CycleState, nodes: Sequence[NodeInfo]) -> Iterator[tuple[int, Sequence[float]]]:
    """The weight and the scores of TaintToleration, NodeAffinity, InterPodAffinity and PodTopologySpread."""
    pod_info, cache = state.pod_info, state.cache
    pod, spec = pod_info.pod, pod_info.pod["spec"]
    if any(taints_of(node.node) for node in nodes):
        untolerated = (untolerated_taints(spec, taints_of(node.node), (PREFER_NO_SCHEDULE,)) for node in nodes)
        yield 3, _normalize([-len(taints) for taints in untolerated])
    if preferred := dig(spec, "affinity", "nodeAffinity", PREFERRED):
        yield 2, _normalize([_node_affinity_score(preferred, node) for node in nodes])
    terms = [(1, key, weights) for key, weights in cache.preferred_terms.matching(pod)]
    for weight, term in pod_info.preferred_terms:
        terms.append((weight, term.topology_key, cache.matching_pod_counts(term)))
    if terms:
        sums = [sum(weight * counts[node.labels.get(key)] for weight, key, counts in terms) for node in nodes]
        yield 2, _normalize(sums)
    if "topologySpreadConstraints" not in spec and pod_info.owner:
        weight_per_pod = math.log(len(nodes) + 2)
        yield 2, _normalize_spread([node.owners[pod_info.owner] * weight_per_pod + _DEFAULT_SLACK for node in nodes])
    elif soft := spread_constraints(pod, cache, "ScheduleAnyway"):
        yield 2, _normalize_spread([_spread_score(node, soft) for node in nodes])


def _node_affinity_score(preferred: Sequence[Obj], node_info: NodeInfo) -> int:
    return sum(term["weight"] for term in preferred if matches_node_term(term["preference"], node_info.node))


def _spread_score(node_info: NodeInfo, soft: Sequence[SpreadConstraint]) -> float | None:
    if not all(constraint.topology_key in node_info.labels for constraint in soft):
        return None
    return sum(
        counts.counts[node_info.labels[key]] * math.log(counts.topology.size + 2) + max_skew - 1
        for key, max_skew, counts, _ in soft
    )


def _least_allocated(pod_info: PodInfo, node: NodeInfo) -> float:
    """NodeResourcesFit's LeastAllocated. The number of pods counts too, so that pods without requests are spread."""
    names = ("cpu", "memory", "pods")
    requests, allocatable = pod_info.requests, node.allocatable
    taken = ((node.requested[name] + requests.get(name, 0)) / (allocatable.get(name) or math.inf) for name in names)
    return 1 - sum(taken) / len(names)


def _normalize(scores: Sequence[int]) -> list[float]:
    least, most = min(scores), max(scores)
    return [(score - least) / (most - least or 1) for score in scores]


def _normalize_spread(scores: Sequence[float | None]) -> list[float]:
    """A node that is in no domain comes last."""
    known = [score for score in scores if score is not None]
    least, most = min(known, default=0), max(known, default=0)
    return [0 if score is None else 1 - (score - least) / (most or 1) for score in scores]
