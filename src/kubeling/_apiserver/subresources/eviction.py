"""pods/eviction: a delete that a PodDisruptionBudget may refuse."""

from __future__ import annotations

from msgspec.structs import replace

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import ApiError, ConflictError, TooManyRequestsError, conflict, forbidden, success
from kubeling._apimachinery.objects import (
    Obj,
    dig,
    generation_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    with_value,
)
from kubeling._apimachinery.resources import DISRUPTION_BUDGETS, PODS, Ref
from kubeling._apimachinery.selector_keys import keys_selecting, selector_keys
from kubeling._apimachinery.selectors import Selector
from kubeling._apiserver.admission.chain import Admission
from kubeling._apiserver.registry.commits import Commits, retrying
from kubeling._apiserver.registry.delete import Deletes
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import Body, RequestContext
from kubeling._apiserver.registry.served_resources import builtin
from kubeling._apiserver.subresources.create_only import CreateOnlyStorage
from kubeling._helpers.pods import is_ready, phase_of
from kubeling._storage.backend import StaleError
from kubeling._storage.records import Record
from kubeling._util.clock import Clock
from kubeling._util.multi_index import MultiIndex

# The disruption controller clears a budget's `disruptedPods`, so this many mean that it has stopped.
_MAX_DISRUPTED_PODS = 2000
_REFUSED = "Cannot evict pod as it would violate the pod's disruption budget."
_TARGETED = {
    "type": "DisruptionTarget",
    "status": "True",
    "lastProbeTime": None,
    "reason": "EvictionByEvictionAPI",
    "message": "Eviction API: evicting",
}


class EvictionStorage(CreateOnlyStorage):
    """The storage of pods/eviction (`EvictionREST`)."""

    def __init__(
        self, admission: Admission, commits: Commits, deletes: Deletes, lister: StoreLister, clock: Clock
    ) -> None:
        super().__init__(admission, self._evict)
        self._commits, self._deletes, self._lister, self._clock = commits, deletes, lister, clock
        self._budgets = MultiIndex[Ref, Obj]()
        lister.follow(DISRUPTION_BUDGETS, self._index_budget)

    async def create(self, ctx: RequestContext, body: Body) -> Record:
        # The beta version is no longer served, but Kubernetes still takes its Evictions, which have the same fields.
        if dig(body.value, "apiVersion") == "policy/v1beta1" and body.value.get("kind") in (None, "", "Eviction"):
            body = replace(body, value={**body.value, "apiVersion": "policy/v1"})
        return await super().create(ctx, body)

    def _index_budget(self, old: Obj | None, new: Obj | None) -> None:
        if old:
            self._budgets.remove(DISRUPTION_BUDGETS.ref(old))
        if new and "selector" in new["spec"]:
            keys = selector_keys(Selector.of(new["spec"]["selector"]), namespace_of(new))
            self._budgets.put(DISRUPTION_BUDGETS.ref(new), new, keys)

    async def _evict(self, ctx: RequestContext, eviction: Obj) -> Obj:
        options, now, is_charged = eviction.get("deleteOptions", {}), self._clock.timestamp(), False
        if "dryRun" in options:
            ctx = replace(ctx, options=replace(ctx.options, dry_run=True))

        async def attempt(ctx: RequestContext) -> None:
            nonlocal is_charged
            record, given = await self._commits.require(ctx), options.get("preconditions", {})
            if failure := Preconditions(given.get("uid"), given.get("resourceVersion")).failure(record.object):
                raise conflict(PODS, ctx.name, failure)
            if not is_charged and (budget := self._budget_to_charge(ctx, record.object)):
                await self._charge(ctx, budget, now)
                is_charged = True
            await self._mark_and_delete(ctx, record, options, now)

        await retrying(ctx.for_object(ctx.served, ctx.name), attempt)
        return success(code=201)

    def _budget_to_charge(self, ctx: RequestContext, pod: Obj) -> Obj | None:
        if is_terminating(pod) or phase_of(pod) in ("Pending", "Succeeded", "Failed"):
            return None
        budgets = [
            budget
            for key in keys_selecting(labels_of(pod), ctx.namespace, self._budgets.count)
            for budget in self._budgets.find(key).values()
            if Selector.of(budget["spec"]["selector"]).matches(labels_of(pod))
        ]
        if len(budgets) > 1:
            raise ApiError(
                "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support."
            )
        return budgets[0] if budgets and (is_ready(pod) or not _allows_unhealthy_eviction(budgets[0])) else None

    async def _charge(self, ctx: RequestContext, budget: Obj, now: str) -> None:
        _check_allowance(budget)
        status = {**budget["status"], "disruptionsAllowed": budget["status"]["disruptionsAllowed"] - 1}
        status["disruptedPods"] = dict(sorted({**status.get("disruptedPods", {}), ctx.name: now}.items()))
        if not status["disruptionsAllowed"]:
            spent = {"type": "DisruptionAllowed", "status": "False", "reason": "InsufficientPods", "message": ""}
            spent["observedGeneration"] = status["observedGeneration"]
            status["conditions"] = with_condition(conditions_of(budget), spent, now)
        old = self._lister.record(DISRUPTION_BUDGETS.ref(budget))
        ctx = ctx.for_object(builtin(DISRUPTION_BUDGETS), name_of(budget))
        await self._commits.put(ctx, old, {**budget, "status": status})

    async def _mark_and_delete(self, ctx: RequestContext, record: Record, options: Obj, now: str) -> None:
        """The decision holds for the pod as it was read, so a change to the pod since then restarts the attempt."""
        conditions = with_condition(conditions_of(record.object), _TARGETED, now)
        marked = await self._commits.put(ctx, record, with_value(record.object, ("status", "conditions"), conditions))
        preconditions = {key: marked.object["metadata"][key] for key in ("uid", "resourceVersion")}
        try:
            # Admission has seen the eviction, and does not see its delete.
            await self._deletes.delete(ctx, {**options, "preconditions": preconditions}, admit=False)
        except ConflictError:
            raise StaleError from None


def _allows_unhealthy_eviction(budget: Obj) -> bool:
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
        cause = "DisruptedPods map too big - too many evictions not confirmed by PDB controller"
        raise forbidden(resource, name, cause)
    if status["disruptionsAllowed"] == 0:
        wanted, healthy = status["desiredHealthy"], status["currentHealthy"]
        raise _refusal(f"The disruption budget {name} needs {wanted} healthy pods and has {healthy} currently")


def _refusal(cause: str, **details: int) -> TooManyRequestsError:
    return TooManyRequestsError(_REFUSED, {"causes": [{"reason": "DisruptionBudget", "message": cause}], **details})
