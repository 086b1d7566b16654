"""The Api protocol for callers inside the process. It takes the same path as HTTP, and encodes nothing."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from typing import Any

from kubeling._apimachinery.api import (
    PLAIN_WRITE,
    ApiWatchEvent,
    Discovery,
    Listing,
    PatchType,
    Preconditions,
    Propagation,
    WriteOptions,
)
from kubeling._apimachinery.identity import User
from kubeling._apimachinery.objects import Obj, edited, name_of, namespace_of
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._apiserver.registry.get_list_watch import ListOptions
from kubeling._apiserver.registry.registry import Registry
from kubeling._apiserver.registry.request import Body, Fence, RequestContext, RequestInfo


class LocalApi:
    def __init__(self, registry: Registry, user: User, field_manager: str, fence: Fence | None = None) -> None:
        self._registry, self._user, self._field_manager, self._fence = registry, user, field_manager, fence

    async def discover(self) -> Discovery:
        return self._registry.resources.discovery()

    async def get(self, ref: Ref, *, subresource: str = "") -> Obj:
        return (await self._registry.reads.get(self._call("get", ref, subresource))).object

    async def list(self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = "") -> Listing:
        call = self._call("list", Ref(resource, namespace, ""))
        page = await self._registry.reads.list(call, ListOptions(labels=labels, fields=fields))
        return Listing([record.object for record in page.records], page.metadata["resourceVersion"])

    async def watch(
        self, resource: Resource, namespace: str = "", *, since: str, labels: str = "", fields: str = ""
    ) -> AsyncGenerator[Sequence[ApiWatchEvent], None]:
        # A feed ends when its kind is redefined. Going on at once leaves no gap in which changes go uncounted.
        while True:
            call = self._call("watch", Ref(resource, namespace, ""))
            feed = await self._registry.reads.watch(call, ListOptions(labels=labels, fields=fields, version=since))
            feed.watch.count_as_work(self._registry.environment.pending_work)
            try:
                while events := await feed.next_batch():
                    since = str(events[-1].record.revision)
                    yield [ApiWatchEvent(each.type, each.record.object) for each in events]
            finally:
                feed.watch.close()

    async def create(
        self, resource: Resource, obj: Obj, *, subresource: str = "", options: WriteOptions = PLAIN_WRITE
    ) -> Obj:
        await self._registry.local_writers.enter()
        ref = Ref(resource, namespace_of(obj), name_of(obj) if subresource else "")
        call = self._call("create", ref, subresource, options)
        return (await self._registry.writes.create(call, Body(obj))).object

    async def update(
        self, resource: Resource, obj: Obj, *, subresource: str = "", options: WriteOptions = PLAIN_WRITE
    ) -> Obj:
        await self._registry.local_writers.enter()
        call = self._call("update", resource.ref(obj), subresource, options)
        return (await self._registry.writes.update(call, Body(obj))).record.object

    async def patch(
        self,
        ref: Ref,
        patch: Any,
        type_: PatchType = PatchType.MERGE,
        *,
        subresource: str = "",
        options: WriteOptions = PLAIN_WRITE,
    ) -> Obj:
        await self._registry.local_writers.enter()
        call = self._call("patch", ref, subresource, options)
        return (await self._registry.writes.patch(call, type_, Body(patch))).record.object

    async def delete(
        self,
        ref: Ref,
        preconditions: Preconditions,
        *,
        propagation: Propagation | None = None,
        grace_seconds: int | None = None,
        dry_run: bool = False,
    ) -> Obj:
        options = edited(
            {},
            preconditions=edited({}, uid=preconditions.uid, resourceVersion=preconditions.resource_version),
            propagationPolicy=propagation and propagation.value,
            gracePeriodSeconds=grace_seconds,
        )
        await self._registry.local_writers.enter()
        call = self._call("delete", ref, options=WriteOptions(dry_run=True) if dry_run else PLAIN_WRITE)
        return (await self._registry.deletes.delete(call, options)).answer.object

    def _call(self, verb: str, ref: Ref, subresource: str = "", options: WriteOptions = PLAIN_WRITE) -> RequestContext:
        resource, namespace, name = ref
        namespace = namespace if resource.namespaced else ""
        asked = RequestInfo(verb, resource.group, resource.version, resource.plural, namespace, name, subresource)
        self._registry.authorize(self._user, asked)
        return self._registry.route(self._user, self._field_manager, asked, options, self._fence)
