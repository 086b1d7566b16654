"""Why an object that was deleted is still there."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable

from kubeling._apimachinery.api import FOREGROUND_FINALIZER, ORPHAN_FINALIZER
from kubeling._apimachinery.objects import Obj, controller_of, dig, finalizers_of, is_terminating, owners_of
from kubeling._apimachinery.resources import NAMESPACES, PERSISTENT_VOLUME_CLAIMS, PODS, Ref
from kubeling._apimachinery.text import quote, show
from kubeling._apimachinery.times import format_age, parse_time
from kubeling._helpers.crd import CLEANUP_FINALIZER
from kubeling._helpers.pods import is_finished, node_of
from kubeling._toolkit.changes import target_of
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.rest_mapper import for_group_kind
from kubeling._toolkit.wait.readiness import reported
from kubeling._toolkit.why import api_failures
from kubeling._toolkit.why.findings import Cause
from kubeling._toolkit.why.path import CausePath
from kubeling._toolkit.why.pods import claims_of, lost_node
from kubeling._util.concurrency import flatten

_COLLECTOR = "garbage collector"
_LEFT_IN_STORAGE = (
    "its content stays in storage, out of every controller's sight, and comes back with a namespace of this name"
)
_STILL_RUNNING = "the pod leaves the API while its containers may still run, and write, beside those of its replacement"


async def why_held(path: CausePath) -> list[Cause]:
    if path.is_circular:
        advice = "break the cycle: set blockOwnerDeletion to false in one of these objects' owner references"
        return [path.cause("cycle", "it waits for objects that in turn wait for it", advice)]
    causes = []
    if path.ref.resource == NAMESPACES:
        causes += await _namespace(path)
    elif path.ref.resource == PODS and path.object["metadata"].get("deletionGracePeriodSeconds"):
        causes += await _running_pod(path)
    if finalizers := finalizers_of(path.object):
        causes += await api_failures.refused_edit(path, "finalizers", "the removal of a finalizer")
    for finalizer in finalizers:
        causes += await (_KNOWN[finalizer](path) if finalizer in _KNOWN else _foreign(path, finalizer))
    if any(cause.reason == "admission" for cause in causes):
        # A controller that is being refused is not idle.
        causes = [cause for cause in causes if cause.reason != "collector"]
    return causes or await api_failures.refused_delete(path)


async def _remaining(
    path: CausePath, objects: Iterable[ResourceObject], controller: str, if_forced: str
) -> list[Cause]:
    """Why each of these objects still exists. `controller` waits for them before it releases the path's object."""
    causes, is_idle = [], False
    for child in map(path.to, objects):
        found = await (why_held if is_terminating(child.object) else api_failures.refused_delete)(child)
        causes += found
        is_idle |= not found and not is_terminating(child.object)
    if is_idle and not any(cause.reason == "admission" for cause in causes):
        causes.append(api_failures.stalled(path, controller, "delete what it holds", if_forced=if_forced))
    return causes


async def _namespace(path: CausePath) -> list[Cause]:
    finalizers = dig(path.object, "spec", "finalizers", default=())
    causes = await _content(path) if "kubernetes" in finalizers else []
    return causes + [
        path.cause(
            "spec-finalizer",
            f"spec.finalizers has {quote(finalizer)}, which its controller must remove through the finalize "
            "subresource",
            "see that the controller that owns this finalizer is running",
            if_forced="whatever that controller keeps for the namespace is never cleaned up",
        )
        for finalizer in finalizers
        if finalizer != "kubernetes"
    ]


async def _content(path: CausePath) -> list[Cause]:
    reader, controller = path.reader, "namespace controller"
    contents, failure = await reader.contents(path.ref.name), reported(path.object, "NamespaceDeletionContentFailure")
    causes = [*await api_failures.undiscovered(path), *api_failures.unconvertible(path, failure)]
    pods = [found for found in contents if found.resource == PODS]
    due = [found for found in contents if not pods or found.resource == PODS or is_terminating(found.object)]
    causes += await _remaining(path, due, controller, _LEFT_IN_STORAGE)
    # The controller may be refused what we are allowed, and it may see what we cannot.
    if not any(cause.reason == "admission" for cause in causes):
        causes += await api_failures.refusal_in(path, failure, "the deletion of the namespace's content")
    if others := [cause for cause in causes if cause.reason != "collector"]:
        return others
    kinds = ("NamespaceContentRemaining", "NamespaceFinalizersRemaining", "NamespaceDeletionContentFailure")
    report = "; ".join(filter(None, (reported(path.object, type_) for type_ in kinds)))
    idle = causes or [
        api_failures.stalled(path, controller, "let it go, now that it is empty", if_forced=_LEFT_IN_STORAGE)
    ]
    return _unreadable(path, path.ref.name, report) or idle


