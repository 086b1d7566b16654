"""The pod garbage collector: deletes the pods that no kubelet will, and the oldest finished pods beyond a limit.

No kubelet deletes a pod whose node is gone or out of service, or a terminating pod that never had a node.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, is_terminating, uid_of
from kubeling._apimachinery.resources import NODES, PODS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers, never
from kubeling._controllers.util.controllerutil import read_live
from kubeling._controllers.util.pod_control import status_with_condition
from kubeling._helpers.pods import by_node, is_finished, node_of
from kubeling._helpers.taints import taints_of

# Kubernetes' gcCheckPeriod, and the time that it gives a missing node to come back.
_PERIOD, _QUARANTINE = timedelta(seconds=20), timedelta(seconds=40)
_MOST_FINISHED = 12_500
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


class _PodGC:
    """The pod garbage collector, which remembers since when each pod has had no kubelet (PodGCController)."""

    def __init__(self) -> None:
        self._orphaned_since: dict[str, datetime] = {}

    async def sync(self, pod: Obj, ctx: ReconcileContext) -> Requeue | None:
        if is_finished(pod) and not is_terminating(pod) and any(old is pod for old in _over_limit(ctx.informers)):
            await _force_delete(pod, pod["status"], ctx)
            return None
        delay, now = _deletion_delay(pod, ctx.informers), ctx.clock.now()
        if delay is None:
            self._orphaned_since.pop(uid_of(pod), None)
        elif now < (due := self._orphaned_since.setdefault(uid_of(pod), now) + delay):
            return Requeue(at=due)
        elif delay != _QUARANTINE:
            await _force_delete(pod, pod["status"], ctx)
        elif not await read_live(Ref(NODES, "", node_of(pod)), ctx):
            cause = "PodGC: node no longer exists"
            status = status_with_condition(pod, "DisruptionTarget", "True", "DeletionByPodGC", cause, ctx)
            await _force_delete(pod, status, ctx)
        return None

    def pod_changed(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        if event.new is None:
            self._orphaned_since.pop(uid_of(event.latest), None)
            return
        if _deletion_delay(event.new, informers) is not None:
            yield event.ref
        if is_finished(event.new):
            yield from map(PODS.ref, _over_limit(informers))


def _deletion_delay(pod: Obj, informers: Informers) -> timedelta | None:
    """How long a pod that no kubelet will delete is kept. It is None for every other pod."""
    if not node_of(pod):
        return _PERIOD if is_terminating(pod) else None
    if (node := informers[NODES].get("", node_of(pod))) is None:
        return _QUARANTINE
    return timedelta() if is_terminating(pod) and _is_out_of_service(node) else None


def _is_out_of_service(node: Obj) -> bool:
    return any(taint["key"] == _OUT_OF_SERVICE for taint in taints_of(node)) and not condition_is_true(node, "Ready")


def _over_limit(informers: Informers) -> Iterator[Obj]:
    """The finished pods beyond the limit, in the order in which they finished."""
    finished = informers[PODS].find(_by_finish, True)
    return itertools.islice(finished, max(0, len(finished) - _MOST_FINISHED))


def _by_finish(pod: Obj) -> Iterable[bool]:
    return (True,) if is_finished(pod) and not is_terminating(pod) else ()


def _pods_of_lost_node(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if event.old is None or event.new is None or _is_out_of_service(event.new):
        yield from map(PODS.ref, informers[PODS].find(by_node, event.ref.name))


async def _force_delete(pod: Obj, status: Obj, ctx: ReconcileContext) -> None:
    with contextlib.suppress(NotFoundError):
        if not is_finished(pod):
            await ctx.api.update(PODS, {**pod, "status": {**status, "phase": "Failed"}}, subresource="status")
        await ctx.api.delete(ctx.ref, Preconditions.same_object(pod), grace_seconds=0)


def podgc_controller() -> Controller:
    collector = _PodGC()
    watches = Watch(PODS, collector.pod_changed), Watch(NODES, _pods_of_lost_node)
    return Controller("podgc", PODS, collector.sync, predicate=never, watches=watches)
