"""Decides whether a node takes a pod, and a new size of it (the kubelet's admit handlers and allocation manager)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, field

from kubeling._apimachinery.objects import Obj, dig, labels_of, uid_of
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import PODS, Ref
from kubeling._apimachinery.text import quote
from kubeling._helpers.host_ports import PORTS_TAKEN, HostPort, host_ports
from kubeling._helpers.node_affinity import selects_node
from kubeling._helpers.pod_resize import DEFERRED, INFEASIBLE, reported_resources, with_resources
from kubeling._helpers.pod_resources import node_allocatable
from kubeling._helpers.pods import containers_of, node_of
from kubeling._helpers.system_pods import requested_of_node
from kubeling._helpers.taints import NO_EXECUTE, taints_of, untolerated_taints

_OS = "kubernetes.io/os"
_SAFE_SYSCTLS = {
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
}


class Refusal(NamedTuple):
    """Why a node does not take a pod, or its new size (a failed PodAdmitResult)."""

    reason: str
    message: str


class PodAllocation(NamedTuple):
    """What a node has granted to a pod."""

    # The pod's spec, with the resources that are allocated to it.
    spec: Obj
    # Why those are not the ones that it asks for.
    pending_resize: Refusal | None = None


class _AdmittedPod(Struct, gc=False):
    """The spec with which a pod was admitted or last resized, and its total requests."""

    spec: Obj
    requested: dict[str, int]


class _NodeUsage(Struct):
    """What the admitted pods of one node take."""

    requested: Counter[str] = field(default_factory=Counter)
    ports: dict[str, tuple[HostPort, ...]] = field(default_factory=dict)
    # The pods whose resize waits for room, in the order in which they asked.
    pending_resizes: dict[Ref, None] = field(default_factory=dict)


class PodAdmitter:
    """The pods that each node has admitted. It catches those that name their node, or come from another scheduler."""

    def __init__(self) -> None:
        self._pods: dict[str, _AdmittedPod] = {}
        self._nodes: dict[str, _NodeUsage] = {}

    def admit(self, pod: Obj, node: Obj) -> Refusal | None:
        """Counts the pod in, unless it is refused. One that has started is taken with the resources that it holds."""
        if uid_of(pod) in self._pods:
            return None
        spec, usage = with_resources(pod["spec"], reported_resources(pod)), self._usage(node_of(pod))
        requested, ports = requested_of_node(pod, spec), host_ports(spec)
        if "startTime" not in pod["status"] and (refusal := next(_refusals(pod, node, requested, ports, usage), None)):
            return refusal
        self._pods[uid_of(pod)] = _AdmittedPod(spec, requested)
        usage.requested.update(requested)
        if ports:
            usage.ports[uid_of(pod)] = ports
        return None

    def allocate(self, pod: Obj, node: Obj) -> tuple[PodAllocation, list[Ref]]:
        """Grants an admitted pod's resize if there is room. Also returns the pods that may find room because of it."""
        admitted, usage, spec = self._pods[uid_of(pod)], self._usage(node_of(pod)), pod["spec"]
        if usage.pending_resizes:
            usage.pending_resizes.pop(PODS.ref(pod), None)
        if spec is admitted.spec or (granted := with_resources(spec, _resources_of(admitted.spec))) is spec:
            admitted.spec = spec
            return PodAllocation(spec), []
        requested, others = requested_of_node(pod, spec), usage.requested.copy()
        others.subtract(admitted.requested)
        if refusal := _resize_refusal(requested, others, node_allocatable(node)):
            usage.pending_resizes[PODS.ref(pod)] = None
            return PodAllocation(granted, refusal), []
        others.update(requested)
        admitted.spec, admitted.requested, usage.requested = spec, requested, others
        return PodAllocation(spec), list(usage.pending_resizes)

    def release(self, pod: Obj) -> list[Ref]:
        """Returns the pods that may find room now."""
        if not (admitted := self._pods.pop(uid_of(pod), None)):
            return []
        usage = self._usage(node_of(pod))
        usage.requested.subtract(admitted.requested)
        usage.ports.pop(uid_of(pod), None)
        usage.pending_resizes.pop(PODS.ref(pod), None)
        if not any(usage.requested.values()) and not usage.ports:
            del self._nodes[node_of(pod)]
        return list(usage.pending_resizes)

    def pending_resizes(self, node: str) -> list[Ref]:
        return list(self._nodes[node].pending_resizes) if node in self._nodes else []

    def _usage(self, node: str) -> _NodeUsage:
        return self._nodes.get(node) or self._nodes.setdefault(node, _NodeUsage())