def _unreadable(path: CausePath, namespace: str, report: str = "") -> list[Cause]:
    """A cause for when part of the namespace could not be read, so that no controller can be blamed."""
    if not any(namespace == unread for _, unread in path.reader.failures):
        return []
    message = "what holds it may be among what could not be read" + (f": {report}" if report else "")
    return [path.cause("unseen", message, "ask again with the right to list all that it holds or owns")]


async def _running_pod(path: CausePath) -> list[Cause]:
    if lost := await lost_node(path, if_forced=_STILL_RUNNING):
        return lost
    left = parse_time(path.object["metadata"]["deletionTimestamp"]) - path.reader.now
    if left.total_seconds() > 0:
        seconds = path.object["metadata"]["deletionGracePeriodSeconds"]
        wait = ("wait", target_of(path.ref), "--for=delete", f"--timeout={int(left.total_seconds()) + 30}s")
        command = path.reader.command(*wait, namespace=path.ref.namespace, program="kubeling")
        message = f"it is shutting down, within a grace period of {seconds}s"
        advice = f"wait: it has {format_age(left)} left"
        return [path.cause("grace-period", message, advice, command, if_forced=_STILL_RUNNING)]
    message = (
        f"its grace period is over, and the kubelet of {node_of(path.object)} has not confirmed that it has stopped"
    )
    advice = "read its events and that kubelet's log: a volume or a container may not be letting go"
    return await api_failures.refused_delete(path) or [path.cause("kubelet", message, advice, if_forced=_STILL_RUNNING)]


async def _foreign(path: CausePath, finalizer: str) -> list[Cause]:
    entries = path.object["metadata"].get("managedFields", ())
    keys = "fieldsV1", "f:metadata", "f:finalizers", f"v:{show(finalizer)}"
    managers = " and ".join(quote(entry.get("manager", "")) for entry in entries if dig(entry, *keys) is not None)
    message = f"it has the finalizer {quote(finalizer)}, " + (
        f"which {managers} put there" if managers else "and no record of who put it there"
    )
    if path.ref.resource == PODS and path.previous and path.previous[-1].resource == NAMESPACES:
        message += "; pods go first, so all other content waits, whatever the namespace's conditions report"
    return [
        path.cause(
            "finalizer",
            message,
            "see that the controller behind this finalizer is running, and read its log: only it should remove it",
            if_forced="whatever that controller had to clean up first, in the cluster or outside it, is left behind",
        )
    ]


async def _foreground(path: CausePath) -> list[Cause]:
    if_forced = "its dependents are no longer waited for, and may outlive it"
    blockers = [child for child in await path.reader.dependents(path.found) if blocks(child.object, path.found.uid)]
    causes = await _remaining(path, blockers, _COLLECTOR, if_forced)
    causes = causes or api_failures.unconvertible(path) or _unreadable(path, path.ref.namespace)
    causes = causes or [
        api_failures.stalled(path, _COLLECTOR, "let it go, now that nothing blocks it", if_forced=if_forced)
    ]
    return _with_collector_failures(path, causes)


def blocks(dependent: Obj, owner_uid: str) -> bool:
    return any(owner["uid"] == owner_uid and owner.get("blockOwnerDeletion") for owner in owners_of(dependent))


async def _orphan(path: CausePath) -> list[Cause]:
    dependents = map(path.to, await path.reader.dependents(path.found))
    causes = flatten(
        [await api_failures.refused_edit(child, "ownerReferences", "the removal of an owner") for child in dependents]
    )
    if_forced = "its dependents still name it as their owner, and are deleted instead of kept"
    causes = causes or [api_failures.stalled(path, _COLLECTOR, "set its dependents free", if_forced=if_forced)]
    return _with_collector_failures(path, causes)


