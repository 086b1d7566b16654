"""Where a pod goes, or why it goes nowhere. It does no I/O, so one decision is whole before the next begins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kubeling._controllers.scheduler.fit import Fit
from kubeling._controllers.scheduler.ledger import Host, Ledger
from kubeling._controllers.scheduler.preemption import Preemption, cheapest_preemption
from kubeling._controllers.scheduler.ranking import best
from kubeling._controllers.scheduler.tenants import Tenant
from kubeling._controllers.scheduler.volumes import Claims
from kubeling._core.objects import dig, is_terminating
from kubeling._runtime.caches import Caches

# How many fitting nodes are compared, for a pod without preferences and for one with.
_FEW, _MANY = 4, 100
_NO_DEVICES = "Kubeling does not implement scheduling with resource claims"


class Refusal(NamedTuple):
    message: str
    # The node on which room is being made, and the pods that have yet to be told to go.
    nominated: str = ""
    victims: Sequence[Tenant] = ()


class Decider:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # Each search goes on from where the last one ended, so that all nodes get their turn.
        self._cursor = 0

    def decide(self, tenant: Tenant, claims: Claims, caches: Caches) -> Host | Refusal:
        ledger, spec = self._ledger, tenant.pod["spec"]
        if not ledger.nodes:
            return Refusal("no nodes available to schedule pods")
        if "resourceClaims" in spec:
            return Refusal(_NO_DEVICES)
        if claims.obstacle:
            return self._refuse(tenant, claims, claims.obstacle, [], caches)

        hosts, refusals, has_soft_taints = ledger.shortlist(spec)
        fit, nominated = Fit(tenant, claims, ledger, caches), self._nominated(tenant)
        if nominated and nominated in hosts and not fit.misfit(nominated):
            return nominated
        enough = _MANY if has_soft_taints or "affinity" in spec or "topologySpreadConstraints" in spec else _FEW
        fitting, curable, reasons = list[Host](), list[Host](), list[str]()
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
        if fitting:
            return best(tenant, fitting, ledger, caches)
        return self._refuse(tenant, claims, _summary(refusals + Counter(reasons)), curable, caches)

    def _refuse(self, tenant: Tenant, claims: Claims, cause: str, curable: list[Host], caches: Caches) -> Refusal:
        ledger, nominated = self._ledger, self._nominated(tenant)
        none_of = f"0/{len(ledger.nodes)} nodes are available:"
        message = f"{none_of} {cause}."
        hopeless = f"{message} no new claims to deallocate, preemption:"
        if tenant.pod["spec"].get("preemptionPolicy") == "Never":
            return Refusal(f"{hopeless} not eligible due to preemptionPolicy=Never.")
        if nominated and nominated in curable and _is_being_cleared(nominated, tenant):
            return Refusal(f"{hopeless} not eligible due to a terminating pod on the nominated node.", nominated.name)
        outcome = cheapest_preemption(
            tenant, curable, lambda host: Fit(tenant, claims, ledger, caches).misfit(host), ledger, caches
        )
        if isinstance(outcome, Preemption):
            return Refusal(message, outcome.host.name, outcome.victims)
        outcome += Counter({"Preemption is not helpful for scheduling": len(ledger.nodes) - len(curable)})
        return Refusal(f"{hopeless} {none_of} {_summary(outcome)}.")

    def _nominated(self, tenant: Tenant) -> Host | None:
        return self._ledger.nodes.get(dig(tenant.pod, "status", "nominatedNodeName", default=""))


def _is_being_cleared(host: Host, tenant: Tenant) -> bool:
    return any(each.priority < tenant.priority and is_terminating(each.pod) for each in host.tenants.values())


def _summary(reasons: Counter[str]) -> str:
    return ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items()))