def _resources_of(spec: Obj) -> dict[str, Obj]:
    return {container["name"]: container.get("resources", {}) for container in containers_of(spec)}


def _refusals(
    pod: Obj, node: Obj, requested: dict[str, int], ports: tuple[HostPort, ...], usage: _NodeUsage
) -> Iterator[Refusal]:
    """In the kubelet's order, since only the first is reported."""
    spec, system = pod["spec"], labels_of(node).get(_OS, "linux")
    for sysctl in dig(spec, "securityContext", "sysctls", default=()):
        if (name := _dotted(sysctl["name"])) not in _SAFE_SYSCTLS:
            yield Refusal("SysctlForbidden", f"forbidden sysctl: {quote(name)} not allowlisted")
    if labels_of(pod).get(_OS, system) != system:
        message = f"Failed to admit pod as the `{_OS}` label doesn't match node label"
        yield Refusal("PodOSSelectorNodeLabelDoesNotMatch", message)
    if dig(spec, "os", "name", default=system) != system:
        yield Refusal("PodOSNotSupported", "Failed to admit pod as the OS field doesn't match node OS")
    for name, message in _shortages(requested, usage.requested, node_allocatable(node)):
        yield Refusal(f"OutOf{name}", message)
    if not selects_node(spec, node):
        yield _failed_predicate("NodeAffinity", "node(s) didn't match Pod's node affinity/selector")
    if any(port.conflicts_with(other) for port in ports for taken in usage.ports.values() for other in taken):
        yield _failed_predicate("NodePorts", PORTS_TAKEN)
    if untolerated_taints(spec, taints_of(node), (NO_EXECUTE,)):
        yield _failed_predicate("TaintToleration", "node(s) had taints that the pod didn't tolerate")


def _resize_refusal(requested: dict[str, int], others: Counter[str], allocatable: dict[str, int]) -> Refusal | None:
    for name in ("memory", "cpu"):
        if (wanted := requested.get(name, 0)) > (capacity := allocatable.get(name, 0)):
            figures = f"requested: {_shown(name, wanted)}, capacity: {_shown(name, capacity)}"
            return Refusal(INFEASIBLE, f"Node didn't have enough capacity: {name}, {figures}")
    return next((Refusal(DEFERRED, message) for _, message in _shortages(requested, others, allocatable)), None)


def _shortages(requested: dict[str, int], used: Counter[str], allocatable: dict[str, int]) -> Iterator[tuple[str, str]]:
    for name, wanted in requested.items():
        capacity = allocatable.get(name, 0)
        # An extended resource that the node does not know may be one of the whole cluster.
        if used[name] + wanted > capacity and (name in allocatable or "/" not in name):
            asked, in_use, in_all = (_shown(name, nanos) for nanos in (wanted, used[name], capacity))
            figures = f"requested: {asked}, used: {in_use}, capacity: {in_all}"
            yield name, f"Node didn't have enough resource: {name}, {figures}"


def _shown(resource: str, nanos: int) -> int:
    return Quantity(nanos).millis if resource == "cpu" else Quantity(nanos).value


def _failed_predicate(name: str, cause: str) -> Refusal:
    return Refusal(name, f"Predicate {name} failed: {cause}")


def _dotted(sysctl: str) -> str:
    """A name whose first separator is a slash has its dots and slashes the other way round."""
    return sysctl.translate(str.maketrans("./", "/.")) if "/" in sysctl.partition(".")[0] else sysctl
