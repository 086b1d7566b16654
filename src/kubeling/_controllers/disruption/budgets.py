"""PodDisruptionBudgets: how many of their pods are healthy, and how many more may be evicted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from kubeling._controllers.updates import write_status
from kubeling._core.conditions import conditions_of, with_condition
from kubeling._core.errors import KubelingError, NotFoundError
from kubeling._core.objects import (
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
from kubeling._core.pods import is_ready
from kubeling._core.resources import (
    DEPLOYMENTS,
    DISRUPTION_BUDGETS,
    PODS,
    REPLICA_SETS,
    REPLICATION_CONTROLLERS,
    STATEFUL_SETS,
    Ref,
)
from kubeling._core.selectors import Selector
from kubeling._core.text import quote
from kubeling._core.times import parse_time
from kubeling._runtime.cache import Change
from kubeling._runtime.caches import Caches
from kubeling._runtime.controller import Context, Controller, Requeue, Trigger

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


async def keep_status(budget: Obj, ctx: Context) -> Requeue | None:
    pods, old = _selected(budget, ctx.caches), budget.get("status", {})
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


def _conditions(budget: Obj, allows: bool, reason: str, message: str, generation: int, ctx: Context) -> list[Obj]:
    condition = {"type": "DisruptionAllowed", "status": str(allows), "reason": reason, "message": message}
    condition = edited(condition, observedGeneration=generation or None)
    return with_condition(conditions_of(budget), condition, ctx.clock.timestamp())


async def _expected_and_desired(budget: Obj, pods: Sequence[Obj], ctx: Context) -> tuple[int, int]:
    least, most_down = budget["spec"].get("minAvailable"), budget["spec"].get("maxUnavailable")
    if most_down is None and not isinstance(least, str):
        return (0, 0) if least is None else (len(pods), least)
    scales: dict[str, int] = {}
    for pod in {dig(controller_of(each), "uid"): each for each in pods}.values():
        if owner := controller_of(pod):
            workload, replicas = await _scale(owner, pod, ctx)
            scales[workload] = replicas
        else:
            ctx.events.warning(budget, "UnmanagedPods", _UNMANAGED)
    expected = sum(scales.values())
    return expected, _share(least, expected) if most_down is None else max(0, expected - _share(most_down, expected))


def _share(amount: int | str, total: int) -> int:
    return amount if isinstance(amount, int) else -(-int(amount.removesuffix("%")) * total // 100)


async def _scale(owner: Obj, pod: Obj, ctx: Context) -> tuple[str, int]:
    """The UID and the replicas of the workload that a pod belongs to. A Deployment stands for its ReplicaSets."""
    kind, namespace = (owner["apiVersion"], owner["kind"]), namespace_of(pod)
    if resource := _BY_KIND.get(kind):
        found = ctx.caches[resource].get(namespace, owner["name"])
    else:
        found = await _custom_scale(owner, namespace, ctx)
    if not found or uid_of(found) != owner["uid"]:
        raise _UncountableError(f"found no controllers for pod {quote(name_of(pod))}")
    parent = controller_of(found) if resource == REPLICA_SETS else None
    if parent and _BY_KIND.get((parent["apiVersion"], parent["kind"])) == DEPLOYMENTS:
        return await _scale(parent, pod, ctx)
    return uid_of(found), dig(found, "spec", "replicas", default=0)


async def _custom_scale(owner: Obj, namespace: str, ctx: Context) -> Obj | None:
    kind = owner["apiVersion"], owner["kind"]
    resource = ctx.caches.resource_for(*kind) or (await ctx.api.discover()).for_kind(*kind)
    if resource is None:
        raise _UncountableError(f"no matches for kind {quote(kind[1])} in version {quote(kind[0])}")
    try:
        return await ctx.api.get(Ref(resource, namespace, owner["name"]), subresource="scale")
    except NotFoundError:
        resources = (await ctx.api.discover()).resources
        if not any(each.resource == resource and "scale" in each.subresources for each in resources):
            raise _UncountableError(f"{resource} does not implement the scale subresource") from None
        return None


def _selects(budget: Obj) -> Selector | None:
    """A null selector selects no pod, and an empty one all."""
    selector = dig(budget, "spec", "selector")
    return None if selector is None else Selector.of(selector)


def _selected(budget: Obj, caches: Caches) -> list[Obj]:
    if (selector := _selects(budget)) is None:
        return []
    namespace, labels = namespace_of(budget), dig(budget, "spec", "selector", "matchLabels", default={})
    narrowed = (caches[PODS].find(_by_label, (namespace, *each)) for each in labels.items())
    candidates = min(narrowed, key=len) if labels else caches[PODS].in_namespace(namespace)
    return [each for each in candidates if selector.matches(labels_of(each))]


def _by_label(pod: Obj) -> Iterable[tuple[str, str, str]]:
    return [(namespace_of(pod), *each) for each in labels_of(pod).items()]


def _budgets_of(change: Change, caches: Caches) -> Iterator[Ref]:
    for budget in caches[DISRUPTION_BUDGETS].in_namespace(namespace_of(change.latest)):
        if (selector := _selects(budget)) is not None and any(selector.matches(labels_of(e)) for e in change.sides):
            yield DISRUPTION_BUDGETS.ref(budget)


def _budgets_beside(change: Change, caches: Caches) -> Iterator[Ref]:
    if dig(change.old, "spec", "replicas") != dig(change.new, "spec", "replicas"):
        yield from map(DISRUPTION_BUDGETS.ref, caches[DISRUPTION_BUDGETS].in_namespace(namespace_of(change.latest)))


DISRUPTION = Controller(
    "disruption",
    DISRUPTION_BUDGETS,
    keep_status,
    triggers=(Trigger(PODS, _budgets_of), *(Trigger(each, _budgets_beside) for each in _WORKLOADS)),
    component="controllermanager",
)
