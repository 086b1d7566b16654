"""Keeps a simulated node's taints in step with its conditions and its cordon, and its pods unready while it is down.

Other nodes are left alone: with no kubelet to report for them, they would all count as lost.
"""

from __future__ import annotations

import contextlib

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
_OURS = {(_PREFIX + each, NO_SCHEDULE) for each in (*_TAINTS.values(), "unschedulable")} | {
    (_PREFIX + each, NO_EXECUTE) for each in _EVICTING
}


async def _follow_conditions(node: Obj, ctx: ReconcileContext) -> None:
    if not is_simulated(node) or not conditions_of(node):
        return
    names = [name for each in conditions_of(node) if (name := _TAINTS.get((each["type"], each["status"])))]
    names += ["unschedulable"] if dig(node, "spec", "unschedulable") else []
    wanted = [(_PREFIX + each, NO_SCHEDULE) for each in names]
    wanted += [(_PREFIX + each, NO_EXECUTE) for each in names if each in _EVICTING]
    present = {(each["key"], each["effect"]): each for each in taints_of(node)}
    if present.keys() & _OURS != set(wanted):
        kept = [taint for each, taint in present.items() if each in wanted or each not in _OURS]
        now = ctx.clock.timestamp()
        added = [
            {"key": key, "effect": effect, "timeAdded": now} for key, effect in wanted if (key, effect) not in present
        ]
        patch = {"metadata": {"resourceVersion": version_of(node)}, "spec": {"taints": [*kept, *added] or None}}
        await ctx.api.patch(ctx.ref, patch)
        if any(each["effect"] == NO_EXECUTE for each in added):
            ctx.events.normal(node, "NodeNotReady", f"Node {name_of(node)} status is now: NodeNotReady")
    if not condition_is_true(node, "Ready"):
        ready = [each for each in ctx.informers[PODS].find(by_node, name_of(node)) if is_ready(each)]
        await in_batches(lambda pod: _mark_unready(pod, ctx), ready)


async def _mark_unready(pod: Obj, ctx: ReconcileContext) -> None:
    unready = {"type": "Ready", "status": "False", "lastProbeTime": None}
    status = {**pod["status"], "conditions": with_condition(conditions_of(pod), unready, ctx.clock.timestamp())}
    with contextlib.suppress(NotFoundError):
        await ctx.api.update(PODS, {**pod, "status": status}, subresource="status")
        ctx.events.warning(pod, "NodeNotReady", "Node is not ready")


NODELIFECYCLE_CONTROLLER = Controller(
    "nodelifecycle", NODES, _follow_conditions, reads=(PODS,), component="node-controller"
)
