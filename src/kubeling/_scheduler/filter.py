"""Whether a pod fits on a shortlisted node. The checks come in kube-scheduler's order, since the first is reported."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from kubeling._controller_runtime.informer_factory import Informers
from kubeling._scheduler.cache import NodeInfo, SchedulerCache
from kubeling._scheduler.pod_info import PodInfo
from kubeling._scheduler.topology_spread import spreads
from kubeling._scheduler.volume_binding import Claims

_SPREAD = "node(s) didn't match pod topology spread constraints"
_CLAIM_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)


class FilterStatus(Struct, frozen=True):
    reasons: Sequence[str]
    # Whether it could help to preempt pods on that node.
    is_curable: bool = True


class NodeFilter:
    """It holds for the ledger as it is now."""

    def __init__(self, tenant: PodInfo, claims: Claims, ledger: SchedulerCache, informers: Informers) -> None:
        pod = tenant.pod
        self._tenant, self._claims = tenant, claims
        self._is_claim_in_use = any(each in ledger.claims for each in claims.exclusive)
        self._spreads = spreads(pod, ledger, "DoNotSchedule")
        rivals = (each for each in ledger.nominees.values() if each.uid != tenant.uid)
        self._ahead = [each for each in rivals if each.priority >= tenant.priority]

        self._sought, self._shunned = (
            [(term.topology_key, ledger.neighbours(term, informers)) for term in terms]
            for terms in (tenant.required_affinity, tenant.required_anti_affinity)
        )
        # Pods that seek only each other could never start, unless the first may go anywhere.
        self._is_first = not any(counts for _, counts in self._sought) and all(
            term.group(informers).includes(pod) for term in tenant.required_affinity
        )
        self._shunned_by = list(ledger.bans.towards(pod, informers))

    def misfit(self, host: NodeInfo) -> FilterStatus | None:
        return self._of_room(host) or self._of_volumes(host) or self._of_spread(host) or self._of_neighbours(host)

    def _of_room(self, host: NodeInfo) -> FilterStatus | None:
        used, ports, footprint = host.used, host.ports, self._tenant.footprint
        for nominee in self._ahead:
            if nominee.node == host.name:
                used, ports = used + Counter(nominee.footprint), ports + Counter(nominee.ports)
        for wanted in self._tenant.ports:
            if any(map(wanted.clashes_with, ports)):
                return FilterStatus(["node(s) didn't have free ports for the requested pod ports"])
        short = [
            name for name, amount in footprint.items() if used.get(name, 0) + amount > host.allocatable.get(name, 0)
        ]
        if not short:
            return None
        reasons = ["Too many pods" if name == "pods" else f"Insufficient {name}" for name in short]
        return FilterStatus(
            reasons, all(name == "pods" or footprint[name] <= host.allocatable.get(name, 0) for name in short)
        )

    def _of_volumes(self, host: NodeInfo) -> FilterStatus | None:
        if self._is_claim_in_use:
            return FilterStatus([_CLAIM_IN_USE])
        reasons = self._claims.refusals(host.node) if self._tenant.claims else None
        return FilterStatus(reasons, is_curable=False) if reasons else None

    def _of_spread(self, host: NodeInfo) -> FilterStatus | None:
        for spread in self._spreads:
            if spread.topology_key not in host.labels:
                return FilterStatus([f"{_SPREAD} (missing required label)"], is_curable=False)
            if spread.census.counts[host.labels[spread.topology_key]] > spread.limit:
                return FilterStatus([_SPREAD])
        return None

    def _of_neighbours(self, host: NodeInfo) -> FilterStatus | None:
        labels = host.labels
        for key, counts in self._sought:
            if key not in labels or not (self._is_first or labels[key] in counts):
                return FilterStatus(["node(s) didn't match pod affinity rules"], is_curable=False)
        for key, counts in self._shunned:
            if labels.get(key) in counts:
                return FilterStatus(["node(s) didn't match pod anti-affinity rules"])
        for key, counts in self._shunned_by:
            if labels.get(key) in counts:
                return FilterStatus(["node(s) didn't satisfy existing pods anti-affinity rules"])
        return None
