"""The Api protocol for callers inside the process. It takes the same path as HTTP, and encodes nothing."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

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
from kubeling._apiserver.hooks import ApiRequest, EventBatches, RequestHook, call_with_hooks, filter_watch
from kubeling._apiserver.registry.get_list_watch import ListOptions
from kubeling._apiserver.registry.registry import Registry
from kubeling._apiserver.registry.request import Body, Fence, RequestContext, RequestInfo

T = TypeVar("T")

# Takes a request, its body, the function that serves it and its context. It calls that function, and sees the outcome.
CallObserver = Callable[[RequestInfo, Any, Callable[[RequestContext], Awaitable[Any]], RequestContext], Awaitable[Any]]


class LocalApi:
    """A client that calls the registry directly, in the place of Kubernetes' loopback client."""

    def __init__(
        self,
        registry: Registry,
        user: User,
        field_manager: str,
        fence: Fence | None = None,
        hooks: Sequence[RequestHook] = (),
        audit: CallObserver | None = None,
    ) -> None:
        self._registry, self._user, self._field_manager, self._audit = registry, user, field_manager, audit
        self._fence, self._hooks, self._storage_for = fence, hooks, registry.storage_for

    async def discover(self) -> Discovery:
        return self._registry.resources.discovery()

    async def get(self, ref: Ref, *, subresource: str = "") -> Obj:
        return (await self._request(_info("get", ref, subresource), lambda ctx: self._storage_for(ctx).get(ctx))).object

    async def list(self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = "") -> Listing:
        info, options = _info("list", (resource, namespace, "")), ListOptions(labels=labels, fields=fields)
        page = await self._request(info, lambda ctx: self._registry.list(ctx, options))
        return Listing([record.object for record in page.records], page.metadata.get("resourceVersion", ""))

    async def watch(
        self, resource: Resource, namespace: str = "", *, since: str, labels: str = "", fields: str = ""
    ) -> AsyncGenerator[Sequence[ApiWatchEvent], None]:
        info = _info("watch", (resource, namespace, ""))
        batches = self._batches(info, ListOptions(labels=labels, fields=fields, version=since))
        if self._hooks:
            batches = filter_watch(self._hooks, self._describe(info, ""), batches)
        async with contextlib.aclosing(batches):
            async for events in batches:
                yield [ApiWatchEvent(event.type, event.record.object) for event in events]

    async def create(
        self, resource: Resource, obj: Obj, *, subresource: str = "", options: WriteOptions = PLAIN_WRITE
    ) -> Obj:
        info = _info("create", (resource, namespace_of(obj), name_of(obj) if subresource else ""), subresource)
        record = await self._request(info, lambda ctx: self._storage_for(ctx).create(ctx, Body(obj)), options, obj)
        return record.object

    async def update(
        self, resource: Resource, obj: Obj, *, subresource: str = "", options: WriteOptions = PLAIN_WRITE
    ) -> Obj:
        info = _info("update", resource.ref(obj), subresource)
        written = await self._request(info, lambda ctx: self._storage_for(ctx).update(ctx, Body(obj)), options, obj)
        return written.record.object

    async def patch(
        self,
        ref: Ref,
        patch: Any,
        type_: PatchType = PatchType.MERGE,
        *,
        subresource: str = "",
        options: WriteOptions = PLAIN_WRITE,
    ) -> Obj:
        info = _info("patch", ref, subresource)
        written = await self._request(
            info, lambda ctx: self._storage_for(ctx).patch(ctx, type_, Body(patch)), options, patch
        )
        return written.record.object

    async def delete(
        self,
        ref: Ref,
        preconditions: Preconditions,
        *,
        propagation: Propagation | None = None,
        grace_seconds: int | None = None,
        dry_run: bool = False,
    ) -> Obj:
        options: Obj = {
            "preconditions": edited({}, uid=preconditions.uid, resourceVersion=preconditions.resource_version)
        }
        if propagation:
            options["propagationPolicy"] = str(propagation)
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        deleted = await self._request(
            _info("delete", ref),
            lambda ctx: self._registry.deletes.delete(ctx, options),
            WriteOptions(dry_run=True) if dry_run else PLAIN_WRITE,
            options,
        )
        return deleted.answer.object

    async def _batches(self, info: RequestInfo, options: ListOptions) -> EventBatches:
        # A watch ends when its kind is redefined. Resuming at once leaves no gap in which changes go uncounted.
        while True:
            watch = await self._request(info, partial(self._registry.reads.watch, options=options))
            watch.watcher.count_as_work(self._registry.environment.pending_work)
            revision = None
            try:
                while events := await watch.next_batch():
                    revision = events[-1].record.revision
                    yield events
            finally:
                watch.watcher.close()
            options = replace(options, version=str(revision or options.version))

    def _request(
        self,
        info: RequestInfo,
        serve: Callable[[RequestContext], Awaitable[T]],
        options: WriteOptions | None = None,
        body: Any = None,
    ) -> Awaitable[T]:
        """Only a write has `options` and a `body`."""
        if self._audit:
            serve = partial(self._audit, info, body, serve)
        if self._hooks:
            name = name_of(body) if info.verb == "create" else ""
            return call_with_hooks(self._hooks, self._describe(info, name), lambda: self._serve(info, serve, options))
        return self._serve(info, serve, options)

    async def _serve(
        self, info: RequestInfo, serve: Callable[[RequestContext], Awaitable[T]], options: WriteOptions | None
    ) -> T:
        registry = self._registry
        if options is not None:
            await registry.local_writers.enter()
        registry.authorize(self._user, info)
        return await serve(registry.route(self._user, self._field_manager, info, options or PLAIN_WRITE, self._fence))

    def _describe(self, info: RequestInfo, name: str) -> ApiRequest:
        served = self._registry.resources.find(info.group, info.version, info.plural)
        discovered = served.discovered if served else None
        return ApiRequest(info, self._user, self._field_manager, info.name or name, discovered)


def _info(verb: str, ref: tuple[Resource, str, str], subresource: str = "") -> RequestInfo:
    resource, namespace, name = ref
    namespace = namespace if resource.namespaced else ""
    return RequestInfo(verb, resource.group, resource.version, resource.plural, namespace, name, subresource)
