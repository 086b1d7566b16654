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
_STRANDED = (
    "its content stays in storage, out of every controller's sight, and comes back with a namespace of this name"
)
_STILL_RUNNING = "the pod leaves the API while its containers may still run, and write, beside those of its replacement"


async def why_held(lead: CausePath) -> list[Cause]:
    if lead.is_circular:
        advice = "break the cycle: set blockOwnerDeletion to false in one of these objects' owner references"
        return [lead.cause("cycle", "it waits for objects that in turn wait for it", advice)]
    causes = []
    if lead.ref.resource == NAMESPACES:
        causes += await _namespace(lead)
    elif lead.ref.resource == PODS and lead.object["metadata"].get("deletionGracePeriodSeconds"):
        causes += await _running_pod(lead)
    if finalizers := finalizers_of(lead.object):
        causes += await api_failures.refused_edit(lead, "finalizers", "the removal of a finalizer")
    for finalizer in finalizers:
        causes += await (_KNOWN[finalizer](lead) if finalizer in _KNOWN else _foreign(lead, finalizer))
    if any(each.reason == "admission" for each in causes):
        # A controller that is being refused is not idle.
        causes = [each for each in causes if each.reason != "collector"]
    return causes or await api_failures.refused_delete(lead)


async def _remaining(
    lead: CausePath, objects: Iterable[ResourceObject], controller: str, if_forced: str
) -> list[Cause]:
    """Why each of these is still there, though `controller` has to see them gone before it lets the lead's go."""
    causes, is_idle = [], False
    for each in map(lead.to, objects):
        found = await (why_held if is_terminating(each.object) else api_failures.refused_delete)(each)
        causes += found
        is_idle |= not found and not is_terminating(each.object)
    if is_idle and not any(each.reason == "admission" for each in causes):
        causes.append(api_failures.stalled(lead, controller, "delete what it holds", if_forced=if_forced))
    return causes


async def _namespace(lead: CausePath) -> list[Cause]:
    finalizers = dig(lead.object, "spec", "finalizers", default=())
    causes = await _content(lead) if "kubernetes" in finalizers else []
    return causes + [
        lead.cause(
            "spec-finalizer",
            f"spec.finalizers has {quote(each)}, which its controller must remove through the finalize subresource",
            "see that the controller that owns this finalizer is running",
            if_forced="whatever that controller keeps for the namespace is never cleaned up",
        )
        for each in finalizers
        if each != "kubernetes"
    ]


async def _content(lead: CausePath) -> list[Cause]:
    survey, controller = lead.survey, "namespace controller"
    contents, failure = await survey.contents(lead.ref.name), reported(lead.object, "NamespaceDeletionContentFailure")
    causes = [*await api_failures.undiscovered(lead), *api_failures.unconvertible(lead, failure)]
    pods = [each for each in contents if each.resource == PODS]
    due = [each for each in contents if not pods or each.resource == PODS or is_terminating(each.object)]
    causes += await _remaining(lead, due, controller, _STRANDED)
    # The controller may be refused what we are allowed, and it may see what we cannot.
    if not any(each.reason == "admission" for each in causes):
        causes += await api_failures.refusal_in(lead, failure, "the deletion of the namespace's content")
    if others := [each for each in causes if each.reason != "collector"]:
        return others
    kinds = ("NamespaceContentRemaining", "NamespaceFinalizersRemaining", "NamespaceDeletionContentFailure")
    report = "; ".join(filter(None, (reported(lead.object, each) for each in kinds)))
    idle = causes or [api_failures.stalled(lead, controller, "let it go, now that it is empty", if_forced=_STRANDED)]
    return _out_of_sight(lead, lead.ref.name, report) or idle


def _out_of_sight(lead: CausePath, namespace: str, report: str = "") -> list[Cause]:
    """A controller is blamed only by one who has seen all that it might be waiting for."""
    if not any(namespace == each for _, each in lead.survey.failures):
        return []
    message = "what holds it may be among what could not be read" + (f": {report}" if report else "")
    return [lead.cause("unseen", message, "ask again with the right to list all that it holds or owns")]


async def _running_pod(lead: CausePath) -> list[Cause]:
    if lost := await lost_node(lead, if_forced=_STILL_RUNNING):
        return lost
    left = parse_time(lead.object["metadata"]["deletionTimestamp"]) - lead.survey.now
    if left.total_seconds() > 0:
        seconds = lead.object["metadata"]["deletionGracePeriodSeconds"]
        wait = ("wait", target_of(lead.ref), "--for=delete", f"--timeout={int(left.total_seconds()) + 30}s")
        command = lead.survey.command(*wait, namespace=lead.ref.namespace, program="kubeling")
        message = f"it is shutting down, within a grace period of {seconds}s"
        advice = f"wait: it has {format_age(left)} left"
        return [lead.cause("grace-period", message, advice, command, if_forced=_STILL_RUNNING)]
    message = (
        f"its grace period is over, and the kubelet of {node_of(lead.object)} has not confirmed that it has stopped"
    )
    advice = "read its events and that kubelet's log: a volume or a container may not be letting go"
    return await api_failures.refused_delete(lead) or [lead.cause("kubelet", message, advice, if_forced=_STILL_RUNNING)]


