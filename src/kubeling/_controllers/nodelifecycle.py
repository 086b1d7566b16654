"""The node lifecycle controller: taints a simulated node by its conditions, and marks a failed node's pods unready.

Other nodes are left alone, since no kubelet reports for them and they would all count as lost.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from kubeling._apimachinery.conditions import condition_is_true, conditions_of, with_condition
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, dig, name_of, version_of
from kubeling._apimachinery.resources import NODES, PODS
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._helpers.node_annotations import is_simulated
from kubeling._helpers.pods import by_node, is_ready
from kubeling._helpers.taints import NO_EXECUTE, NO_SCHEDULE, taints_of
from kubeling._util.concurrency import in_batches

_PREFIX = "node.kubernetes.io/"
_TAINTS = {
    ("Ready", "False"): "not-ready",
    ("Ready", "Unknown"): "unreachable",
    ("MemoryPressure", "True"): "memory-pressure",
    ("DiskPressure", "True"): "disk-pressure",
    ("PIDPressure", "True"): "pid-pressure",
    ("NetworkUnavailable", "True"): "network-unavailable",
}
_EVICTING = ("not-ready", "unreachable")


def _taints_for(names: Sequence[str]) -> list[tuple[str, str]]:
    """The key and the effect of each taint that stands for these problems."""
    no_execute = [(_PREFIX + name, NO_EXECUTE) for name in names if name in _EVICTING]
    return [(_PREFIX + name, NO_SCHEDULE) for name in names] + no_execute


_MANAGED = set(_taints_for([*_TAINTS.values(), "unschedulable"]))


async def _sync_node(node: Obj, ctx: ReconcileContext) -> None:
    if not is_simulated(node) or not conditions_of(node):
        return
    names = [name for entry in conditions_of(node) if (name := _TAINTS.get((entry["type"], entry["status"])))]
    names += ["unschedulable"] if dig(node, "spec", "unschedulable") else []
    wanted, present = _taints_for(names), {(taint["key"], taint["effect"]): taint for taint in taints_of(node)}
    if present.keys() & _MANAGED != set(wanted):
        kept = [taint for identity, taint in present.items() if identity in wanted or identity not in _MANAGED]
        now = ctx.clock.timestamp()
        missing = (identity for identity in wanted if identity not in present)
        added = [{"key": key, "effect": effect, "timeAdded": now} for key, effect in missing]
        patch = {"metadata": {"resourceVersion": version_of(node)}, "spec": {"taints": [*kept, *added] or None}}
        await ctx.api.patch(ctx.ref, patch)
        if any(taint["effect"] == NO_EXECUTE for taint in added):
            ctx.events.normal(node, "NodeNotReady", f"Node {name_of(node)} status is now: NodeNotReady")
    if not condition_is_true(node, "Ready"):
        ready = [pod for pod in ctx.informers[PODS].find(by_node, name_of(node)) if is_ready(pod)]
        await in_batches(lambda pod: _mark_unready(pod, ctx), ready)


async def _mark_unready(pod: Obj, ctx: ReconcileContext) -> None:
    unready = {"type": "Ready", "status": "False", "lastProbeTime": None}
    status = {**pod["status"], "conditions": with_condition(conditions_of(pod), unready, ctx.clock.timestamp())}
    with contextlib.suppress(NotFoundError):
        await ctx.api.update(PODS, {**pod, "status": status}, subresource="status")
        ctx.events.warning(pod, "NodeNotReady", "Node is not ready")


NODELIFECYCLE_CONTROLLER = Controller("nodelifecycle", NODES, _sync_node, reads=(PODS,), component="node-controller")
