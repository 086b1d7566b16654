"""The DaemonSet controller: keeps one pod on each eligible node, and the DaemonSet's revisions."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto
from itertools import islice
from operator import attrgetter

from msgspec import Struct

from kubeling._apimachinery.conditions import conditions_of
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.numbers import scaled_value
from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    dig,
    generation_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    with_metadata,
    with_value,
    without_empty,
)
from kubeling._apimachinery.resources import CONTROLLER_REVISIONS, DAEMON_SETS, NODES, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controller_ref_manager import watch_orphans
from kubeling._controllers.util.controllerutil import deferred_error, write_status
from kubeling._controllers.util.history import REVISION_LABEL, delete_revisions, sync_history
from kubeling._controllers.util.owned_pods import OwnedPods, OwnedPodsByOwner, by_name
from kubeling._controllers.util.pod_control import BURST_REPLICAS, PodChanges, create_pod, delete_pod, pod_from
from kubeling._helpers.node_affinity import REQUIRED, selects_node
from kubeling._helpers.pods import is_active, is_finished, is_ready, node_of, phase_of
from kubeling._helpers.taints import NO_EXECUTE, NO_SCHEDULE, taints_of, untolerated_taints
from kubeling._util.concurrency import in_batches
from kubeling._util.flowcontrol import Backoff
from kubeling._util.multi_index import MultiIndex

_GENERATION_LABEL = "pod-template-generation"
_GENERATION_ANNOTATION = "deprecated.daemonset.template.generation"
_NODE_TERMS = ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")
_TOLERATED = (
    ("not-ready", NO_EXECUTE),
    ("unreachable", NO_EXECUTE),
    ("disk-pressure", NO_SCHEDULE),
    ("memory-pressure", NO_SCHEDULE),
    ("pid-pressure", NO_SCHEDULE),
    ("unschedulable", NO_SCHEDULE),
)
_TOLERATED_ON_HOST_NETWORK = (*_TOLERATED, ("network-unavailable", NO_SCHEDULE))
_AVAILABLE = "available"
# This keeps a DaemonSet from fighting a kubelet that rejects each of its pods.
_FAILED_POD_BACKOFF = Backoff(timedelta(seconds=1), timedelta(minutes=15))


class _DaemonPod(Struct, frozen=True):
    """A DaemonSet's pod, and whether it has the current revision and is available."""

    pod: Obj
    is_updated: bool
    is_available: bool


class _NodeState(Struct, frozen=True):
    """A node as one DaemonSet sees it (NodeShouldRunDaemonPod)."""

    name: str
    exists: bool
    should_run: bool
    # A NoSchedule taint keeps a new pod away, but does not remove one that is running.
    should_continue: bool
    # Oldest first.
    pods: Sequence[_DaemonPod]


def _node_state_of(name: str, node: Obj | None, spec: Obj, pods: Iterable[_DaemonPod]) -> _NodeState:
    """On a deleted node only the unscheduled pods count. The pod garbage collector removes the others."""
    present = [daemon for daemon in pods if not (is_finished(daemon.pod) and is_terminating(daemon.pod))]
    present.sort(key=_age)
    if node is None:
        return _NodeState(name, False, False, False, [daemon for daemon in present if not node_of(daemon.pod)])
    is_selected = spec.get("nodeName", name) == name and selects_node(spec, node)
    effects = {taint["effect"] for taint in untolerated_taints(spec, taints_of(node))}
    return _NodeState(name, True, is_selected and not effects, is_selected and NO_EXECUTE not in effects, present)


def _age(daemon: _DaemonPod) -> tuple[bool, str, str]:
    return not node_of(daemon.pod), daemon.pod["metadata"]["creationTimestamp"], name_of(daemon.pod)


def _is_updated(pod: Obj, owner: Obj, revision_hash: str) -> bool:
    return not _revision_labels(owner, revision_hash).items().isdisjoint(labels_of(pod).items())


def _pod_for(node: str, owner: Obj, revision_hash: str) -> Obj:
    """The pod is bound by node affinity, so that the scheduler checks the node's resources as for any pod."""
    pod = pod_from(owner["spec"]["template"], owner)
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    spec = with_value(_with_daemon_tolerations(pod["spec"]), _NODE_TERMS, [term])
    return with_metadata({**pod, "spec": spec}, labels={**labels_of(pod), **_revision_labels(owner, revision_hash)})


def _revision_labels(owner: Obj, revision_hash: str) -> dict[str, str]:
    generation = annotations_of(owner).get(_GENERATION_ANNOTATION)
    return {REVISION_LABEL: revision_hash, **({_GENERATION_LABEL: generation} if generation else {})}


def _target_node_of(pod: Obj) -> str:
    terms = dig(pod, "spec", *_NODE_TERMS, default=())
    named = (field["values"][0] for term in terms for field in term.get("matchFields", ()) if field["operator"] == "In")
    return node_of(pod) or next(named, "")


