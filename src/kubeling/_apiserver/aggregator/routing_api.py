"""The Api protocol for controllers, which must see the objects of extension servers too."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kubeling._apimachinery.api import Api, ApiWatchEvent, Discovery, EventType, Listing, Preconditions
from kubeling._apimachinery.errors import GoneError, KubelingError, TransportError, no_such_route, unavailable
from kubeling._apimachinery.identity import User
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._apiserver.aggregator.aggregator import Aggregator
from kubeling._apiserver.crd_apiservice_sync import UNAVAILABLE
from kubeling._apiserver.registry.request import Fence

if TYPE_CHECKING:
    from kubeling._apiserver.aggregator.extension_server import ExtensionServer
    from kubeling._client.remote import RemoteApi

_REQUEST_SECONDS = 20

_Answer = Coroutine[Any, Any, Obj]


class RoutingApi:
    """A client that picks the local Api or an extension server's, by group and version.

    A write hands on the other's coroutine, so that a local one gains no frame.
    """

    def __init__(self, local: Api, aggregator: Aggregator, user: User, user_agent: str, fence: Fence | None) -> None:
        self._local, self._aggregator, self._servers = local, aggregator, aggregator.servers
        self._user, self._user_agent, self._fence = user, user_agent, fence

    async def discover(self) -> Discovery:
        await self._aggregator.until_discovered()
        local = await self._local.discover()
        return self._aggregator.merged_discovery(local) if self._servers else local

    async def get(self, ref: Ref, *, subresource: str = "") -> Obj:
        api = self._api(ref.resource)
        obj = await api.get(ref, subresource=subresource)
        if api is not self._local:
            _check_metadata(ref.resource, [obj])
        return obj

    async def list(self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = "") -> Listing:
        if (api := self._api(resource)) is self._local:
            return await api.list(resource, namespace, labels=labels, fields=fields)
        try:
            items, version = await api.list(resource, namespace, labels=labels, fields=fields)
        except TypeError:
            raise TransportError(f"the server of {resource} sent a list whose items are not objects") from None
        _check_metadata(resource, items)
        return Listing(items, str(version))

    def watch(
        self, resource: Resource, namespace: str = "", **options: str
    ) -> AsyncGenerator[Sequence[ApiWatchEvent], None]:
        api = self._api(resource)
        batches = api.watch(resource, namespace, **options)
        return batches if api is self._local else _relisting_on_error(resource, batches)

    def create(self, resource: Resource, obj: Obj, **options: Any) -> _Answer:
        return self._api(resource, writes=True).create(resource, obj, **options)

    def update(self, resource: Resource, obj: Obj, **options: Any) -> _Answer:
        return self._api(resource, writes=True).update(resource, obj, **options)

    def patch(self, ref: Ref, patch: Any, *arguments: Any, **options: Any) -> _Answer:
        return self._api(ref.resource, writes=True).patch(ref, patch, *arguments, **options)

    def delete(self, ref: Ref, preconditions: Preconditions, **options: Any) -> _Answer:
        return self._api(ref.resource, writes=True).delete(ref, preconditions, **options)

    async def read(self, path: str, query: Mapping[str, str]) -> Obj:
        """A GET of a path that names no object, such as a custom metric's. Only extension servers have those."""
        from kubeling._client.http import ClientRequest

        if (server := self._aggregator.server_for(path)) is None:
            raise no_such_route()
        if not server.is_available:
            raise unavailable(UNAVAILABLE)
        return await self._remote(server).http.json(ClientRequest("GET", path, query))

    def _api(self, resource: Resource, *, writes: bool = False) -> Api:
        """The local Api refuses a version whose server is unavailable."""
        server = self._servers.get((resource.group, resource.version)) if self._servers else None
        if server is None or not server.is_available:
            return self._local
        if writes and self._fence:
            # The write cannot be tied to the Lease, but a replica that knows it has lost that makes none.
            self._fence()
        return self._remote(server)

    def _remote(self, server: ExtensionServer) -> RemoteApi:
        from kubeling._apiserver.aggregator.client import extension_api

        return extension_api(server.connector, self._user, self._user_agent, _REQUEST_SECONDS)


def _check_metadata(resource: Resource, objects: Iterable[Obj], required: str = "name") -> None:
    """Controllers take an answer for an object, and might conclude from another document that the object is gone."""
    for obj in objects:
        values = dig(obj, "metadata", required), dig(obj, "metadata", "resourceVersion", default="")
        if not all(isinstance(value, str) for value in values):
            raise TransportError(f"the server of {resource} sent an object whose metadata is malformed")


async def _relisting_on_error(
    resource: Resource, batches: AsyncGenerator[Sequence[ApiWatchEvent], None]
) -> AsyncGenerator[Sequence[ApiWatchEvent], None]:
    """After a failure the server may be a new one, to which the last resource version means nothing."""
    try:
        async with contextlib.aclosing(batches):
            async for batch in batches:
                for type_, obj in batch:
                    _check_metadata(resource, [obj], "resourceVersion" if type_ is EventType.BOOKMARK else "name")
                yield batch
    except (KubelingError, KeyError, ValueError) as error:
        raise GoneError(str(error)) from None
