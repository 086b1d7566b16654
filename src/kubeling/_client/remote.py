"""The `Api` protocol over HTTP."""

from __future__ import annotations

import asyncio
import contextlib
import copy
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from typing import Any, Self
from urllib.parse import quote as percent_encode

import httpx2

from kubeling._apimachinery import api
from kubeling._apimachinery.errors import ApiError, BadRequestError, GoneError, error_from_status
from kubeling._apimachinery.names import path_segment
from kubeling._apimachinery.objects import Obj, dig, without_empty
from kubeling._apimachinery.resources import PODS, Ref, Resource, split_api_version
from kubeling._apimachinery.text import printable, quote
from kubeling._client.http import JSON, ClientRequest, Http
from kubeling._client.kubeconfig import RestConfig
from kubeling._util.log import log

REQUEST_SECONDS = 60.0
_PAGE_SIZE = 500
_WATCH_SECONDS = 300
_METADATA = f"{JSON};as=PartialObjectMetadataList;v=v1;g=meta.k8s.io,{JSON}"
_TABLE = f"{JSON};as=Table;v=v1;g=meta.k8s.io,{JSON}"
_AGGREGATED = f"{JSON};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,{JSON}"


def _log_warning(text: str) -> None:
    log.warning("%s", printable(text))


class RemoteApi:
    """The `Api` of a server across a network. Any call may raise `TransportError` after `timeout` seconds.

    The server names a write's field manager after `user_agent`, unless the write's options name one. A `transport`
    carries the requests in place of connections to the kubeconfig's server.
    """

    def __init__(
        self,
        access: RestConfig,
        *,
        user_agent: str = "kubeling",
        timeout: float = REQUEST_SECONDS,
        warn: Callable[[str], object] = _log_warning,
        one_at_a_time: bool = False,
        transport: httpx2.AsyncBaseTransport | None = None,
    ) -> None:
        self.http = Http(
            access, user_agent=user_agent, timeout=timeout, warn=warn, one_at_a_time=one_at_a_time, transport=transport
        )
        self._quiet, self._list_type = False, JSON

    def sweeping(self, metadata_only: bool = False) -> Self:
        """A copy on the same connections that drops warnings: they are of kinds the user did not name, or repeated.

        With `metadata_only`, the server may leave all but the metadata out of a list's objects.
        """
        sweeper = copy.copy(self)
        sweeper._quiet, sweeper._list_type = True, _METADATA if metadata_only else JSON
        return sweeper

    async def close(self) -> None:
        await self.http.close()

    async def discover(self) -> api.Discovery:
        return await _discover(self.http)

    async def get(self, ref: Ref, *, subresource: str = "") -> Obj:
        return await self.http.json(ClientRequest("GET", _object_path(ref, subresource), quiet=self._quiet))

    async def list(self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = "") -> api.Listing:
        pages = await self._pages(_path(resource, namespace), labels, fields, self._list_type)
        header = {"apiVersion": resource.api_version, "kind": resource.kind}
        items = [{**header, **item, **header} for page in pages for item in page.get("items") or ()]
        return api.Listing(items, dig(pages[-1], "metadata", "resourceVersion", default=""))

    async def watch(
        self, resource: Resource, namespace: str = "", *, since: str, labels: str = "", fields: str = ""
    ) -> AsyncGenerator[Sequence[api.ApiWatchEvent], None]:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_SECONDS}
        query |= {"resourceVersion": since, "labelSelector": labels, "fieldSelector": fields}
        request = ClientRequest("GET", _path(resource, namespace), query, quiet=self._quiet)
        async with contextlib.aclosing(self.http.lines(request, _WATCH_SECONDS)) as chunks:
            async for lines in chunks:
                events = [self.http.decode(line) for line in lines if line.strip()]
                failure = events.pop()["object"] if events and events[-1]["type"] == "ERROR" else None
                if events:
                    yield [api.ApiWatchEvent(api.EventType(event["type"]), event["object"]) for event in events]
                if failure:
                    raise error_from_status(failure, 500)

    async def create(
        self, resource: Resource, obj: Obj, *, subresource: str = "", options: api.WriteOptions = api.PLAIN_WRITE
    ) -> Obj:
        ref = resource.ref(obj)
        path = _object_path(ref, subresource) if subresource else _path(resource, ref.namespace)
        return await self.http.json(ClientRequest("POST", path, _write_query(options), obj, quiet=self._quiet))

    async def update(
        self, resource: Resource, obj: Obj, *, subresource: str = "", options: api.WriteOptions = api.PLAIN_WRITE
    ) -> Obj:
        path = _object_path(resource.ref(obj), subresource)
        return await self.http.json(ClientRequest("PUT", path, _write_query(options), obj))

    async def patch(
        self,
        ref: Ref,
        patch: Any,
        type_: api.PatchType = api.PatchType.MERGE,
        *,
        subresource: str = "",
        options: api.WriteOptions = api.PLAIN_WRITE,
    ) -> Obj:
        path = _object_path(ref, subresource)
        return await self.http.json(
            ClientRequest("PATCH", path, _write_query(options), patch, type_, quiet=self._quiet)
        )

    async def delete(
        self,
        ref: Ref,
        preconditions: api.Preconditions,
        *,
        propagation: api.Propagation | None = None,
        grace_seconds: int | None = None,
        dry_run: bool = False,
    ) -> Obj:
        options = without_empty(
            kind="DeleteOptions",
            apiVersion="v1",
            preconditions=without_empty(uid=preconditions.uid, resourceVersion=preconditions.resource_version),
            propagationPolicy=propagation,
            dryRun=dry_run and ["All"],
        )
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        # A proxy may drop the body of a DELETE. The server then reads the query, and must not do more than was asked.
        query = without_empty(dryRun=dry_run and "All", propagationPolicy=propagation)
        return await self.http.json(ClientRequest("DELETE", _object_path(ref), query, options))

    async def published_schema(self, resource: Resource) -> Obj | None:
        """A custom kind's schema, from the server's OpenAPI document."""
        document = await self.http.json(ClientRequest("GET", f"/openapi/v3/apis/{resource.api_version}"))
        name = ".".join([*reversed(resource.group.split(".")), resource.version, resource.kind])
        schema: Obj | None = dig(document, "components", "schemas", name)
        return schema

    async def table(
        self, resource: Resource, namespace: str = "", name: str = "", *, labels: str = "", fields: str = ""
    ) -> Obj:
        """The server's own columns and rows for a collection, or one object; its plain answer if it has none."""
        if name:
            path = _object_path(Ref(resource, namespace, name))
            return await self.http.json(ClientRequest("GET", path, accept=_TABLE))
        pages = await self._pages(_path(resource, namespace), labels, fields, _TABLE)
        field = "rows" if pages[0].get("kind") == "Table" else "items"
        return {**pages[0], field: [row for page in pages for row in page.get(field) or ()]}

    async def logs(self, namespace: str, pod: str, query: Obj) -> str:
        request = ClientRequest("GET", _object_path(Ref(PODS, namespace, pod), "log"), query, accept=f"{JSON}, */*")
        return (await self.http.read(request)).decode(errors="replace")

    async def _pages(self, path: str, labels: str, fields: str, accept: str) -> Sequence[Obj]:
        query = {"labelSelector": labels, "fieldSelector": fields}
        whole = ClientRequest("GET", path, query, accept=accept, quiet=self._quiet)
        pages = [await self.http.json(whole._replace(query={**query, "limit": _PAGE_SIZE}))]
        while token := dig(pages[-1], "metadata", "continue"):
            following = {**query, "limit": _PAGE_SIZE, "continue": token}
            try:
                pages.append(await self.http.json(whole._replace(query=following)))
            except GoneError:
                # The snapshot has expired between two pages. One unpaged answer cannot.
                return [await self.http.json(whole)]
        return pages


