"""Where a pod goes, or why it goes nowhere. It does no I/O, so one decision is whole before the next begins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.objects import dig, is_terminating
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._scheduler.cache import NodeInfo, SchedulerCache
from kubeling._scheduler.filter import NodeFilter
from kubeling._scheduler.pod_info import PodInfo
from kubeling._scheduler.preemption import Preemption, cheapest_preemption
from kubeling._scheduler.score import best, has_preferences
from kubeling._scheduler.volume_binding import Claims

# How many fitting nodes are compared, for a pod without preferences and for one with.
_FEW, _MANY = 4, 100
_NO_DEVICES = "Kubeling does not implement scheduling with resource claims"


class Refusal(NamedTuple):
    message: str
    # The node on which room is being made, and the pods that have yet to be told to go.
    nominated: str = ""
    victims: Sequence[PodInfo] = ()


class _Search(Struct, frozen=True):
    """What came of trying every node for a pod. Its replicas would find the same, and need not try them all again."""

    releases: int
    arrivals: int
    fitting: list[NodeInfo]
    refusal: Refusal | None


class SchedulingCycle:
    def __init__(self, ledger: SchedulerCache) -> None:
        self._ledger = ledger
        # Each search goes on from where the last one ended, so that all nodes get their turn.
        self._cursor = 0
        self._searches: dict[bytes, _Search] = {}

    def forget_searches(self) -> None:
        self._searches.clear()

    def decide(self, tenant: PodInfo, claims: Claims, informers: Informers) -> NodeInfo | Refusal:
        ledger, spec = self._ledger, tenant.pod["spec"]
        if not ledger.nodes:
            return Refusal("no nodes available to schedule pods")
        if "resourceClaims" in spec:
            return Refusal(_NO_DEVICES)
        if claims.obstacle:
            # The odd ending is kube-scheduler's own.
            return Refusal(f"0/{len(ledger.nodes)} nodes are available: {claims.obstacle}. not found")
        shortlist, fit = ledger.shortlist(spec), NodeFilter(tenant, claims, ledger, informers)
        nominated = self._nominated(tenant)
        if nominated and nominated in shortlist.hosts and not fit.misfit(nominated):
            return nominated
        is_repeatable = len(shortlist.hosts) > _MANY and not (tenant.claims or nominated or ledger.nominees)
        if is_repeatable and (last := self._last_search(tenant)):
            if last.refusal and last.arrivals == ledger.arrivals:
                return last.refusal
            if fitting := [each for each in last.fitting if not fit.misfit(each)]:
                return best(tenant, fitting, ledger, informers)
        enough = _MANY if shortlist.has_soft_taints or has_preferences(tenant, ledger, informers) else _FEW
        fitting, curable, reasons = self._search(shortlist.hosts, fit, enough)
        refusal = None if fitting else self._refuse(tenant, claims, shortlist.refusals + reasons, curable, informers)
        if is_repeatable and len(fitting) < enough and not (refusal and refusal.nominated):
            self._searches[tenant.likeness()] = _Search(ledger.releases, ledger.arrivals, fitting, refusal)
        return refusal or best(tenant, fitting, ledger, informers)

    def _search(
        self, hosts: Sequence[NodeInfo], fit: NodeFilter, enough: int
    ) -> tuple[list[NodeInfo], list[NodeInfo], Counter[str]]:
        """The nodes that fit, those that preemption might make fit, and what is wrong with all that do not."""
        fitting, curable, reasons = list[NodeInfo](), list[NodeInfo](), list[str]()
        for _ in hosts:
            self._cursor += 1
            host = hosts[(self._cursor - 1) % len(hosts)]
            if misfit := fit.misfit(host):
                reasons += misfit.reasons
                if misfit.is_curable:
                    curable.append(host)
            else:
                fitting.append(host)
                if len(fitting) == enough:
                    break
        return fitting, curable, Counter(reasons)

    def _last_search(self, tenant: PodInfo) -> _Search | None:
        if self._searches and next(iter(self._searches.values())).releases != self._ledger.releases:
            self.forget_searches()
        return self._searches.get(tenant.likeness()) if self._searches else None

    def _refuse(
        self, tenant: PodInfo, claims: Claims, reasons: Counter[str], curable: list[NodeInfo], informers: Informers
    ) -> Refusal:
        ledger, nominated = self._ledger, self._nominated(tenant)
        none_of = f"0/{len(ledger.nodes)} nodes are available:"
        message = f"{none_of} {_summary(reasons)}."
        hopeless = f"{message} no new claims to deallocate, preemption:"
        if tenant.pod["spec"].get("preemptionPolicy") == "Never":
            return Refusal(f"{hopeless} not eligible due to preemptionPolicy=Never.")
        if nominated and nominated in curable and _is_being_cleared(nominated, tenant):
            return Refusal(f"{hopeless} not eligible due to a terminating pod on the nominated node.", nominated.name)
        outcome = cheapest_preemption(
            tenant, curable, lambda host: NodeFilter(tenant, claims, ledger, informers).misfit(host), ledger, informers
        )
        if isinstance(outcome, Preemption):
            return Refusal(message, outcome.host.name, outcome.victims)
        outcome += Counter({"Preemption is not helpful for scheduling": len(ledger.nodes) - len(curable)})
        return Refusal(f"{hopeless} {none_of} {_summary(outcome)}.")

    def _nominated(self, tenant: PodInfo) -> NodeInfo | None:
        return self._ledger.nodes.get(dig(tenant.pod, "status", "nominatedNodeName", default=""))


def _is_being_cleared(host: NodeInfo, tenant: PodInfo) -> bool:
    return any(each.priority < tenant.priority and is_terminating(each.pod) for each in host.tenants.values())


def _summary(reasons: Counter[str]) -> str:
    return ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items()))
