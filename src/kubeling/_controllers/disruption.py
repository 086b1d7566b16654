"""The disruption controller: counts a PodDisruptionBudget's healthy pods, and how many more may be evicted."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta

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
from kubeling._controllers.util.controllerutil import condition, write_status
from kubeling._controllers.util.indexers import SelectorIndex, selector_at
from kubeling._controllers.util.selected_pods import SelectedPods
from kubeling._helpers.pods import is_ready
from kubeling._util.multi_index import MultiIndex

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


class _BudgetPods:
    """A budget's pods, and the scales of their controllers."""

    def __init__(self) -> None:
        # By name, and filed under the controller's UID, which is empty for a pod that has none.
        self.pods = MultiIndex[str, Obj]()
        self.healthy: set[str] = set()
        # By the controller's UID, the UID and the replicas of its workload. Those in `unread` may have changed.
        self.scales: dict[str, tuple[str, int]] = {}
        self.unread: dict[str, None] = {}

    def put(self, name: str, pod: Obj | None) -> None:
        self.healthy.discard(name)
        if old := self.pods.remove(name):
            self.unread[_controller_uid(old)] = None
        if pod:
            self.pods.put(name, pod, [_controller_uid(pod)])
            self.unread[_controller_uid(pod)] = None
            if is_ready(pod) and not is_terminating(pod):
                self.healthy.add(name)

    def is_staying(self, name: str) -> bool:
        return name in self.pods.members and not is_terminating(self.pods.members[name])


class _BudgetReconciler:
    """The disruption controller, with each budget's pods."""

    def __init__(self) -> None:
        self.selected = SelectedPods(DISRUPTION_BUDGETS, _BudgetPods)
        # Each budget and controller's UID, filed under the budget and under the workloads whose replicas it reads.
        self._readers = MultiIndex[tuple[Ref, str], None]()

    def budgets_of_pod(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        if informers[DISRUPTION_BUDGETS].in_namespace(namespace_of(event.latest)):
            for pod in event.sides:
                for budget in BUDGETS.selecting(pod, informers):
                    yield self.selected.mark_dirty(DISRUPTION_BUDGETS.ref(budget), event.ref.name)

    def budgets_of_workload(self, event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        old, new = event.old, event.new
        if not old or not new or old["spec"]["replicas"] != new["spec"]["replicas"] or owners_of(old) != owners_of(new):
            for budget, uid in self._readers.find(event.ref):
                if state := self.selected.state(budget):
                    state.unread[uid] = None
                yield budget

    async def forget(self, ctx: ReconcileContext) -> None:
        for reader in [*self._readers.find(ctx.ref)]:
            self._readers.remove(reader)

    async def sync(self, budget: Obj, ctx: ReconcileContext) -> Requeue | None:
        state, changed = self.selected.take_changes(_selector(budget), ctx)
        for name, pod in changed.items():
            state.put(name, pod)
        try:
            expected, desired = await self._expected_and_desired(budget, state, ctx)
        except _UncountableError as error:
            await _report_failure(budget, error, ctx)
            return None
        return await _update_status(budget, state, expected, desired, ctx)

    async def _expected_and_desired(self, budget: Obj, state: _BudgetPods, ctx: ReconcileContext) -> tuple[int, int]:
        min_available, max_unavailable = budget["spec"].get("minAvailable"), budget["spec"].get("maxUnavailable")
        if max_unavailable is None and not isinstance(min_available, str):
            state.unread.clear()
            return (0, 0) if min_available is None else (len(state.pods.members), min_available)
        for uid in [*state.unread]:
            await self._read_scale(budget, state, uid, ctx)
        expected = sum(dict(state.scales.values()).values())
        if max_unavailable is None:
            return expected, scaled_value(expected, min_available)
        return expected, max(0, expected - scaled_value(expected, max_unavailable))

    async def _read_scale(self, budget: Obj, state: _BudgetPods, uid: str, ctx: ReconcileContext) -> None:
        if not (pod := next(reversed(state.pods.find(uid).values()), None)):
            self._readers.remove((ctx.ref, uid))
            state.scales.pop(uid, None)
            del state.unread[uid]
        elif owner := controller_of(pod):
            workloads = [*_workloads_above(pod, ctx.informers)]
            self._readers.put((ctx.ref, uid), None, (ctx.ref, *workloads))
            state.scales[uid] = await _workload_scale(owner, pod, ctx)
            # No event tells of a change to a custom workload's scale, so that is read every time.
            if workloads:
                del state.unread[uid]
        else:
            ctx.events.warning(budget, "UnmanagedPods", _UNMANAGED)


def _controller_uid(pod: Obj) -> str:
    return owner["uid"] if (owner := controller_of(pod)) else ""


def _workloads_above(pod: Obj, informers: Informers) -> Iterator[Ref]:
    """The pod's controller, and that one's."""
    obj: Obj | None = pod
    for _ in range(2):
        if obj and (owner := controller_of(obj)) and (resource := _BY_KIND.get((owner["apiVersion"], owner["kind"]))):
            yield (ref := Ref(resource, namespace_of(pod), owner["name"]))
            obj = informers.get(ref)


async def _report_failure(budget: Obj, error: _UncountableError, ctx: ReconcileContext) -> None:
    old = budget.get("status", {})
    conditions = _conditions(budget, False, "SyncFailed", str(error), old.get("observedGeneration", 0), ctx)
    if await write_status(budget, {**old, "disruptionsAllowed": 0, "conditions": conditions}, ctx) is not budget:
        message = f"Failed to calculate the number of expected pods: {error}"
        ctx.events.warning(budget, "CalculateExpectedPodCountFailed", message)


async def _update_status(
    budget: Obj, state: _BudgetPods, expected: int, desired: int, ctx: ReconcileContext
) -> Requeue | None:
    overdue = ctx.clock.now() - _EVICTION_TIMEOUT
    disrupted = dig(budget, "status", "disruptedPods", default={})
    evicted = {name: at for name, at in disrupted.items() if state.is_staying(name) and parse_time(at) > overdue}
    healthy = len(state.healthy) - len(state.healthy.intersection(evicted))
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
    if await write_status(budget, status, ctx) is not budget and not state.pods.members:
        ctx.events.normal(budget, "NoPods", "No matching pods found")
    return Requeue(at=min(map(parse_time, evicted.values())) + _EVICTION_TIMEOUT) if evicted else None


def _conditions(
    budget: Obj, allows: bool, reason: str, message: str, generation: int, ctx: ReconcileContext
) -> list[Obj]:
    new = edited(condition("DisruptionAllowed", allows, reason, message), observedGeneration=generation or None)
    return with_condition(conditions_of(budget), new, ctx.clock.timestamp())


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


def disruption_controller() -> Controller:
    reconciler = _BudgetReconciler()
    return Controller(
        "disruption",
        DISRUPTION_BUDGETS,
        reconciler.sync,
        reconcile_absent=reconciler.forget,
        watches=(
            reconciler.selected.watch,
            Watch(PODS, reconciler.budgets_of_pod, skip_if_empty=DISRUPTION_BUDGETS),
            *(Watch(kind, reconciler.budgets_of_workload, skip_if_empty=DISRUPTION_BUDGETS) for kind in _WORKLOADS),
        ),
        component="controllermanager",
    )
