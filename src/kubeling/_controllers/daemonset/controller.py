"""The DaemonSet controller: keeps one pod on each eligible node, and the DaemonSet's revisions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from datetime import datetime, timedelta

from kubeling._apimachinery.objects import Obj, generation_of, is_terminating, labels_of, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import CONTROLLER_REVISIONS, DAEMON_SETS, NODES, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.daemonset.node_state import (
    DaemonPod,
    is_updated,
    node_state_of,
    pod_for,
    target_node_of,
    with_daemon_tolerations,
)
from kubeling._controllers.daemonset.update import NodeStates, finished_pods, index_keys_of, next_actions, status_of
from kubeling._controllers.util.controller_ref_manager import watch_orphans
from kubeling._controllers.util.controllerutil import deferred_error, write_status
from kubeling._controllers.util.history import REVISION_LABEL, delete_revisions, sync_history
from kubeling._controllers.util.owned_pods import OwnedPods, OwnedPodsByOwner, by_name
from kubeling._controllers.util.pod_control import create_pod, delete_pod
from kubeling._helpers.pods import phase_of
from kubeling._helpers.taints import taints_of
from kubeling._util.concurrency import in_batches
from kubeling._util.flowcontrol import Backoff

_AVAILABLE = "available"
# This keeps a DaemonSet from fighting a kubelet that rejects each of its pods.
_FAILED_POD_BACKOFF = Backoff(timedelta(seconds=1), timedelta(minutes=15))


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
        actions = next_actions(owner, node_cache.nodes)
        finished, requeues = self._finished_pods(owner, node_cache.nodes, ctx)

        async def manage_pods() -> None:
            to_delete = {uid_of(pod): pod for pod in (*finished, *actions.delete)}
            await in_batches(lambda pod: delete_pod(pod, owner, ctx), list(to_delete.values()))
            new_pods = [pod_for(node, owner, revision_hash) for node in actions.create]
            await in_batches(lambda pod: create_pod(pod, owner, ctx), new_pods, slow_start=True)

        error = await deferred_error(manage_pods())
        await write_status(owner, status_of(owner, node_cache.nodes, history.collision_count), ctx)
        if error:
            raise error
        unused = [revision for revision in history.earlier if not node_cache.uses(revision)]
        await delete_revisions(unused[: max(0, len(history.earlier) - owner["spec"]["revisionHistoryLimit"])], ctx)
        return min(filter(None, (*requeues, node_cache.pods.next_availability)), default=None)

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

    def _finished_pods(self, owner: Obj, nodes: NodeStates, ctx: ReconcileContext) -> tuple[list[Obj], list[Requeue]]:
        """The finished pods to delete now, and when the backoff of each of the others ends."""
        now, due, later = ctx.clock.now(), [], []
        known, expiry = self._failures.get(ctx.ref, {}), now - 2 * _FAILED_POD_BACKOFF.longest
        failures = self._failures[ctx.ref] = {key: (count, at) for key, (count, at) in known.items() if at > expiry}
        for node, pod in finished_pods(nodes):
            key = uid_of(owner), generation_of(owner), node
            subject = f"{namespace_of(pod)}/{name_of(pod)} on node {node}"
            count, last_failure = failures.get(key, (0, now))
            if phase_of(pod) == "Succeeded":
                message = f"Found succeeded daemon pod {subject}, will try to delete it"
                ctx.events.normal(owner, "SucceededDaemonPod", message)
            elif count and now < (retry_at := last_failure + _FAILED_POD_BACKOFF.delay(count)):
                later.append(Requeue(at=retry_at))
                continue
            else:
                failures[key] = count + 1, now
                ctx.events.warning(owner, "FailedDaemonPod", f"Found failed daemon pod {subject}, will try to kill it")
            due.append(pod)
        return due, later


def daemonset_controller() -> Controller:
    reconciler = _DaemonSetReconciler()
    revisions = watch_orphans(DAEMON_SETS, CONTROLLER_REVISIONS)
    watches = (*reconciler.owned_pods.watches, Watch(NODES, reconciler.node_changed), revisions)
    return Controller(
        "daemonset",
        DAEMON_SETS,
        reconciler.sync,
        reconcile_absent=reconciler.forget,
        owns=(CONTROLLER_REVISIONS,),
        watches=watches,
    )


def _pod_index_keys(_owner: Obj, pod: Obj, is_available: bool) -> Iterator[Hashable]:
    yield from (("node", target_node_of(pod)), ("revision", labels_of(pod).get(REVISION_LABEL)))
    if is_available:
        yield _AVAILABLE


class _NodeCache:
    """The state of each node for one DaemonSet spec and revision. Only the nodes that changed are read again."""

    def __init__(self, owner: Obj, revision_hash: str, pods: OwnedPods[str], informers: Informers) -> None:
        self.pods, self.nodes = pods, NodeStates()
        self.dirty = dict.fromkeys(map(name_of, informers[NODES].all()))
        self._owner, self._hash = owner, revision_hash
        self._spec = with_daemon_tolerations(owner["spec"]["template"]["spec"])

    def refresh(self, informers: Informers) -> None:
        """Must be called after each refresh of `pods`."""
        names, self.dirty = self.dirty | dict.fromkeys(map(target_node_of, self.pods.changed)), {}
        available = self.pods.find(_AVAILABLE)
        for name in filter(None, names):
            daemons = [
                DaemonPod(pod, is_updated(pod, self._owner, self._hash), key in available)
                for key, pod in self.pods.find(("node", name)).items()
            ]
            node = node_state_of(name, informers[NODES].get("", name), self._spec, daemons)
            if node.should_run or node.pods:
                self.nodes.put(name, node, index_keys_of(node, self._owner))
            else:
                self.nodes.remove(name)

    def uses(self, revision: Obj) -> bool:
        return bool(self.pods.count(("revision", labels_of(revision).get(REVISION_LABEL))))
