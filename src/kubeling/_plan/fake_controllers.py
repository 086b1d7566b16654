"""Controllers that play the parts of a real cluster's kubelets and storage drivers, and of whoever owns a finalizer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import condition_is_true, conditions_of, with_condition
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    controller_of,
    dig,
    finalizers_of,
    is_terminating,
    uid_of,
)
from kubeling._apimachinery.resources import (
    CONFIG_MAPS,
    NAMESPACES,
    NODES,
    PERSISTENT_VOLUMES,
    PODS,
    SECRETS,
    STORAGE_CLASSES,
    Ref,
)
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import EVERY_RESOURCE, Informers
from kubeling._controllers.provisioner import PROVISIONER, provision
from kubeling._controllers.util.controllerutil import patch_metadata
from kubeling._controllers.util.volume_index import class_of
from kubeling._controllers.util.volume_matching import PROVISIONED_BY
from kubeling._helpers.ip_allocator import POD_RANGE, IPAllocator, by_pod_address
from kubeling._helpers.node_annotations import is_simulated
from kubeling._helpers.pods import container_statuses, containers_of, node_of, phase_of
from kubeling._helpers.storage_class import storage_class_of
from kubeling._kubelet.pod_dependencies import NEEDED_RESOURCES, by_need, config_error, mount_errors
from kubeling._plan.cluster_copy import ClusterCopy
from kubeling._plan.placeholders import is_stand_in
from kubeling._toolkit.why.pods import PULL_FAILURES, is_crashing
from kubeling._toolkit.why.stuck_deletion import OWN_FINALIZERS

_CREATING, _MISCONFIGURED = "ContainerCreating", "CreateContainerConfigError"
_SOURCES = {CONFIG_MAPS: "configMap", SECRETS: "secret"}


def has_kubelet(node: Obj | None) -> bool:
    """Anyone can make a Node and call it ready. Only a kubelet reports its version."""
    return bool(node and condition_is_true(node, "Ready") and dig(node, "status", "nodeInfo", "kubeletVersion"))


class Kubelets:
    """A real pod that has started stays as it is. A new one starts at once, unless it is known that it cannot."""

    def __init__(self, copy: ClusterCopy, *, unhindered: bool) -> None:
        self._copy, self._unhindered, self._addresses = copy, unhindered, IPAllocator(POD_RANGE)
        # The state of real containers that fail: by image, and by owner if none of its pods is ready.
        self._unpullable: dict[tuple[str, str], Obj] = {}
        self._crashing: dict[tuple[str, str], Obj] = {}
        pods = copy.of(PODS)
        healthy = {_owner(each) for each in pods if condition_is_true(each, "Ready")}
        for pod in pods:
            containers = {each["name"]: each for each in containers_of(pod["spec"])}
            for status in (each for each in container_statuses(pod) if each["name"] in containers):
                state: Obj = {key: status[key] for key in ("state", "lastState") if key in status}
                if dig(status, "state", "waiting", "reason") in PULL_FAILURES:
                    self._unpullable[_pull(pod, containers[status["name"]])] = state
                elif is_crashing(status) and _owner(pod) not in healthy:
                    self._crashing[_owner(pod), _course(containers[status["name"]])] = state

    def controller(self) -> Controller:
        return Controller(
            "kubelet",
            PODS,
            self._sync_pod,
            predicate=lambda event: node_of(event.latest),
            watches=tuple(Watch(each, _pods_in_need) for each in NEEDED_RESOURCES),
            reads=(NODES,),
            field_manager="kubelet",
        )

    async def _sync_pod(self, pod: Obj, ctx: ReconcileContext) -> None:
        is_tended = has_kubelet(ctx.informers[NODES].get("", node_of(pod)))
        if pod["metadata"].get("deletionGracePeriodSeconds") and (is_tended or self._unhindered):
            with contextlib.suppress(NotFoundError):
                await ctx.api.delete(ctx.ref, Preconditions.same_object(pod), grace_seconds=0)
        elif is_tended and _is_starting(pod) and not self._copy.is_bystander(PODS, pod):
            status = self._status(pod, ctx)
            if status != pod["status"]:
                await ctx.api.update(PODS, {**pod, "status": status}, subresource="status")

    def _status(self, pod: Obj, ctx: ReconcileContext) -> Obj:
        unread = tuple(field for each, field in _SOURCES.items() if not self._copy.has_all(each, ctx.ref.namespace))
        trusting = {**pod, "spec": _optional(pod["spec"], unread)} if unread else pod
        containers, now = list(containers_of(trusting["spec"])), ctx.clock.timestamp()
        failures = list(mount_errors(trusting, ctx.informers))
        for failure in failures:
            ctx.events.warning(pod, "FailedMount", failure)
        troubles = {
            each["name"]: state for each in containers if (state := self._trouble(trusting, each, ctx.informers))
        }
        is_stuck, serves = bool(failures or troubles), pod["spec"]["restartPolicy"] == "Always"

        def report(container: Obj, keeps_running: bool) -> Obj:
            state: Obj = {"running": {"startedAt": now}} if keeps_running else {"terminated": {"exitCode": 0}}
            known = troubles.get(container["name"]) or {
                "state": {"waiting": {"reason": _CREATING}} if is_stuck else state
            }
            identity = {"name": container["name"], "image": container.get("image", ""), "imageID": ""}
            return {**identity, **known, "ready": not is_stuck, "restartCount": 0}

        ready = {"type": "Ready", "status": str(serves and not is_stuck)}
        status = {
            **pod["status"],
            "phase": "Pending" if is_stuck else "Running" if serves else "Succeeded",
            "conditions": with_condition(conditions_of(pod), ready, now),
            "containerStatuses": [report(each, serves) for each in pod["spec"]["containers"]],
        }
        if first := pod["spec"].get("initContainers"):
            status["initContainerStatuses"] = [report(each, False) for each in first]
        if "podIP" not in status:
            address = self._addresses.take(partial(ctx.informers[PODS].find, by_pod_address))
            status |= {"podIP": address, "podIPs": [{"ip": address}]}
        return status

    def _trouble(self, pod: Obj, container: Obj, informers: Informers) -> Obj | None:
        if error := config_error(pod, informers, container):
            return {"state": {"waiting": {"reason": _MISCONFIGURED, "message": error}}}
        return self._unpullable.get(_pull(pod, container)) or self._crashing.get((_owner(pod), _course(container)))


class Drivers:
    """A driver that the cluster shows to be installed serves a new claim at once. One that is waiting keeps waiting."""

    def __init__(self, copy: ClusterCopy) -> None:
        self._copy = copy
        # Kubeling's own makes a volume only for a pod, but even without a class. Kubernetes needs a class.
        self.are_real = not any(map(is_simulated, copy.of(NODES)))
        self._needs_class = self.are_real and copy.has_all(STORAGE_CLASSES)
        self._installed = {
            *(each.ref.name for each in copy.objects.values() if each.resource.kind == "CSIDriver"),
            *(annotations_of(each).get(PROVISIONED_BY) for each in copy.of(PERSISTENT_VOLUMES)),
        }

    def controller(self) -> Controller:
        return replace(PROVISIONER, reconcile=self._provision)

    def is_installed(self, storage_class: Obj) -> bool:
        return is_stand_in(storage_class) or storage_class["provisioner"] in self._installed

    async def _provision(self, claim: Obj, ctx: ReconcileContext) -> None:
        if storage_class_of(claim) or not self._needs_class:
            storage_class = class_of(claim, ctx.informers)
            is_new = self.are_real and uid_of(claim) not in self._copy.objects
            await provision(claim, ctx, at_once=bool(is_new and storage_class and self.is_installed(storage_class)))


def _owner(pod: Obj) -> str:
    return str((controller_of(pod) or pod["metadata"])["uid"])


def _pull(pod: Obj, container: Obj) -> tuple[str, str]:
    return container.get("image", ""), repr((pod["metadata"]["namespace"], pod["spec"].get("imagePullSecrets")))


def _course(container: Obj) -> str:
    """What decides how it runs. The name of the token's volume differs from pod to pod."""
    return repr(sorted((key, value) for key, value in container.items() if key != "volumeMounts"))


