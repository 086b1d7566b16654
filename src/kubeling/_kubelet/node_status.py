"""What a kubelet reports about its own node: its status, and the Lease that shows that it is alive."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial

from kubeling._apimachinery.conditions import conditions_of, find_condition, with_condition
from kubeling._apimachinery.objects import Obj, annotations_of, dig, labels_of, name_of, uid_of
from kubeling._apimachinery.resources import LEASES, NODES, Ref
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import format_micro_time, parse_time
from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._helpers.ip_allocator import IPAllocator, node_addresses
from kubeling._helpers.node_annotations import FAILED, KUBELET, RUNNING, has_live_kubelet, is_simulated

# The capacity is large, so that a test with a few thousand small pods fits on three nodes.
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
_LEASE_NAMESPACE, _LEASE_INTERVAL, _LEASE_SECONDS = "kube-node-lease", timedelta(seconds=10), 40
# This Lease shows that a real kube-controller-manager has joined a Kubeling cluster.
_LEADERSHIP = Ref(LEASES, "kube-system", "kube-controller-manager")


def node_status_controller(addresses: IPAllocator) -> Controller:
    async def report(node: Obj, ctx: ReconcileContext) -> None:
        if is_simulated(node):
            is_used = partial(ctx.informers[NODES].find, node_addresses)
            reported = with_kubelet_status(node, ctx.clock.timestamp(), partial(addresses.take, is_used))
            # A write to a node's status may also set its labels.
            if reported != node:
                await ctx.api.update(NODES, reported, subresource="status")
        elif (value := annotations_of(node).get(KUBELET)) is not None:
            message = f"{KUBELET} is {quote(value)}, so the node has no kubelet: set it to {RUNNING} or {FAILED}"
            ctx.events.warning(node, "InvalidAnnotation", message)

    return Controller("kubelet", NODES, report, field_manager="kubelet", component="kubelet")


def with_kubelet_status(node: Obj, now: str, new_address: Callable[[], str]) -> Obj:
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


def node_lease_controller(*, is_attached: bool) -> Controller:
    """Only a real control plane reads these Leases, so none is written for Kubeling's own."""

    async def renew(node: Obj, ctx: ReconcileContext) -> Requeue | None:
        if not has_live_kubelet(node) or not (is_attached or ctx.informers.get(_LEADERSHIP)):
            return None
        name, now = name_of(node), ctx.clock.now()
        lease = ctx.informers[LEASES].get(_LEASE_NAMESPACE, name)
        if (renewed := dig(lease, "spec", "renewTime")) and now < (due := parse_time(renewed) + _LEASE_INTERVAL):
            return Requeue(at=due)
        owners = [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid_of(node)}]
        spec = {"holderIdentity": name, "leaseDurationSeconds": _LEASE_SECONDS, "renewTime": format_micro_time(now)}
        body = {"metadata": {"name": name, "namespace": _LEASE_NAMESPACE, "ownerReferences": owners}, "spec": spec}
        if lease:
            await ctx.api.patch(LEASES.ref(lease), body)
        else:
            await ctx.api.create(LEASES, LEASES.typed(**body))
        return Requeue(at=now + _LEASE_INTERVAL)

    watches = (Watch(LEASES, _nodes_once_monitored),)
    return Controller("kubelet", NODES, renew, watches=watches, field_manager="kubelet")


def _nodes_once_monitored(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if event.old is None and event.ref == _LEADERSHIP:
        yield from map(NODES.ref, informers[NODES].all())
