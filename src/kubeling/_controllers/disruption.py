"""The disruption controller: counts a PodDisruptionBudget's healthy pods, and how many more may be evicted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial

from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import KubelingError, NotFoundError
from kubeling._apimachinery.numbers import scaled_value
from kubeling._apimachinery.objects import (
    Obj,
    controller_of,
    dig,
    edited,
    generation_of,
    is_terminating,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
)
from kubeling._apimachinery.resources import (
    DEPLOYMENTS,
    DISRUPTION_BUDGETS,
    PODS,
    REPLICA_SETS,
    REPLICATION_CONTROLLERS,
    STATEFUL_SETS,
    Ref,
)
from kubeling._apimachinery.selectors import Selector
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import parse_time
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import coalesce_events, condition, write_status
from kubeling._controllers.util.indexers import MultiIndex, SelectorIndex, select, selector_at
from kubeling._helpers.pods import is_ready

# An eviction is charged to the budget before the pod is deleted. It is refunded if the pod outlasts this time.
_EVICTION_TIMEOUT = timedelta(minutes=2)
_WORKLOADS = (DEPLOYMENTS, REPLICA_SETS, REPLICATION_CONTROLLERS, STATEFUL_SETS)
_BY_KIND = {(kind.api_version, kind.kind): kind for kind in _WORKLOADS}
_UNMANAGED = (
    "Pods selected by this PodDisruptionBudget have no controller, so the number of expected pods is not defined: "
    "give them one, or use an integer minAvailable"
)


class _UncountableError(KubelingError):
    """The number of expected pods cannot be calculated."""


# The budgets, filed under the workloads whose replicas they read.
_Readers = MultiIndex[Ref, None]


async def _sync_budget(readers: _Readers, budget: Obj, ctx: ReconcileContext) -> Requeue | None:
    selector = _selector(budget)
    pods = [] if selector is None else select(selector, namespace_of(budget), ctx.informers[PODS])
    pod_by_owner = {dig(controller_of(pod), "uid"): pod for pod in pods}
    readers.put(ctx.ref, None, (ref for pod in pod_by_owner.values() for ref in _workloads_above(pod, ctx.informers)))
    requeue = await _update_status(budget, pods, ctx)
    await coalesce_events(len(pods))
    return requeue


def _workloads_above(pod: Obj, informers: Informers) -> Iterator[Ref]:
    """The pod's controller, and that one's."""
    obj: Obj | None = pod
    for _ in range(2):
        if obj and (owner := controller_of(obj)) and (resource := _BY_KIND.get((owner["apiVersion"], owner["kind"]))):
            yield (ref := Ref(resource, namespace_of(pod), owner["name"]))
            obj = informers.get(ref)


async def _update_status(budget: Obj, pods: Sequence[Obj], ctx: ReconcileContext) -> Requeue | None:
    old = budget.get("status", {})
    try:
        expected, desired = await _expected_and_desired(budget, pods, ctx)
    except _UncountableError as error:
        conditions = _conditions(budget, False, "SyncFailed", str(error), old.get("observedGeneration", 0), ctx)
        if await write_status(budget, {**old, "disruptionsAllowed": 0, "conditions": conditions}, ctx) is not budget:
            message = f"Failed to calculate the number of expected pods: {error}"
            ctx.events.warning(budget, "CalculateExpectedPodCountFailed", message)
        return None

    staying = {name_of(pod): pod for pod in pods if not is_terminating(pod)}
    overdue = ctx.clock.now() - _EVICTION_TIMEOUT
    disrupted = old.get("disruptedPods", {})
    evicted = {name: at for name, at in disrupted.items() if name in staying and parse_time(at) > overdue}
    healthy = sum(is_ready(pod) for name, pod in staying.items() if name not in evicted)
    allowed = max(0, healthy - desired) if expected else 0
    reason = "SufficientPods" if allowed else "InsufficientPods"
    status = edited(
        {"observedGeneration": generation_of(budget), "disruptionsAllowed": allowed},
        disruptedPods=evicted or None,
        currentHealthy=healthy,
        desiredHealthy=desired,
        expectedPods=expected,
        conditions=_conditions(budget, allowed > 0, reason, "", generation_of(budget), ctx),
    )
    if await write_status(budget, status, ctx) is not budget and not pods:
        ctx.events.normal(budget, "NoPods", "No matching pods found")
    return Requeue(at=min(map(parse_time, evicted.values())) + _EVICTION_TIMEOUT) if evicted else None


def _conditions(
    budget: Obj, allows: bool, reason: str, message: str, generation: int, ctx: ReconcileContext
) -> list[Obj]:
    new = edited(condition("DisruptionAllowed", allows, reason, message), observedGeneration=generation or None)
    return with_condition(conditions_of(budget), new, ctx.clock.timestamp())


async def _expected_and_desired(budget: Obj, pods: Sequence[Obj], ctx: ReconcileContext) -> tuple[int, int]:
    min_available, max_unavailable = budget["spec"].get("minAvailable"), budget["spec"].get("maxUnavailable")
    if max_unavailable is None and not isinstance(min_available, str):
        return (0, 0) if min_available is None else (len(pods), min_available)
    scales: dict[str, int] = {}
    pod_by_owner = {dig(controller_of(pod), "uid"): pod for pod in pods}
    for pod in pod_by_owner.values():
        if owner := controller_of(pod):
            workload, replicas = await _workload_scale(owner, pod, ctx)
            scales[workload] = replicas
        else:
            ctx.events.warning(budget, "UnmanagedPods", _UNMANAGED)
    expected = sum(scales.values())
    if max_unavailable is None:
        return expected, scaled_value(expected, min_available)
    return expected, max(0, expected - scaled_value(expected, max_unavailable))


async def _workload_scale(owner: Obj, pod: Obj, ctx: ReconcileContext) -> tuple[str, int]:
    """The UID and the replicas of the workload that a pod belongs to. A Deployment stands for its ReplicaSets."""
    kind, namespace = (owner["apiVersion"], owner["kind"]), namespace_of(pod)
    if resource := _BY_KIND.get(kind):
        obj = ctx.informers[resource].get(namespace, owner["name"])
    else:
        obj = await _custom_scale(owner, namespace, ctx)
    if not obj or uid_of(obj) != owner["uid"]:
        raise _UncountableError(f"found no controllers for pod {quote(name_of(pod))}")
    parent = controller_of(obj) if resource == REPLICA_SETS else None
    if parent and _BY_KIND.get((parent["apiVersion"], parent["kind"])) == DEPLOYMENTS:
        return await _workload_scale(parent, pod, ctx)
    return uid_of(obj), dig(obj, "spec", "replicas", default=0)


async def _custom_scale(owner: Obj, namespace: str, ctx: ReconcileContext) -> Obj | None:
    kind = owner["apiVersion"], owner["kind"]
    resource = ctx.informers.resource_for(*kind) or (await ctx.api.discover()).for_kind(*kind)
    if resource is None:
        raise _UncountableError(f"no matches for kind {quote(kind[1])} in version {quote(kind[0])}")
    try:
        return await ctx.api.get(Ref(resource, namespace, owner["name"]), subresource="scale")
    except NotFoundError:
        resources = (await ctx.api.discover()).resources
        if not any(served.resource == resource and "scale" in served.subresources for served in resources):
            raise _UncountableError(f"{resource} does not implement the scale subresource") from None
        return None


def _selector(budget: Obj) -> Selector | None:
    return selector_at(budget.get("spec", {}), "selector")


BUDGETS = SelectorIndex(DISRUPTION_BUDGETS, _selector)


def _budgets_of_pod(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if informers[DISRUPTION_BUDGETS].in_namespace(namespace_of(event.latest)):
        for pod in event.sides:
            yield from map(DISRUPTION_BUDGETS.ref, BUDGETS.selecting(pod, informers))


def disruption_controller() -> Controller:
    readers = _Readers()

    async def forget(ctx: ReconcileContext) -> None:
        readers.remove(ctx.ref)

    def budgets_of_workload(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        old, new = event.old, event.new
        if not old or not new or old["spec"]["replicas"] != new["spec"]["replicas"] or owners_of(old) != owners_of(new):
            yield from readers.find(event.ref)

    return Controller(
        "disruption",
        DISRUPTION_BUDGETS,
        partial(_sync_budget, readers),
        reconcile_absent=forget,
        watches=(
            Watch(PODS, _budgets_of_pod, skip_if_empty=DISRUPTION_BUDGETS),
            *(Watch(kind, budgets_of_workload, skip_if_empty=DISRUPTION_BUDGETS) for kind in _WORKLOADS),
        ),
        component="controllermanager",
    )