def _is_starting(pod: Obj) -> bool:
    reasons = {dig(each, "state", "waiting", "reason") for each in container_statuses(pod)}
    return (
        phase_of(pod) == "Pending"
        and not is_terminating(pod)
        and reasons <= {_CREATING, _MISCONFIGURED, "PodInitializing"}
    )


def _optional(value: Any, sources: tuple[str, ...]) -> Any:
    """With no need of these sources: what could not be read is taken to be there."""
    if isinstance(value, list):
        return [_optional(each, sources) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: {**each, "optional": True}
        if key.startswith(sources) and isinstance(each, dict)
        else _optional(each, sources)
        for key, each in value.items()
    }


def _pods_in_need(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    return map(PODS.ref, informers[PODS].find(by_need, change.ref))


async def _let_go(obj: Obj, ctx: ReconcileContext) -> None:
    kept = [each for each in finalizers_of(obj) if each in OWN_FINALIZERS]
    if len(kept) < len(finalizers_of(obj)):
        await patch_metadata(ctx.ref.resource, obj, ctx, finalizers=kept or None)
    elif ctx.ref.resource == NAMESPACES and set(held := dig(obj, "spec", "finalizers", default=())) - {"kubernetes"}:
        spec = {"finalizers": [each for each in held if each == "kubernetes"]}
        await ctx.api.update(NAMESPACES, {**obj, "spec": spec}, subresource="finalize")


FINALIZERS = Controller("finalizers", EVERY_RESOURCE, _let_go, predicate=lambda event: is_terminating(event.latest))
