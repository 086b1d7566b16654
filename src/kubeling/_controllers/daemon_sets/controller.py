"""Keeps a DaemonSet's pods and revisions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from kubeling._controllers.availability import next_availability
from kubeling._controllers.bursts import BURST, refusal_of
from kubeling._controllers.daemon_sets.posts import Post, is_updated, pod_for, survey
from kubeling._controllers.daemon_sets.steps import Tests, finished_pods, next_step, status_of
from kubeling._controllers.owning import claim, orphans_wake
from kubeling._controllers.pod_control import create_pod, delete_pod
from kubeling._controllers.revisions import REVISION_LABEL, drop_revisions, record_template
from kubeling._controllers.updates import write_status
from kubeling._core.concurrency import in_batches
from kubeling._core.objects import Obj, generation_of, is_terminating, labels_of, name_of, namespace_of, uid_of
from kubeling._core.placement import taints_of
from kubeling._core.pods import is_available, phase_of
from kubeling._core.resources import CONTROLLER_REVISIONS, DAEMON_SETS, NODES, PODS, Ref
from kubeling._runtime.cache import Change
from kubeling._runtime.caches import Caches
from kubeling._runtime.controller import Context, Controller, Requeue, Trigger

_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=1), timedelta(minutes=15)


class _Pause(NamedTuple):
    """Keeps a set from fighting a kubelet that rejects each of its pods."""

    since: datetime
    length: timedelta


class DaemonSetRunner:
    def __init__(self) -> None:
        # Within a set by its UID, its generation and the node.
        self._pauses: dict[Ref, dict[tuple[str, int, str], _Pause]] = {}

    async def run(self, owner: Obj, ctx: Context) -> Requeue | None:
        if is_terminating(owner):
            return None
        history = await record_template(owner, REVISION_LABEL, ctx)
        digest = labels_of(history.latest).get(REVISION_LABEL, "")
        pods, now, min_ready = await claim(owner, PODS, ctx), ctx.clock.now(), owner["spec"].get("minReadySeconds", 0)
        tests = Tests(lambda pod: is_updated(pod, owner, digest), lambda pod: is_available(pod, min_ready, now))
        posts, homeless = survey(owner, ctx.caches[NODES].all(), pods)
        step = next_step(owner, posts, tests)
        finished, wakeups = self._due_for_removal(owner, posts, ctx)

        async def advance() -> None:
            doomed = {uid_of(pod): pod for pod in (*finished, *homeless, *step.delete) if not is_terminating(pod)}
            await in_batches(lambda pod: delete_pod(pod, owner, ctx), list(doomed.values())[:BURST])
            new_pods = [pod_for(node, owner, digest) for node in step.create[:BURST]]
            await in_batches(lambda pod: create_pod(pod, owner, ctx), new_pods, slow_start=True)

        refusal = await refusal_of(advance())
        await write_status(owner, status_of(owner, posts, history.collisions, tests), ctx)
        if refusal:
            raise refusal
        in_use = {labels_of(pod).get(REVISION_LABEL) for pod in pods}
        unused = [each for each in history.earlier if labels_of(each).get(REVISION_LABEL) not in in_use]
        await drop_revisions(unused[: max(0, len(history.earlier) - owner["spec"]["revisionHistoryLimit"])], ctx)
        return min(filter(None, (*wakeups, next_availability(pods, min_ready, now))), default=None)

    async def forget(self, ctx: Context) -> None:
        self._pauses.pop(ctx.ref, None)

    def _due_for_removal(self, owner: Obj, posts: Sequence[Post], ctx: Context) -> tuple[list[Obj], list[Requeue]]:
        """The finished pods that go now, and when the others will."""
        now, due, later = ctx.clock.now(), [], []
        known = self._pauses.get(ctx.ref, {}).items()
        pauses = self._pauses[ctx.ref] = {key: each for key, each in known if now - each.since < 2 * _LONGEST_PAUSE}
        for node, pod in finished_pods(posts):
            key, found = (
                (uid_of(owner), generation_of(owner), node),
                f"{namespace_of(pod)}/{name_of(pod)} on node {node}",
            )
            pause = pauses.get(key)
            if phase_of(pod) == "Succeeded":
                message = f"Found succeeded daemon pod {found}, will try to delete it"
                ctx.events.normal(owner, "SucceededDaemonPod", message)
            elif pause and now < pause.since + pause.length:
                later.append(Requeue(at=pause.since + pause.length))
                continue
            else:
                pauses[key] = _Pause(now, min(2 * pause.length, _LONGEST_PAUSE) if pause else _FIRST_PAUSE)
                ctx.events.warning(owner, "FailedDaemonPod", f"Found failed daemon pod {found}, will try to kill it")
            due.append(pod)
        return due, later


def _every_set(change: Change, caches: Caches) -> Iterator[Ref]:
    old, new = change.old, change.new
    if not old or not new or labels_of(old) != labels_of(new) or taints_of(old) != taints_of(new):
        yield from map(DAEMON_SETS.ref, caches[DAEMON_SETS].all())


def daemon_set_controller() -> Controller:
    runner, owned = DaemonSetRunner(), (PODS, CONTROLLER_REVISIONS)
    triggers = (Trigger(NODES, _every_set), *(orphans_wake(DAEMON_SETS, each) for each in owned))
    return Controller("daemonset", DAEMON_SETS, runner.run, run_if_absent=runner.forget, owns=owned, triggers=triggers)
