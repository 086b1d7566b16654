"""Paces the loop in which a node ends each pod of a workload before it starts, and the workload makes another.

Nothing ends that loop in Kubernetes. Its controllers' limit on requests holds it to between five and ten pods a second.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, controller_of, is_terminating, namespace_of, uid_of
from kubeling._apimachinery.resources import PODS, Ref
from kubeling._controller_runtime.controller import ReconcileContext, Requeue
from kubeling._helpers.pods import node_of
from kubeling._util.flowcontrol import TokenBucket
from kubeling._util.lru import LRUCache

_BURST, _INTERVAL, _MAX_OWNERS = 20, timedelta(seconds=1 / 8), 4096
# The first replace a pod at once. The second wait longer after each failure, so they need no pacing.
_REPLACING_KINDS, _BACKING_OFF_KINDS = ("ReplicaSet", "ReplicationController", "StatefulSet"), ("DaemonSet", "Job")


class _WaitingPods(Struct):
    """The pods of one owner on one node that wait for their turn. Only the first has a timer."""

    owner: Obj
    namespace: str
    cause: str
    enqueue: Callable[[Ref], None]
    # By UID, in order of arrival.
    pods: dict[str, Ref]


class ReplacementPacer:
    """A limit on how fast one controller rejects or evicts the pods of each owner."""

    def __init__(self) -> None:
        self._limits = LRUCache[str, TokenBucket](_MAX_OWNERS)
        # By node, and then by the owner's UID.
        self._waiting: dict[str, dict[str, _WaitingPods]] = {}
        # Each waiting pod's node and owner, by its UID.
        self._places: dict[str, tuple[str, str]] = {}

    def holds_back(self, pod: Obj, cause: str, ctx: ReconcileContext) -> bool:
        """Whether the pod must wait, and be reconciled again as `requeue` says. `cause` is what is to end it."""
        owner, now, uid = controller_of(pod), ctx.clock.now(), uid_of(pod)
        if (
            not owner
            or owner["kind"] in _BACKING_OFF_KINDS
            or is_terminating(pod)
            or self._limits.get_or_create(owner["uid"], partial(TokenBucket, _BURST, _INTERVAL, now)).try_take(now)
        ):
            self.forget(uid)
            return False
        if self._places.get(uid) != (place := (node_of(pod), owner["uid"])):
            self.forget(uid)
            self._places[uid] = place
        new = _WaitingPods(owner, namespace_of(pod), cause, ctx.enqueue, {})
        waiting = self._waiting.setdefault(node_of(pod), {}).setdefault(owner["uid"], new)
        waiting.pods[uid], waiting.cause = PODS.ref(pod), cause
        return True

    def requeue(self, pod: Obj, ctx: ReconcileContext) -> Requeue | None:
        """It is a poll, because an advance of a day would otherwise make most of a million pods."""
        node, owner = self._places[uid_of(pod)]
        is_first = next(iter(self._waiting[node][owner].pods)) == uid_of(pod)
        return Requeue(at=ctx.clock.now() + _INTERVAL, is_poll=True) if is_first else None

    def forget(self, uid: str) -> None:
        """Ends a pod's wait, if it has one, and queues the pod that is then first."""
        if not (place := self._places.pop(uid, None)):
            return
        node, owner = place
        waiting = self._waiting[node][owner]
        del waiting.pods[uid]
        if waiting.pods:
            waiting.enqueue(next(iter(waiting.pods.values())))
        else:
            del self._waiting[node][owner]
            if not self._waiting[node]:
                del self._waiting[node]

    def first_on(self, node: str) -> list[Ref]:
        """The pods to reconcile when this node may have come to take them."""
        return [next(iter(waiting.pods.values())) for waiting in self._waiting.get(node, {}).values()]

    def loops(self) -> Iterator[str]:
        for node, by_owner in self._waiting.items():
            for waiting in by_owner.values():
                if (kind := waiting.owner["kind"]) in _REPLACING_KINDS:
                    owner = f"{kind} {waiting.namespace}/{waiting.owner['name']}"
                    yield f"{owner} keeps replacing pods that the node {node} does not take ({waiting.cause})"
