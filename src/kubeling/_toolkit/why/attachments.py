"""Why a pod's volume is not attached to its node."""

from __future__ import annotations

from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.objects import Obj, controller_of, dig, is_terminating, namespace_of
from kubeling._apimachinery.resources import (
    DEPLOYMENTS,
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PODS,
    REPLICA_SETS,
    VOLUME_ATTACHMENTS,
    Ref,
)
from kubeling._apimachinery.text import quote, show
from kubeling._helpers.pod_resources import claim_names_of
from kubeling._helpers.pods import is_finished, node_of
from kubeling._toolkit.changes import some_of, target_of
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.wait.readiness import wanted_replicas
from kubeling._toolkit.why.findings import Cause
from kubeling._toolkit.why.path import CausePath
from kubeling._toolkit.why.reader import ClusterReader
from kubeling._util.concurrency import flatten

_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}
_RECREATE = {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}}}
_FOR_REPLICAS = "give each replica a claim of its own, as a StatefulSet does, or use a ReadWriteMany volume"


async def why_unattached(path: CausePath) -> list[Cause]:
    names = () if dig(path.object, "status", "podIP") else claim_names_of(path.object)
    claims = [await path.reader.get(Ref(PERSISTENT_VOLUME_CLAIMS, path.ref.namespace, name)) for name in names]
    return flatten([await _of_claim(path, claim) for claim in claims if claim and "volumeName" in claim.object["spec"]])


async def _of_claim(path: CausePath, claim: ResourceObject) -> list[Cause]:
    """Events expire, so VolumeAttachments come first. Not every volume has them, and not everyone may read them."""
    reader, volume = path.reader, claim.object["spec"]["volumeName"]
    attachments = {
        entry.object["spec"]["nodeName"]: entry
        for entry in await reader.all(VOLUME_ATTACHMENTS)
        if entry.object["spec"]["source"].get("persistentVolumeName") == volume
    }
    if own := attachments.pop(node_of(path.object), None):
        if dig(own.object, "status", "attached"):
            return []
        error = dig(own.object, "status", "attachError", "message")
        return [_failed(path, own.ref, f"it has not been attached by {own.object['spec']['attacher']}", error)]
    event = await reader.warning(path.found, "FailedAttachVolume")
    if quote(volume) not in event or quote(volume) in await reader.warning(path.found, "SuccessfulAttachVolume"):
        event = ""
    is_exclusive = not _SHARED_MODES.intersection(dig(claim.object, "status", "accessModes", default=()))
    if (attachments and is_exclusive) or event.startswith("Multi-Attach"):
        return [await _multi_attach(path, claim, list(attachments), event)]
    return [_failed(path, claim.ref, "its volume has not been attached", event)] if event else []


def _failed(path: CausePath, at: Ref, message: str, error: str | None) -> Cause:
    advice = "see that the storage driver's controller is running, and read its log"
    return path.cause("unattached", message + (f": {error}" if error else ""), advice, at=at)


async def _multi_attach(path: CausePath, claim: ResourceObject, nodes: list[str], event: str) -> Cause:
    reader, pod = path.reader, path.object
    holders = [
        other
        for other in (entry.object for entry in await reader.all(PODS, path.ref.namespace))
        if claim.ref.name in claim_names_of(other) and not is_finished(other) and node_of(other) != node_of(pod)
        if (node_of(other) in nodes if nodes else dig(other, "status", "podIP"))
    ]
    message = event
    if place := next(iter(nodes or map(node_of, holders)), ""):
        users = f", where {some_of([target_of(PODS.ref(holder)) for holder in holders])} has it" if holders else ""
        message = f"Multi-Attach: its volume attaches to one node at a time, and is attached to {place}{users}"
    at = Ref(NODES, "", place)
    node = await reader.get(at) if place else None
    if place and (await reader.is_missing(at) or (node and not condition_is_true(node.object, "Ready"))):
        advice = (
            "bring the node back; or, once you are sure that the machine is off, give it the taint "
            "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
            if node
            else "wait: a volume is detached from a deleted node six minutes after its pods have gone"
        )
        command = reader.command_on("describe", at) if node else ""
    else:
        advice, command = await _advice(reader, pod, holders)
    return path.cause("multi-attach", message, advice, command, at=claim.ref)


async def _advice(reader: ClusterReader, pod: Obj, holders: list[Obj]) -> tuple[str, str]:
    """The next step while the node that has the volume is healthy, and a command for it."""
    if not holders:
        return "wait for it to be detached, or end the pod of another namespace that uses it", ""
    if not (staying := [holder for holder in holders if not is_terminating(holder)]):
        return "wait: the volume is detached once that pod has stopped", ""
    if controller_of(pod) and controller_of(pod) == controller_of(staying[0]):
        return f"run one replica; or {_FOR_REPLICAS}", ""
    deployment, holding = await _deployment_of(reader, pod), await _deployment_of(reader, staying[0])
    if not deployment or not holding or deployment.uid != holding.uid:
        return "end that pod, keep both on one node with a pod affinity, or use a ReadWriteMany volume", ""
    advice = "set `strategy: {type: Recreate}` in the Deployment: a rolling update keeps the old pod for the new one"
    if wanted_replicas(deployment.object) > 1:
        advice += f". For more than one replica, {_FOR_REPLICAS}"
    return advice, reader.command_on("patch", deployment.ref, "-p", show(_RECREATE))


async def _deployment_of(reader: ClusterReader, pod: Obj) -> ResourceObject | None:
    found: ResourceObject | None = ResourceObject(PODS, pod)
    for resource in (REPLICA_SETS, DEPLOYMENTS):
        if not found or not (owner := controller_of(found.object)) or owner["kind"] != resource.kind:
            return None
        found = await reader.get(Ref(resource, namespace_of(pod), owner["name"]))
    return found
