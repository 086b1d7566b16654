"""The ResourceQuota controller: recalculates each quota's usage. Admission only adds to it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

from kubeling._apimachinery.objects import Obj, dig, name_of, namespace_of, uid_of, version_of, without_empty
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import (
    API_SERVICES,
    CUSTOM_RESOURCE_DEFINITIONS,
    PODS,
    RESOURCE_QUOTAS,
    Ref,
    Resource,
)
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import EVERY_RESOURCE, Informer, InformerEvent, Informers
from kubeling._controllers.util.controllerutil import write_status
from kubeling._helpers.pod_resources import ResourceList, parse_resource_list
from kubeling._helpers.quota import (
    has_evaluator,
    is_in_scope,
    quota_released_at,
    resource_tracked_by,
    tracks,
    usage_of,
)


class _QuotaUsage:
    """What the objects of one resource use of one quota, as a running total."""

    def __init__(self, quota: Obj, resource: Resource) -> None:
        self._quota, self._resource = quota, resource
        self.sums = {name: Quantity() for name in quota["spec"]["hard"] if tracks(resource, name)}
        # These two are by the object's name. The second holds when each terminating pod stops counting.
        self._counted: dict[str, ResourceList] = {}
        self.deadlines: dict[str, datetime] = {}

    def count(self, name: str, obj: Obj | None, now: datetime) -> None:
        for key, amount in self._counted.pop(name, {}).items():
            self.sums[key] -= amount
        self.deadlines.pop(name, None)
        if obj and is_in_scope(self._quota, self._resource, obj):
            usage = usage_of(self._resource, obj, now)
            self._counted[name] = {key: amount for key, amount in usage.items() if key in self.sums}
            for key, amount in self._counted[name].items():
                self.sums[key] += amount
            if self._resource == PODS and (end := quota_released_at(obj)) and end > now:
                self.deadlines[name] = end


class _CachedUsage(_QuotaUsage):
    """The usage of the objects in an informer's cache. Only those that changed are read again."""

    def __init__(self, quota: Obj, informer: Informer) -> None:
        super().__init__(quota, informer.resource)
        self._informer, self._namespace = informer, namespace_of(quota)
        self.dirty = dict.fromkeys(map(name_of, informer.cache.in_namespace(self._namespace)))
        # The totals that the quota is known to have had, and its version when another writer last changed them.
        self.recorded: ResourceList = {}
        self._charged_at = 0

    def is_for(self, quota: Obj, informer: Informer) -> bool:
        is_same_quota = uid_of(quota) == uid_of(self._quota) and quota["spec"] == self._quota["spec"]
        return is_same_quota and informer is self._informer

    def refresh(self, now: datetime) -> None:
        if self.deadlines and min(self.deadlines.values()) <= now:
            self.dirty |= {name: None for name, end in self.deadlines.items() if end <= now}
        names, self.dirty = self.dirty, {}
        for name in names:
            self.count(name, self._informer.cache.get(self._namespace, name), now)

    def has_seen_charges(self, quota: Obj, recorded: ResourceList) -> bool:
        """Whether the cache has every object that admission has charged to the quota."""
        if recorded != self.recorded:
            self.recorded, self._charged_at = recorded, int(version_of(quota))
        return self._informer.version >= self._charged_at


