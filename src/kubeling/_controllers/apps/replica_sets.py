"""ReplicaSets and ReplicationControllers: as many active pods as the spec asks for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from kubeling._controllers.owning import claim, controlled_by, orphans_wake
from kubeling._controllers.pod_control import create_pod, delete_pod, is_namespace_terminating, pod_from
from kubeling._controllers.updates import write_status
from kubeling._core.concurrency import in_batches
from kubeling._core.conditions import conditions_of, find_condition, with_condition, without_condition
from kubeling._core.errors import ApiError, ConflictError
from kubeling._core.objects import (
    Obj,
    annotations_of,
    controller_of,
    dig,
    generation_of,
    is_terminating,
    labels_of,
    namespace_of,
    uid_of,
    without_empty,
)
from kubeling._core.pods import is_active, is_available, is_ready, node_of, phase_of, ready_since
from kubeling._core.resources import PODS, REPLICA_SETS, REPLICATION_CONTROLLERS, Resource
from kubeling._core.times import parse_time
from kubeling._runtime.cache import by_controller
from kubeling._runtime.controller import Context, Controller, Requeue

# At most this many pods are made or removed before the status is written, and the spec read again.
_BURST = 500
_FAILURE = "ReplicaFailure"
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_PHASE_RANKS = {"Unknown": 1, "Running": 2}


async def keep_replicas(owner: Obj, ctx: Context) -> Requeue | None:
    pods = [pod for pod in await claim(owner, PODS, ctx) if is_active(pod)]
    missing, failure = owner["spec"]["replicas"] - len(pods), None
    if missing and not is_terminating(owner):
        try:
            await (_add(owner, missing, ctx) if missing > 0 else _remove(owner, pods, -missing, ctx))
        except ConflictError:
            raise
        except ApiError as error:
            failure = None if is_namespace_terminating(error) else error

    now, min_ready = ctx.clock.now(), owner["spec"].get("minReadySeconds", 0)
    ready = [pod for pod in pods if is_ready(pod)]
    warming = [pod for pod in ready if not is_available(pod, min_ready, now)] if min_ready else []
    template_labels = dig(owner, "spec", "template", "metadata", "labels", default={}).items()
    counts = without_empty(
        fullyLabeledReplicas=sum(template_labels <= labels_of(pod).items() for pod in pods),
        readyReplicas=len(ready),
        availableReplicas=len(ready) - len(warming),
        observedGeneration=generation_of(owner),
        conditions=_conditions(owner, failure, "FailedCreate" if missing > 0 else "FailedDelete", ctx),
    )
    await write_status(owner, {"replicas": len(pods), **counts}, ctx)
    if failure:
        raise failure
    soonest = min(filter(None, map(ready_since, warming)), default=None)
    return Requeue(at=soonest + timedelta(seconds=min_ready)) if soonest else None


def _conditions(owner: Obj, failure: ApiError | None, reason: str, ctx: Context) -> Sequence[Obj]:
    conditions = conditions_of(owner)
    if not failure:
        return without_condition(conditions, _FAILURE)
    # The first message stays. Each retry names another pod, and a new status would wake this controller at once.
    if find_condition(conditions, _FAILURE):
        return conditions
    condition = {"type": _FAILURE, "status": "True", "reason": reason, "message": str(failure)}
    return with_condition(conditions, condition, ctx.clock.timestamp())


async def _add(owner: Obj, count: int, ctx: Context) -> None:
    pod = pod_from(owner["spec"]["template"], owner)
    await in_batches(lambda each: create_pod(each, owner, ctx), [pod] * min(count, _BURST), slow_start=True)


async def _remove(owner: Obj, pods: Sequence[Obj], count: int, ctx: Context) -> None:
    if count < len(pods):
        crowding, now = Counter(node_of(pod) for pod in _related_pods(owner, ctx) if is_active(pod)), ctx.clock.now()
        pods = sorted(pods, key=lambda pod: _worth(pod, crowding[node_of(pod)], now))
    await in_batches(lambda pod: delete_pod(pod, owner, ctx), pods[: min(count, _BURST)])


def _related_pods(owner: Obj, ctx: Context) -> list[Obj]:
    """The pods of every set that this one's own controller has."""
    parent = controller_of(owner)
    siblings = ctx.caches[ctx.ref.resource].find(by_controller, (namespace_of(owner), parent["uid"])) if parent else ()
    return [pod for sibling in siblings for pod in controlled_by(sibling, PODS, ctx.caches)]


def _worth(pod: Obj, crowding: int, now: datetime) -> tuple[Any, ...]:
    """The least goes first. Ages count by their order of magnitude, so that pods of a like age go at random."""
    cost = annotations_of(pod).get(_DELETION_COST, "")
    restarts = (each["restartCount"] for each in dig(pod, "status", "containerStatuses", default=()))
    return (
        bool(node_of(pod)),
        _PHASE_RANKS.get(phase_of(pod), 0),
        is_ready(pod),
        int(cost) if cost.removeprefix("-").isdecimal() and len(cost) < 12 else 0,
        -crowding,
        _magnitude(ready_since(pod), now),
        -max(restarts, default=0),
        _magnitude(parse_time(pod["metadata"]["creationTimestamp"]), now),
        uid_of(pod),
    )


def _magnitude(since: datetime | None, now: datetime) -> int:
    return max(0, int((now - since).total_seconds() * 1e9)).bit_length() if since else -1


def _controller(name: str, resource: Resource, component: str) -> Controller:
    triggers = (orphans_wake(resource, PODS),)
    return Controller(name, resource, keep_replicas, owns=(PODS,), triggers=triggers, component=component)


REPLICA_SET = _controller("replicaset", REPLICA_SETS, "replicaset-controller")
REPLICATION_CONTROLLER = _controller("replicationcontroller", REPLICATION_CONTROLLERS, "replication-controller")
