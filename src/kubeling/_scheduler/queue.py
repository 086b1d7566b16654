"""The unschedulable pods, and which of them to retry after a cluster event.

Equivalent pods share a queue, and only its first pod is retried. If that pod fails for the same reason, the others
would too. Otherwise the next pod is retried.
"""

from __future__ import annotations

from collections import OrderedDict
from enum import Enum, auto

from msgspec import Struct

from kubeling._apimachinery.resources import PODS, Ref
from kubeling._controllers.util.indexers import MultiIndex
from kubeling._scheduler.pod_info import PodInfo


class ClusterEvent(Enum):
    """A kind of change that may make a pod schedulable (framework.ClusterEvent)."""

    # A node changed, or a pod left one.
    NODE_CAPACITY = auto()
    ASSIGNED_PODS = auto()
    # A device was freed, or a ResourceSlice or a DeviceClass changed.
    DEVICES = auto()


# Marks a queue for retry. A cluster event sets it, and it is cleared when a pod fails again for the same reason.
_RETRY = "retry"


class EquivalenceClass(Struct, frozen=True):
    """Unschedulable pods that have the same constraints and failed with the same message."""

    priority: int
    depends_on_other_pods: bool
    needs_devices: bool
    signature: bytes
    message: str


class UnschedulableQueue:
    """The pods that failed to schedule (unschedulablePods). The caller must enqueue the pods that a method returns."""

    def __init__(self) -> None:
        self._queues = MultiIndex[EquivalenceClass, OrderedDict[str, PodInfo]]()
        # These three are keyed by the pod's UID.
        self._classes: dict[str, EquivalenceClass] = {}
        self._with_claims: dict[str, PodInfo] = {}
        self._retrying: set[str] = set()

    def add(self, pod_info: PodInfo, equivalence: EquivalenceClass) -> list[Ref]:
        """A pod whose equivalence class has not changed keeps its place in the queue."""
        if self._classes.get(pod_info.uid) != equivalence:
            self._drop(pod_info.uid)
        queue = self._queues.members.get(equivalence) or OrderedDict()
        queue[pod_info.uid], self._classes[pod_info.uid] = pod_info, equivalence
        events = [ClusterEvent.NODE_CAPACITY]
        if equivalence.depends_on_other_pods:
            events.append(ClusterEvent.ASSIGNED_PODS)
        if equivalence.needs_devices:
            events.append(ClusterEvent.DEVICES)
        self._queues.put(equivalence, queue, events)
        if pod_info.claims:
            self._with_claims[pod_info.uid] = pod_info
        return self._finish_retry(pod_info.uid)

    def remove(self, uid: str) -> list[Ref]:
        self._drop(uid)
        return self._finish_retry(uid)

    def retry(self, event: ClusterEvent) -> list[Ref]:
        for equivalence, queue in list(self._queues.find(event).items()):
            self._queues.put(equivalence, queue, [_RETRY])
        return self._next_round()

    def retry_pods_with_claims(self) -> list[Ref]:
        """A storage event may concern any of these pods. A burst of such events retries each pod only once."""
        pods, self._with_claims = self._with_claims.values(), {}
        return [PODS.ref(pod_info.pod) for pod_info in sorted(pods, key=lambda pod_info: -pod_info.priority)]

    def _drop(self, uid: str) -> None:
        if equivalence := self._classes.pop(uid, None):
            self._with_claims.pop(uid, None)
            queue = self._queues.members[equivalence]
            del queue[uid]
            if not queue:
                self._queues.remove(equivalence)

    def _finish_retry(self, uid: str) -> list[Ref]:
        self._retrying.discard(uid)
        return self._next_round()

    def _next_round(self) -> list[Ref]:
        """The first pod of each marked queue of the highest priority, oldest first, once the last round has ended."""
        if self._retrying or not (marked := self._queues.find(_RETRY)):
            return []
        highest = max(equivalence.priority for equivalence in marked)
        heads = [next(iter(queue.values())) for equivalence, queue in marked.items() if equivalence.priority == highest]
        heads.sort(key=lambda pod_info: pod_info.pod["metadata"]["creationTimestamp"])
        self._retrying = {pod_info.uid for pod_info in heads}
        return [PODS.ref(pod_info.pod) for pod_info in heads]
