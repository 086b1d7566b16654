"""A kubelet's own check that a pod fits, which catches the pods that name their node and so pass no scheduler."""

from __future__ import annotations

from collections import Counter

from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.objects import Obj, uid_of
from kubeling._apimachinery.quantity import Quantity
from kubeling._helpers.node_affinity import selects_node
from kubeling._helpers.pod_resources import node_allocatable, pod_requested
from kubeling._helpers.pods import node_of


class PodAdmitter:
    """The requests of the pods that each node has admitted (the kubelet's predicateAdmitHandler)."""

    def __init__(self) -> None:
        self._admitted: dict[str, dict[str, int]] = {}
        self._used: dict[str, Counter[str]] = {}

    def admit(self, pod: Obj, node: Obj) -> tuple[str, str] | None:
        """Counts the pod in, or returns the reason and the message of its rejection."""
        if uid_of(pod) in self._admitted:
            return None
        requested, used = pod_requested(pod["spec"]), self._used.setdefault(node_of(pod), Counter())
        if not condition_is_true(pod, "PodScheduled") and (rejection := _rejection(pod, node, requested, used)):
            return rejection
        self._admitted[uid_of(pod)] = requested
        used.update(requested)
        return None

    def release(self, pod: Obj) -> None:
        if requested := self._admitted.pop(uid_of(pod), None):
            self._used[node_of(pod)].subtract(requested)
            if not self._used[node_of(pod)]["pods"]:
                del self._used[node_of(pod)]


def _rejection(pod: Obj, node: Obj, requested: dict[str, int], used: Counter[str]) -> tuple[str, str] | None:
    allocatable = node_allocatable(node)
    for name, wanted in requested.items():
        if used[name] + wanted > allocatable.get(name, 0):
            figures = (Quantity(nanos) for nanos in (wanted, used[name], allocatable.get(name, 0)))
            asked, in_use, capacity = (figure.millis if name == "cpu" else figure.value for figure in figures)
            shown = f"requested: {asked}, used: {in_use}, capacity: {capacity}"
            return f"OutOf{name}", f"Node didn't have enough resource: {name}, {shown}"
    if not selects_node(pod["spec"], node):
        return "NodeAffinity", "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"
    return None
