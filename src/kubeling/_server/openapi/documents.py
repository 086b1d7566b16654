"""Serves the OpenAPI documents, and keeps each until the resources in it change."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import lru_cache

import msgspec

from kubeling._registry.catalog import Catalog
from kubeling._registry.served import Served
from kubeling._server.messages import Request, Response
from kubeling._server.openapi import v2, v3

_Resources = tuple[Served, ...]


def serve_openapi(catalog: Catalog, request: Request) -> Response | None:
    by_path = {
        f"apis/{group}/{version}" if group else f"api/{version}": tuple(resources.values())
        for group, versions in catalog.groups.items()
        for version, resources in versions.items()
    }
    match request.path.strip("/").split("/", 2)[1:]:
        case ["v2"] if "protobuf" in request.header("accept"):
            return Response(200, _version_2(tuple(catalog), v2.as_protobuf), "application/octet-stream")
        case ["v2"]:
            return Response(200, _version_2(tuple(catalog), msgspec.json.encode))
        case ["v3"]:
            # Without a hash in the address no client keeps a document for good, so none needs to be made here.
            return Response.of_json({"paths": {path: {"serverRelativeURL": f"/openapi/v3/{path}"} for path in by_path}})
        case ["v3", path] if path in by_path:
            body, tag = _version_3(by_path[path])
            is_known = request.header("if-none-match") == tag
            return Response(304 if is_known else 200, b"" if is_known else body, headers=[("Etag", tag)])
    return None


@lru_cache(maxsize=4)
def _version_2(resources: _Resources, encode: Callable[[dict[str, object]], bytes]) -> bytes:
    return encode(v2.document(resources))


@lru_cache(maxsize=64)
def _version_3(resources: _Resources) -> tuple[bytes, str]:
    body = msgspec.json.encode(v3.document(resources))
    return body, f'"{hashlib.sha256(body).hexdigest()}"'
