"""The taint eviction controller: deletes a pod from a node with a NoExecute taint when its toleration runs out."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta

from kubeling._apimachinery.objects import Obj, is_terminating, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import NODES, PODS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers, never
from kubeling._controllers.util.pod_control import delete_as_disrupted
from kubeling._helpers.pods import by_node, node_of
from kubeling._helpers.taints import NO_EXECUTE, taints_of, tolerates

_LONGEST_SECONDS = 2**32


class _TaintEviction:
    """The taint eviction controller, which remembers since when each pod's node has been tainted."""

    def __init__(self) -> None:
        # This is keyed by the pod's UID. As in Kubernetes, a restart starts the count again.
        self._since: dict[str, datetime] = {}

    async def sync(self, pod: Obj, ctx: ReconcileContext) -> Requeue | None:
        seconds = _tolerated_seconds(pod, _no_execute_taints(ctx.informers[NODES].get("", node_of(pod))))
        if seconds is None or is_terminating(pod):
            self._since.pop(uid_of(pod), None)
            return None
        now = ctx.clock.now()
        due = self._since.setdefault(uid_of(pod), now) + timedelta(seconds=max(0, min(seconds, _LONGEST_SECONDS)))
        if now < due:
            return Requeue(at=due)
        await delete_as_disrupted(pod, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint", ctx)
        ctx.events.normal(pod, "TaintManagerEviction", f"Marking for deletion Pod {namespace_of(pod)}/{name_of(pod)}")
        return None

    def pod_changed(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        if event.new is None:
            self._since.pop(uid_of(event.latest), None)
        elif _no_execute_taints(informers[NODES].get("", node_of(event.new))):
            yield event.ref


def _no_execute_taints(node: Obj | None) -> list[Obj]:
    return [taint for taint in taints_of(node) if taint["effect"] == NO_EXECUTE] if node else []


def _tolerated_seconds(pod: Obj, taints: list[Obj]) -> int | None:
    """How long the pod may stay, or None for no limit. The first toleration that matches a taint decides for it."""
    tolerations, no_toleration = pod["spec"].get("tolerations", ()), {"tolerationSeconds": 0}
    used = [next((entry for entry in tolerations if tolerates(entry, taint)), no_toleration) for taint in taints]
    return min((entry["tolerationSeconds"] for entry in used if "tolerationSeconds" in entry), default=None)


def _pods_of_tainted_node(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if _no_execute_taints(event.old) != _no_execute_taints(event.new):
        yield from map(PODS.ref, informers[PODS].find(by_node, event.ref.name))


def taint_eviction_controller() -> Controller:
    evictor = _TaintEviction()
    watches = Watch(PODS, evictor.pod_changed, lambda event: node_of(event.latest)), Watch(NODES, _pods_of_tainted_node)
    return Controller("taint-eviction", PODS, evictor.sync, predicate=never, watches=watches)
