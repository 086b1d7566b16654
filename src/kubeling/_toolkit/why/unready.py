"""Why an object is not ready: from a workload down to its pods."""

from __future__ import annotations

import re

from kubeling._apimachinery import resources
from kubeling._apimachinery.conditions import find_condition
from kubeling._apimachinery.objects import dig, is_terminating
from kubeling._apimachinery.resources import DEPLOYMENTS, JOBS, PODS, REPLICA_SETS, Ref
from kubeling._apimachinery.text import show
from kubeling._helpers.pods import is_active, phase_of
from kubeling._toolkit.autoscalers import autoscaler_fault
from kubeling._toolkit.changes import target_of
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.wait.readiness import conditions_of, count, left_by_stop, readiness, reported, wanted_replicas
from kubeling._toolkit.wait.verdicts import Pending, Verdict, staleness
from kubeling._toolkit.why import api_failures, pods
from kubeling._toolkit.why.findings import Cause
from kubeling._toolkit.why.path import CausePath
from kubeling._toolkit.why.reader import ClusterReader
from kubeling._toolkit.why.stateful_sets import with_blocker
from kubeling._toolkit.why.stuck_deletion import why_held
from kubeling._util.concurrency import flatten

# What each workload makes.
CHILDREN = {
    DEPLOYMENTS: REPLICA_SETS,
    REPLICA_SETS: PODS,
    resources.REPLICATION_CONTROLLERS: PODS,
    resources.STATEFUL_SETS: PODS,
    resources.DAEMON_SETS: PODS,
    JOBS: PODS,
}

_QUOTA = re.compile(r"(?:exceeded quota|failed quota|status unknown for quota): ([^\s,:]+)")
_ACCOUNT = re.compile(r'serviceaccount "([^"]+)" not found')


def verdict_on(found: ResourceObject) -> Verdict:
    lag = "" if is_terminating(found.object) else staleness(found.object)
    if fault := autoscaler_fault(found):
        return Pending(fault[0])
    return Pending(lag) if lag else readiness(found.object)


async def informed_verdict(reader: ClusterReader, found: ResourceObject) -> Verdict:
    """The verdict in the light of the related objects."""
    return verdict_on(ResourceObject(found.resource, await reader.related.judgeable(found)))


async def why_unready(path: CausePath) -> list[Cause]:
    resource, verdict = path.ref.resource, await informed_verdict(path.reader, path.found)
    if verdict or path.is_circular:
        return []
    if is_terminating(path.object):
        return await why_held(path)
    if left_by_stop(path.object):
        command = path.reader.command("stop", target_of(path.ref), namespace=path.ref.namespace, program="kubeling")
        return [
            path.cause("stopped", verdict.message, "apply its manifest to bring it back, or finish the stop", command)
        ]
    if fault := autoscaler_fault(path.found):
        return [path.cause("autoscaler", *fault)]
    if resource == PODS:
        return await pods.why_pod_waits(path)
    if resource == resources.PERSISTENT_VOLUME_CLAIMS:
        return await pods.why_claim_waits(path)
    if resource == resources.SERVICES:
        return [
            path.cause("load-balancer", verdict.message, "read its events, and see that the cloud's controller runs")
        ]
    children = await path.reader.dependents(path.found, CHILDREN.get(resource))
    causes = [*_paused(path), *await _refused_pods(path, len([child for child in children if _is_active_pod(child)]))]
    causes += flatten([await _why_child_waits(path, child) for child in children if _matters(path, child)])
    if causes or (resource == REPLICA_SETS and path.previous and not staleness(path.object)):
        return causes
    if staleness(path.object):
        return [path.cause("controller", verdict.message, "wait, or see that its controller is running")]
    return [path.cause("not-ready", verdict.message, "read its status and its events")]


async def _why_child_waits(owner: CausePath, child: ResourceObject) -> list[Cause]:
    causes = await why_unready(path := owner.to(child))
    # A status that is stale may name the revision from before an undo.
    if owner.ref.resource != resources.STATEFUL_SETS or staleness(owner.object):
        return causes
    return with_blocker(owner.object, path, causes)


def _is_active_pod(child: ResourceObject) -> bool:
    return child.resource == PODS and is_active(child.object)


def _matters(owner: CausePath, child: ResourceObject) -> bool:
    """Whether a child bears on its owner's readiness. A finished pod does only if it made a Job fail."""
    phase = phase_of(child.object) if child.resource == PODS else ""
    return phase != "Succeeded" and (phase != "Failed" or owner.ref.resource == JOBS or is_terminating(child.object))


def _paused(path: CausePath) -> list[Cause]:
    if path.ref.resource == DEPLOYMENTS and dig(path.object, "spec", "paused"):
        command = path.reader.command(
            "rollout", "resume", target_of(path.ref), namespace=path.ref.namespace, program="kubeling"
        )
        return [path.cause("paused", "it is paused", "resume it, if whoever paused it is done", command)]
    if path.ref.resource == JOBS and dig(path.object, "spec", "suspend"):
        command = path.reader.command_on("patch", path.ref, "-p", show({"spec": {"suspend": False}}))
        return [path.cause("paused", "it is suspended", "resume it, unless a queue is meant to", command)]
    return []


async def _refused_pods(path: CausePath, present: int) -> list[Cause]:
    if CHILDREN.get(path.ref.resource) != PODS or present >= _wanted_pods(path):
        return []
    failure = find_condition(conditions_of(path.object), "ReplicaFailure") or {}
    message = failure.get("message") or await path.reader.warning(path.found, "FailedCreate")
    if quota := _QUOTA.search(message):
        at = Ref(resources.RESOURCE_QUOTAS, path.ref.namespace, quota[1])
        return [
            path.cause(
                "quota", f"it refuses a pod: {message}", "ask for less, free some of it, or have it raised", at=at
            )
        ]
    if "limit on the pods of workloads" in message:
        return [path.cause("quota", f"its pods are refused: {message}", "ask for fewer pods, or add nodes")]
    if account := _ACCOUNT.search(message):
        at = Ref(resources.SERVICE_ACCOUNTS, path.ref.namespace, account[1])
        # The event outlives its cause.
        if await path.reader.get(at):
            return []
        return [pods.missing(path, at, "it does not exist, and pods are to run as it")]
    if not message:
        return []
    own = path.cause("admission", f"its pods are refused: {message}", "correct its pod template")
    return await api_failures.refusal_in(path, message, "a pod") or [own]


def _wanted_pods(path: CausePath) -> int:
    obj = path.object
    if path.ref.resource == resources.DAEMON_SETS:
        # Its controller writes no status while it cannot make pods.
        return count(obj, "desiredNumberScheduled") or 1
    if path.ref.resource != JOBS:
        return wanted_replicas(obj)
    if dig(obj, "spec", "suspend") or reported(obj, "Failed"):
        return 0
    parallelism = dig(obj, "spec", "parallelism", default=1)
    return int(min(parallelism, dig(obj, "spec", "completions", default=parallelism) - count(obj, "succeeded")))
