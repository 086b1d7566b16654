"""Serves the OpenAPI documents, and keeps served until the resources in it change."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import msgspec

from kubeling._apiserver.endpoints.openapi import v2, v3
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._util.lru import LRUCache

T = TypeVar("T")

_Resources = tuple[ServedResource, ...]
_BUILT_IN = LRUCache[Hashable, Any](64)


def serve_openapi(
    all_resources: ServedResources, cache: LRUCache[Hashable, Any], request: HttpRequest
) -> HttpResponse | None:
    by_path = {
        f"apis/{group}/{version}" if group else f"api/{version}": tuple(resources.values())
        for group, versions in all_resources.groups.items()
        for version, resources in versions.items()
    }
    match request.path.strip("/").split("/", 2)[1:]:
        case ["v2"] if "protobuf" in request.header("accept"):
            return HttpResponse(
                200, _cached(cache, "", _version_2_protobuf, tuple(all_resources)), "application/octet-stream"
            )
        case ["v2"]:
            return HttpResponse(200, _cached(cache, "", _version_2_json, tuple(all_resources)))
        case ["v3"]:
            # A URL without a hash is not cached for good by clients, and needs no document to be built here.
            return HttpResponse.of_json(
                {"paths": {path: {"serverRelativeURL": f"/openapi/v3/{path}"} for path in by_path}}
            )
        case ["v3", path] if path in by_path:
            body, tag = _cached(cache, path, _version_3, by_path[path])
            is_known = request.header("if-none-match") == tag
            return HttpResponse(304 if is_known else 200, b"" if is_known else body, headers=[("Etag", tag)])
    return None


def _cached(cache: LRUCache[Hashable, Any], path: str, make: Callable[[_Resources], T], resources: _Resources) -> T:
    """Clusters share only the documents of built-in kinds, since a custom kind would keep its cluster alive."""
    if not any(served.is_custom for served in resources):
        cache = _BUILT_IN
    if cache.get((make, path), [()])[0] != resources:
        cache.put((make, path), (resources, make(resources)))
    document: T = cache[make, path][1]
    return document


def _version_2_json(resources: _Resources) -> bytes:
    return msgspec.json.encode(v2.document(resources))


def _version_2_protobuf(resources: _Resources) -> bytes:
    return v2.as_protobuf(v2.document(resources))


def _version_3(resources: _Resources) -> tuple[bytes, str]:
    body = msgspec.json.encode(v3.document(resources))
    return body, f'"{hashlib.sha256(body).hexdigest()}"'
