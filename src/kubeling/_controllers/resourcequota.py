"""The ResourceQuota controller: recalculates each quota's usage. Admission only adds to it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

from kubeling._apimachinery.objects import Obj, dig, is_terminating, namespace_of, uid_of, version_of, without_empty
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
from kubeling._controller_runtime.informer import EVERY_RESOURCE, InformerEvent, Informers
from kubeling._controllers.util.controllerutil import write_status
from kubeling._helpers.pod_resources import ResourceList, parse_resource_list
from kubeling._helpers.quota import (
    has_evaluator,
    is_in_scope,
    quota_released_at,
    resource_tracked_by,
    total,
    tracks,
    usage_of,
)


class _QuotaReconciler:
    """The ResourceQuota controller, with a cache of each object's usage."""

    def __init__(self) -> None:
        # By UID, an object's version and its usage. This saves a tenth of the CPU time of starting 500 pods under a
        # quota.
        self.usages: dict[str, tuple[str, ResourceList]] = {}

    def forget(self, event: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        self.usages.pop(uid_of(event.latest), None)
        return ()

    def affected_quotas(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        resource, quotas = event.resource, informers[RESOURCE_QUOTAS]
        if resource == CUSTOM_RESOURCE_DEFINITIONS or (resource == API_SERVICES and "service" in event.latest["spec"]):
            yield from map(RESOURCE_QUOTAS.ref, quotas.all())
        elif has_evaluator(resource) or not (event.old and event.new):
            for quota in quotas.in_namespace(namespace_of(event.latest)):
                if any(tracks(resource, name) for name in quota["spec"].get("hard", ())):
                    yield RESOURCE_QUOTAS.ref(quota)

    async def sync(self, quota: Obj, ctx: ReconcileContext) -> Requeue | None:
        hard, recorded = quota["spec"].get("hard", {}), dig(quota, "status", "used", default={})
        before, now = parse_resource_list(recorded), ctx.clock.now()
        used = {name: text for name, text in recorded.items() if name in hard}
        deadlines: list[datetime] = []
        for resource in await _resources_named(hard, ctx):
            names = [name for name in hard if tracks(resource, name)]
            informer = ctx.informers.informer(resource)
            objects = informer.cache.in_namespace(ctx.ref.namespace) if informer and informer.is_synced else None
            sums = self._total(quota, resource, objects or (), names, now)
            # A lower total is confirmed by a list, since the cache may not have seen a new object yet.
            if objects is None or any(sums[name] < before.get(name, Quantity()) for name in names):
                objects = (await ctx.api.list(resource, ctx.ref.namespace)).items
                sums = self._total(quota, resource, objects, names, now)
            used |= {name: str(amount) for name, amount in sums.items() if amount != before.get(name)}
            if resource == PODS:
                deadlines += (end for pod in objects if (end := quota_released_at(pod)) and end > now)
        await write_status(quota, without_empty(hard=hard, used=used), ctx)
        return Requeue(min(deadlines)) if deadlines else None

    def _total(
        self, quota: Obj, resource: Resource, objects: Collection[Obj], names: list[str], now: datetime
    ) -> ResourceList:
        counted = (obj for obj in objects if is_in_scope(quota, resource, obj))
        return total((self._usage(resource, obj, now) for obj in counted), names)

    def _usage(self, resource: Resource, obj: Obj, now: datetime) -> ResourceList:
        if not has_evaluator(resource) or is_terminating(obj):
            return usage_of(resource, obj, now)
        known = self.usages.get(uid_of(obj))
        if known is None or known[0] != version_of(obj):
            known = self.usages[uid_of(obj)] = version_of(obj), usage_of(resource, obj, now)
        return known[1]


async def _resources_named(hard: Collection[str], ctx: ReconcileContext) -> list[Resource]:
    wanted = set(map(resource_tracked_by, hard)) - {""}
    resources = [kind for kind in ctx.informers.resources() if str(kind) in wanted]
    if len(resources) < len(wanted):
        # A kind may be so new that it has no cache yet.
        resources = [kind for kind in (await ctx.api.discover()).preferred("list", "watch") if str(kind) in wanted]
    return [kind for kind in resources if kind.namespaced]


def resourcequota_controller() -> Controller:
    reconciler = _QuotaReconciler()
    deletes = Watch(EVERY_RESOURCE, reconciler.forget, lambda event: event.is_delete, skip_if_empty=reconciler.usages)
    changes = Watch(EVERY_RESOURCE, reconciler.affected_quotas, skip_if_empty=RESOURCE_QUOTAS)
    return Controller("resourcequota", RESOURCE_QUOTAS, reconciler.sync, watches=(deletes, changes))
