"""The revisions of Deployments, StatefulSets and DaemonSets: follow, list, undo, pause and restart."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

from kubeling._apimachinery import resources
from kubeling._apimachinery.api import PatchType, WriteOptions
from kubeling._apimachinery.errors import ForbiddenError
from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    dig,
    edited,
    is_terminating,
    same,
    version_of,
    with_metadata,
    with_value,
)
from kubeling._apimachinery.resources import DAEMON_SETS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS
from kubeling._apimachinery.times import format_micro_time, format_time
from kubeling._toolkit.apply.local_apply import merged
from kubeling._toolkit.changes import REVISION, Change, describe, target_of
from kubeling._toolkit.errors import RefusedError, UnsupportedKindError, UsageError
from kubeling._toolkit.managed_fields import ROLLOUT_MANAGER, UNDO_MANAGER
from kubeling._toolkit.operation import DryRun, OperationContext, ResourceObject, check_dry_run
from kubeling._toolkit.owners import children
from kubeling._toolkit.references import Reference, pod_references
from kubeling._toolkit.resource_builder import ResolvedTarget, fetch_all
from kubeling._toolkit.revision import Revision
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.verdicts import Condition, Failed, Met, Verdict
from kubeling._toolkit.wait.wait import Observation, wait_for
from kubeling._toolkit.why.stateful_sets import blocks_update
from kubeling._util.clock import Duration
from kubeling._util.concurrency import for_each

_CHANGE_CAUSE = "kubernetes.io/change-cause"
_RESTARTED_AT = ("spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt")


class _Undo(TypedDict, total=False):
    """The options of any undo."""

    namespace: str | None
    to_revision: int | None
    dry_run: DryRun


class WorkloadUndo(_Undo, total=False):
    """The options of a workload's undo."""

    annotations: Mapping[str, str] | None


class SetUndo(_Undo, total=False):
    """The options of a set's undo."""

    delete_data: bool
    force_conflicts: bool
    replace: bool | str | Sequence[str]
    no_hooks: bool
    wait: bool
    timeout: Duration


def whole_set(applyset: str | None, target: object) -> str:
    if target is not None or not applyset:
        raise UsageError("name either one workload, as KIND/NAME, or a set, with --applyset")
    return applyset


async def workloads(op: OperationContext, selections: Sequence[ResolvedTarget], verb: str) -> list[ResourceObject]:
    for resource in (target.ref.resource for target in selections):
        if resource not in (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS):
            raise UnsupportedKindError(
                f"a {resource.kind} cannot be {verb}: only a Deployment, StatefulSet or DaemonSet has revisions"
            )
    return await fetch_all(op, selections)


async def status(
    op: OperationContext, selections: Sequence[ResolvedTarget], revision: int | None = None
) -> list[Observation]:
    async with op.first_look():
        found = await workloads(op, selections, "followed through a rollout")
    for workload in found:
        if dig(workload.object, "spec", "updateStrategy", "type") == "OnDelete":
            raise RefusedError(f"{describe(workload.ref)} has no rollout to follow: its update strategy is OnDelete")
        if revision and workload.resource != DEPLOYMENTS:
            raise UsageError("only a Deployment's rollout can be pinned to a revision")

    def pinned_to(obj: Obj) -> Verdict:
        running = annotations_of(obj).get(REVISION)
        if revision and running != str(revision):
            return Failed(f"it is at revision {running}, not {revision}")
        return Met()

    return await wait_for(op, found, Condition(pinned_to) & conditions.ready)


async def history(op: OperationContext, workload: ResourceObject) -> list[Revision]:
    """The workload's revisions, oldest first."""
    revisions, kept_in = [], REPLICA_SETS if workload.resource == DEPLOYMENTS else resources.CONTROLLER_REVISIONS
    for holder in await children(op, workload, kept_in):
        obj, annotations = holder.object, annotations_of(holder.object)
        if holder.resource == REPLICA_SETS:
            number = annotations.get(REVISION, "")
            template = with_value(obj["spec"]["template"], ("metadata", "labels", "pod-template-hash"), None)
        else:
            number = str(obj["revision"])
            template = edited(dig(obj, "data", "spec", "template", default={}), **{"$patch": None})
        if number.isdecimal():
            cause = annotations.get(_CHANGE_CAUSE, "")
            revisions.append(
                Revision(number=int(number), name=holder.ref.name, change_cause=cause, template=_plain(template))
            )
    return sorted(revisions, key=lambda revision: revision.number)


def find_revision(workload: str, revisions: Sequence[Revision], number: int) -> Revision:
    if found := next((revision for revision in revisions if revision.number == number), None):
        return found
    known = ", ".join(str(revision.number) for revision in revisions) or "none"
    raise RefusedError(f"{workload} has no revision {number}: its history has {known}")


