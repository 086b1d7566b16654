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
from kubeling._toolkit.why.findings import Cause
from kubeling._toolkit.why.path import CausePath
from kubeling._util.concurrency import flatten

PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")

_SOURCES = {"configmap": CONFIG_MAPS, "secret": SECRETS}
# How a kubelet names a source that is missing, or that lacks a key.
_NAMED_SOURCE = re.compile(r'(configmap|secret) (?:"([^"]+)" not found|[^/\s]+/(\S+)$)', re.IGNORECASE)


def claims_of(pod: Obj) -> list[str]:
    return [claim for volume in pod["spec"].get("volumes", ()) if (claim := claim_name_of(pod, volume))]


async def lost_node(lead: CausePath, *, if_forced: str = "") -> list[Cause]:
    at = Ref(NODES, "", node_of(lead.object))
    if not at.name:
        return []
    node = await lead.survey.get(at)
    if await lead.survey.is_missing(at):
        message, advice = "it no longer exists", "wait a minute: the control plane removes the pods of such a node"
        command = lead.survey.command("get", "nodes")
    elif node and not condition_is_true(node.object, "Ready"):
        condition = find_condition(conditions_of(node.object), "Ready")
        message, command = in_words(condition) if condition else "no kubelet has reported for it", ""
        advice = "bring the node back; or, once you are sure that the machine is off, delete the Node"
    else:
        return []
    message = f"the node is lost, so nothing starts or stops its pods: {message}"
    return [lead.cause("lost-node", message, advice, command, at=at, if_forced=if_forced)]


async def why_pod_waits(lead: CausePath) -> list[Cause]:
    pod = lead.object
    if is_finished(pod):
        return [_finished(lead)]
    if not node_of(pod):
        return await _without_claims(lead) or [_unscheduled(lead)]
    if causes := await lost_node(lead) or flatten(_troubles(lead, each) for each in container_statuses(pod)):
        return causes
    if phase_of(pod) == "Pending" and (causes := [*await _without_claims(lead), *await _unmounted(lead)]):
        return causes
    if waiting := [each for each in container_statuses(pod) if not each.get("ready")]:
        probe = await lead.survey.warning(lead.found, "Unhealthy")
        message = f"container {waiting[0]['name']} is {container_state(waiting[0])}" + (f": {probe}" if probe else "")
        if dig(waiting[0], "state", "running") is not None:
            return [lead.cause("not-ready", message, "read its log", _logs(lead, waiting[0]))]
        return [lead.cause("starting", message, "wait, or read its events")]
    gates = [each["conditionType"] for each in pod["spec"].get("readinessGates", ())]
    if container_statuses(pod) and (closed := [each for each in gates if not condition_is_true(pod, each)]):
        advice = "see that the controller that sets this condition is running"
        return [lead.cause("not-ready", f"its readiness gate {quote(closed[0])} is not open", advice)]
    message = f"the kubelet of {node_of(pod)} has not reported it ready"
    return [lead.cause("kubelet", message, "wait, or see that this kubelet is running")]


def _unscheduled(lead: CausePath) -> Cause:
    spec, condition = lead.object["spec"], find_condition(conditions_of(lead.object), "PodScheduled")
    if gates := [quote(each["name"]) for each in spec.get("schedulingGates", ())]:
        advice = "see that the controller that removes the gate is running"
        return lead.cause("unschedulable", f"it is held by the scheduling gate {', '.join(gates)}", advice)
    if condition and condition.get("message"):
        advice = "make room, or ask for less: compare its requests, selectors and tolerations with the nodes"
        command = lead.survey.command("describe", "nodes")
        return lead.cause("unschedulable", f"no node can take it: {condition['message']}", advice, command)
    message = f"the scheduler {quote(spec.get('schedulerName', ''))} has not looked at it"
    return lead.cause("unschedulable", message, "see that this scheduler is running")


def _finished(lead: CausePath) -> Cause:
    status = lead.object["status"]
    failed = next(
        (each for each in container_statuses(lead.object) if dig(each, "state", "terminated", "exitCode")), None
    )
    detail = f"container {failed['name']} {_exit(failed['state']['terminated'])}" if failed else status.get("message")
    message = f"it has ended in the phase {phase_of(lead.object)}" + (f": {detail}" if detail else "")
    return lead.cause(
        "ended", message, "read its log" if failed else "read its events", _logs(lead, failed) if failed else ""
    )


