"""What a kubelet reports about its own node."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kubeling._apimachinery.conditions import conditions_of, find_condition, with_condition
from kubeling._apimachinery.objects import Obj, dig, labels_of, name_of
from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._helpers.ip_allocator import node_addresses
from kubeling._helpers.node_annotations import has_live_kubelet

# Roomy, so that a test with a few thousand small pods fits on three nodes.
_CAPACITY = {"cpu": "256", "memory": "1Ti", "ephemeral-storage": "4Ti", "pods": "2000"}

_HEALTHY = {
    "MemoryPressure": ("False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
    "DiskPressure": ("False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    "PIDPressure": ("False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    "Ready": ("True", "KubeletReady", "kubelet is posting ready status"),
}
_SILENT = ("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.")
_MACHINE = {
    "machineID": "",
    "systemUUID": "",
    "bootID": "",
    "kernelVersion": "simulated",
    "osImage": "Kubeling",
    "containerRuntimeVersion": "kubeling://simulated",
    "kubeletVersion": f"v{KUBERNETES_VERSION}",
    "kubeProxyVersion": "",
}


def reported(node: Obj, now: str, new_address: Callable[[], str]) -> Obj:
    """The node with whatever a kubelet fills in. What a user has set stays, such as a GPU or a pressure condition."""
    name, old = name_of(node), node.get("status", {})
    labels = {
        "kubernetes.io/hostname": name[:63].rstrip(".-"),
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        **labels_of(node),
    }
    capacity = _CAPACITY | old.get("capacity", {})
    status = {
        **old,
        "capacity": capacity,
        "allocatable": capacity | old.get("allocatable", {}),
        "conditions": _conditions(node, now),
    }
    if not node_addresses(node):
        status["addresses"] = [{"type": "InternalIP", "address": new_address()}, {"type": "Hostname", "address": name}]
    if not dig(old, "nodeInfo", "kubeletVersion"):
        platform = {"operatingSystem": labels["kubernetes.io/os"], "architecture": labels["kubernetes.io/arch"]}
        status["nodeInfo"] = _MACHINE | platform
    return {**node, "metadata": {**node["metadata"], "labels": labels}, "status": status}


def _conditions(node: Obj, now: str) -> Sequence[Obj]:
    conditions, is_live = conditions_of(node), has_live_kubelet(node)
    for type_, healthy in _HEALTHY.items():
        status, reason, message = healthy if is_live else _SILENT
        was = dig(find_condition(conditions, type_), "status")
        if was != status and not (is_live and was == "True"):
            condition = {"type": type_, "status": status, "lastHeartbeatTime": now, "reason": reason}
            conditions = with_condition(conditions, {**condition, "message": message}, now)
    return conditions
