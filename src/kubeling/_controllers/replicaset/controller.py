"""Keeps as many active pods as the spec of a ReplicaSet, or of a ReplicationController, asks for."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import compress

from kubeling._apimachinery.conditions import conditions_of, find_condition, with_condition, without_condition
from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import Obj, dig, generation_of, is_terminating, labels_of, without_empty
from kubeling._apimachinery.resources import REPLICA_SETS, Resource
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue
from kubeling._controllers.replicaset.scale_down import deletion_rank, pods_to_delete
from kubeling._controllers.util.controllerutil import deferred_error, write_status
from kubeling._controllers.util.owned_pods import OwnedPods, OwnedPodsByOwner, by_name
from kubeling._controllers.util.pod_control import BURST_REPLICAS, create_pod, delete_pod, pod_from
from kubeling._helpers.pods import is_active, is_ready
from kubeling._util.concurrency import in_batches

_FAILURE = "ReplicaFailure"
_COUNTS = ("fullyLabeledReplicas", "readyReplicas", "availableReplicas")


async def _sync_replica_set(owned_pods: OwnedPodsByOwner[str], owner: Obj, ctx: ReconcileContext) -> Requeue | None:
    pods = owned_pods.of(owner, _index_keys, ctx, inputs=_template_labels(owner))
    if await pods.claim(owner, ctx):
        return None
    missing = 0 if is_terminating(owner) else owner["spec"]["replicas"] - pods.count("replicas")
    error = await deferred_error(_manage_replicas(owner, pods, missing, ctx))
    status = without_empty(
        **{field: pods.count(field) for field in _COUNTS},
        observedGeneration=generation_of(owner),
        conditions=_conditions(owner, error, "FailedCreate" if missing > 0 else "FailedDelete", ctx),
    )
    await write_status(owner, {"replicas": pods.count("replicas"), **status}, ctx)
    if error:
        raise error
    return pods.next_availability


def _template_labels(owner: Obj) -> Obj:
    return dig(owner, "spec", "template", "metadata", "labels", default={})  # type: ignore[no-any-return]


def _index_keys(owner: Obj, pod: Obj, is_available: bool) -> Iterator[Hashable]:
    """The status fields that count the pod, and its rank in a scale-down."""
    if is_active(pod):
        is_fully_labeled = _template_labels(owner).items() <= labels_of(pod).items()
        yield from ("replicas", deletion_rank(pod), *compress(_COUNTS, (is_fully_labeled, is_ready(pod), is_available)))


async def _manage_replicas(owner: Obj, pods: OwnedPods[str], missing: int, ctx: ReconcileContext) -> None:
    if missing > 0:
        new = [pod_from(owner["spec"]["template"], owner)] * min(missing, BURST_REPLICAS)
        await in_batches(lambda pod: create_pod(pod, owner, ctx), new, slow_start=True)
    elif missing < 0:
        surplus = pods_to_delete(owner, pods, min(-missing, BURST_REPLICAS), ctx)
        await in_batches(lambda pod: delete_pod(pod, owner, ctx), surplus)


def _conditions(owner: Obj, error: ApiError | None, reason: str, ctx: ReconcileContext) -> Sequence[Obj]:
    conditions = conditions_of(owner)
    if not error:
        return without_condition(conditions, _FAILURE)
    # The first message stays. Each retry names another pod, and a new status would wake this controller at once.
    if find_condition(conditions, _FAILURE):
        return conditions
    condition = {"type": _FAILURE, "status": "True", "reason": reason, "message": str(error)}
    return with_condition(conditions, condition, ctx.clock.timestamp())


def replica_controller(name: str, resource: Resource, component: str = "") -> Controller:
    pods = OwnedPodsByOwner(resource, by_name)
    sync = partial(_sync_replica_set, pods)
    return Controller(name, resource, sync, reconcile_absent=pods.forget, watches=pods.watches, component=component)


def replicaset_controller() -> Controller:
    return replica_controller("replicaset", REPLICA_SETS)
