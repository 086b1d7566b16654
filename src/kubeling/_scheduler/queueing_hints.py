"""Which changes may make an unschedulable pod fit (QueueingHints). A pod waits under keys, and a change names keys."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from enum import Enum, auto

from kubeling._apimachinery.objects import labels_of, namespace_of
from kubeling._scheduler.filter import CycleState
from kubeling._scheduler.pinning import rarest_labels
from kubeling._scheduler.pod_info import PodInfo, keys_matching
from kubeling._scheduler.topology_spread import pod_selector


class ClusterEvent(Enum):
    """A kind of change that may make a pod schedulable (framework.ClusterEvent)."""

    # A node came, went or changed, which may alter the domains that pods are spread over.
    TOPOLOGY = auto()
    # The labels of a node or a namespace changed, and with them where its pods count.
    PODS_REGROUPED = auto()
    # A device was freed, or a ResourceSlice or a DeviceClass changed.
    DEVICES = auto()
    # The same on some nodes only, for the pods that must then be tried on all.
    NODE_DEVICES = auto()


def fingerprint(state: CycleState) -> bytes:
    """It is equal for pods that fit on the same nodes."""
    pod_info, claims, _, _, devices = state
    # The pods of a StatefulSet or an Indexed Job differ in their labels, which seldom matter.
    own = pod_info.signature(with_labels=_depends_on_other_pods(state))
    return own + claims.signature() + (devices.signature() if devices else b"")


def awaited(state: CycleState) -> Iterator[Hashable]:
    """The keys under which a pod waits, besides waiting for room on some node."""
    pod_info, claims, _, _, devices = state
    constraints = pod_info.pod["spec"].get("topologySpreadConstraints", ())
    attracting = [term.pods for term in pod_info.required_affinity]
    attracting += [pod_selector(constraint, pod_info.pod) for constraint in constraints]
    for selector in attracting:
        yield from selector.index_keys("pod arrived")
    for selector in (*attracting, *(term.pods for term in pod_info.required_anti_affinity)):
        yield from selector.index_keys("pod left")
    if _depends_on_other_pods(state):
        yield ClusterEvent.PODS_REGROUPED
        labels, namespaces = (None, *labels_of(pod_info.pod).items()), (namespace_of(pod_info.pod), "")
        yield from (("anti-affinity left", namespace, label) for namespace in namespaces for label in labels)
    yield from [*map(node_changed, rarest_labels(state, with_volumes=True))] or [node_changed(None)]
    if constraints:
        yield ClusterEvent.TOPOLOGY
    if devices:
        yield ClusterEvent.DEVICES
        yield from () if devices.is_judged_by_node else [ClusterEvent.NODE_DEVICES]
    yield from (("claim released", *claim) for claim in claims.read_write_once_pod)
    yield from map(volume_freed, claims.delayed_classes)
    if pod_info.node:
        yield nominated_node_changed(pod_info.node)


def pod_arrived(pod_info: PodInfo, count_waiting: Callable[[Hashable], int]) -> list[Hashable]:
    return keys_matching(pod_info.pod, count_waiting, "pod arrived")


def pod_left(pod_info: PodInfo, count_waiting: Callable[[Hashable], int]) -> Iterator[Hashable]:
    yield from keys_matching(pod_info.pod, count_waiting, "pod left")
    for term in pod_info.required_anti_affinity:
        if term.pods.labels is not None:
            labels = (None, *term.pods.labels.exact_labels())
            keys = [("anti-affinity left", term.pods.only_namespace, label) for label in labels]
            yield min(keys, key=count_waiting)
    yield from (("claim released", namespace_of(pod_info.pod), claim) for claim in pod_info.claims)


def volume_freed(storage_class: str) -> Hashable:
    return "volume freed", storage_class


def node_changed(label: tuple[str, str] | None) -> Hashable:
    """For a node that now has this label, or with None for any node."""
    return "node changed", label


def nominated_node_changed(node: str) -> Hashable:
    return "nominated node changed", node


def room_on_nominated_node(node: str) -> Hashable:
    return "room on nominated node", node


def _depends_on_other_pods(state: CycleState) -> bool:
    pod_info = state.pod_info
    return (
        bool(pod_info.required_affinity or pod_info.required_anti_affinity)
        or "topologySpreadConstraints" in pod_info.pod["spec"]
        or any(state.cache.anti_affinity_terms.matching(pod_info.pod))
    )
