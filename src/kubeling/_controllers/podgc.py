"""Removes the pods that no kubelet will: their node is gone or out of service, or they never had one.

It also keeps the number of finished pods within Kubernetes' bound.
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
from kubeling._controller_runtime.event import InformerEvent, never
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.controllerutil import read_live
from kubeling._controllers.util.disruption_target import status_with
from kubeling._helpers.pods import by_node, is_finished, node_of
from kubeling._helpers.taints import taints_of

# Kubernetes looks this often, and gives a missing node this long to come back.
_PERIOD, _QUARANTINE = timedelta(seconds=20), timedelta(seconds=40)
_MOST_FINISHED = 12_500
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


class PodGarbage:
    def __init__(self) -> None:
        self._stranded_since: dict[str, datetime] = {}

    def controller(self) -> Controller:
        watches = (
            Watch(
                PODS,
                self._suspects,
                lambda event: node_of(event.latest) or is_terminating(event.latest) or is_finished(event.latest),
            ),
            Watch(NODES, _pods_of_lost),
        )
        return Controller("podgc", PODS, self._collect, predicate=never, watches=watches)

    async def _collect(self, pod: Obj, ctx: ReconcileContext) -> Requeue | None:
        if is_finished(pod) and not is_terminating(pod) and any(each is pod for each in _surplus(ctx.informers)):
            await _remove(pod, pod["status"], ctx)
            return None
        patience, now = _patience(pod, ctx.informers), ctx.clock.now()
        if patience is None:
            self._stranded_since.pop(uid_of(pod), None)
        elif now < (due := self._stranded_since.setdefault(uid_of(pod), now) + patience):
            return Requeue(at=due)
        elif patience != _QUARANTINE:
            await _remove(pod, pod["status"], ctx)
        elif not await read_live(Ref(NODES, "", node_of(pod)), ctx):
            cause = "PodGC: node no longer exists"
            await _remove(pod, status_with(pod, "DisruptionTarget", "True", "DeletionByPodGC", cause, ctx), ctx)
        return None

    def _suspects(self, change: InformerEvent, informers: Informers) -> Iterator[Ref]:
        if change.new is None:
            self._stranded_since.pop(uid_of(change.latest), None)
            return
        if _patience(change.new, informers) is not None:
            yield change.ref
        if is_finished(change.new):
            yield from map(PODS.ref, _surplus(informers))


def _patience(pod: Obj, informers: Informers) -> timedelta | None:
    """How long a stranded pod is left before it is removed. None if it is not stranded."""
    if not node_of(pod):
        return _PERIOD if is_terminating(pod) else None
    if (node := informers[NODES].get("", node_of(pod))) is None:
        return _QUARANTINE
    return timedelta() if is_terminating(pod) and _is_out_of_service(node) else None


def _is_out_of_service(node: Obj) -> bool:
    return any(each["key"] == _OUT_OF_SERVICE for each in taints_of(node)) and not condition_is_true(node, "Ready")


def _surplus(informers: Informers) -> Iterator[Obj]:
    """The first to finish go first."""
    finished = informers[PODS].find(_by_finish, True)
    return itertools.islice(finished, max(0, len(finished) - _MOST_FINISHED))


def _by_finish(pod: Obj) -> Iterable[bool]:
    return (True,) if is_finished(pod) and not is_terminating(pod) else ()


def _pods_of_lost(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if change.old is None or change.new is None or _is_out_of_service(change.new):
        yield from map(PODS.ref, informers[PODS].find(by_node, change.ref.name))


async def _remove(pod: Obj, status: Obj, ctx: ReconcileContext) -> None:
    with contextlib.suppress(NotFoundError):
        if not is_finished(pod):
            await ctx.api.update(PODS, {**pod, "status": {**status, "phase": "Failed"}}, subresource="status")
        await ctx.api.delete(ctx.ref, Preconditions.same_object(pod), grace_seconds=0)


def podgc_controller() -> Controller:
    return PodGarbage().controller()