def _path(resource: Resource, namespace: str) -> str:
    root = f"/apis/{resource.api_version}" if resource.group else f"/api/{resource.version}"
    scope = f"/namespaces/{_segment(namespace)}" if namespace and resource.namespaced else ""
    return f"{root}{scope}/{resource.plural}"


def _object_path(ref: Ref, subresource: str = "") -> str:
    path = f"{_path(ref.resource, ref.namespace)}/{_segment(ref.name)}"
    return f"{path}/{_segment(subresource)}" if subresource else path


def _segment(name: str) -> str:
    """A name as part of a URL. An empty name or `..` is refused, since it would address something else."""
    if problems := path_segment(name) if name else ["may not be empty"]:
        raise BadRequestError(f"the name {quote(name)} {problems[0]}")
    return percent_encode(name, safe=":@", errors="replace")


def _write_query(options: api.WriteOptions) -> Obj:
    return without_empty(
        dryRun=options.dry_run and "All",
        fieldManager=options.field_manager,
        fieldValidation=options.field_validation,
        force=options.force and "true",
    )


async def _discover(http: Http) -> api.Discovery:
    """Takes two requests where the server has aggregated discovery, and otherwise one for each version."""
    resources: list[api.DiscoveredResource] = []
    failures: dict[str, str] = {}
    for root in ("/api", "/apis"):
        document = await http.json(ClientRequest("GET", root, accept=_AGGREGATED))
        if document.get("kind") == "APIGroupDiscoveryList":
            resources += resources_in_aggregated(document, failures)
            continue
        versions = list(_versions(document))
        answers = await asyncio.gather(
            *(http.json(ClientRequest("GET", f"{root}/{version}")) for version in versions), return_exceptions=True
        )
        for api_version, answer in zip(versions, answers, strict=True):
            if isinstance(answer, ApiError):
                failures[api_version] = str(answer)
            elif isinstance(answer, BaseException):
                raise answer
            else:
                resources += _from_resource_list(api_version, answer.get("resources") or [])
    return api.Discovery(resources, failures)