def _with_daemon_tolerations(spec: Obj) -> Obj:
    """Adds the tolerations that keep a daemon on an unhealthy node, replacing any that has a time limit."""
    tolerations = list(spec.get("tolerations", ()))
    for name, effect in _TOLERATED_ON_HOST_NETWORK if spec.get("hostNetwork") else _TOLERATED:
        wanted = {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        tolerations = [wanted if wanted.items() <= other.items() else other for other in tolerations]
        if wanted not in tolerations:
            tolerations.append(wanted)
    return {**spec, "tolerations": tolerations}


_NodeStates = MultiIndex[str, _NodeState]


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


def _index_keys_of(node: _NodeState, owner: Obj) -> Iterator[_NodeKey]:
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


def _next_actions(owner: Obj, nodes: _NodeStates) -> PodChanges[str]:
    """A rolling update continues only when every node has the right pods. Finished pods are left to the caller."""
    surges, wanted = _surges(owner), nodes.count(_NodeKey.DESIRED)
    if nodes.count(_NodeKey.WRONG_POD_COUNT) or not _is_rolling(owner):
        return _merged(_manage_node(node, surges) for node in nodes.find(_NodeKey.WRONG_POD_COUNT).values())
    limit = max(1, _limit(owner, "maxSurge" if surges else "maxUnavailable", wanted))
    remaining = max(0, limit - nodes.count(_NodeKey.COUNTS_AGAINST_LIMIT))
    next_nodes = islice(nodes.find(_NodeKey.OLD_POD_AVAILABLE).values(), remaining)
    unavailable = nodes.find(_NodeKey.OLD_POD_UNAVAILABLE).values()
    return _merged(_update_node(node, surges) for node in (*unavailable, *next_nodes))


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


def _new_and_old(pods: Sequence[_DaemonPod]) -> tuple[list[_DaemonPod], list[_DaemonPod]]:
    staying = [daemon for daemon in pods if not is_terminating(daemon.pod)]
    return [daemon for daemon in staying if daemon.is_updated], [daemon for daemon in staying if not daemon.is_updated]


def _manage_node(node: _NodeState, surges: bool) -> PodChanges[str]:
    running = [daemon for daemon in node.pods if is_active(daemon.pod)]
    if not node.should_continue:
        return PodChanges(delete=[daemon.pod for daemon in node.pods if not is_terminating(daemon.pod)])
    if node.should_run and not (running if surges else node.pods):
        return PodChanges(create=[node.name])
    return PodChanges(delete=[daemon.pod for daemon in (_excess_pods(running) if surges else running[1:])])


def _excess_pods(running: Sequence[_DaemonPod]) -> list[_DaemonPod]:
    """With a surge, a node may have a new pod and an old one while only the old one is available."""
    new, old = _new_and_old(running)
    is_replaced = new and old and (not is_ready(old[0].pod) or new[0].is_available)
    return [*new[1:], *(old if is_replaced else old[1:])]


def _update_node(node: _NodeState, surges: bool) -> PodChanges[str]:
    if surges and node.should_run:
        return PodChanges(create=[node.name])
    return PodChanges(delete=[daemon.pod for daemon in _new_and_old(node.pods)[1] if is_active(daemon.pod)])


def _status_of(owner: Obj, nodes: _NodeStates, collision_count: int) -> Obj:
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


class _DaemonSetReconciler:
    """The DaemonSet controller's state between reconciles (DaemonSetsController)."""

    def __init__(self) -> None:
        self.owned_pods = OwnedPodsByOwner(DAEMON_SETS, by_name)
        self._node_caches: dict[Ref, _NodeCache] = {}
        # How many failed pods were deleted and when the last was, by the DaemonSet's UID and generation and the node.
        self._failures: dict[Ref, dict[tuple[str, int, str], tuple[int, datetime]]] = {}

    async def sync(self, owner: Obj, ctx: ReconcileContext) -> Requeue | None:
        if is_terminating(owner):
            return None
        history = await sync_history(owner, REVISION_LABEL, ctx)
        revision_hash = labels_of(history.latest).get(REVISION_LABEL, "")
        node_cache = self._node_cache(owner, revision_hash, ctx)
        if await node_cache.pods.claim(owner, ctx):
            return None
        actions = _next_actions(owner, node_cache.nodes)
        finished, requeues = self._finished_pods(owner, node_cache.nodes, ctx)

        async def manage_pods() -> None:
            to_delete = {uid_of(pod): pod for pod in (*finished, *actions.delete)}
            await in_batches(lambda pod: delete_pod(pod, owner, ctx), list(to_delete.values()))
            new_pods = [_pod_for(node, owner, revision_hash) for node in actions.create]
            await in_batches(lambda pod: create_pod(pod, owner, ctx), new_pods, slow_start=True)

        error = await deferred_error(manage_pods())
        await write_status(owner, _status_of(owner, node_cache.nodes, history.collision_count), ctx)
        if error:
            raise error
        unused = [revision for revision in history.earlier if not node_cache.uses(revision)]
        await delete_revisions(unused[: max(0, len(history.earlier) - owner["spec"]["revisionHistoryLimit"])], ctx)
        return min(filter(None, (*requeues, node_cache.pods.next_availability)), key=attrgetter("at"), default=None)

    async def forget(self, ctx: ReconcileContext) -> None:
        self._failures.pop(ctx.ref, None)
        self._node_caches.pop(ctx.ref, None)
        await self.owned_pods.forget(ctx)

    def node_changed(self, event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        """A DaemonSet with no node cache has not been reconciled yet, and will read every node when it is."""
        old, new = event.old, event.new
        if not old or not new or labels_of(old) != labels_of(new) or taints_of(old) != taints_of(new):
            for ref, node_cache in self._node_caches.items():
                node_cache.dirty[event.ref.name] = None
                yield ref

    def _node_cache(self, owner: Obj, revision_hash: str, ctx: ReconcileContext) -> _NodeCache:
        pods = self.owned_pods.of(owner, _pod_index_keys, ctx, inputs=(generation_of(owner), revision_hash))
        node_cache = self._node_caches.get(ctx.ref)
        if node_cache is None or node_cache.pods is not pods:
            node_cache = self._node_caches[ctx.ref] = _NodeCache(owner, revision_hash, pods, ctx.informers)
        node_cache.refresh(ctx.informers)
        return node_cache

    def _finished_pods(self, owner: Obj, nodes: _NodeStates, ctx: ReconcileContext) -> tuple[list[Obj], list[Requeue]]:
        """The finished pods to delete now, and when the backoff of each of the others ends."""
        now, due, later = ctx.clock.now(), [], []
        known, expiry = self._failures.get(ctx.ref, {}), now - 2 * _FAILED_POD_BACKOFF.longest
        failures = self._failures[ctx.ref] = {key: (count, at) for key, (count, at) in known.items() if at > expiry}
        affected = nodes.find(_NodeKey.HAS_FINISHED_POD).values()
        finished = [(node.name, daemon.pod) for node in affected for daemon in node.pods if is_finished(daemon.pod)]
        for node, pod in finished:
            key = uid_of(owner), generation_of(owner), node
            subject = f"{namespace_of(pod)}/{name_of(pod)} on node {node}"
            count, last_failure = failures.get(key, (0, now))
            if phase_of(pod) == "Succeeded":
                message = f"Found succeeded daemon pod {subject}, will try to delete it"
                ctx.events.normal(owner, "SucceededDaemonPod", message)
            elif count and now < (retry_at := last_failure + _FAILED_POD_BACKOFF.delay(count)):
                reason = ": ".join(filter(None, map(pod["status"].get, ("reason", "message")))) or "it has failed"
                later.append(Requeue(retry_at, KubelingError(f"waiting to replace the pod {subject} ({reason})")))
                continue
            else:
                failures[key] = count + 1, now
                ctx.events.warning(owner, "FailedDaemonPod", f"Found failed daemon pod {subject}, will try to kill it")
            due.append(pod)
        return due, later


def daemonset_controller() -> Controller:
    reconciler = _DaemonSetReconciler()
    revisions = watch_orphans(DAEMON_SETS, CONTROLLER_REVISIONS)
    return Controller(
        "daemonset",
        DAEMON_SETS,
        reconciler.sync,
        reconcile_absent=reconciler.forget,
        owns=(CONTROLLER_REVISIONS,),
        watches=(*reconciler.owned_pods.watches, Watch(NODES, reconciler.node_changed), revisions),
    )


def _pod_index_keys(_owner: Obj, pod: Obj, is_available: bool) -> Iterator[Hashable]:
    yield from (("node", _target_node_of(pod)), ("revision", labels_of(pod).get(REVISION_LABEL)))
    if is_available:
        yield _AVAILABLE


class _NodeCache:
    """The state of each node for one DaemonSet spec and revision. Only the nodes that changed are read again."""

    def __init__(self, owner: Obj, revision_hash: str, pods: OwnedPods[str], informers: Informers) -> None:
        self.pods, self.nodes = pods, _NodeStates()
        self.dirty = dict.fromkeys(map(name_of, informers[NODES].all()))
        self._owner, self._hash = owner, revision_hash
        self._spec = _with_daemon_tolerations(owner["spec"]["template"]["spec"])

    def refresh(self, informers: Informers) -> None:
        """Must be called after each refresh of `pods`."""
        names, self.dirty = self.dirty | dict.fromkeys(map(_target_node_of, self.pods.changed)), {}
        available = self.pods.find(_AVAILABLE)
        for name in filter(None, names):
            daemons = [
                _DaemonPod(pod, _is_updated(pod, self._owner, self._hash), key in available)
                for key, pod in self.pods.find(("node", name)).items()
            ]
            node = _node_state_of(name, informers[NODES].get("", name), self._spec, daemons)
            if node.should_run or node.pods:
                self.nodes.put(name, node, _index_keys_of(node, self._owner))
            else:
                self.nodes.remove(name)

    def uses(self, revision: Obj) -> bool:
        return bool(self.pods.count(("revision", labels_of(revision).get(REVISION_LABEL))))
