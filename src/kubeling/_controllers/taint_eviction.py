"""Deletes a pod from a node with a NoExecute taint, at once or when its toleration runs out."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta

from kubeling._apimachinery.objects import Obj, is_terminating, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import NODES, PODS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.event import InformerEvent, never
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.disruption_target import disrupt
from kubeling._helpers.pods import by_node, node_of
from kubeling._helpers.taints import NO_EXECUTE, taints_of, tolerates

_LONGEST_SECONDS = 2**32


class TaintEviction:
    def __init__(self) -> None:
        # By UID, since when each pod has been on borrowed time. As in Kubernetes, a restart begins the count again.
        self._since: dict[str, datetime] = {}

    def controller(self) -> Controller:
        watches = (
            Watch(PODS, self._if_on_tainted_node, lambda event: node_of(event.latest)),
            Watch(NODES, _pods_of_retainted),
        )
        return Controller("taint-eviction", PODS, self._evict, predicate=never, watches=watches)

    async def _evict(self, pod: Obj, ctx: ReconcileContext) -> Requeue | None:
        seconds = _tolerated_seconds(pod, _evicting_taints(ctx.informers[NODES].get("", node_of(pod))))
        if seconds is None or is_terminating(pod):
            self._since.pop(uid_of(pod), None)
            return None
        now = ctx.clock.now()
        due = self._since.setdefault(uid_of(pod), now) + timedelta(seconds=max(0, min(seconds, _LONGEST_SECONDS)))
        if now < due:
            return Requeue(at=due)
        await disrupt(pod, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint", ctx)
        ctx.events.normal(pod, "TaintManagerEviction", f"Marking for deletion Pod {namespace_of(pod)}/{name_of(pod)}")
        return None

    def _if_on_tainted_node(self, change: InformerEvent, informers: Informers) -> Iterator[Ref]:
        if change.new is None:
            self._since.pop(uid_of(change.latest), None)
        elif _evicting_taints(informers[NODES].get("", node_of(change.new))):
            yield change.ref


def _evicting_taints(node: Obj | None) -> list[Obj]:
    return [each for each in taints_of(node) if each["effect"] == NO_EXECUTE] if node else []


def _tolerated_seconds(pod: Obj, taints: list[Obj]) -> int | None:
    """None is for ever. The first toleration that matches a taint decides for it."""
    tolerations, intolerance = pod["spec"].get("tolerations", ()), {"tolerationSeconds": 0}
    used = [next((each for each in tolerations if tolerates(each, taint)), intolerance) for taint in taints]
    return min((each["tolerationSeconds"] for each in used if "tolerationSeconds" in each), default=None)


def _pods_of_retainted(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if _evicting_taints(change.old) != _evicting_taints(change.new):
        yield from map(PODS.ref, informers[PODS].find(by_node, change.ref.name))


def taint_eviction_controller() -> Controller:
    return TaintEviction().controller()