def _troubles(lead: CausePath, status: Obj) -> Iterator[Cause]:
    name, waiting = status["name"], dig(status, "state", "waiting", default={})
    reason, detail = waiting.get("reason", ""), waiting.get("message", "")
    if reason in PULL_FAILURES:
        message = f"container {name} cannot pull {quote(status.get('image', ''))}: {detail or reason}"
        yield lead.cause("image-pull", message, "check the image's name and tag, and the pod's imagePullSecrets")
    elif is_crashing(status):
        ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated")
        message = f"container {name} keeps crashing" + (f": it last {_exit(ended)}" if ended else "")
        command = _logs(lead, status, *(["--previous"] if waiting else []))
        yield lead.cause("crash-loop", message, "read the log of its last run", command)
    elif reason == "CreateContainerConfigError" and (source := _NAMED_SOURCE.search(detail)):
        at = Ref(_SOURCES[source[1].lower()], lead.ref.namespace, source[2] or source[3])
        yield missing(lead, at, f"container {name} needs it: {detail}")
    elif reason.endswith("Error"):
        yield lead.cause("not-ready", f"container {name} cannot start: {detail or reason}", "correct the pod's spec")


def is_crashing(status: Obj) -> bool:
    is_backing_off = dig(status, "state", "waiting", "reason") == "CrashLoopBackOff"
    return is_backing_off or bool(dig(status, "state", "terminated", "exitCode"))


def missing(lead: CausePath, at: Ref, message: str) -> Cause:
    command = lead.survey.command("get", str(at.resource), namespace=at.namespace)
    return lead.cause(
        "missing-configuration", message, "provide it, or correct the name that refers to it", command, at=at
    )


def _exit(ended: Obj) -> str:
    return f"exited with code {ended.get('exitCode', 0)}" + (f" ({ended['reason']})" if ended.get("reason") else "")


def _logs(lead: CausePath, status: Obj, *flags: str) -> str:
    return lead.survey.command_on("logs", lead.ref, "-c", status["name"], *flags)


async def _unmounted(lead: CausePath) -> list[Cause]:
    """A kubelet tells of a volume that it cannot mount only in events, which expire."""
    causes = []
    for volume in lead.object["spec"].get("volumes", ()):
        for holder in dig(volume, "projected", "sources", default=(volume,)):
            for field, source in holder.items():
                if field.lower() in _SOURCES and not source.get("optional"):
                    name = source.get("secretName") or source.get("name", "")
                    at = Ref(_SOURCES[field.lower()], lead.ref.namespace, name)
                    if name and await lead.survey.is_missing(at):
                        causes.append(missing(lead, at, f"it does not exist, and the volume {volume['name']} needs it"))
    if not causes and (failure := await lead.survey.warning(lead.found, "FailedMount")):
        return [lead.cause("missing-configuration", failure, "provide what the volume needs")]
    return causes


async def _without_claims(lead: CausePath) -> list[Cause]:
    causes = []
    for name in claims_of(lead.object):
        at = Ref(PERSISTENT_VOLUME_CLAIMS, lead.ref.namespace, name)
        claim = await lead.survey.get(at)
        if await lead.survey.is_missing(at):
            causes.append(missing(lead, at, "it does not exist, and a pod mounts it"))
        elif claim and is_terminating(claim.object):
            advice = "let it go, then make it again"
            causes.append(lead.cause("unbound-claim", "it is being deleted, so no new pod may use it", advice, at=at))
        elif claim and dig(claim.object, "status", "phase") != "Bound":
            causes += await why_claim_waits(lead.to(claim), has_user=True)
    return causes


async def why_claim_waits(lead: CausePath, *, has_user: bool = False) -> list[Cause]:
    spec, survey = lead.object["spec"], lead.survey
    at = Ref(STORAGE_CLASSES, "", spec.get("storageClassName", ""))
    storage_class = await survey.get(at) if at.name else None
    advice, command = "read its events", ""
    if spec.get("volumeName"):
        message = f"the volume {quote(spec['volumeName'])} that it names is missing, or is not free for it"
    elif not at.name or await survey.is_missing(at):
        lack = f"its storage class {quote(at.name)} does not exist" if at.name else "it has no storage class"
        message, advice = f"no volume fits it, and {lack}", "provide a volume, or a class that makes one"
        command = survey.command("get", "storageclasses,persistentvolumes")
    elif storage_class and _awaits_user(lead.object, storage_class.object):
        # Then it is the pod that holds up the claim, and the scheduler says why.
        if has_user:
            return []
        message, advice = f"the class {quote(at.name)} binds it only once a pod uses it", "start a pod that mounts it"
    else:
        failure = await survey.warning(lead.found, "ProvisioningFailed")
        maker = storage_class.object["provisioner"] if storage_class else f"the provisioner of {quote(at.name)}"
        message = f"{maker} has made no volume for it" + (f": {failure}" if failure else "")
    return [lead.cause("unbound-claim", f"it is not bound: {message}", advice, command)]


def _awaits_user(claim: Obj, storage_class: Obj) -> bool:
    is_placed = dig(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node")
    return storage_class.get("volumeBindingMode") == "WaitForFirstConsumer" and not is_placed
