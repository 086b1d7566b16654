"""The namespace controller: deletes the content of a terminating namespace, pods first, and then finalizes it."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

from msgspec import Struct, field

from kubeling._apimachinery.api import Preconditions, Propagation
from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import ConflictError, KubelingError, NotFoundError, conflict
from kubeling._apimachinery.objects import Obj, finalizers_of, is_terminating, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import NAMESPACES, PODS, Ref, Resource
from kubeling._apimachinery.times import parse_time
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import EVERY_RESOURCE, InformerEvent, Informers, never
from kubeling._controllers.util.controllerutil import condition, write_status
from kubeling._util.concurrency import BATCH_SIZE, for_each, in_batches

_FINALIZER = "kubernetes"
_UNWATCHED_PERIOD = timedelta(seconds=5)
# While more objects than this remain, those that go are counted once in a period, since each count reads them all.
_MANY_REMAINING, _RECOUNT_PERIOD = 16, timedelta(seconds=5)
_DISCOVERY, _DELETION = "NamespaceDeletionDiscoveryFailure", "NamespaceDeletionContentFailure"
_CONTENT, _FINALIZERS = "NamespaceContentRemaining", "NamespaceFinalizersRemaining"
_PARSING = "NamespaceDeletionGroupVersionParsingFailure"
# The conditions of a namespace whose deletion meets no problem.
_OK_CONDITIONS = (
    condition(_DISCOVERY, False, "ResourcesDiscovered", "All resources successfully discovered"),
    condition(_PARSING, False, "ParsedGroupVersions", "All legacy kube types successfully parsed"),
    condition(_DELETION, False, "ContentDeleted", "All content successfully deleted, may be waiting on finalization"),
    condition(_CONTENT, False, "ContentRemoved", "All content successfully removed"),
    condition(_FINALIZERS, False, "ContentHasNoFinalizers", "All content-preserving finalizers finished"),
)


class _DeletionResult(Struct):
    """The result of deleting content. A resource that could not be listed or emptied adds to `errors`."""

    remaining: dict[Resource, Sequence[Obj]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


class _LastCount(Struct, frozen=True):
    """The resources of which many objects remained in a namespace, and when to count them again."""

    resources: Sequence[Resource]
    due: datetime

    def can_wait(self, ctx: ReconcileContext) -> bool:
        informers = map(ctx.informers.informer, self.resources)
        sizes = [len(informer.cache.in_namespace(ctx.ref.name)) if informer else 0 for informer in informers]
        return ctx.clock.now() < self.due and all(sizes) and sum(sizes) > _MANY_REMAINING


def _needs_deletion(namespace: Obj | None) -> bool:
    return bool(namespace and is_terminating(namespace) and _FINALIZER in namespace["spec"].get("finalizers", ()))


async def _sync_namespace(counts: dict[str, _LastCount], namespace: Obj, ctx: ReconcileContext) -> Requeue | None:
    if not _needs_deletion(namespace):
        return None
    if (last := counts.pop(uid_of(namespace), None)) and last.can_wait(ctx):
        counts[uid_of(namespace)] = last
        return Requeue(at=last.due)
    discovery, result = await ctx.api.discover(), _DeletionResult()
    resources = [kind for kind in discovery.preferred("list", "delete") if kind.namespaced]
    # Pods are deleted first, so that they end while their policies, credentials and configuration still exist.
    await _delete_content([kind for kind in resources if kind == PODS], namespace, result, ctx)
    pods_are_gone = not result.remaining and not result.errors
    if pods_are_gone:
        await _delete_content([kind for kind in resources if kind != PODS], namespace, result, ctx)

    errors, due = result.errors, _pods_deadline(result.remaining.get(PODS, ()), namespace)
    if due and due <= ctx.clock.now():
        overdue = f"unexpected items still remain in namespace: {name_of(namespace)} for gvr: /v1, Resource=pods"
        errors, due = errors or [overdue], None
    # While pods remain Kubernetes does not count what is left, and so reports none.
    problems = list(_problems(discovery.failures, errors, result.remaining if pods_are_gone else {}))
    conditions, by_type = conditions_of(namespace), {new["type"]: new for new in (*_OK_CONDITIONS, *problems)}
    for new in by_type.values():
        conditions = with_condition(conditions, new, ctx.clock.timestamp())
    status = {**namespace["status"], "phase": "Terminating", "conditions": conditions}
    namespace = await write_status(namespace, status, ctx)
    if discovery.failures or result.errors:
        raise KubelingError("; ".join(problem["message"] for problem in problems))
    if not result.remaining:
        others = [finalizer for finalizer in namespace["spec"]["finalizers"] if finalizer != _FINALIZER]
        await ctx.api.update(NAMESPACES, {**namespace, "spec": {"finalizers": others}}, subresource="finalize")
    elif sum(map(len, result.remaining.values())) > _MANY_REMAINING:
        counts[uid_of(namespace)] = _LastCount([*result.remaining], ctx.clock.now() + _RECOUNT_PERIOD)
    # No event tells of a resource that cannot be watched, as some of an extension server's cannot.
    if not due and not all(map(ctx.informers.informer, result.remaining)):
        return Requeue(ctx.clock.now() + _UNWATCHED_PERIOD, is_poll=True)
    return Requeue(at=due) if due else None


def _pods_deadline(pods: Sequence[Obj], namespace: Obj) -> datetime | None:
    """The time after which the remaining pods count as stuck, unless a finalizer explains the wait."""
    if not pods or any(map(finalizers_of, pods)):
        return None
    grace = max(pod["spec"].get("terminationGracePeriodSeconds", 0) for pod in pods)
    return parse_time(namespace["metadata"]["deletionTimestamp"]) + timedelta(seconds=min(grace, 2**31))


async def _delete_content(
    resources: Sequence[Resource], namespace: Obj, result: _DeletionResult, ctx: ReconcileContext
) -> None:
    async def list_items(resource: Resource) -> Sequence[Obj]:
        try:
            return (await ctx.api.list(resource, name_of(namespace))).items
        except KubelingError as error:
            result.errors.append(str(error))
            return ()

    async def delete_items(resource: Resource, items: Sequence[Obj]) -> None:
        errors: list[str] = []

        async def delete(obj: Obj) -> None:
            try:
                preconditions = Preconditions.same_object(obj)
                await ctx.api.delete(resource.ref(obj), preconditions, propagation=Propagation.BACKGROUND)
            except (NotFoundError, ConflictError):
                # The object is gone or replaced, and the list that follows shows what is there now.
                pass
            except KubelingError as error:
                errors.append(str(error))

        if to_delete := [item for item in items if _needs_delete(item)]:
            # Unlike batches, workers prepare deletes while others are synced, and need no task for each object.
            await for_each(to_delete, delete, BATCH_SIZE)
            items = await list_items(resource)
        result.errors += errors[:1]
        if items:
            result.remaining[resource] = items

    # The lists run a few at a time, since on a remote server each concurrent call takes a connection.
    listings = await in_batches(list_items, resources, slow_start=True)
    if non_empty := {resource: items for resource, items in zip(resources, listings, strict=True) if items}:
        # If this namespace was force-deleted and created again, these lists are the new one's.
        if uid_of(await ctx.api.get(ctx.ref)) != uid_of(namespace):
            raise conflict(NAMESPACES, ctx.ref.name, "it was replaced")
        await asyncio.gather(*(delete_items(resource, items) for resource, items in non_empty.items()))


def _needs_delete(obj: Obj) -> bool:
    """Deleting in the background also lifts a finalizer that another policy put there."""
    if not is_terminating(obj):
        return True
    is_in_grace = obj["metadata"].get("deletionGracePeriodSeconds")
    return not is_in_grace and not Propagation.BACKGROUND.applied_to(finalizers_of(obj))


def _problems(
    undiscovered: Mapping[str, str], errors: Sequence[str], remaining: Mapping[Resource, Sequence[Obj]]
) -> Iterator[Obj]:
    if undiscovered:
        causes = ", ".join(f"{group}: stale GroupVersion discovery: {group}" for group in sorted(undiscovered))
        summary = f"Discovery failed for some groups, {len(undiscovered)} failing"
        message = f"{summary}: unable to retrieve the complete list of server APIs: {causes}"
        yield condition(_DISCOVERY, True, "DiscoveryFailed", message)
    if errors:
        message = f"Failed to delete all resource types, {len(errors)} remaining: {', '.join(sorted(errors))}"
        yield condition(_DELETION, True, "ContentDeletionFailed", message)
    if remaining:
        sizes = {f"{resource.plural}.{resource.group}": len(items) for resource, items in remaining.items()}
        counts = sorted(f"{name} has {size} resource instances" for name, size in sizes.items())
        yield condition(_CONTENT, True, "SomeResourcesRemain", f"Some resources are remaining: {', '.join(counts)}")
    held = Counter(finalizer for items in remaining.values() for obj in items for finalizer in finalizers_of(obj))
    if counts := sorted(f"{finalizer} in {count} resource instances" for finalizer, count in held.items()):
        message = f"Some content in the namespace has finalizers remaining: {', '.join(counts)}"
        yield condition(_FINALIZERS, True, "SomeFinalizersRemain", message)


def namespace_controller() -> Controller:
    terminating: set[str] = set()
    counts: dict[str, _LastCount] = {}

    def namespace_changed(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        if _needs_deletion(event.new):
            terminating.add(name_of(event.latest))
            yield event.ref
        else:
            terminating.discard(name_of(event.latest))
            counts.pop(uid_of(event.latest), None)

    def content_changed(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        old, new, namespace = event.old, event.new, namespace_of(event.latest)
        if namespace in terminating and not (old and new and finalizers_of(old) == finalizers_of(new)):
            yield Ref(NAMESPACES, "", namespace)

    watches = Watch(NAMESPACES, namespace_changed), Watch(EVERY_RESOURCE, content_changed, skip_if_empty=terminating)
    return Controller("namespace", NAMESPACES, partial(_sync_namespace, counts), predicate=never, watches=watches)
