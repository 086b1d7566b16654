"""Which pods of lower priority must go, and from which node, so that a pod fits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct

from kubeling._controllers.disruption.budgets import budgets_of
from kubeling._controllers.scheduler.fit import Misfit
from kubeling._controllers.scheduler.ledger import Host, Ledger
from kubeling._controllers.scheduler.tenants import Tenant
from kubeling._core.objects import dig, name_of, uid_of
from kubeling._runtime.caches import Caches

_MOST_CANDIDATES = 16
_NO_VICTIMS = Misfit(["No preemption victims found for incoming pod"])


class Preemption(Struct, frozen=True):
    host: Host
    victims: list[Tenant]
    broken_budgets: int

    def cost(self) -> tuple[int, ...]:
        priorities = [each.priority for each in self.victims]
        return self.broken_budgets, max(priorities), sum(each + 2**31 for each in priorities), len(priorities)


def cheapest_preemption(
    tenant: Tenant, hosts: Sequence[Host], misfit: Callable[[Host], Misfit | None], ledger: Ledger, caches: Caches
) -> Preemption | Counter[str]:
    """Or else how many of these nodes it fails on, for each reason. `misfit` must read the ledger afresh."""
    candidates, reasons = list[Preemption](), Counter[str]()
    for host in hosts:
        outcome = _on(host, tenant, misfit, ledger, caches)
        if isinstance(outcome, Misfit):
            reasons.update(outcome.reasons)
            continue
        candidates.append(outcome)
        if len(candidates) >= _MOST_CANDIDATES and not all(each.broken_budgets for each in candidates):
            break
    return min(candidates, key=Preemption.cost) if candidates else reasons


def _on(
    host: Host, tenant: Tenant, misfit: Callable[[Host], Misfit | None], ledger: Ledger, caches: Caches
) -> Preemption | Misfit:
    """Takes out every lesser pod, then puts back each that can stay. The ledger ends as it began."""
    if min(host.priorities, default=tenant.priority) >= tenant.priority:
        return _NO_VICTIMS
    lesser = [each for each in host.tenants.values() if each.priority < tenant.priority]
    lesser.sort(key=lambda each: (-each.priority, dig(each.pod, "status", "startTime", default="~")))
    protected, victims = _beyond_budget(lesser, caches), []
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


def _beyond_budget(tenants: Sequence[Tenant], caches: Caches) -> set[str]:
    """The UIDs of those whose budgets would be overdrawn, if all went in this order."""
    spent, beyond = Counter[str](), set()
    for tenant in tenants:
        for budget in budgets_of(tenant.pod, caches):
            status = budget.get("status", {})
            if name_of(tenant.pod) not in status.get("disruptedPods", ()):
                spent[uid_of(budget)] += 1
                if spent[uid_of(budget)] > status.get("disruptionsAllowed", 0):
                    beyond.add(tenant.uid)
    return beyond
