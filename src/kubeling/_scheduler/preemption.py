"""Which pods of lower priority must go, and from which node, so that a pod fits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct

from kubeling._apimachinery.objects import dig, name_of, uid_of
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.disruption import budgets_of
from kubeling._scheduler.cache import NodeInfo, SchedulerCache
from kubeling._scheduler.filter import FilterStatus
from kubeling._scheduler.pod_info import PodInfo

_MOST_CANDIDATES = 16
_NO_VICTIMS = FilterStatus(["No preemption victims found for incoming pod"])


class Preemption(Struct, frozen=True):
    host: NodeInfo
    victims: list[PodInfo]
    broken_budgets: int

    def cost(self) -> tuple[int, ...]:
        priorities = [each.priority for each in self.victims]
        return self.broken_budgets, max(priorities), sum(each + 2**31 for each in priorities), len(priorities)


def cheapest_preemption(
    tenant: PodInfo,
    hosts: Sequence[NodeInfo],
    misfit: Callable[[NodeInfo], FilterStatus | None],
    ledger: SchedulerCache,
    informers: Informers,
) -> Preemption | Counter[str]:
    """Or else how many of these nodes it fails on, for each reason. `misfit` must read the ledger afresh."""
    candidates, reasons = list[Preemption](), Counter[str]()
    for host in hosts:
        outcome = _on(host, tenant, misfit, ledger, informers)
        if isinstance(outcome, FilterStatus):
            reasons.update(outcome.reasons)
            continue
        candidates.append(outcome)
        if len(candidates) >= _MOST_CANDIDATES and not all(each.broken_budgets for each in candidates):
            break
    return min(candidates, key=Preemption.cost) if candidates else reasons


def _on(
    host: NodeInfo,
    tenant: PodInfo,
    misfit: Callable[[NodeInfo], FilterStatus | None],
    ledger: SchedulerCache,
    informers: Informers,
) -> Preemption | FilterStatus:
    """Takes out every lesser pod, then puts back each that can stay. The ledger ends as it began."""
    if min(host.priorities, default=tenant.priority) >= tenant.priority:
        return _NO_VICTIMS
    lesser = [each for each in host.tenants.values() if each.priority < tenant.priority]
    lesser.sort(key=lambda each: (-each.priority, dig(each.pod, "status", "startTime", default="~")))
    protected, victims = _beyond_budget(lesser, informers), []
    for each in lesser:
        ledger.remove(each)
    try:
        if still := misfit(host):
            return still
        for each in sorted(lesser, key=lambda each: each.uid not in protected):
            ledger.add(each)
            if misfit(host):
                ledger.remove(each)
                victims.append(each)
    finally:
        for each in lesser:
            if each.uid not in ledger.tenants:
                ledger.add(each)
    return Preemption(host, victims, sum(each.uid in protected for each in victims)) if victims else _NO_VICTIMS


def _beyond_budget(tenants: Sequence[PodInfo], informers: Informers) -> set[str]:
    """The UIDs of those whose budgets would be overdrawn, if all went in this order."""
    spent, beyond = Counter[str](), set()
    for tenant in tenants:
        for budget in budgets_of(tenant.pod, informers):
            status = budget.get("status", {})
            if name_of(tenant.pod) not in status.get("disruptedPods", ()):
                spent[uid_of(budget)] += 1
                if spent[uid_of(budget)] > status.get("disruptionsAllowed", 0):
                    beyond.add(tenant.uid)
    return beyond
