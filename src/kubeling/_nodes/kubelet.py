"""One kubelet for all the simulated nodes: it writes what `next_status` works out, and lets deleted pods go."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from kubeling._core.api import Preconditions
from kubeling._core.conditions import condition_is_true
from kubeling._core.containers import Command, Containers, no_command
from kubeling._core.environment import Environment
from kubeling._core.errors import NotFoundError
from kubeling._core.objects import Obj, finalizers_of, is_terminating, uid_of
from kubeling._core.pods import is_finished, node_of
from kubeling._core.resources import NODES, PODS, Ref
from kubeling._core.simulation import has_live_kubelet
from kubeling._nodes.addresses import POD_RANGE, Pool, by_pod_address, node_addresses
from kubeling._nodes.admission import Admissions
from kubeling._nodes.containers import Memory, Notice, Step
from kubeling._nodes.needs import NEEDED_RESOURCES, by_need, config_error, mount_errors
from kubeling._nodes.pod_status import SANDBOX_READY, every_container, next_status, rejected
from kubeling._nodes.programs import Programs
from kubeling._nodes.runs import Launch, Role, Run
from kubeling._nodes.scripts import Scripts
from kubeling._runtime.cache import by_node
from kubeling._runtime.caches import Caches
from kubeling._runtime.changes import Change
from kubeling._runtime.controller import Context, Controller, Requeue, Trigger

# A real kubelet drops events beyond a rate too. Without that, they would be most of a large cluster's writes.
_EVENT_BURST, _EVENTS_A_SECOND = 1500, 10


class Kubelet:
    def __init__(self, environment: Environment, containers: Containers) -> None:
        self._logs, self.scripts = containers.logs, Scripts()
        self.programs, self._clock = Programs(environment, containers.logs), environment.clock
        self._addresses = Pool(POD_RANGE)
        containers.command = self._command
        self._start_afresh()

    def look_again(self) -> None:
        """For when the scripts have changed."""
        if ctx := self._context:
            for pod in ctx.caches[PODS].all():
                if node_of(pod) and not is_finished(pod):
                    ctx.wake(PODS.ref(pod))

    def controller(self) -> Controller:
        self._start_afresh()
        triggers = (
            Trigger(PODS, self._let_go, lambda it: it.is_bound and (it.has_ended or it.is_finished)),
            Trigger(NODES, _pods_of_revived),
            *(Trigger(each, _pods_in_need, needs=PODS) for each in NEEDED_RESOURCES),
        )
        return Controller(
            "kubelet",
            PODS,
            self._tend,
            only_if=lambda it: it.is_bound,
            triggers=triggers,
            field_manager="kubelet",
            component="kubelet",
        )

    def _start_afresh(self) -> None:
        self._admissions, self._memories = Admissions(), defaultdict[str, Memory](Memory)
        self._allowance, self._allowed_at = float(_EVENT_BURST), self._clock.now()
        # Of the latest look at a pod, for what is asked from outside one.
        self._context: Context | None = None

    def _command(self, pod: Obj, name: str, arguments: Sequence[str]) -> Command:
        launch = Launch(pod, next(each for each in every_container(pod) if each["name"] == name), Role.MAIN, 0)
        if self._context and (program := self.scripts.command_for(launch)):
            return self.programs.command(program, launch, self._context.caches, arguments)
        return no_command(pod, name, arguments)

    async def _tend(self, pod: Obj, ctx: Context) -> Requeue | None:
        self._context = ctx
        node = ctx.caches[NODES].get("", node_of(pod))
        if not node or not has_live_kubelet(node):
            return None
        again = None
        with contextlib.suppress(NotFoundError):
            if not is_finished(pod):
                step = Step(pod, self._run_of, ctx.clock.now(), partial(config_error, pod, ctx.caches), self._memories)
                status = self._status(step, node, ctx)
                # Each write wakes this controller again, which takes the pod one step further.
                if status != pod["status"]:
                    pod = await ctx.api.update(PODS, {**pod, "status": status}, subresource="status")
                self._record(pod, step.notices, ctx)
                self.programs.keep_running(pod, step.running, ctx.caches, partial(ctx.wake, ctx.ref))
                again = step.again
            # With no grace and no finalizer it is gone already, unless its delete was cut short after the mark.
            is_ours_to_end = pod["metadata"].get("deletionGracePeriodSeconds") or not finalizers_of(pod)
            if is_finished(pod) and is_terminating(pod) and is_ours_to_end:
                await ctx.api.delete(ctx.ref, Preconditions.same_object(pod), grace_seconds=0)
        return Requeue(at=again) if again and not is_finished(pod) else None

    def _run_of(self, launch: Launch) -> Run:
        return self.programs.with_exit(launch, self.scripts.run_of(launch))

    def _status(self, step: Step, node: Obj, ctx: Context) -> Obj:
        pod = step.pod
        if refusal := self._admissions.admit(pod, node):
            step.notices.append(Notice(*refusal, is_warning=True))
            return rejected(pod, *refusal, step.stamp)
        has_sandbox = condition_is_true(pod, SANDBOX_READY)
        if not has_sandbox and not is_terminating(pod):
            step.notices += [Notice("FailedMount", each, is_warning=True) for each in mount_errors(pod, ctx.caches)]
            has_sandbox = not step.notices
        status = next_status(step, has_sandbox=has_sandbox)
        if "hostIP" not in status and (addresses := node_addresses(node)):
            status |= {"hostIP": addresses[0], "hostIPs": [{"ip": addresses[0]}]}
        if has_sandbox and "podIP" not in status:
            address = status.get("hostIP") if pod["spec"].get("hostNetwork") else None
            address = address or self._addresses.take(partial(ctx.caches[PODS].find, by_pod_address))
            status |= {"podIP": address, "podIPs": [{"ip": address}]}
        return status

    def _record(self, pod: Obj, notices: Sequence[Notice], ctx: Context) -> None:
        if not notices:
            return
        now = ctx.clock.now()
        earned = (now - self._allowed_at).total_seconds() * _EVENTS_A_SECOND
        self._allowance, self._allowed_at = min(_EVENT_BURST, self._allowance + earned), now
        is_allowed = self._allowance >= len(notices)
        for reason, message, field_path, is_warning in notices:
            if is_warning:
                ctx.events.warning(pod, reason, message, field_path=field_path, host=node_of(pod))
            elif is_allowed:
                self._allowance -= 1
                ctx.events.normal(pod, reason, message, field_path=field_path, host=node_of(pod))

    def _let_go(self, change: Change, caches: Caches) -> Sequence[Ref]:
        self._admissions.release(change.latest)
        self._memories.pop(uid_of(change.latest), None)
        self.programs.keep_running(change.latest, (), caches, lambda: None)
        if change.new is None:
            self._logs.kept.pop(uid_of(change.latest), None)
        return ()


def _pods_of_revived(change: Change, caches: Caches) -> Iterator[Ref]:
    if has_live_kubelet(change.new) and not has_live_kubelet(change.old):
        yield from map(PODS.ref, caches[PODS].find(by_node, change.ref.name))


def _pods_in_need(change: Change, caches: Caches) -> Iterator[Ref]:
    return map(PODS.ref, caches[PODS].find(by_need, change.ref))
