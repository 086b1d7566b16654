"""The pods that were refused, and which of them to try next.

Pods in the same plight share a queue. After a change only the first is tried: if it is refused as before, so would the
rest be, and otherwise the next has its turn.
"""

from __future__ import annotations

from collections import OrderedDict
from enum import Enum, auto

from msgspec import Struct

from kubeling._apimachinery.resources import PODS, Ref
from kubeling._controllers.util.multi_index import MultiIndex
from kubeling._scheduler.pod_info import PodInfo


class ClusterEvent(Enum):
    """What might let a refused pod in."""

    ROOM = auto()
    NEIGHBOURS = auto()


# In place of its hopes, a queue has this trait from when one comes true until one of its pods is refused as before.
_DUE = "due"


class EquivalenceClass(Struct, frozen=True):
    priority: int
    minds_neighbours: bool
    # All else that decides where the pod fits, and what it was last told.
    likeness: bytes
    message: str


class UnschedulableQueue:
    """Each method that returns pods is asking for them to be woken."""

    def __init__(self) -> None:
        self._queues = MultiIndex[EquivalenceClass, OrderedDict[str, PodInfo]]()
        # These three are by UID.
        self._plights: dict[str, EquivalenceClass] = {}
        self._with_claims: dict[str, PodInfo] = {}
        self._called: set[str] = set()

    def add(self, tenant: PodInfo, plight: EquivalenceClass) -> list[Ref]:
        """A pod whose plight has not changed keeps its place."""
        if self._plights.get(tenant.uid) != plight:
            self._drop(tenant.uid)
        queue = self._queues.members.get(plight) or OrderedDict()
        queue[tenant.uid], self._plights[tenant.uid] = tenant, plight
        self._queues.put(plight, queue, ClusterEvent if plight.minds_neighbours else [ClusterEvent.ROOM])
        if tenant.claims:
            self._with_claims[tenant.uid] = tenant
        return self._answered(tenant.uid)

    def remove(self, uid: str) -> list[Ref]:
        self._drop(uid)
        return self._answered(uid)

    def retry(self, hope: ClusterEvent) -> list[Ref]:
        for plight, queue in list(self._queues.having(hope).items()):
            self._queues.put(plight, queue, [_DUE])
        return self._next_round()

    def retry_those_with_claims(self) -> list[Ref]:
        """All of them, since a change to storage may concern any one. A burst of changes wakes each only once."""
        tenants, self._with_claims = self._with_claims.values(), {}
        return [PODS.ref(each.pod) for each in sorted(tenants, key=lambda each: -each.priority)]

    def _drop(self, uid: str) -> None:
        if plight := self._plights.pop(uid, None):
            self._with_claims.pop(uid, None)
            queue = self._queues.members[plight]
            del queue[uid]
            if not queue:
                self._queues.remove(plight)

    def _answered(self, uid: str) -> list[Ref]:
        self._called.discard(uid)
        return self._next_round()

    def _next_round(self) -> list[Ref]:
        """Once the last round has answered: the first of each due queue of the highest priority, the oldest first."""
        if self._called or not (due := self._queues.having(_DUE)):
            return []
        highest = max(plight.priority for plight in due)
        firsts = [next(iter(queue.values())) for plight, queue in due.items() if plight.priority == highest]
        firsts.sort(key=lambda each: each.pod["metadata"]["creationTimestamp"])
        self._called = {each.uid for each in firsts}
        return [PODS.ref(each.pod) for each in firsts]
