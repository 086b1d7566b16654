"""The order in which a ReplicaSet deletes pods when it scales down (getPodsToDelete)."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, annotations_of, controller_of, dig, namespace_of, uid_of
from kubeling._apimachinery.resources import PODS
from kubeling._apimachinery.times import parse_time
from kubeling._controller_runtime.cache import by_controller
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controllers.util.owned_pods import OwnedPods
from kubeling._helpers.pods import is_active, is_ready, node_of, phase_of, ready_since

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_PHASE_RANKS = {"Unknown": 1, "Running": 2}
# Within a rank, only the pods that changed last are compared: as many as must go, and this many more.
_EXTRA_CANDIDATES = 100


class DeletionRank(NamedTuple):
    """The first criteria of the scale-down order (ActivePodsWithRanks). The lowest rank is deleted first."""

    has_node: bool
    phase: int
    is_ready: bool
    cost: int


def deletion_rank(pod: Obj) -> DeletionRank:
    text = annotations_of(pod).get(_DELETION_COST, "")
    cost = int(text) if text.removeprefix("-").isdecimal() and len(text) < 12 else 0
    return DeletionRank(bool(node_of(pod)), _PHASE_RANKS.get(phase_of(pod), 0), is_ready(pod), cost)


def pods_to_delete(owner: Obj, pods: OwnedPods[str], count: int, ctx: ReconcileContext) -> list[Obj]:
    parent, now, chosen = controller_of(owner), ctx.clock.now(), list[Obj]()
    cache = ctx.informers[ctx.ref.resource]
    replica_sets = cache.find(by_controller, (namespace_of(owner), parent["uid"])) if parent else ()
    siblings = [uid_of(rs) for rs in replica_sets if rs["spec"]["replicas"] or rs["status"]["replicas"]]

    def tie_breakers(pod: Obj) -> tuple[object, ...]:
        """Ages are compared by order of magnitude, so that pods of a similar age are deleted in random order."""
        colocated = sum(len(ctx.informers[PODS].find(_by_owner_and_node, (uid, node_of(pod)))) for uid in siblings)
        statuses = dig(pod, "status", "containerStatuses", default=())
        restarts = max((status["restartCount"] for status in statuses), default=0)
        created = parse_time(pod["metadata"]["creationTimestamp"])
        return -colocated, _magnitude(ready_since(pod), now), -restarts, _magnitude(created, now), uid_of(pod)

    for rank in sorted(key for key in pods.index_keys if isinstance(key, DeletionRank)):
        if needed := count - len(chosen):
            peers = list(islice(reversed(pods.find(rank).values()), needed + _EXTRA_CANDIDATES))
            chosen += sorted(peers, key=tie_breakers)[:needed] if len(peers) > needed else peers
    return chosen


def _by_owner_and_node(pod: Obj) -> Iterable[tuple[str, str]]:
    owner = controller_of(pod)
    return [(owner["uid"], node_of(pod))] if owner and is_active(pod) else ()


def _magnitude(since: datetime | None, now: datetime) -> int:
    return max(0, int((now - since).total_seconds() * 1e9)).bit_length() if since else -1
