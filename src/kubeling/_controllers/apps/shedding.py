"""Which pods a set that has too many gives up."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from kubeling._controllers.rosters import Roster
from kubeling._core.objects import Obj, annotations_of, controller_of, dig, namespace_of, uid_of
from kubeling._core.pods import is_active, is_ready, node_of, phase_of, ready_since
from kubeling._core.resources import PODS
from kubeling._core.times import parse_time
from kubeling._runtime.cache import by_controller
from kubeling._runtime.controller import Context

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_PHASE_RANKS = {"Unknown": 1, "Running": 2}
# Among pods of one standing, only this many more than must go are compared: those that changed last.
_MOST_SPARED = 100


class Standing(NamedTuple):
    """The least goes first."""

    has_node: bool
    phase: int
    is_ready: bool
    cost: int


def standing_of(pod: Obj) -> Standing:
    text = annotations_of(pod).get(_DELETION_COST, "")
    cost = int(text) if text.removeprefix("-").isdecimal() and len(text) < 12 else 0
    return Standing(bool(node_of(pod)), _PHASE_RANKS.get(phase_of(pod), 0), is_ready(pod), cost)


def least_worth(owner: Obj, pods: Roster[str], count: int, ctx: Context) -> list[Obj]:
    parent, now, chosen = controller_of(owner), ctx.clock.now(), list[Obj]()
    family = ctx.caches[ctx.ref.resource].find(by_controller, (namespace_of(owner), parent["uid"])) if parent else ()
    siblings = [uid_of(each) for each in family if each["spec"]["replicas"] or each["status"]["replicas"]]

    def worth(pod: Obj) -> tuple[object, ...]:
        """Ages count by their order of magnitude, so that pods of a like age go at random."""
        crowding = sum(len(ctx.caches[PODS].find(_by_owner_and_node, (uid, node_of(pod)))) for uid in siblings)
        statuses = dig(pod, "status", "containerStatuses", default=())
        restarts = max((each["restartCount"] for each in statuses), default=0)
        created = parse_time(pod["metadata"]["creationTimestamp"])
        return -crowding, _magnitude(ready_since(pod), now), -restarts, _magnitude(created, now), uid_of(pod)

    for standing in sorted(each for each in pods.traits if isinstance(each, Standing)):
        if needed := count - len(chosen):
            peers = list(islice(reversed(pods.having(standing).values()), needed + _MOST_SPARED))
            chosen += sorted(peers, key=worth)[:needed] if len(peers) > needed else peers
    return chosen


def _by_owner_and_node(pod: Obj) -> Iterable[tuple[str, str]]:
    owner = controller_of(pod)
    return [(owner["uid"], node_of(pod))] if owner and is_active(pod) else ()


def _magnitude(since: datetime | None, now: datetime) -> int:
    return max(0, int((now - since).total_seconds() * 1e9)).bit_length() if since else -1
