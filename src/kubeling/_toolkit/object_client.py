"""The connection of a client, and its plain verbs."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any, Literal, Self

from kubeling._apimachinery.api import PatchType, WriteOptions
from kubeling._apimachinery.objects import Obj, deep_copy, with_metadata
from kubeling._apimachinery.resources import PODS
from kubeling._client.kubeconfig import RestConfig
from kubeling._client.remote import RemoteApi
from kubeling._toolkit.changes import Change, WatchEvent
from kubeling._toolkit.errors import UsageError
from kubeling._toolkit.manifests.read import read_manifests
from kubeling._toolkit.operation import (
    DEFAULT_SECONDS,
    DryRun,
    NamespaceSource,
    OperationContext,
    check_dry_run,
    seconds_in,
)
from kubeling._toolkit.resource_builder import Target, TargetScope, check_namespace, fetch, locate, placed, select
from kubeling._toolkit.rest_mapper import RESTMapper
from kubeling._toolkit.watch import watch_target
from kubeling._util.clock import Duration

# Inside the class, `list` is its method.
List = builtins.list


class ObjectClient:
    """The base of `AsyncClient`: a connection, and the verbs that read or write objects just as they are."""

    def __init__(
        self,
        api: RemoteApi,
        access: RestConfig,
        namespace: str,
        namespace_source: NamespaceSource,
        progress: Callable[[Change], object],
        cluster_flags: tuple[str, ...],
        /,
    ) -> None:
        self._namespace, self._namespace_source, self._cluster_flags = namespace, namespace_source, cluster_flags
        self._api, self._mapper, self._progress = api, RESTMapper(api), progress
        self._context, self._server = access.context, access.server.server

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def context(self) -> str:
        """The name of the kubeconfig's context. It is empty for a pod's service account."""
        return self._context

    @property
    def server(self) -> str:
        """The API server's URL."""
        return self._server

    @property
    def namespace(self) -> str:
        """The namespace of whatever names none."""
        return self._namespace

    async def close(self) -> None:
        """Closes the connections."""
        await self._api.close()

    def _operation(self, namespace: str | None, timeout: Duration = DEFAULT_SECONDS) -> OperationContext:
        if namespace == "":
            raise UsageError("the namespace cannot be empty: leave it out, or pass all_namespaces=True")
        home, seconds = namespace or self.namespace, seconds_in(timeout, "timeout")
        source = NamespaceSource.CALL if namespace else self._namespace_source
        return OperationContext(
            self._api,
            self._mapper,
            home,
            seconds,
            self._progress,
            self._cluster_flags,
            namespace_source=source,
            sweeping_api=self._api.sweeping,
            published_schema=self._api.published_schema,
            read_log=self._api.logs,
        )

    async def get(self, target: Target, *, namespace: str | None = None, subresource: str = "") -> Obj:
        """One object. Raises `NotFoundError`."""
        ref = await locate(self._operation(namespace), target)
        return await self._api.get(ref, subresource=subresource)

    async def list(
        self,
        kind: str,
        *,
        namespace: str | None = None,
        selector: str = "",
        field_selector: str = "",
        all_namespaces: bool = False,
    ) -> List[Obj]:
        """All objects of a kind, or of several (`"pods,svc"`, `"all"`), however many pages that takes."""
        op = self._operation(namespace)
        scope = TargetScope(selector=selector, field_selector=field_selector, all_namespaces=all_namespaces, all=True)
        found, _ = await fetch(op, await select(op, kind, **scope))
        return [item.object for item in found]

    async def watch(
        self,
        kind: str,
        *,
        namespace: str | None = None,
        selector: str = "",
        field_selector: str = "",
        all_namespaces: bool = False,
        timeout: Duration | None = None,
    ) -> AsyncGenerator[WatchEvent, None]:
        """An event for each object that exists, and then for each change.

        It resumes after a lost connection, and ends after `timeout`, if one is given.
        """
        op = self._operation(namespace, 0 if timeout is None else timeout)
        scope = TargetScope(selector=selector, field_selector=field_selector, all_namespaces=all_namespaces, all=True)
        async with op.first_look():
            selections = await select(op, kind, **scope)
        if len(selections) != 1:
            raise UsageError("a watch is for one kind")
        async with contextlib.aclosing(watch_target(self._api, selections[0])) as batches:
            async with op.first_look():
                batch = await anext(batches)
            while True:
                for event in batch:
                    yield WatchEvent(event.type.value, deep_copy(event.object))
                try:
                    async with asyncio.timeout(None if timeout is None else op.remaining):
                        batch = await anext(batches)
                except TimeoutError:
                    return

    async def create(
        self, obj: Mapping[str, Any], *, namespace: str | None = None, dry_run: Literal["server"] | None = None
    ) -> Obj:
        """Creates one object, which may have a `generateName`, and returns it as stored."""
        manifests, op = read_manifests(obj), self._operation(namespace)
        if len(manifests) != 1:
            raise UsageError("create takes one object")
        new = manifests[0].object
        resource = await self._mapper.for_kind(new["apiVersion"], new["kind"])
        ref = placed(resource, new["metadata"].get("namespace") or op.namespace, new["metadata"].get("name", ""))
        if namespace:
            check_namespace(op, ref, manifests[0])
        body = with_metadata(new, namespace=ref.namespace or None)
        return await self._api.create(resource, body, options=_plain_write(dry_run))

    async def patch(
        self,
        target: Target,
        patch: Any,
        *,
        namespace: str | None = None,
        type: Literal["merge", "strategic", "json"] = "merge",
        subresource: str = "",
        dry_run: Literal["server"] | None = None,
    ) -> Obj:
        """Patches one object, or its subresource such as "status", and returns the result."""
        if type not in ("merge", "strategic", "json"):
            raise UsageError(f'a patch\'s type is "merge", "strategic" or "json", not {type!r}')
        options, ref = _plain_write(dry_run), await locate(self._operation(namespace), target)
        return await self._api.patch(ref, patch, PatchType[type.upper()], subresource=subresource, options=options)

    async def logs(
        self,
        pod: Target,
        *,
        namespace: str | None = None,
        container: str = "",
        tail: int | None = None,
        previous: bool = False,
    ) -> str:
        """What a container has printed so far. The pod may be given by its bare name."""
        target = f"pods/{pod}" if isinstance(pod, str) and "/" not in pod else pod
        ref = await locate(self._operation(namespace), target)
        if ref.resource != PODS:
            raise UsageError(f"only a Pod has logs, not a {ref.resource.kind}")
        query = {"container": container, "tailLines": tail, "previous": "true" if previous else None}
        return await self._api.logs(ref.namespace, ref.name, query)


def _plain_write(dry_run: DryRun) -> WriteOptions:
    check_dry_run(dry_run, ["server"])
    return WriteOptions(dry_run=bool(dry_run), field_validation="Strict")
