"""From an operation on a real cluster to its plan: copy, rehearse with and without it, and compare."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from kubeling._apimachinery import resources
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import NAMESPACES, NODES, Ref
from kubeling._plan import result
from kubeling._plan.cluster_copy import ClusterCopy, CopyScope, take_copy, with_dependents
from kubeling._plan.compare import Comparison
from kubeling._plan.placeholders import stand_ins
from kubeling._plan.problems import with_troubles
from kubeling._plan.result import Plan
from kubeling._plan.sandbox import staged
from kubeling._plan.simulation import Work, rehearse
from kubeling._toolkit.apply import apply
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.apply.delete_set import delete_set
from kubeling._toolkit.apply.resolve import declare, without_hooks
from kubeling._toolkit.changes import Change, describe, some_of
from kubeling._toolkit.delete import delete
from kubeling._toolkit.delete.options import DeleteOptions
from kubeling._toolkit.errors import ConsentError
from kubeling._toolkit.manifests.read import Manifest
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.resource_builder import Naming, ResolvedTarget, fetch

# The control plane deletes these after something else, and nothing follows from that.
_AFTERMATH = (resources.IP_ADDRESSES, resources.API_SERVICES, resources.PERSISTENT_VOLUMES)
# What the cluster lacks must be missing in the rehearsal too, where a controller may have made it.
_NO_SUCH_UID = "none"


async def plan_apply(
    op: OperationContext, manifests: Sequence[Manifest], how: apply.ApplyOptions, horizon: timedelta
) -> Plan:
    applicable, skipped = without_hooks(manifests)
    is_empty = skipped and not applicable and not how.applyset
    items = [] if is_empty else await declare(op, applicable, awaits_kinds=how.deletion.wait)
    # No operator runs in the rehearsal, so the kinds that one would install never come.
    awaited = [item for item in items if item.awaited]
    manifests = [manifest for manifest in manifests if all(manifest is not item.awaited for item in awaited)]
    declared = [ResourceObject(item.ref.resource, item.object) for item in items if not item.awaited]
    named = [found.ref for found in declared]
    # A node's labels and taints bear on pods anywhere.
    reach = CopyScope(
        _namespaces(named),
        everywhere=any(ref.resource == NODES for ref in named),
        needs_ports=any(found.resource == resources.SERVICES and _asks_for_port(found.object) for found in declared),
    )
    if how.applyset:
        reach, parent = await _with_set(op, reach, how.applyset, how.take_over)
        reach = replace(reach, pruned_set=parent if how.prune else None)
        named.append(parent)
    plan = await _plan(
        op, lambda on_copy: _apply_as_if_confirmed(on_copy, manifests, how), reach, named, declared, horizon
    )
    unknown = (f"what becomes of {describe(item.ref)}, whose kind is not served yet" for item in awaited)
    return replace(plan, unforeseen=(*plan.unforeseen, *unknown))


async def _apply_as_if_confirmed(op: OperationContext, manifests: Sequence[Manifest], how: apply.ApplyOptions) -> None:
    """A plan is what one reads before consenting, so it has both the refusal and all that consent would bring."""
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
    found, missing = await fetch(op, selections)
    named = [each.ref for each in found]
    by_ref = {selection.ref: selection for selection in selections}
    chosen = [
        *(
            by_ref.get(each.ref, ResolvedTarget(each.ref, naming=Naming.SELECTOR))._replace(uid=each.uid)
            for each in found
        ),
        *(ResolvedTarget(ref, _NO_SUCH_UID) for ref in missing),
    ]
    reach = CopyScope(_namespaces(named), needs_room=any(each.resource != NAMESPACES for each in named))
    reach = await _widened(op, reach, named)
    return await _plan(op, lambda on_copy: delete.delete(on_copy, chosen, how), reach, named, (), horizon)


async def plan_delete_set(
    op: OperationContext, name: str, how: DeleteOptions, take_over: bool, horizon: timedelta
) -> Plan:
    reach, parent = await _with_set(op, CopyScope(frozenset()), name, take_over)
    reach = replace(reach, pruned_set=parent)
    return await _plan(
        op, lambda on_copy: delete_set(on_copy, name, how, take_over=take_over), reach, [parent], (), horizon
    )


async def _with_set(op: OperationContext, reach: CopyScope, name: str, take_over: bool) -> tuple[CopyScope, Ref]:
    """This fails if the parent may not be read: a plan that pruned nothing would be a lie."""
    claim = await ApplySetLock.open(op, name, "", take_over=take_over)
    return replace(reach, namespaces=reach.namespaces | claim.record.namespaces | _namespaces([claim.ref])), claim.ref


def _namespaces(refs: Iterable[Ref]) -> frozenset[str]:
    return frozenset(each.name if each.resource == NAMESPACES else each.namespace for each in refs) - {""}


async def _widened(op: OperationContext, reach: CopyScope, deleted: Sequence[Ref]) -> CopyScope:
    """An object that belongs to no namespace may own, define or host objects in any."""
    is_global = any(not each.resource.namespaced and each.resource != NAMESPACES for each in deleted)
    reach = replace(reach, namespaces=reach.namespaces | _namespaces(deleted), everywhere=reach.everywhere or is_global)
    return await with_dependents(op, reach, {each.name for each in deleted if each.resource == NAMESPACES})


async def _plan(
    op: OperationContext,
    work: Work,
    reach: CopyScope,
    named: Sequence[Ref],
    declared: Sequence[ResourceObject],
    horizon: timedelta,
) -> Plan:
    """Only a rehearsal shows all that a change deletes. Where that reaches beyond the copy, a wider one is taken."""
    while True:
        copy = await take_copy(op, reach, named)
        plan, deleted = await _plan_on(copy, op, work, declared, horizon)
        wider = await _widened(op, reach, deleted)
        if reach.everywhere or (wider.namespaces, wider.everywhere) == (reach.namespaces, False):
            return replace(plan, unforeseen=(*plan.unforeseen, *_untraced(wider)))
        reach = wider


def _untraced(reach: CopyScope) -> Iterator[str]:
    if reach.untraceable and not reach.everywhere:
        yield f"not seen: what a deleted Namespace owns in other namespaces, of {some_of(sorted(reach.untraceable))}"


async def _plan_on(
    copy: ClusterCopy, op: OperationContext, work: Work, declared: Sequence[ResourceObject], horizon: timedelta
) -> tuple[Plan, list[Ref]]:
    now = op.environment.clock.now()
    async with staged(copy, [*copy.objects.values(), *stand_ins(copy, declared)], now) as stage:
        start = baseline = stage.objects()
        if stage.has_timers:
            async with staged(copy, start.values(), now) as unchanged:
                await unchanged.run_until(now + horizon)
                baseline = unchanged.objects()
        stage.webhooks.passed_over.clear()
        comparison = Comparison(copy, start, baseline, await rehearse(stage, op, work, now + horizon))
        changes, at_risk, doomed = [*comparison.changes()], [*comparison.data_at_risk()], comparison.doomed
        if doomed.keys() & comparison.run.objects.keys():
            # Most of what hangs is let go in the end, and what goes then must not come as a surprise.
            async with staged(copy, start.values(), now, unhindered=True) as unhindered:
                later = Comparison(copy, start, baseline, await rehearse(unhindered, op, work, now + horizon))
            changes += _threatened(later.deletions(), [each for each in changes if each.action != result.CHANGED])
            at_risk += _threatened(later.data_at_risk(), at_risk)
            doomed = doomed | later.doomed
        plan = Plan(
            changes=tuple(sorted((each for each in changes if each.kind != "IPAddress"), key=_order)),
            rollouts=tuple(comparison.rollouts()),
            data_at_risk=(*at_risk, *comparison.unread_data(doomed.values())),
            error=comparison.run.error,
        )
        said = {(each.kind, each.name) for each in comparison.run.reported}
        deleted = [
            each.ref
            for each in doomed.values()
            if each.resource not in _AFTERMATH or (each.resource.kind, each.ref.name) in said
        ]
        plan = await with_troubles(plan, stage, start, comparison, op)
        return replace(plan, changes=(*plan.changes, *comparison.kept())), deleted


def _threatened(later: Iterable[Change], known: Iterable[Change]) -> list[Change]:
    places = {(each.namespace, each.target) for each in known}
    return [replace(each, action=result.THREATENED) for each in later if (each.namespace, each.target) not in places]


def _order(change: Change) -> tuple[bool, str, str, str]:
    return change.cause not in (result.DECLARED, result.PRUNED), change.namespace, change.kind, change.name
