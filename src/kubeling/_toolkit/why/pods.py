"""Why a pod is not ready, and why a claim is not bound."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kubeling._apimachinery.conditions import condition_is_true, conditions_of, find_condition
from kubeling._apimachinery.objects import Obj, dig, is_terminating
from kubeling._apimachinery.resources import CONFIG_MAPS, NODES, PERSISTENT_VOLUME_CLAIMS, SECRETS, STORAGE_CLASSES, Ref
from kubeling._apimachinery.text import quote
from kubeling._helpers.pod_resources import claim_name_of
from kubeling._helpers.pods import container_statuses, is_finished, node_of, phase_of
from kubeling._toolkit.wait.readiness import container_state, in_words
from kubeling._toolkit.why.attachments import why_unattached
from kubeling._toolkit.why.devices import why_no_devices
from kubeling._toolkit.why.findings import Cause
from kubeling._toolkit.why.path import CausePath
from kubeling._util.concurrency import flatten

PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")

_SOURCES = {"configmap": CONFIG_MAPS, "secret": SECRETS}
# How a kubelet names a source that is missing, or that lacks a key.
_NAMED_SOURCE = re.compile(r'(configmap|secret) (?:"([^"]+)" not found|[^/\s]+/(\S+)$)', re.IGNORECASE)


def claims_of(pod: Obj) -> list[str]:
    return [claim for volume in pod["spec"].get("volumes", ()) if (claim := claim_name_of(pod, volume))]


async def lost_node(path: CausePath, *, if_forced: str = "") -> list[Cause]:
    at = Ref(NODES, "", node_of(path.object))
    if not at.name:
        return []
    node = await path.reader.get(at)
    if await path.reader.is_missing(at):
        message, advice = "it no longer exists", "wait a minute: the control plane removes the pods of such a node"
        command = path.reader.command("get", "nodes")
    elif node and not condition_is_true(node.object, "Ready"):
        condition = find_condition(conditions_of(node.object), "Ready")
        message, command = in_words(condition) if condition else "no kubelet has reported for it", ""
        advice = "bring the node back; or, once you are sure that the machine is off, delete the Node"
    else:
        return []
    message = f"the node is lost, so nothing starts or stops its pods: {message}"
    return [path.cause("lost-node", message, advice, command, at=at, if_forced=if_forced)]


async def why_pod_waits(path: CausePath) -> list[Cause]:
    pod = path.object
    if is_finished(pod):
        return [_finished(path)]
    if not node_of(pod):
        return [*await _without_claims(path), *await why_no_devices(path)] or [_unscheduled(path)]
    if causes := await lost_node(path) or flatten(
        _container_causes(path, status) for status in container_statuses(pod)
    ):
        return causes
    if phase_of(pod) == "Pending" and (
        causes := [*await _without_claims(path), *await why_unattached(path), *await _unmounted(path)]
        or await why_no_devices(path)
    ):
        return causes
    if waiting := [status for status in container_statuses(pod) if not status.get("ready")]:
        probe = await path.reader.warning(path.found, "Unhealthy")
        message = f"container {waiting[0]['name']} is {container_state(waiting[0])}" + (f": {probe}" if probe else "")
        if dig(waiting[0], "state", "running") is not None:
            return [path.cause("not-ready", message, "read its log", _logs(path, waiting[0]))]
        return [path.cause("starting", message, "wait, or read its events")]
    gates = [gate["conditionType"] for gate in pod["spec"].get("readinessGates", ())]
    if container_statuses(pod) and (closed := [gate for gate in gates if not condition_is_true(pod, gate)]):
        advice = "see that the controller that sets this condition is running"
        return [path.cause("not-ready", f"its readiness gate {quote(closed[0])} is not open", advice)]
    message = f"the kubelet of {node_of(pod)} has not reported it ready"
    return [path.cause("kubelet", message, "wait, or see that this kubelet is running")]


def _unscheduled(path: CausePath) -> Cause:
    spec, condition = path.object["spec"], find_condition(conditions_of(path.object), "PodScheduled")
    if gates := [quote(gate["name"]) for gate in spec.get("schedulingGates", ())]:
        advice = "see that the controller that removes the gate is running"
        return path.cause("unschedulable", f"it is held by the scheduling gate {', '.join(gates)}", advice)
    if condition and condition.get("message"):
        advice = "make room, or ask for less: compare its requests, selectors and tolerations with the nodes"
        command = path.reader.command("describe", "nodes")
        return path.cause("unschedulable", f"no node can take it: {condition['message']}", advice, command)
    message = f"the scheduler {quote(spec.get('schedulerName', ''))} has not looked at it"
    return path.cause("unschedulable", message, "see that this scheduler is running")


def _finished(path: CausePath) -> Cause:
    status = path.object["status"]
    failed = next(
        (
            container
            for container in container_statuses(path.object)
            if dig(container, "state", "terminated", "exitCode")
        ),
        None,
    )
    detail = f"container {failed['name']} {_exit(failed['state']['terminated'])}" if failed else status.get("message")
    message = f"it has ended in the phase {phase_of(path.object)}" + (f": {detail}" if detail else "")
    return path.cause(
        "ended", message, "read its log" if failed else "read its events", _logs(path, failed) if failed else ""
    )


def _container_causes(path: CausePath, status: Obj) -> Iterator[Cause]:
    name, waiting = status["name"], dig(status, "state", "waiting", default={})
    reason, detail = waiting.get("reason", ""), waiting.get("message", "")
    if reason in PULL_FAILURES:
        message = f"container {name} cannot pull {quote(status.get('image', ''))}: {detail or reason}"
        yield path.cause("image-pull", message, "check the image's name and tag, and the pod's imagePullSecrets")
    elif is_crashing(status):
        ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated")
        message = f"container {name} keeps crashing" + (f": it last {_exit(ended)}" if ended else "")
        command = _logs(path, status, *(["--previous"] if waiting else []))
        yield path.cause("crash-loop", message, "read the log of its last run", command)
    elif reason == "CreateContainerConfigError" and (source := _NAMED_SOURCE.search(detail)):
        at = Ref(_SOURCES[source[1].lower()], path.ref.namespace, source[2] or source[3])
        yield missing(path, at, f"container {name} needs it: {detail}")
    elif reason.endswith("Error"):
        yield path.cause("not-ready", f"container {name} cannot start: {detail or reason}", "correct the pod's spec")


def is_crashing(status: Obj) -> bool:
    is_backing_off = dig(status, "state", "waiting", "reason") == "CrashLoopBackOff"
    return is_backing_off or bool(dig(status, "state", "terminated", "exitCode"))


def missing(path: CausePath, at: Ref, message: str) -> Cause:
    command = path.reader.command("get", str(at.resource), namespace=at.namespace)
    return path.cause(
        "missing-configuration", message, "provide it, or correct the name that refers to it", command, at=at
    )


def _exit(ended: Obj) -> str:
    return f"exited with code {ended.get('exitCode', 0)}" + (f" ({ended['reason']})" if ended.get("reason") else "")


def _logs(path: CausePath, status: Obj, *flags: str) -> str:
    return path.reader.command_on("logs", path.ref, "-c", status["name"], *flags)


async def _unmounted(path: CausePath) -> list[Cause]:
    """The volumes that cannot be mounted. A kubelet reports them only in events, which expire."""
    causes = []
    for volume in path.object["spec"].get("volumes", ()):
        for holder in dig(volume, "projected", "sources", default=(volume,)):
            for field, source in holder.items():
                if field.lower() in _SOURCES and not source.get("optional"):
                    name = source.get("secretName") or source.get("name", "")
                    at = Ref(_SOURCES[field.lower()], path.ref.namespace, name)
                    if name and await path.reader.is_missing(at):
                        causes.append(missing(path, at, f"it does not exist, and the volume {volume['name']} needs it"))
    if not causes and (failure := await path.reader.warning(path.found, "FailedMount")):
        return [path.cause("missing-configuration", failure, "provide what the volume needs")]
    return causes


async def _without_claims(path: CausePath) -> list[Cause]:
    causes = []
    for name in claims_of(path.object):
        at = Ref(PERSISTENT_VOLUME_CLAIMS, path.ref.namespace, name)
        claim = await path.reader.get(at)
        if await path.reader.is_missing(at):
            causes.append(missing(path, at, "it does not exist, and a pod mounts it"))
        elif claim and is_terminating(claim.object):
            # A pod that has a node holds its claim, although it cannot start.
            advice = f"{'delete the pod to ' if node_of(path.object) else ''}let it go, then make it again"
            causes.append(path.cause("unbound-claim", "it is being deleted, so no new pod may use it", advice, at=at))
        elif claim and dig(claim.object, "status", "phase") != "Bound":
            causes += await why_claim_waits(path.to(claim), has_user=True)
    return causes


async def why_claim_waits(path: CausePath, *, has_user: bool = False) -> list[Cause]:
    spec, reader = path.object["spec"], path.reader
    at = Ref(STORAGE_CLASSES, "", spec.get("storageClassName", ""))
    storage_class = await reader.get(at) if at.name else None
    advice, command = "read its events", ""
    if spec.get("volumeName"):
        message = f"the volume {quote(spec['volumeName'])} that it names is missing, or is not free for it"
    elif not at.name or await reader.is_missing(at):
        lack = f"its storage class {quote(at.name)} does not exist" if at.name else "it has no storage class"
        message, advice = f"no volume fits it, and {lack}", "provide a volume, or a class that makes one"
        command = reader.command("get", "storageclasses,persistentvolumes")
    elif storage_class and _awaits_user(path.object, storage_class.object):
        # Then it is the pod that holds up the claim, and the scheduler says why.
        if has_user:
            return []
        message, advice = f"the class {quote(at.name)} binds it only once a pod uses it", "start a pod that mounts it"
    else:
        failure = await reader.warning(path.found, "ProvisioningFailed")
        maker = storage_class.object["provisioner"] if storage_class else f"the provisioner of {quote(at.name)}"
        message = f"{maker} has made no volume for it" + (f": {failure}" if failure else "")
    return [path.cause("unbound-claim", f"it is not bound: {message}", advice, command)]


def _awaits_user(claim: Obj, storage_class: Obj) -> bool:
    is_placed = dig(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node")
    return storage_class.get("volumeBindingMode") == "WaitForFirstConsumer" and not is_placed