async def _foreign(lead: CausePath, finalizer: str) -> list[Cause]:
    entries = lead.object["metadata"].get("managedFields", ())
    path = "fieldsV1", "f:metadata", "f:finalizers", f"v:{show(finalizer)}"
    managers = " and ".join(quote(each.get("manager", "")) for each in entries if dig(each, *path) is not None)
    message = f"it has the finalizer {quote(finalizer)}, " + (
        f"which {managers} put there" if managers else "and no record of who put it there"
    )
    if lead.ref.resource == PODS and lead.behind and lead.behind[-1].resource == NAMESPACES:
        message += "; pods go first, so all other content waits, whatever the namespace's conditions report"
    return [
        lead.cause(
            "finalizer",
            message,
            "see that the controller behind this finalizer is running, and read its log: only it should remove it",
            if_forced="whatever that controller had to clean up first, in the cluster or outside it, is left behind",
        )
    ]


async def _foreground(lead: CausePath) -> list[Cause]:
    if_forced = "its dependents are no longer waited for, and may outlive it"
    blockers = [each for each in await lead.survey.dependents(lead.found) if blocks(each.object, lead.found.uid)]
    causes = await _remaining(lead, blockers, _COLLECTOR, if_forced)
    causes = causes or api_failures.unconvertible(lead) or _out_of_sight(lead, lead.ref.namespace)
    causes = causes or [
        api_failures.stalled(lead, _COLLECTOR, "let it go, now that nothing blocks it", if_forced=if_forced)
    ]
    return _behind_the_collector(lead, causes)


def blocks(dependent: Obj, owner_uid: str) -> bool:
    return any(each["uid"] == owner_uid and each.get("blockOwnerDeletion") for each in owners_of(dependent))


async def _orphan(lead: CausePath) -> list[Cause]:
    dependents = map(lead.to, await lead.survey.dependents(lead.found))
    causes = flatten(
        [await api_failures.refused_edit(each, "ownerReferences", "the removal of an owner") for each in dependents]
    )
    if_forced = "its dependents still name it as their owner, and are deleted instead of kept"
    causes = causes or [api_failures.stalled(lead, _COLLECTOR, "set its dependents free", if_forced=if_forced)]
    return _behind_the_collector(lead, causes)


def _behind_the_collector(lead: CausePath, causes: list[Cause]) -> list[Cause]:
    """One kind that the collector cannot list can keep it from starting on any."""
    return [*(api_failures.unconvertible(lead) if any(each.reason == "collector" for each in causes) else ()), *causes]


async def _definition(lead: CausePath) -> list[Cause]:
    spec, controller = lead.object["spec"], "API server"
    resource = for_group_kind(await lead.survey.op.catalog.current(), spec["group"], spec["names"]["kind"])
    if_forced = "its objects stay in storage, and come back when the definition does"
    causes = await _remaining(lead, await lead.survey.all(resource) if resource else (), controller, if_forced)
    causes += api_failures.unconvertible(lead, reported(lead.object, "Terminating"))
    return (
        causes or _out_of_sight(lead, "") or [api_failures.stalled(lead, controller, "let it go", if_forced=if_forced)]
    )


async def _claim(lead: CausePath) -> list[Cause]:
    causes = []
    for pod in await lead.survey.all(PODS, lead.ref.namespace):
        if node_of(pod.object) and lead.ref.name in claims_of(pod.object):
            causes += await _user(
                lead, pod, "claim-in-use", "the volume may be detached or deleted while it is mounted"
            )
    return causes or _unused(lead, lead.survey.cannot_see(PODS, lead.ref.namespace))


async def _volume(lead: CausePath) -> list[Cause]:
    named = dig(lead.object, "spec", "claimRef", default={})
    ref = Ref(PERSISTENT_VOLUME_CLAIMS, named.get("namespace", ""), named.get("name", ""))
    if ref.name and (claim := await lead.survey.get(ref)) and claim.uid == named.get("uid"):
        return await _user(
            lead, claim, "volume-in-use", "the claim is lost, and the storage behind it is never reclaimed"
        )
    return _unused(lead, lead.survey.cannot_see(ref.resource, ref.namespace))


async def _user(lead: CausePath, user: ResourceObject, reason: str, if_forced: str) -> list[Cause]:
    if is_terminating(user.object):
        return await why_held(lead.to(user))
    owner = controller_of(user.object)
    is_replaced = owner and not is_finished(user.object)
    advice = "when it no longer needs the data, delete it" + (
        f" through its {owner['kind']} {owner['name']}, which would replace it" if owner and is_replaced else ""
    )
    return [lead.cause(reason, f"it still uses {target_of(lead.ref)}", advice, at=user.ref, if_forced=if_forced)]


def _unused(lead: CausePath, is_unknown: bool) -> list[Cause]:
    if is_unknown:
        return [lead.cause("unseen", "it is kept while it is in use, and its users could not be read", "look for them")]
    return [api_failures.stalled(lead, "storage protection controller", "let it go, now that nothing uses it")]


async def _load_balancer(lead: CausePath) -> list[Cause]:
    failure = await lead.survey.warning(lead.found, "SyncLoadBalancerFailed")
    return [
        lead.cause(
            "load-balancer",
            "the cloud's controller has not confirmed that its load balancer is gone"
            + (f": {failure}" if failure else ""),
            "read its events, and see that the cloud's controller is running and may delete the load balancer",
            if_forced="the load balancer and its address stay at the cloud provider, open and billed",
        )
    ]


async def _tracked(lead: CausePath) -> list[Cause]:
    if lead.object["metadata"].get("deletionGracePeriodSeconds"):
        return []
    return [api_failures.stalled(lead, "Job controller", "count this pod", if_forced="its Job may miscount its pods")]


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
