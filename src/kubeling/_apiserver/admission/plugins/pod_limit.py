"""The admission plugin that keeps a mistyped count of replicas from filling the memory. Kubernetes has none."""

from __future__ import annotations

from collections import Counter

from kubeling._apimachinery.objects import Obj, controller_of, dig
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import NODES, PODS
from kubeling._apiserver.admission.chain import CREATE, AdmissionAttributes, AdmissionPlugin
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._helpers.pods import is_finished

# Large workloads may go this far beyond what the nodes can run, up to a little over Kubernetes' ceiling of 150,000.
_BEYOND_CAPACITY, _MOST_FOR_LARGE = 10_000, 175_000
# Small ones have room beyond that, so that the rest of the cluster works while a large one is refused.
_SMALL, _MOST = 100, 200_000


class PodLimit(AdmissionPlugin):
    """The plugin that limits the unfinished pods that have a controller. Finished ones have podgc's limit."""

    routes = ((CREATE, PODS, ""),)

    def __init__(self, lister: StoreLister, unseen_capacity: int) -> None:
        """`unseen_capacity` is the room for pods on nodes that the store does not have."""
        self._capacity, self._total = unseen_capacity, 0
        self._by_owner: Counter[str] = Counter()
        lister.follow(NODES, self._count_capacity)
        lister.follow(PODS, self._count_pod)

    async def validate(self, attrs: AdmissionAttributes) -> None:
        limit = min(self._capacity + _BEYOND_CAPACITY, _MOST_FOR_LARGE)
        if self._total < limit or not (owner := _counted_owner(attrs.object)):
            return
        if self._by_owner[owner] < _SMALL:
            limit = _MOST
        if self._total >= limit:
            figures = f"used: pods={self._total}, limited: pods={limit}, the nodes can run: pods={self._capacity}"
            raise attrs.forbidden(f"exceeded Kubeling's limit on the pods of workloads, {figures}")

    def _count_capacity(self, old: Obj | None, new: Obj | None) -> None:
        before, after = (dig(node, "status", "allocatable", "pods", default="0") for node in (old, new))
        if before != after:
            self._capacity += Quantity.parse(after).value - Quantity.parse(before).value

    def _count_pod(self, old: Obj | None, new: Obj | None) -> None:
        before, after = _counted_owner(old) if old else "", _counted_owner(new) if new else ""
        if before == after:
            return
        if before:
            self._total -= 1
            self._by_owner[before] -= 1
            if not self._by_owner[before]:
                del self._by_owner[before]
        if after:
            self._total += 1
            self._by_owner[after] += 1


def _counted_owner(pod: Obj) -> str:
    """The UID of the controller that the pod counts for, if it counts."""
    return owner["uid"] if (owner := controller_of(pod)) and not is_finished(pod) else ""
