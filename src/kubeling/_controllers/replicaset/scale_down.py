"""Which pods a set that has too many gives up."""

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
# Among pods of one standing, only this many more than must go are compared: those that changed last.
_MOST_SPARED = 100


class DeletionRank(NamedTuple):
    """The least goes first."""

    has_node: bool
    phase: int
    is_ready: bool
    cost: int


def standing_of(pod: Obj) -> DeletionRank:
    text = annotations_of(pod).get(_DELETION_COST, "")
    cost = int(text) if text.removeprefix("-").isdecimal() and len(text) < 12 else 0
    return DeletionRank(bool(node_of(pod)), _PHASE_RANKS.get(phase_of(pod), 0), is_ready(pod), cost)


def least_worth(owner: Obj, pods: OwnedPods[str], count: int, ctx: ReconcileContext) -> list[Obj]:
    parent, now, chosen = controller_of(owner), ctx.clock.now(), list[Obj]()
    family = ctx.informers[ctx.ref.resource].find(by_controller, (namespace_of(owner), parent["uid"])) if parent else ()
    siblings = [uid_of(each) for each in family if each["spec"]["replicas"] or each["status"]["replicas"]]

    def worth(pod: Obj) -> tuple[object, ...]:
        """Ages count by their order of magnitude, so that pods of a like age go at random."""
        crowding = sum(len(ctx.informers[PODS].find(_by_owner_and_node, (uid, node_of(pod)))) for uid in siblings)
        statuses = dig(pod, "status", "containerStatuses", default=())
        restarts = max((each["restartCount"] for each in statuses), default=0)
        created = parse_time(pod["metadata"]["creationTimestamp"])
        return -crowding, _magnitude(ready_since(pod), now), -restarts, _magnitude(created, now), uid_of(pod)

    for standing in sorted(each for each in pods.traits if isinstance(each, DeletionRank)):
        if needed := count - len(chosen):
            peers = list(islice(reversed(pods.having(standing).values()), needed + _MOST_SPARED))
            chosen += sorted(peers, key=worth)[:needed] if len(peers) > needed else peers
    return chosen


def _by_owner_and_node(pod: Obj) -> Iterable[tuple[str, str]]:
    owner = controller_of(pod)
    return [(owner["uid"], node_of(pod))] if owner and is_active(pod) else ()


def _magnitude(since: datetime | None, now: datetime) -> int:
    return max(0, int((now - since).total_seconds() * 1e9)).bit_length() if since else -1
