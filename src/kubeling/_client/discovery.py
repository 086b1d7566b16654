"""Reads what a server offers: in two requests where it has aggregated discovery, else in one for each version."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

from kubeling._apimachinery.api import DiscoveredResource, Discovery
from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import Resource, split_api_version
from kubeling._client.http import JSON, ClientRequest, Http

_AGGREGATED = f"{JSON};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,{JSON}"


async def discover(http: Http) -> Discovery:
    resources: list[DiscoveredResource] = []
    failures: dict[str, str] = {}
    for root in ("/api", "/apis"):
        document = await http.json(ClientRequest("GET", root, accept=_AGGREGATED))
        if document.get("kind") == "APIGroupDiscoveryList":
            resources += _from_aggregated(document, failures)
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
    return Discovery(resources, failures)


def _from_aggregated(document: Obj, failures: dict[str, str]) -> Iterator[DiscoveredResource]:
    for entry in document.get("items") or ():
        group = dig(entry, "metadata", "name", default="")
        for version in entry.get("versions") or ():
            if version.get("freshness") == "Stale":
                failures[f"{group}/{version['version']}".lstrip("/")] = "its API server does not answer"
                continue
            for served in version.get("resources") or ():
                if kind := dig(served, "responseKind", "kind"):
                    resource = Resource(
                        group, version["version"], served["resource"], kind, served["scope"] != "Cluster"
                    )
                    parts = [part["subresource"] for part in served.get("subresources") or ()]
                    yield _described(resource, served, served.get("singularResource"), parts)


def _versions(document: Obj) -> Iterator[str]:
    yield from document.get("versions") or ()
    for group in document.get("groups") or ():
        preferred = dig(group, "preferredVersion", "groupVersion")
        yield from sorted(
            (version["groupVersion"] for version in group["versions"]), key=lambda name: name != preferred
        )


def _from_resource_list(api_version: str, entries: list[Obj]) -> Iterator[DiscoveredResource]:
    paths = [entry["name"].partition("/") for entry in entries]
    for entry in entries:
        if "/" not in entry["name"]:
            resource = Resource(*split_api_version(api_version), entry["name"], entry["kind"], entry["namespaced"])
            parts = [part for parent, _, part in paths if part and parent == entry["name"]]
            yield _described(resource, entry, entry.get("singularName"), parts)


def _described(resource: Resource, entry: Obj, singular: str | None, subresources: list[str]) -> DiscoveredResource:
    return DiscoveredResource(
        resource,
        frozenset(entry.get("verbs") or ()),
        singular or resource.kind.lower(),
        tuple(entry.get("shortNames") or ()),
        tuple(entry.get("categories") or ()),
        frozenset(subresources),
    )
