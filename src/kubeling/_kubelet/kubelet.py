"""One kubelet for all the simulated nodes: it writes what `next_status` works out, and lets deleted pods go."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, finalizers_of, is_terminating, uid_of
from kubeling._apimachinery.resources import NODES, PODS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._cri.simulated.rules import Scripts
from kubeling._cri.simulated.runtime import Programs
from kubeling._cri.simulated.timeline import ContainerAttempt, ContainerTimeline, ContainerType
from kubeling._cri.streams import Containers, ExecCommand, no_command
from kubeling._helpers.ip_allocator import POD_RANGE, IPAllocator, by_pod_address, node_addresses
from kubeling._helpers.node_annotations import has_live_kubelet
from kubeling._helpers.pods import by_node, is_finished, node_of
from kubeling._kubelet.container_status import PodEvent, PodSync, PodWorkerState
from kubeling._kubelet.pod_admit import Admissions
from kubeling._kubelet.pod_dependencies import NEEDED_RESOURCES, by_need, config_error, mount_errors
from kubeling._kubelet.pod_status import SANDBOX_READY, every_container, next_status, rejected
from kubeling._util.environment import Environment
from kubeling._util.flowcontrol import TokenBucket

# A real kubelet drops events beyond a rate too. Without that, they would be most of a large cluster's writes.
_EVENT_BURST, _EVENT_INTERVAL = 1500, timedelta(seconds=0.1)


class Kubelet:
    def __init__(self, environment: Environment, containers: Containers) -> None:
        self._logs, self.scripts = containers.logs, Scripts()
        self.programs, self._clock = Programs(environment, containers.logs), environment.clock
        self._addresses = IPAllocator(POD_RANGE)
        containers.command = self._command
        self._start_afresh()

    def look_again(self) -> None:
        """For when the scripts have changed."""
        if ctx := self._context:
            for pod in ctx.informers[PODS].all():
                if node_of(pod) and not is_finished(pod):
                    ctx.enqueue(PODS.ref(pod))

    def controller(self) -> Controller:
        self._start_afresh()
        watches = (
            Watch(
                PODS,
                self._let_go,
                lambda event: node_of(event.latest) and (event.is_delete or is_finished(event.latest)),
            ),
            Watch(NODES, _pods_of_revived),
            *(Watch(each, _pods_in_need, skip_if_empty=PODS) for each in NEEDED_RESOURCES),
        )
        return Controller(
            "kubelet",
            PODS,
            self._sync_pod,
            predicate=lambda event: node_of(event.latest),
            watches=watches,
            field_manager="kubelet",
            component="kubelet",
        )

    def _start_afresh(self) -> None:
        self._admissions, self._memories = Admissions(), defaultdict[str, PodWorkerState](PodWorkerState)
        self._event_limit = TokenBucket(_EVENT_BURST, _EVENT_INTERVAL, self._clock.now())
        # Of the latest look at a pod, for what is asked from outside one.
        self._context: ReconcileContext | None = None

    def _command(self, pod: Obj, name: str, arguments: Sequence[str]) -> ExecCommand:
        launch = ContainerAttempt(
            pod, next(each for each in every_container(pod) if each["name"] == name), ContainerType.MAIN, 0
        )
        if self._context and (program := self.scripts.command_for(launch)):
            return self.programs.command(program, launch, self._context.informers, arguments)
        return no_command(pod, name, arguments)

    async def _sync_pod(self, pod: Obj, ctx: ReconcileContext) -> Requeue | None:
        self._context = ctx
        node = ctx.informers[NODES].get("", node_of(pod))
        if not node or not has_live_kubelet(node):
            return None
        again = None
        with contextlib.suppress(NotFoundError):
            if not is_finished(pod):
                step = PodSync(
                    pod, self._run_of, ctx.clock.now(), partial(config_error, pod, ctx.informers), self._memories
                )
                status = self._status(step, node, ctx)
                # Each write wakes this controller again, which takes the pod one step further.
                if status != pod["status"]:
                    pod = await ctx.api.update(PODS, {**pod, "status": status}, subresource="status")
                self._record(pod, step.notices, ctx)
                self.programs.keep_running(pod, step.running, ctx.informers, partial(ctx.enqueue, ctx.ref))
                again = step.again
            # With no grace and no finalizer it is gone already, unless its delete was cut short after the mark.
            is_ours_to_end = pod["metadata"].get("deletionGracePeriodSeconds") or not finalizers_of(pod)
            if is_finished(pod) and is_terminating(pod) and is_ours_to_end:
                await ctx.api.delete(ctx.ref, Preconditions.same_object(pod), grace_seconds=0)
        return Requeue(at=again) if again and not is_finished(pod) else None

    def _run_of(self, launch: ContainerAttempt) -> ContainerTimeline:
        return self.programs.with_exit(launch, self.scripts.run_of(launch))

    def _status(self, step: PodSync, node: Obj, ctx: ReconcileContext) -> Obj:
        pod = step.pod
        if refusal := self._admissions.admit(pod, node):
            step.notices.append(PodEvent(*refusal, is_warning=True))
            return rejected(pod, *refusal, step.stamp)
        has_sandbox = condition_is_true(pod, SANDBOX_READY)
        if not has_sandbox and not is_terminating(pod):
            step.notices += [
                PodEvent("FailedMount", each, is_warning=True) for each in mount_errors(pod, ctx.informers)
            ]
            has_sandbox = not step.notices
        status = next_status(step, has_sandbox=has_sandbox)
        if "hostIP" not in status and (addresses := node_addresses(node)):
            status |= {"hostIP": addresses[0], "hostIPs": [{"ip": addresses[0]}]}
        if has_sandbox and "podIP" not in status:
            address = status.get("hostIP") if pod["spec"].get("hostNetwork") else None
            address = address or self._addresses.take(partial(ctx.informers[PODS].find, by_pod_address))
            status |= {"podIP": address, "podIPs": [{"ip": address}]}
        return status

    def _record(self, pod: Obj, notices: Sequence[PodEvent], ctx: ReconcileContext) -> None:
        if not notices:
            return
        is_allowed = self._event_limit.try_take(ctx.clock.now(), sum(not notice.is_warning for notice in notices))
        for reason, message, field_path, is_warning in notices:
            if is_warning:
                ctx.events.warning(pod, reason, message, field_path=field_path, host=node_of(pod))
            elif is_allowed:
                ctx.events.normal(pod, reason, message, field_path=field_path, host=node_of(pod))

    def _let_go(self, change: InformerEvent, informers: Informers) -> Sequence[Ref]:
        self._admissions.release(change.latest)
        self._memories.pop(uid_of(change.latest), None)
        self.programs.keep_running(change.latest, (), informers, lambda: None)
        if change.new is None:
            self._logs.kept.pop(uid_of(change.latest), None)
        return ()


def _pods_of_revived(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if has_live_kubelet(change.new) and not has_live_kubelet(change.old):
        yield from map(PODS.ref, informers[PODS].find(by_node, change.ref.name))


def _pods_in_need(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    return map(PODS.ref, informers[PODS].find(by_need, change.ref))
