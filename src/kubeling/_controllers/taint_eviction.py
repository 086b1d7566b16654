"""The taint eviction controller: deletes a pod from a node with a NoExecute taint when its toleration runs out."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta

from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.objects import Obj, is_terminating, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import NODES, PODS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers, never
from kubeling._controllers.util.pod_control import delete_as_disrupted
from kubeling._controllers.util.replacement_pacer import ReplacementPacer
from kubeling._helpers.pods import by_node, is_finished, node_of
from kubeling._helpers.taints import NO_EXECUTE, taints_of, tolerates

_LONGEST_SECONDS = 2**32


class _TaintEviction:
    """The taint eviction controller, which remembers since when each pod's node has been tainted."""

    def __init__(self) -> None:
        # This is keyed by the pod's UID. As in Kubernetes, a restart starts the count again.
        self._since: dict[str, datetime] = {}
        self.pacer = ReplacementPacer()

    async def sync(self, pod: Obj, ctx: ReconcileContext) -> Requeue | None:
        taints = _no_execute_taints(ctx.informers[NODES].get("", node_of(pod)))
        seconds = _tolerated_seconds(pod, taints)
        if seconds is None or is_terminating(pod):
            self._forget(pod)
            return None
        now = ctx.clock.now()
        due = self._since.setdefault(uid_of(pod), now) + timedelta(seconds=max(0, min(seconds, _LONGEST_SECONDS)))
        if now < due:
            self.pacer.forget(uid_of(pod))
            return Requeue(at=due)
        # The scheduler avoids the node, so only a pod that came with its name is replaced by another that is evicted.
        if seconds <= 0 and not is_finished(pod) and not condition_is_true(pod, "PodScheduled"):
            cause = f"it has the NoExecute taint {', '.join(taint['key'] for taint in taints)}"
            if self.pacer.holds_back(pod, cause, ctx):
                return self.pacer.requeue(pod, ctx)
        await delete_as_disrupted(pod, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint", ctx)
        ctx.events.normal(pod, "TaintManagerEviction", f"Marking for deletion Pod {namespace_of(pod)}/{name_of(pod)}")
        return None

    def pod_changed(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        if event.new is None:
            self._forget(event.latest)
        elif _no_execute_taints(informers[NODES].get("", node_of(event.new))):
            yield event.ref

    def _forget(self, pod: Obj) -> None:
        self._since.pop(uid_of(pod), None)
        self.pacer.forget(uid_of(pod))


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
    return Controller("taint-eviction", PODS, evictor.sync, predicate=never, watches=watches, loops=evictor.pacer.loops)