async def undo(
    op: OperationContext,
    workload: ResourceObject,
    to_revision: int | None,
    annotations: Mapping[str, str],
    dry_run: DryRun,
) -> Change:
    check_dry_run(dry_run)
    name, revisions = describe(workload.ref), await history(op, workload)
    target = find_revision(name, revisions, to_revision) if to_revision else _previous(workload, revisions)
    if not same(_plain(workload.object["spec"]["template"]), target.template):
        await _refuse_if_incomplete(op, workload, target)

    async def write(live: Obj) -> Obj:
        _refuse_if_paused(workload, live, "rolled back")
        if same(_plain(live["spec"]["template"]), target.template):
            return live
        wanted = {**annotations_of(live), _CHANGE_CAUSE: target.change_cause or None, **annotations}
        recorded = {key: value for key, value in wanted.items() if value is not None}
        if dry_run == "client":
            return with_metadata(with_value(live, ("spec", "template"), target.template), annotations=recorded)
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version_of(live)},
            {"op": "replace", "path": "/spec/template", "value": target.template},
            {"op": "add", "path": "/metadata/annotations", "value": recorded},
        ]
        options = WriteOptions(dry_run=bool(dry_run), field_manager=UNDO_MANAGER)
        return await op.api.patch(workload.ref, patch, PatchType.JSON, options=options)

    after = await op.retrying(workload, write)
    moved = not same(workload.object["spec"]["template"], after["spec"]["template"])
    note = f"{'to' if moved else 'its template is already that of'} revision {target.number}"
    if stuck := await _stuck_pods(op, workload, target):
        note += f"; the rollback cannot go on until you delete what is stuck on a broken revision: {', '.join(stuck)}"
    return op.report("rolled back" if moved else "unchanged", workload.ref, note, before=workload.object, after=after)


async def set_paused(op: OperationContext, selections: Sequence[ResolvedTarget], paused: bool) -> list[Change]:
    action = "paused" if paused else "resumed"
    if resource := next((target.ref.resource for target in selections if target.ref.resource != DEPLOYMENTS), None):
        advice = "; use spec.updateStrategy instead" if resource in (STATEFUL_SETS, DAEMON_SETS) else ""
        raise UnsupportedKindError(f"a {resource.kind} cannot be {action}: only a Deployment can{advice}")
    found = await fetch_all(op, selections)
    return await _edit_all(op, found, action, lambda _, __: {"spec": {"paused": paused or None}})


async def restart(op: OperationContext, selections: Sequence[ResolvedTarget], dry_run: DryRun) -> list[Change]:
    check_dry_run(dry_run)

    def patch_for(workload: ResourceObject, live: Obj) -> Obj:
        _refuse_if_paused(workload, live, "restarted")
        now = op.environment.clock.now()
        # The same stamp twice would be no change, and so no restart.
        again = dig(live, *_RESTARTED_AT, default="").startswith(format_time(now).removesuffix("Z"))
        return with_value({}, _RESTARTED_AT, format_micro_time(now) if again else format_time(now))

    return await _edit_all(op, await workloads(op, selections, "restarted"), "restarted", patch_for, dry_run)


async def _edit_all(
    op: OperationContext,
    found: Sequence[ResourceObject],
    action: str,
    patch_for: Callable[[ResourceObject, Obj], Obj],
    dry_run: DryRun = None,
) -> list[Change]:
    async def edit(workload: ResourceObject) -> Change:
        if dry_run == "client":
            after = merged(workload.object, patch_for(workload, workload.object), {}, {})
        else:
            options = WriteOptions(dry_run=bool(dry_run), field_manager=ROLLOUT_MANAGER)
            after = await op.edit(workload, lambda live: patch_for(workload, live), options)
        changed = not same(workload.object["spec"], after["spec"])
        return op.report(action if changed else "unchanged", workload.ref, before=workload.object, after=after)

    return await for_each(found, edit)


def _plain(template: Obj) -> Obj:
    """The template without the null creationTimestamp that older servers write into some."""
    return {**template, "metadata": edited(template.get("metadata") or {}, creationTimestamp=None)}


def _previous(workload: ResourceObject, revisions: Sequence[Revision]) -> Revision:
    """The newest revision that differs from the present template, which may not be recorded yet."""
    present = _plain(workload.object["spec"]["template"])
    if found := next((revision for revision in reversed(revisions) if not same(revision.template, present)), None):
        return found
    _refuse_if_paused(workload, workload.object, "rolled back")
    raise RefusedError(f"{describe(workload.ref)} has no earlier revision to roll back to")


def _refuse_if_paused(workload: ResourceObject, live: Obj, verb: str) -> None:
    if dig(live, "spec", "paused"):
        raise RefusedError(f"{describe(workload.ref)} is paused, so it cannot be {verb}: run `rollout resume` first")


async def _refuse_if_incomplete(op: OperationContext, workload: ResourceObject, target: Revision) -> None:
    """Refuses a revision whose pods need a ConfigMap, Secret, claim or account that is gone."""

    async def lack(use: Reference) -> str:
        with contextlib.suppress(ForbiddenError):
            if (live := await op.find(use.ref)) is None or is_terminating(live):
                return target_of(use.ref)
            present = {*live.get("data", ()), *live.get("binaryData", ())}
            return ", ".join(f"the key {key} of {target_of(use.ref)}" for key in use.keys if key not in present)
        return ""

    # A StatefulSet's claim template takes the place of a volume of the same name.
    templates = {claim["metadata"]["name"] for claim in workload.object["spec"].get("volumeClaimTemplates", ())}
    volumes = [volume for volume in target.template["spec"].get("volumes", ()) if volume["name"] not in templates]
    uses = pod_references({**target.template["spec"], "volumes": volumes}, workload.ref.namespace)
    lacks = await for_each(dict.fromkeys(use for use in uses if use.required), lack)
    if missing := ", ".join(dict.fromkeys(filter(None, lacks))):
        raise RefusedError(
            f"{describe(workload.ref)} cannot be rolled back to revision {target.number}, whose pods need what is "
            f"missing: {missing}. Apply the manifests of that revision instead"
        )


async def _stuck_pods(op: OperationContext, workload: ResourceObject, target: Revision) -> list[str]:
    """The broken pods that an ordered StatefulSet would wait for, for ever, before it replaces any."""
    pods = await children(op, workload, resources.PODS) if workload.resource == STATEFUL_SETS else []
    return [target_of(pod.ref) for pod in pods if blocks_update(workload.object, pod.object, target.name)]
