"""Stops a workload, as kubectl's reapers did: empties it through its controller, and deletes it last."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kubeling._apimachinery import resources
from kubeling._apimachinery.api import Preconditions, WriteOptions
from kubeling._apimachinery.errors import ForbiddenError, KubelingError, NotFoundError, raise_all
from kubeling._apimachinery.objects import Obj, controller_of, dig, is_terminating, uid_of, with_value
from kubeling._apimachinery.resources import PODS, Resource
from kubeling._helpers.pods import is_finished, is_ready, selector_of
from kubeling._toolkit.apply.prune_plan import is_orphaning
from kubeling._toolkit.changes import Change, describe
from kubeling._toolkit.delete.delete import delete_together, guarded, send_delete
from kubeling._toolkit.delete.options import DeleteOptions
from kubeling._toolkit.delete.overlap import overlapping_peers, warn_of_overlap
from kubeling._toolkit.errors import RefusedError, UnsupportedKindError, with_remark
from kubeling._toolkit.managed_fields import STOP_MANAGER, STOPPED_REPLICAS
from kubeling._toolkit.operation import DEFAULT_SECONDS, OperationContext, ResourceObject
from kubeling._toolkit.owners import children, controller_uid
from kubeling._toolkit.resource_builder import ResolvedTarget, fetch
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.readiness import count, left_by_stop, reported
from kubeling._toolkit.wait.verdicts import Check, Condition, Failed, Met, Pending, Verdict
from kubeling._toolkit.wait.wait import wait, wait_for
from kubeling._util.concurrency import for_each

_SECONDS_PER_REPLICA = 10
# Stopping is mostly waiting, and all workloads share the clock.
_MOST_AT_ONCE = 100
_NO_NODE_HAS = "kubeling.dev/stopped"
_WRITE = WriteOptions(field_manager=STOP_MANAGER)
_CHECK = WriteOptions(field_manager=STOP_MANAGER, dry_run=True)


def _no_replicas(_: Obj) -> Obj:
    return {"replicas": 0}


def _no_replicas_keeping_claims(stateful_set: Obj) -> Obj:
    # The policy changes in the same write, or the controller would delete the claims on the scale-down.
    if dig(stateful_set, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled") == "Delete":
        return {"replicas": 0, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Retain"}}
    return {"replicas": 0}


def _no_nodes(daemon_set: Obj) -> Obj:
    return with_value({}, ("template", "spec", "nodeSelector", _NO_NODE_HAS), uid_of(daemon_set))


def _still_zero(obj: Obj) -> Verdict:
    replicas = dig(obj, "spec", "replicas", default=0)
    return Failed(f"another writer set its replicas to {replicas}") if replicas else Met()


def _is_suspended(job: Obj) -> Verdict:
    if any(reported(job, type_) for type_ in ("Suspended", "Complete", "Failed")):
        return Met()
    return Pending("its controller has not suspended it yet")


class _Reaper(NamedTuple):
    """How one kind is stopped: the change that empties it, the sign that its controller saw that, and its history."""

    emptying: Callable[[Obj], Obj]
    seen: Check = _still_zero
    history: Resource | None = None


_REAPERS = {
    resources.REPLICATION_CONTROLLERS: _Reaper(_no_replicas),
    resources.REPLICA_SETS: _Reaper(_no_replicas),
    resources.DEPLOYMENTS: _Reaper(lambda _: {"paused": True, "replicas": 0}, history=resources.REPLICA_SETS),
    resources.STATEFUL_SETS: _Reaper(_no_replicas_keeping_claims, history=resources.CONTROLLER_REVISIONS),
    resources.DAEMON_SETS: _Reaper(_no_nodes, history=resources.CONTROLLER_REVISIONS),
    resources.JOBS: _Reaper(lambda _: {"suspend": True}, _is_suspended),
}
_STOPPABLE = (*_REAPERS, PODS, resources.SERVICES)


async def stop(
    op: OperationContext, selections: Sequence[ResolvedTarget], how: DeleteOptions, *, scales_timeout: bool
) -> list[Change]:
    """Stops the targets. With `scales_timeout`, each workload's timeout grows with its replicas."""
    found, missing = await fetch(op, selections)
    unsuited = {ref.resource for ref in [*missing, *(target.ref for target in found)]}.difference(_STOPPABLE)
    errors: list[KubelingError] = [
        UnsupportedKindError(f"a {resource.kind} cannot be stopped: delete it instead") for resource in sorted(unsuited)
    ]
    found = [target for target in found if target.resource not in unsuited]
    changes = [op.report("absent", ref) for ref in missing if ref.resource not in unsuited]
    uids = {target.uid for target in found}
    safeguards = await guarded(op, selections, found, how)
    found = [target for target in found if target.uid in safeguards.to_delete]
    changes += safeguards.report_kept()

    async def stop_one(target: ResourceObject) -> Change:
        owner = controller_of(target.object)
        if owner and target.resource == resources.REPLICA_SETS and owner["kind"] == "Deployment":
            raise RefusedError(
                f"{describe(target.ref)} would be scaled up again: stop deployment/{owner['name']} instead"
            )
        if is_orphaning(target.object):
            raise RefusedError(f"{describe(target.ref)} is already being deleted, in a way that keeps what it owns")
        if target.uid in overlaps:
            await warn_of_overlap(op, target, overlaps[target.uid])
        if how.dry_run == "server":
            await _check(op, target, how)
        elif not how.dry_run:
            await _stop(replace(op, timeout=_default_timeout(target.object)) if scales_timeout else op, target, how)
        return op.report("stopped", target.ref, before=target.object)

    # What belongs to another target goes with it. The rest follows the workloads: a Service serves to the end.
    found = [target for target in found if controller_uid(target) not in uids]
    workloads = [target for target in found if target.resource in _REAPERS]
    others = [target for target in found if target.resource not in _REAPERS]
    overlaps = {} if how.dry_run == "client" else await overlapping_peers(op, workloads)
    for batch in (workloads, others):
        try:
            changes += await for_each(batch, stop_one, _MOST_AT_ONCE)
        except KubelingError as error:
            errors.append(error)
    raise_all(errors)
    return changes


