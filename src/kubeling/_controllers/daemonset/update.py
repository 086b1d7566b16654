"""Which pods a DaemonSet creates or deletes next, and its status, from an index of its nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice

from kubeling._apimachinery.conditions import conditions_of
from kubeling._apimachinery.numbers import scaled_value
from kubeling._apimachinery.objects import Obj, dig, generation_of, is_terminating, without_empty
from kubeling._controllers.daemonset.node_state import DaemonPod, NodeState
from kubeling._controllers.util.indexers import MultiIndex
from kubeling._controllers.util.pod_control import BURST_REPLICAS, PodChanges
from kubeling._helpers.pods import is_active, is_finished, is_ready

NodeStates = MultiIndex[str, NodeState]


class _NodeKey(Enum):
    """The index keys of a DaemonSet's nodes."""

    # These six are the counts in the status.
    DESIRED = auto()
    MISSCHEDULED = auto()
    SCHEDULED = auto()
    READY = auto()
    UPDATED = auto()
    AVAILABLE = auto()
    WRONG_POD_COUNT = auto()
    HAS_FINISHED_POD = auto()
    # Replacing an available pod counts against maxSurge or maxUnavailable. Replacing an unavailable one does not.
    OLD_POD_AVAILABLE = auto()
    OLD_POD_UNAVAILABLE = auto()
    COUNTS_AGAINST_LIMIT = auto()


def index_keys_of(node: NodeState, owner: Obj) -> Iterator[_NodeKey]:
    """A node counts in the status by its oldest pod."""
    surges, first = _surges(owner), node.pods[0] if node.should_run and node.pods else None
    new, old = _new_and_old(node.pods)
    is_old_available = bool(old and old[0].is_available)
    if surges:
        is_due, counts_against_limit = bool(old and not new), bool(old and new)
        waits = is_due and is_old_available and node.should_run
    else:
        counts_against_limit = not is_old_available and not (new and new[0].is_available)
        waits, is_due = is_old_available, counts_against_limit and any(is_active(daemon.pod) for daemon in old)
    applies = {
        _NodeKey.DESIRED: node.should_run,
        _NodeKey.MISSCHEDULED: not node.should_run and node.exists,
        _NodeKey.SCHEDULED: first,
        _NodeKey.READY: first and is_ready(first.pod),
        _NodeKey.UPDATED: first and first.is_updated,
        _NodeKey.AVAILABLE: first and first.is_available,
        _NodeKey.WRONG_POD_COUNT: any(_manage_node(node, surges)),
        _NodeKey.HAS_FINISHED_POD: node.should_continue and any(is_finished(daemon.pod) for daemon in node.pods),
        _NodeKey.OLD_POD_AVAILABLE: waits,
        _NodeKey.OLD_POD_UNAVAILABLE: is_due and not waits,
        _NodeKey.COUNTS_AGAINST_LIMIT: counts_against_limit and node.exists,
    }
    return filter(applies.get, applies)


def next_actions(owner: Obj, nodes: NodeStates) -> PodChanges[str]:
    """A rolling update continues only when every node has the right pods. Finished pods are left to the caller."""
    surges, wanted = _surges(owner), nodes.count(_NodeKey.DESIRED)
    if nodes.count(_NodeKey.WRONG_POD_COUNT) or not _is_rolling(owner):
        return _merged(_manage_node(node, surges) for node in nodes.find(_NodeKey.WRONG_POD_COUNT).values())
    limit = max(1, _limit(owner, "maxSurge" if surges else "maxUnavailable", wanted))
    remaining = max(0, limit - nodes.count(_NodeKey.COUNTS_AGAINST_LIMIT))
    next_nodes = islice(nodes.find(_NodeKey.OLD_POD_AVAILABLE).values(), remaining)
    unavailable = nodes.find(_NodeKey.OLD_POD_UNAVAILABLE).values()
    return _merged(_update_node(node, surges) for node in (*unavailable, *next_nodes))


def finished_pods(nodes: NodeStates) -> list[tuple[str, Obj]]:
    affected = nodes.find(_NodeKey.HAS_FINISHED_POD).values()
    return [(node.name, daemon.pod) for node in affected for daemon in node.pods if is_finished(daemon.pod)]


def _is_rolling(owner: Obj) -> bool:
    return bool(owner["spec"]["updateStrategy"]["type"] == "RollingUpdate")


def _surges(owner: Obj) -> bool:
    return _is_rolling(owner) and _limit(owner, "maxSurge", 1) > 0


def _limit(owner: Obj, name: str, nodes: int) -> int:
    return scaled_value(nodes, dig(owner, "spec", "updateStrategy", "rollingUpdate", name, default=0))


def _merged(per_node: Iterable[PodChanges[str]]) -> PodChanges[str]:
    burst = list(islice(per_node, BURST_REPLICAS))
    create = [name for actions in burst for name in actions.create]
    return PodChanges(create, [pod for actions in burst for pod in actions.delete])


def _new_and_old(pods: Sequence[DaemonPod]) -> tuple[list[DaemonPod], list[DaemonPod]]:
    staying = [daemon for daemon in pods if not is_terminating(daemon.pod)]
    return [daemon for daemon in staying if daemon.is_updated], [daemon for daemon in staying if not daemon.is_updated]


def _manage_node(node: NodeState, surges: bool) -> PodChanges[str]:
    running = [daemon for daemon in node.pods if is_active(daemon.pod)]
    if not node.should_continue:
        return PodChanges(delete=[daemon.pod for daemon in node.pods if not is_terminating(daemon.pod)])
    if node.should_run and not (running if surges else node.pods):
        return PodChanges(create=[node.name])
    return PodChanges(delete=[daemon.pod for daemon in (_excess_pods(running) if surges else running[1:])])


def _excess_pods(running: Sequence[DaemonPod]) -> list[DaemonPod]:
    """With a surge, a node may have a new pod and an old one while only the old one is available."""
    new, old = _new_and_old(running)
    is_replaced = new and old and (not is_ready(old[0].pod) or new[0].is_available)
    return [*new[1:], *(old if is_replaced else old[1:])]


def _update_node(node: NodeState, surges: bool) -> PodChanges[str]:
    if surges and node.should_run:
        return PodChanges(create=[node.name])
    return PodChanges(delete=[daemon.pod for daemon in _new_and_old(node.pods)[1] if is_active(daemon.pod)])


def status_of(owner: Obj, nodes: NodeStates, collision_count: int) -> Obj:
    wanted, available = nodes.count(_NodeKey.DESIRED), nodes.count(_NodeKey.AVAILABLE)
    return {
        "currentNumberScheduled": nodes.count(_NodeKey.SCHEDULED),
        "numberMisscheduled": nodes.count(_NodeKey.MISSCHEDULED),
        "desiredNumberScheduled": wanted,
        "numberReady": nodes.count(_NodeKey.READY),
        **without_empty(
            observedGeneration=generation_of(owner),
            updatedNumberScheduled=nodes.count(_NodeKey.UPDATED),
            numberAvailable=available,
            numberUnavailable=wanted - available,
            collisionCount=collision_count,
            conditions=conditions_of(owner),
        ),
    }
