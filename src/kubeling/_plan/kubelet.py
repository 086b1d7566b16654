"""The kubelet as a plan runs it: the real one, on a simulated runtime that repeats the cluster's failures."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.objects import Obj, controller_of, dig, edited, is_terminating, namespace_of, uid_of
from kubeling._apimachinery.resources import PODS
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._cri.container_config import ContainerConfig, containers_with_status
from kubeling._cri.lookup import SOURCES
from kubeling._cri.runtime import ContainerRuntime
from kubeling._cri.simulated.behaviour import AT_ONCE, ContainerTimeline, default_timeline
from kubeling._cri.simulated.scripts import Scripts
from kubeling._helpers.pods import container_statuses, is_ready, phase_of
from kubeling._kubelet.kubelet import Kubelet
from kubeling._plan.cluster_copy import ClusterCopy
from kubeling._toolkit.why.pods import PULL_FAILURES, is_crashing
from kubeling._util.clock import Clock

_STARTING = {"ContainerCreating", "CreateContainerConfigError", "PodInitializing"}


class KnownFailures(Scripts):
    """Scripts by which a container fails if the cluster's pods show that it would, and otherwise does the default."""

    def __init__(self, pods: list[Obj]) -> None:
        super().__init__()
        self._timelines: dict[str, ContainerTimeline] = {}
        healthy_owners = {_owner_uid(pod) for pod in pods if is_ready(pod)}
        for pod in pods:
            for spec, _, status in containers_with_status(pod):
                waiting = dig(status, "state", "waiting", default={})
                if waiting.get("reason") in PULL_FAILURES:
                    error = waiting.get("message", "").rpartition("ErrImagePull: ")[2] or waiting["reason"]
                    self._timelines[_pull_key(pod, spec)] = ContainerTimeline(pull_error=error)
                elif is_crashing(status) and _owner_uid(pod) not in healthy_owners:
                    ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated", default={})
                    self._timelines[_crash_key(pod, spec)] = ContainerTimeline(
                        ready_after=None,
                        exit_after=AT_ONCE,
                        exit_code=ended.get("exitCode", 1),
                        out_of_memory=ended.get("reason") == "OOMKilled",
                    )

    def timeline_for(self, container: ContainerConfig) -> ContainerTimeline:
        for key in (_pull_key, _crash_key) if self._timelines else ():
            if timeline := self._timelines.get(key(container.pod, container.spec)):
                return timeline
        return default_timeline(container)


def kubelet_controller(copy: ClusterCopy, runtime: ContainerRuntime, clock: Clock) -> Controller:
    """A real pod that has started stays as it is until it is deleted."""
    kubelet = Kubelet(runtime, clock, serves=_has_kubelet, is_rehearsal=True).controller()

    async def sync_pod(pod: Obj, ctx: ReconcileContext) -> None:
        real = copy.objects.get(uid_of(pod))
        if is_terminating(pod):
            # The kubelet lets a finished pod go at once, which saves a status write for every deleted pod.
            await kubelet.reconcile({**pod, "status": {"phase": "Failed"}}, ctx)
        elif not real or (_is_starting(real.object) and not copy.is_out_of_scope(PODS, pod)):
            unread = tuple(key for key, resource in SOURCES.items() if not copy.has_all(resource, namespace_of(pod)))
            # The controllers that would open readiness gates do not run here. Only the status is written back.
            spec = edited(_optional(pod["spec"], unread) if unread else pod["spec"], readinessGates=None)
            # Requeues are dropped: a failure would only repeat, for as long as the horizon.
            await kubelet.reconcile({**pod, "spec": spec}, ctx)

    return replace(kubelet, reconcile=sync_pod)


def _has_kubelet(node: Obj | None) -> bool:
    """Anyone can make a Node and call it ready. Only a kubelet reports its version."""
    return bool(node and condition_is_true(node, "Ready") and dig(node, "status", "nodeInfo", "kubeletVersion"))


def _is_starting(pod: Obj) -> bool:
    reasons = {dig(status, "state", "waiting", "reason") for status in container_statuses(pod)}
    return phase_of(pod) == "Pending" and reasons <= _STARTING


def _owner_uid(pod: Obj) -> str:
    return str((controller_of(pod) or pod["metadata"])["uid"])


def _pull_key(pod: Obj, container: Obj) -> str:
    return repr((container.get("image"), namespace_of(pod), pod["spec"].get("imagePullSecrets")))


def _crash_key(pod: Obj, container: Obj) -> str:
    """Mounts are left out, since the name of the token's volume differs from pod to pod."""
    return repr((_owner_uid(pod), sorted(edited(container, volumeMounts=None).items())))


def _optional(value: Any, sources: tuple[str, ...]) -> Any:
    """Marks these kinds of source as optional, so that what could not be read is taken to be there."""
    if isinstance(value, list):
        return [_optional(item, sources) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: {**item, "optional": True}
        if key.startswith(sources) and isinstance(item, dict)
        else _optional(item, sources)
        for key, item in value.items()
    }
