"""Which pods a DaemonSet makes or removes next, and its status. Each node is judged when it or a pod on it changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from kubeling._apimachinery.conditions import conditions_of
from kubeling._apimachinery.intstr import scaled_value
from kubeling._apimachinery.objects import Obj, dig, generation_of, is_terminating, without_empty
from kubeling._controllers.daemonset.node_state import DaemonPod, NodeState
from kubeling._controllers.util.burst_limit import BURST
from kubeling._controllers.util.multi_index import MultiIndex
from kubeling._helpers.pods import is_active, is_finished, is_ready

Posts = MultiIndex[str, NodeState]


class _NodeIndexKey(Enum):
    # What the status counts.
    WANTED = auto()
    MISSCHEDULED = auto()
    SCHEDULED = auto()
    READY = auto()
    UPDATED = auto()
    AVAILABLE = auto()
    # It has a pod too many or too few.
    AMISS = auto()
    HAS_FINISHED_POD = auto()
    # Its old pod serves, so that updating it takes some of the allowance. Or it does not, and that costs nothing.
    WAITS_ITS_TURN = auto()
    UPDATES_FOR_FREE = auto()
    TAKES_ALLOWANCE = auto()


class DaemonSetActions(NamedTuple):
    # By the names of their nodes.
    create: Sequence[str] = ()
    delete: Sequence[Obj] = ()


def traits_of(post: NodeState, owner: Obj) -> Iterator[_NodeIndexKey]:
    """A node counts by its oldest pod."""
    surges, first = _surges(owner), post.daemons[0] if post.wants_pod and post.daemons else None
    new, old = _new_and_old(post.daemons)
    is_served = bool(old and old[0].is_available)
    if surges:
        is_due, takes_allowance = bool(old and not new), bool(old and new)
        waits = is_due and is_served and post.wants_pod
    else:
        takes_allowance = not is_served and not (new and new[0].is_available)
        waits, is_due = is_served, takes_allowance and any(is_active(each.pod) for each in old)
    holds = {
        _NodeIndexKey.WANTED: post.wants_pod,
        _NodeIndexKey.MISSCHEDULED: not post.wants_pod and post.exists,
        _NodeIndexKey.SCHEDULED: first,
        _NodeIndexKey.READY: first and is_ready(first.pod),
        _NodeIndexKey.UPDATED: first and first.is_updated,
        _NodeIndexKey.AVAILABLE: first and first.is_available,
        _NodeIndexKey.AMISS: any(_correction(post, surges)),
        _NodeIndexKey.HAS_FINISHED_POD: post.keeps_pod and any(is_finished(each.pod) for each in post.daemons),
        _NodeIndexKey.WAITS_ITS_TURN: waits,
        _NodeIndexKey.UPDATES_FOR_FREE: is_due and not waits,
        _NodeIndexKey.TAKES_ALLOWANCE: takes_allowance and post.exists,
    }
    return filter(holds.get, holds)


def next_step(owner: Obj, posts: Posts) -> DaemonSetActions:
    """An update goes on only once every node has the pods that it should. Finished pods are left to the caller."""
    surges, wanted = _surges(owner), posts.count(_NodeIndexKey.WANTED)
    if posts.count(_NodeIndexKey.AMISS) or not _is_rolling(owner):
        return _joined(_correction(post, surges) for post in posts.having(_NodeIndexKey.AMISS).values())
    allowance = max(1, _limit(owner, "maxSurge" if surges else "maxUnavailable", wanted))
    spare = max(0, allowance - posts.count(_NodeIndexKey.TAKES_ALLOWANCE))
    turns = islice(posts.having(_NodeIndexKey.WAITS_ITS_TURN).values(), spare)
    return _joined(_update(post, surges) for post in (*posts.having(_NodeIndexKey.UPDATES_FOR_FREE).values(), *turns))


def finished_pods(posts: Posts) -> list[tuple[str, Obj]]:
    found = posts.having(_NodeIndexKey.HAS_FINISHED_POD).items()
    return [(node, each.pod) for node, post in found for each in post.daemons if is_finished(each.pod)]


def _is_rolling(owner: Obj) -> bool:
    return bool(owner["spec"]["updateStrategy"]["type"] == "RollingUpdate")


def _surges(owner: Obj) -> bool:
    return _is_rolling(owner) and _limit(owner, "maxSurge", 1) > 0


def _limit(owner: Obj, name: str, nodes: int) -> int:
    return scaled_value(nodes, dig(owner, "spec", "updateStrategy", "rollingUpdate", name, default=0))


def _joined(steps: Iterable[DaemonSetActions]) -> DaemonSetActions:
    taken = list(islice(steps, BURST))
    return DaemonSetActions(
        [node for each in taken for node in each.create], [pod for each in taken for pod in each.delete]
    )


def _new_and_old(daemons: Sequence[DaemonPod]) -> tuple[list[DaemonPod], list[DaemonPod]]:
    staying = [each for each in daemons if not is_terminating(each.pod)]
    return [each for each in staying if each.is_updated], [each for each in staying if not each.is_updated]


def _correction(post: NodeState, surges: bool) -> DaemonSetActions:
    running = [each for each in post.daemons if is_active(each.pod)]
    if not post.keeps_pod:
        return DaemonSetActions(delete=[each.pod for each in post.daemons if not is_terminating(each.pod)])
    if post.wants_pod and not (running if surges else post.daemons):
        return DaemonSetActions(create=[post.node])
    return DaemonSetActions(delete=[each.pod for each in (_superseded(running) if surges else running[1:])])


def _superseded(running: Sequence[DaemonPod]) -> list[DaemonPod]:
    """With a surge a node may have a new pod and an old one, for as long as only the old one serves."""
    new, old = _new_and_old(running)
    is_relieved = new and old and (not is_ready(old[0].pod) or new[0].is_available)
    return [*new[1:], *(old if is_relieved else old[1:])]


def _update(post: NodeState, surges: bool) -> DaemonSetActions:
    if surges and post.wants_pod:
        return DaemonSetActions(create=[post.node])
    return DaemonSetActions(delete=[each.pod for each in _new_and_old(post.daemons)[1] if is_active(each.pod)])


def status_of(owner: Obj, posts: Posts, collisions: int) -> Obj:
    wanted, available = posts.count(_NodeIndexKey.WANTED), posts.count(_NodeIndexKey.AVAILABLE)
    return {
        "currentNumberScheduled": posts.count(_NodeIndexKey.SCHEDULED),
        "numberMisscheduled": posts.count(_NodeIndexKey.MISSCHEDULED),
        "desiredNumberScheduled": wanted,
        "numberReady": posts.count(_NodeIndexKey.READY),
        **without_empty(
            observedGeneration=generation_of(owner),
            updatedNumberScheduled=posts.count(_NodeIndexKey.UPDATED),
            numberAvailable=available,
            numberUnavailable=wanted - available,
            collisionCount=collisions,
            conditions=conditions_of(owner),
        ),
    }
