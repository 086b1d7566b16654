"""The unschedulable pods, and which of them to retry after a change.

Equivalent pods form a class, and only its first pod is retried. If that pod fails again, the others would too. Pods are
retried one at a time, by priority and then by age. After a change to single nodes they are tried only on those, and
only for as long as those have room.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping
from functools import reduce

from msgspec import Struct, field

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import PODS, Ref
from kubeling._helpers.taints import PREFER_NO_SCHEDULE, taints_of
from kubeling._scheduler import queueing_hints as hints
from kubeling._scheduler.cache import NodeInfo, SchedulerCache, rejection
from kubeling._scheduler.filter import CycleState
from kubeling._scheduler.pod_info import PodInfo
from kubeling._util.multi_index import MultiIndex

# With more changed nodes than this, an ordinary search finds one as soon.
_MOST_NODES_TO_TRY = 32

# A pod's place in the order of retries: its negated priority, its creation time, a serial number, and its class.
_Turn = tuple[int, str, int, bytes]


class _Demand(Struct, frozen=True):
    """The room that a pod needs on a node."""

    requests: Mapping[str, int]
    priority: int
    # Pods of a lower priority than this may be preempted for it.
    preempts_below: float
    # The key and the effect of each of its tolerations.
    tolerated: frozenset[tuple[str, str]]

    def least_with(self, other: _Demand) -> _Demand:
        """A demand that is met wherever either of the two is."""
        shared = self.requests.keys() & other.requests.keys()
        requests = {name: min(self.requests[name], other.requests[name]) for name in shared}
        priority, preempts_below = max(self.priority, other.priority), max(self.preempts_below, other.preempts_below)
        return _Demand(requests, priority, preempts_below, self.tolerated | other.tolerated)

    def may_tolerate(self, taint: Obj) -> bool:
        covering = itertools.product(("", taint["key"]), ("", taint["effect"]))
        return taint["effect"] == PREFER_NO_SCHEDULE or not self.tolerated.isdisjoint(covering)


class _EquivalenceClass(Struct):
    """Unschedulable pods that fit on the same nodes."""

    # It is None if no change to a node can help, as when a claim is missing.
    demand: _Demand | None
    # By UID, in the order in which they first failed.
    pods: OrderedDict[str, tuple[PodInfo, _Turn]] = field(default_factory=OrderedDict)

    @property
    def first(self) -> tuple[PodInfo, _Turn]:
        return next(iter(self.pods.values()))


class _Retry(Struct, frozen=True):
    """The pod that has been handed out, and has not reported back."""

    uid: str
    fingerprint: bytes
    is_on_every_node: bool


class UnschedulableQueue:
    """The pods that failed to schedule (unschedulablePods). The caller must enqueue the pods that a method returns."""

    def __init__(self, cache: SchedulerCache) -> None:
        self._cache, self._serial = cache, itertools.count()
        # By fingerprint, and filed under the keys that they await.
        self._classes = MultiIndex[bytes, _EquivalenceClass]()
        self._fingerprints: dict[str, bytes] = {}
        # Each class that has a demand is in one of these. Any pod's leaving may help the second kind.
        self._with_enough_room: dict[bytes, _Turn] = {}
        self._short_of_room: dict[bytes, _Turn] = {}
        # A node that does not meet this meets the demand of no class that is short of room.
        self._least_demand: _Demand | None = None
        # A heap of the classes to look at. The marked ones are tried on every node, and the others on the changed ones.
        self._turns: list[_Turn] = []
        self._marked: dict[bytes, _Turn] = {}
        self._changed_nodes: OrderedDict[str, None] = OrderedDict()
        self._retry: _Retry | None = None
        self._retries_all_next = False

    def __len__(self) -> int:
        return len(self._fingerprints)

    def add(self, state: CycleState, *, lacks_room: bool) -> list[Ref]:
        """For a pod that was tried on every node, or is nominated to one. In the same class it keeps its place."""
        pod_info, uid, awaited = state.pod_info, state.pod_info.uid, [*hints.awaited(state)]
        fingerprint = uid.encode() if pod_info.node else hints.fingerprint(state)
        if self._fingerprints.get(uid) != fingerprint:
            self._drop(uid)
        members = self._classes.members.get(fingerprint) or _EquivalenceClass(None)
        turn = -pod_info.priority, pod_info.pod["metadata"]["creationTimestamp"], next(self._serial), fingerprint
        members.pods[uid] = pod_info, members.pods[uid][1] if uid in members.pods else turn
        members.demand, self._fingerprints[uid] = _demand_of(state, lacks_room), fingerprint
        if pod_info.node and lacks_room:
            awaited.append(hints.room_on_nominated_node(pod_info.node))
        self._classes.put(fingerprint, members, awaited)
        self._with_enough_room.pop(fingerprint, None)
        self._short_of_room.pop(fingerprint, None)
        if members.demand:
            self._with_enough_room[fingerprint] = members.first[1]
            self._count_as_short([fingerprint] if lacks_room else [])
        return self.keep(uid)

    def remove(self, uid: str) -> list[Ref]:
        self._drop(uid)
        return self.keep(uid)

    def keep(self, uid: str) -> list[Ref]:
        """Ends the pod's retry. If the pod has left its class, the next of that class has its turn."""
        if (retry := self._retry) and retry.uid == uid:
            self._retry = None
            if self._fingerprints.get(uid) != retry.fingerprint and retry.fingerprint in self._classes.members:
                self._push(retry.fingerprint, is_marked=retry.is_on_every_node)
        return self._next()

    def nodes_to_try(self, state: CycleState) -> list[NodeInfo] | None:
        """The only nodes on which the pod may fit now, if that is known."""
        retry, uid = self._retry, state.pod_info.uid
        if not retry or retry.uid != uid or retry.is_on_every_node or len(self._changed_nodes) > _MOST_NODES_TO_TRY:
            return None
        if (state.devices and not state.devices.is_judged_by_node) or hints.fingerprint(state) != retry.fingerprint:
            return None
        return list(filter(None, map(self._cache.nodes.get, self._changed_nodes)))

    def retry(self, keys: Iterable[Hashable]) -> list[Ref]:
        self._mark(keys)
        return self._next()

    def retry_on(self, nodes: Iterable[str], key: Hashable) -> list[Ref]:
        """For a change that helps the pods which await it only on these nodes."""
        if waiting := self._classes.find(key):
            self._count_as_short(waiting.keys() & self._with_enough_room.keys())
            self._look_at(nodes)
        return self._next()

    def retry_all(self) -> list[Ref]:
        """Returns every pod, once those that may fit have had their turns."""
        self._retries_all_next = True
        return self._next()

    def room_freed(self, node: str) -> list[Ref]:
        if node and self:
            self._mark([hints.room_on_nominated_node(node)])
            self._look_at([node])
        return self._next()

    def node_changed(self, node: str, *, moves_pods: bool) -> list[Ref]:
        regrouped = [hints.ClusterEvent.PODS_REGROUPED] if moves_pods else []
        self._mark([hints.ClusterEvent.TOPOLOGY, hints.nominated_node_changed(node), *regrouped])
        # Whatever a class lacks on this node is unknown, so it may be room.
        labels = node_info.labels if (node_info := self._cache.nodes.get(node)) else {}
        for key in map(hints.node_changed, (None, *labels.items())):
            self._count_as_short(self._classes.find(key).keys() & self._with_enough_room.keys())
        return self.room_freed(node)

    def pod_changed(self, old: PodInfo | None, new: PodInfo | None) -> list[Ref]:
        """For an assigned pod."""
        if not self:
            return []
        self._mark(hints.pod_left(old, self._classes.count) if old else ())
        self._mark(hints.pod_arrived(new, self._classes.count) if new else ())
        has_freed_room = old and (not new or (new.node, new.requests) != (old.node, old.requests))
        return self.room_freed(old.node if old and has_freed_room else "")

    def _drop(self, uid: str) -> None:
        if (fingerprint := self._fingerprints.pop(uid, None)) is None:
            return
        members = self._classes.members[fingerprint]
        del members.pods[uid]
        for turns in (self._with_enough_room, self._short_of_room, self._marked):
            if turns.pop(fingerprint, None) and members.pods:
                turns[fingerprint] = members.first[1]
        if not members.pods:
            self._classes.remove(fingerprint)

    def _count_as_short(self, fingerprints: Iterable[bytes]) -> None:
        for fingerprint in fingerprints:
            self._short_of_room[fingerprint] = self._with_enough_room.pop(fingerprint)
            if demand := self._classes.members[fingerprint].demand:
                self._least_demand = demand.least_with(self._least_demand or demand)

    def _mark(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            for fingerprint in self._classes.find(key):
                if fingerprint not in self._marked:
                    self._push(fingerprint, is_marked=True)

    def _push(self, fingerprint: bytes, *, is_marked: bool) -> None:
        heapq.heappush(self._turns, turn := self._classes.members[fingerprint].first[1])
        if is_marked:
            self._marked[fingerprint] = turn

    def _look_at(self, nodes: Iterable[str]) -> None:
        self._changed_nodes.update(dict.fromkeys(nodes))
        self._turns = [*(self._short_of_room | self._marked).values()]
        heapq.heapify(self._turns)

    def _next(self) -> list[Ref]:
        while not self._retry and self._forget_full_nodes():
            fingerprint = heapq.heappop(self._turns)[-1]
            if not (members := self._classes.members.get(fingerprint)):
                continue
            pod_info, is_marked = members.first[0], bool(self._marked.pop(fingerprint, None))
            if is_marked or any(self._may_fit(pod_info, members.demand, node) for node in self._changed_nodes):
                self._retry = _Retry(pod_info.uid, fingerprint, is_marked)
                return [PODS.ref(pod_info.pod)]
        if self._retry:
            return []
        if self._changed_nodes:
            # Room was left over, so the least demand may be that of a pod which has gone.
            self._changed_nodes.clear()
            demands = [demand for key in self._short_of_room if (demand := self._classes.members[key].demand)]
            self._least_demand = reduce(_Demand.least_with, demands) if demands else None
        if not self._retries_all_next:
            return []
        self._retries_all_next = False
        waiting = (entry for members in self._classes.members.values() for entry in members.pods.values())
        return [PODS.ref(pod_info.pod) for pod_info, _ in sorted(waiting, key=lambda entry: entry[1])]

    def _forget_full_nodes(self) -> bool:
        """Returns whether any class is left to look at."""
        while self._changed_nodes and not self._has_room(next(iter(self._changed_nodes)), self._least_demand):
            self._changed_nodes.popitem(last=False)
            if not self._changed_nodes:
                self._turns = sorted(self._marked.values())
        return bool(self._turns)

    def _may_fit(self, pod_info: PodInfo, demand: _Demand | None, node: str) -> bool:
        return self._has_room(node, demand) and not rejection(pod_info.pod["spec"], self._cache.nodes[node].node)

    def _has_room(self, node: str, demand: _Demand | None) -> bool:
        if not demand or not (node_info := self._cache.nodes.get(node)):
            return False
        if not all(map(demand.may_tolerate, taints_of(node_info.node))):
            return False
        if min(node_info.priorities, default=math.inf) < demand.preempts_below:
            return True
        taken, _ = self._cache.taken_on(node_info, demand.priority)
        return all(taken[name] + size <= node_info.allocatable.get(name, 0) for name, size in demand.requests.items())


def _demand_of(state: CycleState, lacks_room: bool) -> _Demand | None:
    pod_info = state.pod_info
    # A nominated pod that does not lack room waits for its volumes.
    if state.claims.prefilter_error or (pod_info.node and not lacks_room):
        return None
    may_preempt = not pod_info.node and pod_info.pod["spec"].get("preemptionPolicy") != "Never"
    tolerations = pod_info.pod["spec"].get("tolerations", ())
    tolerated = frozenset((toleration.get("key", ""), toleration.get("effect", "")) for toleration in tolerations)
    return _Demand(pod_info.requests, pod_info.priority, pod_info.priority if may_preempt else -math.inf, tolerated)
