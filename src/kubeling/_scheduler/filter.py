"""The Filter plugins that read a node's pods. They run in kube-scheduler's order, since the first failure is reported.

The filters that read only the node (NodeUnschedulable, TaintToleration, NodeAffinity) run before these, in
`SchedulerCache.feasible_nodes`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from kubeling._controller_runtime.informer import Informers
from kubeling._helpers.host_ports import PORTS_TAKEN
from kubeling._scheduler.cache import NodeInfo, SchedulerCache
from kubeling._scheduler.devices.pod_claims import PodResourceClaims
from kubeling._scheduler.pod_info import PodInfo
from kubeling._scheduler.topology_spread import spread_constraints
from kubeling._scheduler.volume_binding import PodVolumeClaims

_SPREAD = "node(s) didn't match pod topology spread constraints"
_CLAIM_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)


class CycleState(NamedTuple):
    """The pod being scheduled, and everything that filters, scores and preemption read (framework.CycleState)."""

    pod_info: PodInfo
    claims: PodVolumeClaims
    cache: SchedulerCache
    informers: Informers
    # Only for a pod that has ResourceClaims.
    devices: PodResourceClaims | None = None


class FilterStatus(Struct, frozen=True):
    """Why a node failed a filter (framework.Status)."""

    reasons: Sequence[str]
    # False if preempting pods cannot help (UnschedulableAndUnresolvable).
    is_resolvable: bool = True
    # If it lacks resources, the amounts that the pod's requests were compared with.
    limits: Sequence[Mapping[str, int]] = ()

    @property
    def is_about_room(self) -> bool:
        return is_about_room(self.reasons[0])


def is_about_room(reason: str) -> bool:
    """Whether any pod that leaves the node may end this failure, whatever its labels and claims are."""
    return reason.startswith(("Insufficient ", "Too many pods", PORTS_TAKEN))


class NodeFilter:
    """The filters of one pod, with their PreFilter state. It is valid until the cache changes."""

    def __init__(self, state: CycleState) -> None:
        pod_info, claims, cache, _, self._devices = state
        pod = pod_info.pod
        self.pod_info, self._claims, self._cache = pod_info, claims, cache
        self._is_claim_in_use = any(claim in cache.claims for claim in claims.read_write_once_pod)
        self._constraints = spread_constraints(pod, cache, "DoNotSchedule")
        self._affinity, self._anti_affinity = (
            [(term.topology_key, cache.matching_pod_counts(term)) for term in terms]
            for terms in (pod_info.required_affinity, pod_info.required_anti_affinity)
        )
        # Pods with affinity only to each other could never start, unless the first may go anywhere.
        matches_itself = all(term.pods.matches(pod, cache.namespaces) for term in pod_info.required_affinity)
        self._is_first = matches_itself and not any(counts for _, counts in self._affinity)
        self._existing_anti_affinity = list(cache.anti_affinity_terms.matching(pod))

    def run_filters(self, node: NodeInfo) -> FilterStatus | None:
        status = self._ports_and_fit(node) or self._volumes(node) or self._spread(node) or self._pod_affinity(node)
        if not status and self._devices and (reason := self._devices.filter_reason(node.node)):
            return FilterStatus([reason], is_resolvable=False)
        return status

    def _ports_and_fit(self, node: NodeInfo) -> FilterStatus | None:
        """NodePorts, then NodeResourcesFit."""
        requested, ports = self._cache.taken_on(node, self.pod_info.priority)
        requests, allocatable = self.pod_info.requests, node.allocatable
        for wanted in self.pod_info.ports:
            if any(map(wanted.conflicts_with, ports)):
                return FilterStatus([PORTS_TAKEN])
        short = [name for name, size in requests.items() if requested.get(name, 0) + size > allocatable.get(name, 0)]
        if not short:
            return None
        reasons = ["Too many pods" if name == "pods" else f"Insufficient {name}" for name in short]
        fits_if_empty = all(name == "pods" or requests[name] <= allocatable.get(name, 0) for name in short)
        free = {name: allocatable.get(name, 0) - requested.get(name, 0) for name in requests}
        return FilterStatus(reasons, fits_if_empty, (free, allocatable))

    def _volumes(self, node: NodeInfo) -> FilterStatus | None:
        """VolumeRestrictions, then VolumeBinding."""
        if self._is_claim_in_use:
            return FilterStatus([_CLAIM_IN_USE])
        reasons = self._claims.filter_reasons(node.node) if self.pod_info.claims else None
        return FilterStatus(reasons, is_resolvable=False) if reasons else None

    def _spread(self, node: NodeInfo) -> FilterStatus | None:
        for constraint in self._constraints:
            if constraint.topology_key not in node.labels:
                return FilterStatus([f"{_SPREAD} (missing required label)"], is_resolvable=False)
            if constraint.domain_counts.counts[node.labels[constraint.topology_key]] > constraint.limit:
                return FilterStatus([_SPREAD])
        return None

    def _pod_affinity(self, node: NodeInfo) -> FilterStatus | None:
        labels = node.labels
        for key, counts in self._affinity:
            if key not in labels or not (self._is_first or labels[key] in counts):
                return FilterStatus(["node(s) didn't match pod affinity rules"], is_resolvable=False)
        for key, counts in self._anti_affinity:
            if labels.get(key) in counts:
                return FilterStatus(["node(s) didn't match pod anti-affinity rules"])
        for key, counts in self._existing_anti_affinity:
            if labels.get(key) in counts:
                return FilterStatus(["node(s) didn't satisfy existing pods anti-affinity rules"])
        return None
