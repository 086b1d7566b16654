"""Eviction: a delete that a PodDisruptionBudget may refuse."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import (
    ApiError,
    ConflictError,
    TooManyRequestsError,
    conflict,
    forbidden,
    not_found,
    success,
)
from kubeling._apimachinery.objects import (
    Obj,
    generation_of,
    is_terminating,
    labels_of,
    name_of,
    version_of,
    with_value,
)
from kubeling._apimachinery.resources import DISRUPTION_BUDGETS, PODS
from kubeling._apimachinery.selectors import Selector
from kubeling._apiserver.registry.commits import retrying
from kubeling._apiserver.registry.request import RequestContext
from kubeling._helpers.pods import is_ready, phase_of
from kubeling._storage.backend import StaleError

if TYPE_CHECKING:
    from kubeling._apiserver.registry.registry import Registry

# The budget's controller clears these entries. So many mean that it has stopped.
_MAX_DISRUPTED_PODS = 2000
_REFUSED = "Cannot evict pod as it would violate the pod's disruption budget."
_TARGETED = {
    "type": "DisruptionTarget",
    "status": "True",
    "lastProbeTime": None,
    "reason": "EvictionByEvictionAPI",
    "message": "Eviction API: evicting",
}


async def evict(registry: Registry, call: RequestContext, eviction: Obj) -> Obj:
    options = eviction.get("deleteOptions", {})
    if "dryRun" in options:
        call = replace(call, options=replace(call.options, dry_run=True))
    await retrying(call, _Eviction(registry, call, options).attempt)
    return success(code=201)


class _Eviction:
    def __init__(self, registry: Registry, call: RequestContext, options: Obj) -> None:
        self._registry, self._options = registry, options
        self._call = call.redirected(registry.served(PODS), call.name)
        self._now = registry.environment.clock.timestamp()
        self._is_paid_for = False

    async def attempt(self, _call: RequestContext) -> None:
        record = await self._registry.commits.read(self._call)
        if record is None:
            raise not_found(PODS, self._call.name)
        pod, given = record.object, self._options.get("preconditions", {})
        if failure := Preconditions(given.get("uid"), given.get("resourceVersion")).failure(pod):
            raise conflict(PODS, name_of(pod), failure)
        if not self._is_paid_for and (budget := self._budget_at_stake(pod)):
            await self._spend(budget)
            self._is_paid_for = True
        # The verdict holds for the pod as it was read: if it has changed since, this write sends us back.
        conditions = with_condition(conditions_of(pod), _TARGETED, self._now)
        marked = await self._registry.commits.put(
            self._call, record, with_value(pod, ("status", "conditions"), conditions)
        )
        unchanged = {"uid": pod["metadata"]["uid"], "resourceVersion": version_of(marked.object)}
        try:
            # Admission has seen the eviction, and does not see its delete.
            await self._registry.deletes.delete(self._call, {**self._options, "preconditions": unchanged}, admit=False)
        except ConflictError:
            raise StaleError from None

    def _budget_at_stake(self, pod: Obj) -> Obj | None:
        if is_terminating(pod) or phase_of(pod) in ("Pending", "Succeeded", "Failed"):
            return None
        budgets = [
            each
            for each in self._registry.lister.list(DISRUPTION_BUDGETS, self._call.namespace)
            if "selector" in each["spec"] and Selector.of(each["spec"]["selector"]).matches(labels_of(pod))
        ]
        if len(budgets) > 1:
            raise ApiError(
                "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support."
            )
        return budgets[0] if budgets and (is_ready(pod) or not _lets_unhealthy_go(budgets[0])) else None

    async def _spend(self, budget: Obj) -> None:
        _check_allowance(budget)
        status = {**budget["status"], "disruptionsAllowed": budget["status"]["disruptionsAllowed"] - 1}
        status["disruptedPods"] = dict(sorted({**status.get("disruptedPods", {}), self._call.name: self._now}.items()))
        if not status["disruptionsAllowed"]:
            spent = {"type": "DisruptionAllowed", "status": "False", "reason": "InsufficientPods", "message": ""}
            spent["observedGeneration"] = status["observedGeneration"]
            status["conditions"] = with_condition(conditions_of(budget), spent, self._now)
        call = self._call.redirected(self._registry.served(DISRUPTION_BUDGETS), name_of(budget))
        await self._registry.commits.put(call, self._registry.store.get(call.key), {**budget, "status": status})


def _lets_unhealthy_go(budget: Obj) -> bool:
    if budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow":
        return True
    return bool(budget["status"]["currentHealthy"] >= budget["status"]["desiredHealthy"] > 0)


def _check_allowance(budget: Obj) -> None:
    name, status = name_of(budget), budget["status"]
    resource = DISRUPTION_BUDGETS._replace(plural="poddisruptionbudget")
    if status.get("observedGeneration", 0) < generation_of(budget):
        raise _refusal(f"The disruption budget {name} is still being processed by the server.", retryAfterSeconds=10)
    if status["disruptionsAllowed"] < 0:
        raise forbidden(resource, name, "pdb disruptions allowed is negative")
    if len(status.get("disruptedPods", ())) > _MAX_DISRUPTED_PODS:
        raise forbidden(
            resource, name, "DisruptedPods map too big - too many evictions not confirmed by PDB controller"
        )
    if status["disruptionsAllowed"] == 0:
        wanted, healthy = status["desiredHealthy"], status["currentHealthy"]
        raise _refusal(f"The disruption budget {name} needs {wanted} healthy pods and has {healthy} currently")


def _refusal(cause: str, **details: int) -> TooManyRequestsError:
    return TooManyRequestsError(_REFUSED, {"causes": [{"reason": "DisruptionBudget", "message": cause}], **details})
