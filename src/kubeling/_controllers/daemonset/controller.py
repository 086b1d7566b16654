"""Keeps a DaemonSet's pods and revisions."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, generation_of, is_terminating, labels_of, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import CONTROLLER_REVISIONS, DAEMON_SETS, NODES, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.daemonset.node_cache import NodeCache, pod_traits
from kubeling._controllers.daemonset.node_state import pod_for
from kubeling._controllers.daemonset.update import Posts, finished_pods, next_step, status_of
from kubeling._controllers.util.burst_limit import refusal_of
from kubeling._controllers.util.controller_ref_manager import orphans_wake
from kubeling._controllers.util.controllerutil import write_status
from kubeling._controllers.util.history import REVISION_LABEL, drop_revisions, record_template
from kubeling._controllers.util.owned_pods import OwnedPodsByOwner, by_name
from kubeling._controllers.util.pod_control import create_pod, delete_pod
from kubeling._helpers.pods import phase_of
from kubeling._helpers.taints import taints_of
from kubeling._util.concurrency import in_batches
from kubeling._util.flowcontrol import Backoff

_BACKOFF = Backoff(timedelta(seconds=1), timedelta(minutes=15))


class _Pause(Struct, frozen=True):
    """Keeps a set from fighting a kubelet that rejects each of its pods."""

    since: datetime
    failures: int


class _DaemonSetReconciler:
    def __init__(self) -> None:
        self.rosters = OwnedPodsByOwner(DAEMON_SETS, by_name)
        self._surveys: dict[Ref, NodeCache] = {}
        # Within a set by its UID, its generation and the node.
        self._pauses: dict[Ref, dict[tuple[str, int, str], _Pause]] = {}

    async def run(self, owner: Obj, ctx: ReconcileContext) -> Requeue | None:
        if is_terminating(owner):
            return None
        history = await record_template(owner, REVISION_LABEL, ctx)
        digest = labels_of(history.latest).get(REVISION_LABEL, "")
        survey = self._survey(owner, digest, ctx)
        if await survey.pods.claim(owner, ctx):
            return None
        step = next_step(owner, survey.posts)
        finished, wakeups = self._due_for_removal(owner, survey.posts, ctx)

        async def advance() -> None:
            doomed = {uid_of(pod): pod for pod in (*finished, *step.delete)}
            await in_batches(lambda pod: delete_pod(pod, owner, ctx), list(doomed.values()))
            new_pods = [pod_for(node, owner, digest) for node in step.create]
            await in_batches(lambda pod: create_pod(pod, owner, ctx), new_pods, slow_start=True)

        refusal = await refusal_of(advance())
        await write_status(owner, status_of(owner, survey.posts, history.collisions), ctx)
        if refusal:
            raise refusal
        unused = [each for each in history.earlier if not survey.uses(each)]
        await drop_revisions(unused[: max(0, len(history.earlier) - owner["spec"]["revisionHistoryLimit"])], ctx)
        return min(filter(None, (*wakeups, survey.pods.next_availability)), default=None)

    async def forget(self, ctx: ReconcileContext) -> None:
        self._pauses.pop(ctx.ref, None)
        self._surveys.pop(ctx.ref, None)
        await self.rosters.forget(ctx)

    def node_changed(self, change: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        """A set with no survey has yet to look at any node."""
        old, new = change.old, change.new
        if not old or not new or labels_of(old) != labels_of(new) or taints_of(old) != taints_of(new):
            for ref, survey in self._surveys.items():
                survey.stale[change.ref.name] = None
                yield ref

    def _survey(self, owner: Obj, digest: str, ctx: ReconcileContext) -> NodeCache:
        pods = self.rosters.of(owner, pod_traits, ctx, basis=(generation_of(owner), digest))
        survey = self._surveys.get(ctx.ref)
        if survey is None or survey.pods is not pods:
            survey = self._surveys[ctx.ref] = NodeCache(owner, digest, pods, ctx.informers)
        survey.refresh(ctx.informers)
        return survey

    def _due_for_removal(self, owner: Obj, posts: Posts, ctx: ReconcileContext) -> tuple[list[Obj], list[Requeue]]:
        """The finished pods that go now, and when the others will."""
        now, due, later = ctx.clock.now(), [], []
        known = self._pauses.get(ctx.ref, {}).items()
        pauses = self._pauses[ctx.ref] = {key: each for key, each in known if now - each.since < 2 * _BACKOFF.longest}
        for node, pod in finished_pods(posts):
            key = uid_of(owner), generation_of(owner), node
            pause, found = pauses.get(key), f"{namespace_of(pod)}/{name_of(pod)} on node {node}"
            if phase_of(pod) == "Succeeded":
                message = f"Found succeeded daemon pod {found}, will try to delete it"
                ctx.events.normal(owner, "SucceededDaemonPod", message)
            elif pause and now < (end := pause.since + _BACKOFF.delay(pause.failures)):
                later.append(Requeue(at=end))
                continue
            else:
                pauses[key] = _Pause(now, pause.failures + 1 if pause else 1)
                ctx.events.warning(owner, "FailedDaemonPod", f"Found failed daemon pod {found}, will try to kill it")
            due.append(pod)
        return due, later


def daemonset_controller() -> Controller:
    keeper = _DaemonSetReconciler()
    return Controller(
        "daemonset",
        DAEMON_SETS,
        keeper.run,
        reconcile_absent=keeper.forget,
        owns=(CONTROLLER_REVISIONS,),
        watches=(
            *keeper.rosters.watches,
            Watch(NODES, keeper.node_changed),
            orphans_wake(DAEMON_SETS, CONTROLLER_REVISIONS),
        ),
    )
