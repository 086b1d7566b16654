"""What a kubelet reports about its own node: its labels, its status and its events."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

from msgspec import Struct, field

from kubeling._apimachinery.conditions import conditions_of, find_condition, with_condition
from kubeling._apimachinery.objects import Obj, annotations_of, dig, labels_of, name_of, with_metadata
from kubeling._apimachinery.resources import NODES
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import parse_time
from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue
from kubeling._helpers.ip_allocator import IPAllocator, node_addresses
from kubeling._helpers.node_annotations import (
    CONTROLLER_ATTACHES,
    FAILED,
    KUBELET,
    RUNNING,
    has_live_kubelet,
    is_simulated,
)
from kubeling._util.randomness import uuid_of

# The capacity is large, so that a test with a few thousand small pods fits on three nodes.
_CAPACITY = {"cpu": "256", "memory": "1Ti", "ephemeral-storage": "4Ti", "pods": "2000"}
_NO_HUGE_PAGES = {"hugepages-1Gi": "0", "hugepages-2Mi": "0"}
_TTL = "node.alpha.kubernetes.io/ttl"
_KUBELET_PORT = 10250

_HEALTHY = {
    "MemoryPressure": ("False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
    "DiskPressure": ("False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    "PIDPressure": ("False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    "Ready": ("True", "KubeletReady", "kubelet is posting ready status"),
}
_SILENT = ("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.")
_HEARTBEAT_INTERVAL = timedelta(minutes=5)
# Clients parse the versions.
_MACHINE = {
    "kernelVersion": "6.12.0-simulated",
    "osImage": "Kubeling",
    "containerRuntimeVersion": f"kubeling://{KUBERNETES_VERSION}",
    "kubeletVersion": f"v{KUBERNETES_VERSION}",
    "kubeProxyVersion": "",
}


class NodeConfiguration(Struct):
    """What the registration of a cluster's nodes and the reports on them share."""

    addresses: IPAllocator
    # Whether the attach-detach controller runs. A node says so, and only then do its pods wait for attachments.
    controller_attaches: bool = True
    # The nodes that were added and have yet to say so. A new cluster's have no events, as if they were an hour old.
    joining: set[str] = field(default_factory=set)


def node_status_controller(config: NodeConfiguration) -> Controller:
    async def report(node: Obj, ctx: ReconcileContext) -> Requeue | None:
        if not is_simulated(node):
            if (value := annotations_of(node).get(KUBELET)) is not None:
                message = f"{KUBELET} is {quote(value)}, so the node has no kubelet: set it to {RUNNING} or {FAILED}"
                ctx.events.warning(node, "InvalidAnnotation", message)
            return None
        is_used, now = partial(ctx.informers[NODES].find, node_addresses), ctx.clock.timestamp()
        reported, requeue = with_kubelet_status(node, now, config, is_used), None
        if has_live_kubelet(node):
            reported, requeue = _with_heartbeat(reported, ctx)
        # A write to a node's status may also set its labels and annotations.
        if reported != node:
            await ctx.api.update(NODES, reported, subresource="status")
        if has_live_kubelet(node):
            _record_changes(() if name_of(node) in config.joining else conditions_of(node), reported, ctx)
            config.joining.discard(name_of(node))
        return requeue

    return Controller("kubelet", NODES, report, field_manager="kubelet", component="kubelet")


def with_kubelet_status(
    node: Obj, now: str, config: NodeConfiguration, is_address_used: Callable[[str], object]
) -> Obj:
    """The node with whatever a kubelet fills in. What a user has set stays, such as a GPU or a pressure condition."""
    name, old = name_of(node), node.get("status", {})
    labels = {
        "kubernetes.io/hostname": name[:63].rstrip(".-"),
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        **labels_of(node),
    }
    labels |= {f"beta.{key}": labels[key] for key in ("kubernetes.io/os", "kubernetes.io/arch")}
    capacity = _CAPACITY | _NO_HUGE_PAGES | old.get("capacity", {})
    # Huge pages that a user adds to the capacity are allocatable too.
    allocatable = dict(entry for entry in old.get("allocatable", {}).items() if entry not in _NO_HUGE_PAGES.items())
    status = {**old, "capacity": capacity, "allocatable": capacity | allocatable, "conditions": _conditions(node, now)}
    if not node_addresses(node):
        address = config.addresses.take(is_address_used)
        status["addresses"] = [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}]
    if not dig(old, "daemonEndpoints", "kubeletEndpoint", "Port"):
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": _KUBELET_PORT}}
    if not dig(old, "nodeInfo", "machineID"):
        given = {key: value for key, value in old.get("nodeInfo", {}).items() if value}
        status["nodeInfo"] = _node_info(name, labels) | given
    annotations = {_TTL: "0", **({CONTROLLER_ATTACHES: "true"} if config.controller_attaches else {})}
    return with_metadata({**node, "status": status}, labels=labels, annotations={**annotations, **annotations_of(node)})


def _node_info(name: str, labels: Obj) -> Obj:
    digest = hashlib.sha256(name.encode()).digest()
    machine, boot = uuid_of(int.from_bytes(digest[:16])), uuid_of(int.from_bytes(digest[16:]))
    platform = {"operatingSystem": labels["kubernetes.io/os"], "architecture": labels["kubernetes.io/arch"]}
    return {"machineID": machine.replace("-", ""), "systemUUID": machine, "bootID": boot, **_MACHINE, **platform}


def _conditions(node: Obj, now: str) -> Sequence[Obj]:
    conditions, is_live = conditions_of(node), has_live_kubelet(node)
    for type_, healthy in _HEALTHY.items():
        status, reason, message = healthy if is_live else _SILENT
        old = find_condition(conditions, type_) or {}
        if old.get("status") != status and not (is_live and old.get("status") == "True"):
            heard = now if is_live else old.get("lastHeartbeatTime") or now
            condition = {"type": type_, "status": status, "lastHeartbeatTime": heard, "reason": reason}
            conditions = with_condition(conditions, {**condition, "message": message}, now)
    return conditions


def _with_heartbeat(node: Obj, ctx: ReconcileContext) -> tuple[Obj, Requeue | None]:
    heard, now = dig(find_condition(conditions_of(node), "Ready"), "lastHeartbeatTime"), ctx.clock.now()
    if heard and now < (due := parse_time(heard) + _HEARTBEAT_INTERVAL):
        return node, Requeue(at=due)
    if ctx.clock.defer(partial(ctx.enqueue, ctx.ref)):
        return node, None
    beat = {"lastHeartbeatTime": ctx.clock.timestamp()}
    conditions = [entry | beat if entry["type"] in _HEALTHY else entry for entry in conditions_of(node)]
    return {**node, "status": {**node["status"], "conditions": conditions}}, Requeue(at=now + _HEARTBEAT_INTERVAL)


def _record_changes(before: Sequence[Obj], node: Obj, ctx: ReconcileContext) -> None:
    name = name_of(node)
    # A kubelet's events give the node's name as its UID.
    about = {"apiVersion": "", "kind": "Node", "metadata": {"name": name, "uid": name}}
    if not before:
        ctx.events.normal(about, "Starting", "Starting kubelet.", host=name)
    for type_, (status, reason, _) in _HEALTHY.items():
        was, present = (dig(find_condition(entries, type_), "status") for entries in (before, conditions_of(node)))
        if was != present == status:
            event = reason.replace("Kubelet", "Node")
            ctx.events.normal(about, event, f"Node {name} status is now: {event}", host=name)