def _emptying_patch(reaper: _Reaper, live: Obj) -> Obj:
    patch = {"spec": reaper.emptying(live)}
    replicas = live["spec"].get("replicas")
    return with_value(patch, ("metadata", "annotations", STOPPED_REPLICAS), str(replicas)) if replicas else patch


def _default_timeout(obj: Obj) -> float:
    pods = max(count(obj, field) for field in ("replicas", "currentNumberScheduled", "active"))
    return DEFAULT_SECONDS + _SECONDS_PER_REPLICA * max(pods, int(dig(obj, "spec", "replicas", default=0)))


async def _check(op: OperationContext, found: ResourceObject, how: DeleteOptions) -> None:
    """Sends the writes to the target itself as dry runs."""
    with contextlib.suppress(NotFoundError):
        if reaper := _REAPERS.get(found.resource):
            await op.edit(found, partial(_emptying_patch, reaper), _CHECK)
        await send_delete(op, found, Preconditions.same_object(found.object), how)


async def _stop(op: OperationContext, found: ResourceObject, how: DeleteOptions) -> None:
    if not (reaper := _REAPERS.get(found.resource)):
        await _reap(op, found, how)
        return
    with contextlib.suppress(NotFoundError):
        # A workload that may not be deleted must not be emptied.
        await send_delete(op, found, Preconditions.same_object(found.object), DeleteOptions(dry_run="server"))
        emptied = await op.edit(found, partial(_emptying_patch, reaper), _WRITE)
        state = (
            f"left {left_by_stop(emptied) or 'as it was'}: stop it again to finish, or apply its manifest to restore it"
        )
        try:
            await _reap(op, ResourceObject(found.resource, emptied), how)
        except KubelingError as error:
            raise with_remark(error, f"{describe(found.ref)} is {state}") from None
        except asyncio.CancelledError:
            op.report("warning", found.ref, f"it is {state}")
            raise


async def _reap(op: OperationContext, found: ResourceObject, how: DeleteOptions) -> None:
    """Removes a workload whose spec has been emptied, after its pods and its history. Other kinds are just deleted."""

    def without_deletions(change: Change) -> None:
        """Reports progress, except for the deletions of the target's dependents."""
        if change.action != "deleted":
            op.progress(change)

    quiet = replace(op, progress=without_deletions)
    if reaper := _REAPERS.get(found.resource):
        # A controller leaves alone an owner that is being deleted, and makes no more pods for it.
        if not is_terminating(found.object):
            await wait_for(op, [found], Condition(reaper.seen, absent=Met()))
        await _clear_pods(quiet, found, how)
        if reaper.history is resources.REPLICA_SETS:
            await for_each(await children(op, found, reaper.history), lambda child: _reap_replica_set(op, child, how))
        elif reaper.history:
            # The built-in roles may not delete ControllerRevisions. The garbage collector then does.
            with contextlib.suppress(ForbiddenError):
                for revision in await children(op, found, reaper.history):
                    await delete_together(quiet, [revision], DeleteOptions())
    await delete_together(quiet, [found], how if found.resource == PODS else DeleteOptions())


async def _reap_replica_set(op: OperationContext, found: ResourceObject, how: DeleteOptions) -> None:
    with contextlib.suppress(NotFoundError):
        emptied = await op.edit(found, lambda live: {"spec": _no_replicas(live)}, _WRITE)
        await _reap(op, ResourceObject(found.resource, emptied), how)


async def _clear_pods(op: OperationContext, owner: ResourceObject, how: DeleteOptions) -> None:
    while pods := await children(op, owner, PODS):
        # The controller never removes finished pods, and an ordered one stalls at those that are not ready.
        everything = how.grace_period is not None or is_terminating(owner.object)
        left_to_us = [pod for pod in pods if everything or is_finished(pod.object) or not is_ready(pod.object)]
        await delete_together(op, left_to_us, replace(how, wait=False))
        labels = str(selector_of(owner.object))
        await wait(op, [ResolvedTarget(pod.ref, pod.uid, labels) for pod in pods], _gone_from(owner))


def _gone_from(owner: ResourceObject) -> Condition:
    def check(pod: Obj) -> Verdict:
        return (
            conditions.deleted(pod)
            if controller_uid(ResourceObject(PODS, pod)) == owner.uid
            else Met("it was released")
        )

    return Condition(check, absent=Met(), reads_status=False)