def _with_collector_failures(path: CausePath, causes: list[Cause]) -> list[Cause]:
    """Adds the kinds that the garbage collector cannot list, since one keeps it from starting on any."""
    return [
        *(api_failures.unconvertible(path) if any(cause.reason == "collector" for cause in causes) else ()),
        *causes,
    ]


async def _definition(path: CausePath) -> list[Cause]:
    spec, controller = path.object["spec"], "API server"
    resource = for_group_kind(await path.reader.op.mapper.current(), spec["group"], spec["names"]["kind"])
    if_forced = "its objects stay in storage, and come back when the definition does"
    causes = await _remaining(path, await path.reader.all(resource) if resource else (), controller, if_forced)
    causes += api_failures.unconvertible(path, reported(path.object, "Terminating"))
    return causes or _unreadable(path, "") or [api_failures.stalled(path, controller, "let it go", if_forced=if_forced)]


async def _claim(path: CausePath) -> list[Cause]:
    causes = []
    for pod in await path.reader.all(PODS, path.ref.namespace):
        if node_of(pod.object) and path.ref.name in claims_of(pod.object):
            causes += await _user(
                path, pod, "claim-in-use", "the volume may be detached or deleted while it is mounted"
            )
    return causes or _unused(path, path.reader.cannot_see(PODS, path.ref.namespace))


async def _volume(path: CausePath) -> list[Cause]:
    named = dig(path.object, "spec", "claimRef", default={})
    ref = Ref(PERSISTENT_VOLUME_CLAIMS, named.get("namespace", ""), named.get("name", ""))
    if ref.name and (claim := await path.reader.get(ref)) and claim.uid == named.get("uid"):
        return await _user(
            path, claim, "volume-in-use", "the claim is lost, and the storage behind it is never reclaimed"
        )
    return _unused(path, path.reader.cannot_see(ref.resource, ref.namespace))


async def _user(path: CausePath, user: ResourceObject, reason: str, if_forced: str) -> list[Cause]:
    if is_terminating(user.object):
        return await why_held(path.to(user))
    owner = controller_of(user.object)
    is_replaced = owner and not is_finished(user.object)
    advice = "when it no longer needs the data, delete it" + (
        f" through its {owner['kind']} {owner['name']}, which would replace it" if owner and is_replaced else ""
    )
    return [path.cause(reason, f"it still uses {target_of(path.ref)}", advice, at=user.ref, if_forced=if_forced)]


def _unused(path: CausePath, is_unknown: bool) -> list[Cause]:
    if is_unknown:
        return [path.cause("unseen", "it is kept while it is in use, and its users could not be read", "look for them")]
    return [api_failures.stalled(path, "storage protection controller", "let it go, now that nothing uses it")]


async def _load_balancer(path: CausePath) -> list[Cause]:
    failure = await path.reader.warning(path.found, "SyncLoadBalancerFailed")
    return [
        path.cause(
            "load-balancer",
            "the cloud's controller has not confirmed that its load balancer is gone"
            + (f": {failure}" if failure else ""),
            "read its events, and see that the cloud's controller is running and may delete the load balancer",
            if_forced="the load balancer and its address stay at the cloud provider, open and billed",
        )
    ]


async def _tracked(path: CausePath) -> list[Cause]:
    if path.object["metadata"].get("deletionGracePeriodSeconds"):
        return []
    return [api_failures.stalled(path, "Job controller", "count this pod", if_forced="its Job may miscount its pods")]


# Those that the control plane itself removes.
OWN_FINALIZERS: dict[str, Callable[[CausePath], Awaitable[list[Cause]]]] = {
    FOREGROUND_FINALIZER: _foreground,
    ORPHAN_FINALIZER: _orphan,
    CLEANUP_FINALIZER: _definition,
    "kubernetes.io/pvc-protection": _claim,
    "kubernetes.io/pv-protection": _volume,
    "batch.kubernetes.io/job-tracking": _tracked,
}
_KNOWN = {**OWN_FINALIZERS, "service.kubernetes.io/load-balancer-cleanup": _load_balancer}