class _QuotaReconciler:
    """The ResourceQuota controller, with the usage of each quota by resource."""

    def __init__(self) -> None:
        self._usages: dict[Ref, dict[Resource, _CachedUsage]] = {}

    def affected_quotas(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        resource, quotas = event.resource, informers[RESOURCE_QUOTAS]
        if resource == API_SERVICES and "service" in event.latest["spec"]:
            yield from map(RESOURCE_QUOTAS.ref, quotas.all())
        elif resource == CUSTOM_RESOURCE_DEFINITIONS:
            yield from map(RESOURCE_QUOTAS.ref, quotas.find(_by_tracked_resource, ("", event.ref.name)))
        elif resource.namespaced and (has_evaluator(resource) or not (event.old and event.new)):
            for quota in quotas.find(_by_tracked_resource, (namespace_of(event.latest), str(resource))):
                if usage := self._usages.get(ref := RESOURCE_QUOTAS.ref(quota), {}).get(resource):
                    usage.dirty[name_of(event.latest)] = None
                yield ref

    def quota_changed(self, event: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        """A quota misses the events of a resource while its spec does not name that."""
        if not event.old or not event.new or event.old["spec"] != event.new["spec"]:
            self._usages.pop(event.ref, None)
        return ()

    async def sync(self, quota: Obj, ctx: ReconcileContext) -> Requeue | None:
        hard, recorded = quota["spec"].get("hard", {}), dig(quota, "status", "used", default={})
        before = parse_resource_list(recorded)
        used = {name: text for name, text in recorded.items() if name in hard}
        usages = [await self._usage(quota, resource, before, ctx) for resource in await _resources_named(hard, ctx)]
        for usage in usages:
            used |= {name: str(amount) for name, amount in usage.sums.items() if amount != before.get(name)}
        await write_status(quota, without_empty(hard=hard, used=used), ctx)
        for usage in usages:
            if isinstance(usage, _CachedUsage):
                usage.recorded = dict(usage.sums)
        deadlines = [min(usage.deadlines.values()) for usage in usages if usage.deadlines]
        return Requeue(min(deadlines)) if deadlines else None

    async def _usage(self, quota: Obj, resource: Resource, before: ResourceList, ctx: ReconcileContext) -> _QuotaUsage:
        if cached := self._cached_usage(quota, resource, ctx):
            recorded = {name: before.get(name, Quantity()) for name in cached.sums}
            is_current = cached.has_seen_charges(quota, recorded) and not ctx.informers.is_aggregated(resource)
            # A lower total is confirmed by a list, if the cache may not have seen a new object yet.
            if is_current or all(cached.sums[name] >= amount for name, amount in recorded.items()):
                return cached
        listed = _QuotaUsage(quota, resource)
        for obj in (await ctx.api.list(resource, ctx.ref.namespace)).items:
            listed.count(name_of(obj), obj, ctx.clock.now())
        return listed

    def _cached_usage(self, quota: Obj, resource: Resource, ctx: ReconcileContext) -> _CachedUsage | None:
        if not (informer := ctx.informers.informer(resource)) or not informer.is_synced:
            return None
        usages = self._usages.setdefault(ctx.ref, {})
        if not (usage := usages.get(informer.resource)) or not usage.is_for(quota, informer):
            usage = usages[informer.resource] = _CachedUsage(quota, informer)
        usage.refresh(ctx.clock.now())
        return usage

    async def forget(self, ctx: ReconcileContext) -> None:
        self._usages.pop(ctx.ref, None)


def _by_tracked_resource(quota: Obj) -> set[tuple[str, str]]:
    """Each resource that the quota counts, with the quota's namespace and with none."""
    resources = map(resource_tracked_by, quota["spec"].get("hard", ()))
    return {(namespace, resource) for resource in resources for namespace in (namespace_of(quota), "")}


async def _resources_named(hard: Collection[str], ctx: ReconcileContext) -> list[Resource]:
    wanted = set(map(resource_tracked_by, hard)) - {""}
    names = (name.partition(".") for name in sorted(wanted))
    informers = (ctx.informers.by_name.get((group, plural)) for plural, _, group in names)
    resources = [informer.resource for informer in informers if informer]
    if len(resources) < len(wanted):
        # A kind may be so new that it has no cache yet.
        resources = [kind for kind in (await ctx.api.discover()).preferred("list", "watch") if str(kind) in wanted]
    return [kind for kind in resources if kind.namespaced]


def resourcequota_controller() -> Controller:
    reconciler = _QuotaReconciler()
    watches = (
        Watch(RESOURCE_QUOTAS, reconciler.quota_changed),
        Watch(EVERY_RESOURCE, reconciler.affected_quotas, skip_if_empty=RESOURCE_QUOTAS),
    )
    return Controller(
        "resourcequota", RESOURCE_QUOTAS, reconciler.sync, reconcile_absent=reconciler.forget, watches=watches
    )
