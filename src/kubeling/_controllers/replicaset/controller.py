"""ReplicaSets and ReplicationControllers: as many active pods as the spec asks for."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from kubeling._apimachinery.conditions import conditions_of, find_condition, with_condition, without_condition
from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import Obj, dig, generation_of, is_terminating, labels_of, without_empty
from kubeling._apimachinery.resources import REPLICA_SETS, Resource
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue
from kubeling._controllers.replicaset.scale_down import least_worth, standing_of
from kubeling._controllers.util.burst_limit import BURST, refusal_of
from kubeling._controllers.util.controllerutil import write_status
from kubeling._controllers.util.owned_pods import OwnedPods, OwnedPodsByOwner, by_name
from kubeling._controllers.util.pod_control import create_pod, delete_pod, pod_from
from kubeling._helpers.pods import is_active, is_ready
from kubeling._util.concurrency import in_batches

_FAILURE = "ReplicaFailure"
_COUNTS = ("fullyLabeledReplicas", "readyReplicas", "availableReplicas")


class _ReplicaSetReconciler:
    def __init__(self, resource: Resource) -> None:
        self.rosters = OwnedPodsByOwner(resource, by_name)

    async def run(self, owner: Obj, ctx: ReconcileContext) -> Requeue | None:
        pods = self.rosters.of(owner, _traits, ctx, basis=_template_labels(owner))
        if await pods.claim(owner, ctx):
            return None
        missing = 0 if is_terminating(owner) else owner["spec"]["replicas"] - pods.count("replicas")
        refusal = await refusal_of(_resize(owner, pods, missing, ctx))
        status = without_empty(
            **{each: pods.count(each) for each in _COUNTS},
            observedGeneration=generation_of(owner),
            conditions=_conditions(owner, refusal, "FailedCreate" if missing > 0 else "FailedDelete", ctx),
        )
        await write_status(owner, {"replicas": pods.count("replicas"), **status}, ctx)
        if refusal:
            raise refusal
        return pods.next_availability


def _template_labels(owner: Obj) -> Obj:
    return dig(owner, "spec", "template", "metadata", "labels", default={})  # type: ignore[no-any-return]


def _traits(owner: Obj, pod: Obj, is_available: bool) -> Iterator[Hashable]:
    """The counts that a pod adds to, and its standing when there are too many."""
    if is_active(pod):
        holds = _template_labels(owner).items() <= labels_of(pod).items(), is_ready(pod), is_available
        yield from ("replicas", standing_of(pod), *(name for name, each in zip(_COUNTS, holds, strict=True) if each))


async def _resize(owner: Obj, pods: OwnedPods[str], missing: int, ctx: ReconcileContext) -> None:
    if missing > 0:
        new = [pod_from(owner["spec"]["template"], owner)] * min(missing, BURST)
        await in_batches(lambda pod: create_pod(pod, owner, ctx), new, slow_start=True)
    elif missing < 0:
        await in_batches(lambda pod: delete_pod(pod, owner, ctx), least_worth(owner, pods, min(-missing, BURST), ctx))


def _conditions(owner: Obj, refusal: ApiError | None, reason: str, ctx: ReconcileContext) -> Sequence[Obj]:
    conditions = conditions_of(owner)
    if not refusal:
        return without_condition(conditions, _FAILURE)
    # The first message stays. Each retry names another pod, and a new status would wake this controller at once.
    if find_condition(conditions, _FAILURE):
        return conditions
    condition = {"type": _FAILURE, "status": "True", "reason": reason, "message": str(refusal)}
    return with_condition(conditions, condition, ctx.clock.timestamp())


def replica_controller(name: str, resource: Resource, component: str = "") -> Controller:
    keeper = _ReplicaSetReconciler(resource)
    forget, watches = keeper.rosters.forget, keeper.rosters.watches
    return Controller(name, resource, keeper.run, reconcile_absent=forget, watches=watches, component=component)


def replicaset_controller() -> Controller:
    return replica_controller("replicaset", REPLICA_SETS)