def resources_in_aggregated(document: Obj, failures: dict[str, str]) -> Iterator[api.DiscoveredResource]:
    for entry in document.get("items") or ():
        group = dig(entry, "metadata", "name", default="")
        for version in entry.get("versions") or ():
            if version.get("freshness") == "Stale":
                failures[f"{group}/{version['version']}".lstrip("/")] = "its API server does not answer"
                continue
            for served in version.get("resources") or ():
                if kind := dig(served, "responseKind", "kind"):
                    is_namespaced = served["scope"] != "Cluster"
                    resource = Resource(group, version["version"], served["resource"], kind, is_namespaced)
                    parts = [part["subresource"] for part in served.get("subresources") or ()]
                    yield _described(resource, served, served.get("singularResource"), parts)


def _versions(document: Obj) -> Iterator[str]:
    yield from document.get("versions") or ()
    for group in document.get("groups") or ():
        preferred = dig(group, "preferredVersion", "groupVersion")
        names = [version["groupVersion"] for version in group["versions"]]
        yield from sorted(names, key=lambda name: name != preferred)


def _from_resource_list(api_version: str, entries: list[Obj]) -> Iterator[api.DiscoveredResource]:
    paths = [entry["name"].partition("/") for entry in entries]
    for entry in entries:
        if "/" not in entry["name"]:
            resource = Resource(*split_api_version(api_version), entry["name"], entry["kind"], entry["namespaced"])
            parts = [part for parent, _, part in paths if part and parent == entry["name"]]
            yield _described(resource, entry, entry.get("singularName"), parts)


def _described(resource: Resource, entry: Obj, singular: str | None, subresources: list[str]) -> api.DiscoveredResource:
    return api.DiscoveredResource(
        resource,
        frozenset(entry.get("verbs") or ()),
        singular or resource.kind.lower(),
        tuple(entry.get("shortNames") or ()),
        tuple(entry.get("categories") or ()),
        frozenset(subresources),
    )
