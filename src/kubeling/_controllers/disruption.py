"""PodDisruptionBudgets: how many of their pods are healthy, and how many more may be evicted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import timedelta

from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import KubelingError, NotFoundError
from kubeling._apimachinery.intstr import scaled_value
from kubeling._apimachinery.objects import (
    Obj,
    controller_of,
    dig,
    edited,
    generation_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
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
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.burst_limit import let_changes_gather
from kubeling._controllers.util.controllerutil import condition, write_status
from kubeling._controllers.util.label_index import LabelKey, anchor, selected, selector_at, suitors
from kubeling._helpers.pods import is_ready

# An eviction spends the budget before it deletes the pod. If the pod is still there this much later, it is refunded.
_EVICTION_TIMEOUT = timedelta(minutes=2)
_WORKLOADS = (DEPLOYMENTS, REPLICA_SETS, REPLICATION_CONTROLLERS, STATEFUL_SETS)
_BY_KIND = {(each.api_version, each.kind): each for each in _WORKLOADS}
_UNMANAGED = (
    "Pods selected by this PodDisruptionBudget have no controller, so the number of expected pods is not defined: "
    "give them one, or use an integer minAvailable"
)


class _UncountableError(KubelingError):
    pass


async def _keep_status(budget: Obj, ctx: ReconcileContext) -> Requeue | None:
    selector = _selector(budget)
    pods = [] if selector is None else selected(selector, namespace_of(budget), ctx.informers[PODS])
    again = await _count(budget, pods, ctx)
    await let_changes_gather(len(pods))
    return again


async def _count(budget: Obj, pods: Sequence[Obj], ctx: ReconcileContext) -> Requeue | None:
    old = budget.get("status", {})
    try:
        expected, desired = await _expected_and_desired(budget, pods, ctx)
    except _UncountableError as error:
        conditions = _conditions(budget, False, "SyncFailed", str(error), old.get("observedGeneration", 0), ctx)
        if await write_status(budget, {**old, "disruptionsAllowed": 0, "conditions": conditions}, ctx) is not budget:
            message = f"Failed to calculate the number of expected pods: {error}"
            ctx.events.warning(budget, "CalculateExpectedPodCountFailed", message)
        return None

    living = {name_of(each): each for each in pods if not is_terminating(each)}
    overdue = ctx.clock.now() - _EVICTION_TIMEOUT
    evicted = {
        name: at for name, at in old.get("disruptedPods", {}).items() if name in living and parse_time(at) > overdue
    }
    healthy = sum(is_ready(pod) for name, pod in living.items() if name not in evicted)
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
    least, most_down = budget["spec"].get("minAvailable"), budget["spec"].get("maxUnavailable")
    if most_down is None and not isinstance(least, str):
        return (0, 0) if least is None else (len(pods), least)
    scales: dict[str, int] = {}
    one_for_each_owner = {dig(controller_of(each), "uid"): each for each in pods}
    for pod in one_for_each_owner.values():
        if owner := controller_of(pod):
            workload, replicas = await _scale(owner, pod, ctx)
            scales[workload] = replicas
        else:
            ctx.events.warning(budget, "UnmanagedPods", _UNMANAGED)
    expected = sum(scales.values())
    if most_down is None:
        return expected, scaled_value(expected, least)
    return expected, max(0, expected - scaled_value(expected, most_down))


async def _scale(owner: Obj, pod: Obj, ctx: ReconcileContext) -> tuple[str, int]:
    """The UID and the replicas of the workload that a pod belongs to. A Deployment stands for its ReplicaSets."""
    kind, namespace = (owner["apiVersion"], owner["kind"]), namespace_of(pod)
    if resource := _BY_KIND.get(kind):
        found = ctx.informers[resource].get(namespace, owner["name"])
    else:
        found = await _custom_scale(owner, namespace, ctx)
    if not found or uid_of(found) != owner["uid"]:
        raise _UncountableError(f"found no controllers for pod {quote(name_of(pod))}")
    parent = controller_of(found) if resource == REPLICA_SETS else None
    if parent and _BY_KIND.get((parent["apiVersion"], parent["kind"])) == DEPLOYMENTS:
        return await _scale(parent, pod, ctx)
    return uid_of(found), dig(found, "spec", "replicas", default=0)


async def _custom_scale(owner: Obj, namespace: str, ctx: ReconcileContext) -> Obj | None:
    kind = owner["apiVersion"], owner["kind"]
    resource = ctx.informers.resource_for(*kind) or (await ctx.api.discover()).for_kind(*kind)
    if resource is None:
        raise _UncountableError(f"no matches for kind {quote(kind[1])} in version {quote(kind[0])}")
    try:
        return await ctx.api.get(Ref(resource, namespace, owner["name"]), subresource="scale")
    except NotFoundError:
        resources = (await ctx.api.discover()).resources
        if not any(each.resource == resource and "scale" in each.subresources for each in resources):
            raise _UncountableError(f"{resource} does not implement the scale subresource") from None
        return None


def _selector(budget: Obj) -> Selector | None:
    return selector_at(budget.get("spec", {}), "selector")


def _by_anchor(budget: Obj) -> list[LabelKey]:
    selector = _selector(budget)
    return [] if selector is None else [anchor(selector, namespace_of(budget))]


def budgets_of(pod: Obj, informers: Informers) -> Iterator[Obj]:
    for budget in suitors(pod, informers[DISRUPTION_BUDGETS], _by_anchor):
        if (selector := _selector(budget)) is not None and selector.matches(labels_of(pod)):
            yield budget


def _budgets_of_pod(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if informers[DISRUPTION_BUDGETS].in_namespace(namespace_of(change.latest)):
        yield from (DISRUPTION_BUDGETS.ref(each) for pod in change.sides for each in budgets_of(pod, informers))


def _budgets_beside(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if dig(change.old, "spec", "replicas") != dig(change.new, "spec", "replicas"):
        yield from map(DISRUPTION_BUDGETS.ref, informers[DISRUPTION_BUDGETS].in_namespace(namespace_of(change.latest)))


DISRUPTION_CONTROLLER = Controller(
    "disruption",
    DISRUPTION_BUDGETS,
    _keep_status,
    watches=(
        Watch(PODS, _budgets_of_pod, skip_if_empty=DISRUPTION_BUDGETS),
        *(Watch(each, _budgets_beside, skip_if_empty=DISRUPTION_BUDGETS) for each in _WORKLOADS),
    ),
    component="controllermanager",
)
