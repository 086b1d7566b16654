"""Computes a plan: copies the cluster, rehearses with and without the operation, and compares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

from kubeling._apimachinery import resources
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import NAMESPACES, NODES, Ref
from kubeling._plan import result
from kubeling._plan.cluster_copy import ClusterCopy, CopyScope, take_copy, with_dependents
from kubeling._plan.compare import Comparison
from kubeling._plan.order import order_of
from kubeling._plan.placeholders import placeholders
from kubeling._plan.problems import with_problems
from kubeling._plan.result import Plan
from kubeling._plan.sandbox import Work, open_sandbox, rehearse
from kubeling._toolkit.apply import apply
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.apply.delete_set import delete_set
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.apply.resolve import declare, without_hooks
from kubeling._toolkit.changes import Change, describe, some_of
from kubeling._toolkit.delete import delete
from kubeling._toolkit.delete.options import DeleteOptions
from kubeling._toolkit.errors import ConsentError
from kubeling._toolkit.hooks import Action, with_hook_name
from kubeling._toolkit.manifests.read import Manifest
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.resource_builder import Naming, ResolvedTarget, fetch
from kubeling._toolkit.secret_copies import CopyMasker

# These only record what the control plane does for other objects.
_UNLISTED = ("IPAddress", "VolumeAttachment")
# These are deleted only as a side effect, and their deletion affects nothing else.
_DELETED_LAST = (
    resources.IP_ADDRESSES,
    resources.API_SERVICES,
    resources.PERSISTENT_VOLUMES,
    resources.VOLUME_ATTACHMENTS,
)
# What the cluster lacks must be missing in the rehearsal too, where a controller may have made it.
_NO_SUCH_UID = "none"


async def plan_apply(
    op: OperationContext, manifests: Sequence[Manifest], how: ApplyOptions, horizon: timedelta
) -> Plan:
    applicable, skipped = without_hooks(manifests, [Action.INSTALL, Action.UPGRADE])
    is_empty = skipped and not applicable and not how.applyset
    items = [] if is_empty else await declare(op, applicable, awaits_kinds=how.deletion.wait)
    # No operator runs in the rehearsal, so the kinds that one would install never come.
    awaited = [item for item in items if item.awaited]
    unserved = [item.awaited.object for item in items if item.awaited]
    manifests = [manifest for manifest in manifests if with_hook_name(manifest.object) not in unserved]
    declared = [ResourceObject(item.ref.resource, item.object) for item in items if not item.awaited]
    named = [entry.ref for entry in declared]
    # A node's labels and taints bear on pods anywhere.
    scope = CopyScope(
        _namespaces(named),
        everywhere=any(ref.resource == NODES for ref in named),
        needs_ports=any(entry.resource == resources.SERVICES and _asks_for_port(entry.object) for entry in declared),
    )
    if how.applyset:
        scope, parent = await _with_set(op, scope, how.applyset, how.take_over)
        scope = replace(scope, pruned_set=parent if how.prune else None)
        named.append(parent)
    work = partial(_apply_as_if_confirmed, manifests=manifests, how=how)
    plan = await _plan(op, work, scope, named, declared, horizon)
    unknown = (f"what becomes of {describe(item.ref)}, whose kind is not served yet" for item in awaited)
    masker = CopyMasker(entry.object for entry in declared)
    refused = tuple(replace(cause, message=masker.message(cause.message)) for cause in plan.refused)
    return replace(plan, refused=refused, unforeseen=(*plan.unforeseen, *unknown))


async def _apply_as_if_confirmed(op: OperationContext, manifests: Sequence[Manifest], how: ApplyOptions) -> None:
    """Applies. If that needs consent it applies with consent and then raises, so that the plan shows both."""
    try:
        await apply.apply(op, manifests, how)
    except ConsentError as refusal:
        await apply.apply(op, manifests, replace(how, confirm_prune=refusal.changes))
        raise


def _asks_for_port(service: Obj) -> bool:
    ports = dig(service, "spec", "ports")
    has_node_port = isinstance(ports, list) and any(dig(port, "nodePort") for port in ports)
    return has_node_port or bool(dig(service, "spec", "healthCheckNodePort"))


async def plan_delete(
    op: OperationContext, selections: Sequence[ResolvedTarget], how: DeleteOptions, horizon: timedelta
) -> Plan:
    # The real server says what is selected: it may know fields that we do not.
    selected, missing = await fetch(op, selections)
    named = [entry.ref for entry in selected]
    by_ref = {selection.ref: selection for selection in selections}
    targets = {ref: by_ref.get(ref, ResolvedTarget(ref, naming=Naming.SELECTOR)) for ref in named}
    chosen = [targets[entry.ref]._replace(uid=entry.uid) for entry in selected]
    chosen += [ResolvedTarget(ref, _NO_SUCH_UID) for ref in missing]
    scope = CopyScope(_namespaces(named), needs_scheduling=any(ref.resource != NAMESPACES for ref in named))
    scope = await _widened(op, scope, named)
    return await _plan(op, lambda on_copy: delete.delete(on_copy, chosen, how), scope, named, (), horizon)


async def plan_delete_set(
    op: OperationContext, name: str, how: DeleteOptions, horizon: timedelta, *, take_over: bool, no_hooks: bool
) -> Plan:
    scope, parent = await _with_set(op, CopyScope(frozenset()), name, take_over)
    scope = replace(scope, pruned_set=parent)
    return await _plan(
        op,
        lambda on_copy: delete_set(on_copy, name, how, take_over=take_over, no_hooks=no_hooks),
        scope,
        [parent],
        (),
        horizon,
    )


async def _with_set(op: OperationContext, scope: CopyScope, name: str, take_over: bool) -> tuple[CopyScope, Ref]:
    """This fails if the parent may not be read: a plan that pruned nothing would mislead."""
    lock = await ApplySetLock.open(op, name, "", take_over=take_over)
    return replace(scope, namespaces=scope.namespaces | lock.record.namespaces | _namespaces([lock.ref])), lock.ref


def _namespaces(refs: Iterable[Ref]) -> frozenset[str]:
    return frozenset(ref.name if ref.resource == NAMESPACES else ref.namespace for ref in refs) - {""}


async def _widened(op: OperationContext, scope: CopyScope, deleted: Sequence[Ref]) -> CopyScope:
    """An object that belongs to no namespace may own, define or host objects in any."""
    is_global = any(not ref.resource.namespaced and ref.resource != NAMESPACES for ref in deleted)
    scope = replace(scope, namespaces=scope.namespaces | _namespaces(deleted), everywhere=scope.everywhere or is_global)
    return await with_dependents(op, scope, {ref.name for ref in deleted if ref.resource == NAMESPACES})


async def _plan(
    op: OperationContext,
    work: Work,
    scope: CopyScope,
    named: Sequence[Ref],
    declared: Sequence[ResourceObject],
    horizon: timedelta,
) -> Plan:
    """Only a rehearsal shows all that a change deletes. Where that reaches beyond the copy, a wider one is taken."""
    while True:
        copy = await take_copy(op, scope, named)
        plan, deleted = await _plan_on(copy, op, work, declared, horizon)
        wider = await _widened(op, scope, deleted)
        if scope.everywhere or (wider.namespaces, wider.everywhere) == (scope.namespaces, False):
            return replace(plan, unforeseen=(*plan.unforeseen, *_untraced(wider)))
        scope = wider


def _untraced(scope: CopyScope) -> Iterator[str]:
    if scope.untraceable and not scope.everywhere:
        yield f"not seen: what a deleted Namespace owns in other namespaces, of {some_of(sorted(scope.untraceable))}"


async def _plan_on(
    copy: ClusterCopy, op: OperationContext, work: Work, declared: Sequence[ResourceObject], horizon: timedelta
) -> tuple[Plan, list[Ref]]:
    now = op.environment.clock.now()
    async with open_sandbox(copy, [*copy.objects.values(), *placeholders(copy, declared)], now) as sandbox:
        start = baseline = sandbox.objects()
        if sandbox.has_timers:
            async with open_sandbox(copy, start.values(), now) as unchanged:
                await unchanged.run_until(now + horizon)
                baseline = unchanged.objects()
        sandbox.webhooks.passed_over.clear()
        comparison = Comparison(copy, start, baseline, await rehearse(sandbox, op, work, now + horizon))
        changes, at_risk, removed = [*comparison.changes()], [*comparison.data_at_risk()], comparison.removed
        if removed.keys() & comparison.run.objects.keys():
            # Most held deletions finish in the end, so the plan also shows what would be deleted then.
            async with open_sandbox(copy, start.values(), now, unhindered=True) as unhindered:
                later = Comparison(copy, start, baseline, await rehearse(unhindered, op, work, now + horizon))
            changes += _threatened(later.deletions(), [change for change in changes if change.action != result.CHANGED])
            at_risk += _threatened(later.data_at_risk(), at_risk)
            removed = removed | later.removed
        plan = Plan(
            changes=tuple(sorted((change for change in changes if change.kind not in _UNLISTED), key=_order)),
            rollouts=tuple(comparison.rollouts()),
            data_at_risk=(*at_risk, *comparison.unread_data(removed.values())),
            order=order_of(comparison.run.reported),
            error=comparison.run.error,
        )
        reported = {(change.kind, change.name) for change in comparison.run.reported}
        deleted = [
            entry.ref
            for entry in removed.values()
            if entry.resource not in _DELETED_LAST or (entry.resource.kind, entry.ref.name) in reported
        ]
        plan = await with_problems(plan, sandbox, start, comparison, op)
        return replace(plan, changes=(*plan.changes, *comparison.kept())), deleted


def _threatened(later: Iterable[Change], known: Iterable[Change]) -> list[Change]:
    places = {(change.namespace, change.target) for change in known}
    further = (change for change in later if (change.namespace, change.target) not in places)
    return [replace(change, action=result.THREATENED) for change in further]


def _order(change: Change) -> tuple[bool, str, str, str]:
    return change.cause not in (result.DECLARED, result.PRUNED), change.namespace, change.kind, change.name
