"""Empties a terminating namespace, pods first, and then lets it go."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct, field

from kubeling._apimachinery.api import Preconditions, Propagation
from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import ConflictError, KubelingError, NotFoundError, conflict
from kubeling._apimachinery.objects import Obj, finalizers_of, is_terminating, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import NAMESPACES, PODS, Ref, Resource
from kubeling._apimachinery.times import parse_time
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.event import InformerEvent, never
from kubeling._controller_runtime.informer_factory import EVERY_RESOURCE, Informers
from kubeling._controllers.util.burst_limit import let_changes_gather
from kubeling._controllers.util.controllerutil import write_status
from kubeling._util.concurrency import in_batches

_FINALIZER = "kubernetes"
# For each condition: its reason and message when all is well, and its reason when not.
_CONDITIONS = {
    "NamespaceDeletionDiscoveryFailure": (
        "ResourcesDiscovered",
        "All resources successfully discovered",
        "DiscoveryFailed",
    ),
    "NamespaceDeletionGroupVersionParsingFailure": (
        "ParsedGroupVersions",
        "All legacy kube types successfully parsed",
        "GroupVersionParsingFailed",
    ),
    "NamespaceDeletionContentFailure": (
        "ContentDeleted",
        "All content successfully deleted, may be waiting on finalization",
        "ContentDeletionFailed",
    ),
    "NamespaceContentRemaining": ("ContentRemoved", "All content successfully removed", "SomeResourcesRemain"),
    "NamespaceFinalizersRemaining": (
        "ContentHasNoFinalizers",
        "All content-preserving finalizers finished",
        "SomeFinalizersRemain",
    ),
}


class _Sweep(Struct):
    """A resource that could not be listed or emptied is in `errors`, and is never taken to be empty."""

    remaining: dict[Resource, Sequence[Obj]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


def _awaits_sweep(namespace: Obj | None) -> bool:
    return bool(namespace and is_terminating(namespace) and _FINALIZER in namespace["spec"].get("finalizers", ()))


async def empty_namespace(namespace: Obj, ctx: ReconcileContext) -> Requeue | None:
    if not _awaits_sweep(namespace):
        return None
    discovery, sweep = await ctx.api.discover(), _Sweep()
    resources = [each for each in discovery.preferred("list", "delete") if each.namespaced]
    # Pods end while their policies, credentials and configuration still stand.
    await _sweep([each for each in resources if each == PODS], namespace, sweep, ctx)
    pods_are_gone = not sweep.remaining and not sweep.errors
    if pods_are_gone:
        await _sweep([each for each in resources if each != PODS], namespace, sweep, ctx)

    errors, due = sweep.errors, _when_pods_are_due(sweep.remaining.get(PODS, ()), namespace)
    if due and due <= ctx.clock.now():
        overdue = f"unexpected items still remain in namespace: {name_of(namespace)} for gvr: /v1, Resource=pods"
        errors, due = errors or [overdue], None
    # While pods remain Kubernetes does not count what is left, and so reports none.
    problems = dict(_problems(discovery.failures, errors, sweep.remaining if pods_are_gone else {}))
    status = {**namespace["status"], "phase": "Terminating", "conditions": _conditions(namespace, problems, ctx)}
    namespace = await write_status(namespace, status, ctx)
    if discovery.failures or sweep.errors:
        raise KubelingError("; ".join(problems.values()))
    if not sweep.remaining:
        others = [each for each in namespace["spec"]["finalizers"] if each != _FINALIZER]
        await ctx.api.update(NAMESPACES, {**namespace, "spec": {"finalizers": others}}, subresource="finalize")
    await let_changes_gather(sum(map(len, sweep.remaining.values())))
    return Requeue(at=due) if due else None


def _when_pods_are_due(pods: Sequence[Obj], namespace: Obj) -> datetime | None:
    """After this they count as stuck, unless a finalizer explains the wait."""
    if not pods or any(map(finalizers_of, pods)):
        return None
    grace = max(each["spec"].get("terminationGracePeriodSeconds", 0) for each in pods)
    return parse_time(namespace["metadata"]["deletionTimestamp"]) + timedelta(seconds=min(grace, 2**31))


async def _sweep(resources: Sequence[Resource], namespace: Obj, sweep: _Sweep, ctx: ReconcileContext) -> None:
    async def listed(resource: Resource) -> Sequence[Obj]:
        try:
            return (await ctx.api.list(resource, name_of(namespace))).items
        except KubelingError as error:
            sweep.errors.append(str(error))
            return ()

    async def empty(resource: Resource, items: Sequence[Obj]) -> None:
        refusals: list[str] = []

        async def delete(obj: Obj) -> None:
            try:
                # If it is gone or replaced, the list that follows says what is there now.
                with contextlib.suppress(NotFoundError, ConflictError):
                    await ctx.api.delete(
                        resource.ref(obj), Preconditions.same_object(obj), propagation=Propagation.BACKGROUND
                    )
            except KubelingError as error:
                refusals.append(str(error))

        if doomed := [each for each in items if _needs_delete(each)]:
            await in_batches(delete, doomed)
            items = await listed(resource)
        sweep.errors += refusals[:1]
        if items:
            sweep.remaining[resource] = items

    # A few at a time, since on another server each call that runs beside the rest takes a connection of its own.
    listings = await in_batches(listed, resources, slow_start=True)
    if found := {resource: items for resource, items in zip(resources, listings, strict=True) if items}:
        # Had someone forced this namespace away and made another of its name, these lists would be the new one's.
        if uid_of(await ctx.api.get(ctx.ref)) != uid_of(namespace):
            raise conflict(NAMESPACES, ctx.ref.name, "it was replaced")
        await asyncio.gather(*(empty(resource, items) for resource, items in found.items()))


def _needs_delete(obj: Obj) -> bool:
    """Deleting in the background also lifts a finalizer that another policy put there."""
    finalizers = finalizers_of(obj)
    if not is_terminating(obj):
        return True
    is_in_grace = obj["metadata"].get("deletionGracePeriodSeconds")
    return not is_in_grace and not Propagation.BACKGROUND.applied_to(finalizers)


def _problems(
    undiscovered: Mapping[str, str], errors: Sequence[str], remaining: Mapping[Resource, Sequence[Obj]]
) -> Iterator[tuple[str, str]]:
    if undiscovered:
        causes = ", ".join(f"{each}: stale GroupVersion discovery: {each}" for each in sorted(undiscovered))
        summary = f"Discovery failed for some groups, {len(undiscovered)} failing"
        yield (
            "NamespaceDeletionDiscoveryFailure",
            f"{summary}: unable to retrieve the complete list of server APIs: {causes}",
        )
    if errors:
        summary = f"Failed to delete all resource types, {len(errors)} remaining"
        yield "NamespaceDeletionContentFailure", f"{summary}: {', '.join(sorted(errors))}"
    if counts := sorted(
        f"{each.plural}.{each.group} has {len(items)} resource instances" for each, items in remaining.items()
    ):
        yield "NamespaceContentRemaining", f"Some resources are remaining: {', '.join(counts)}"
    held = Counter(finalizer for items in remaining.values() for obj in items for finalizer in finalizers_of(obj))
    if counts := sorted(f"{finalizer} in {count} resource instances" for finalizer, count in held.items()):
        yield (
            "NamespaceFinalizersRemaining",
            f"Some content in the namespace has finalizers remaining: {', '.join(counts)}",
        )


def _conditions(namespace: Obj, problems: Mapping[str, str], ctx: ReconcileContext) -> Sequence[Obj]:
    conditions = conditions_of(namespace)
    for type_, (good_reason, good_message, bad_reason) in _CONDITIONS.items():
        if type_ in problems:
            condition = {"type": type_, "status": "True", "reason": bad_reason, "message": problems[type_]}
        else:
            condition = {"type": type_, "status": "False", "reason": good_reason, "message": good_message}
        conditions = with_condition(conditions, condition, ctx.clock.timestamp())
    return conditions


def namespace_controller() -> Controller:
    awaiting_sweep: set[str] = set()

    def namespace_changed(change: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        if _awaits_sweep(change.new):
            awaiting_sweep.add(name_of(change.latest))
            yield change.ref
        else:
            awaiting_sweep.discard(name_of(change.latest))

    def content_changed(change: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        old, new, namespace = change.old, change.new, namespace_of(change.latest)
        if namespace in awaiting_sweep and not (old and new and finalizers_of(old) == finalizers_of(new)):
            yield Ref(NAMESPACES, "", namespace)

    watches = (
        Watch(NAMESPACES, namespace_changed),
        Watch(EVERY_RESOURCE, content_changed, skip_if_empty=awaiting_sweep),
    )
    return Controller("namespace", resource=NAMESPACES, reconcile=empty_namespace, predicate=never, watches=watches)
