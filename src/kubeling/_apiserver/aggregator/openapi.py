"""The extension servers' parts of the OpenAPI documents. A server whose part cannot be used is left out."""

from __future__ import annotations

import asyncio
import re
import struct
from collections.abc import Sequence
from typing import Any

import msgspec

from kubeling._apimachinery.objects import Obj, dig, edited, without_empty
from kubeling._apiserver.aggregator.extension_server import ExtensionServer
from kubeling._apiserver.endpoints.openapi_v2 import v2_protobuf
from kubeling._util.log import log

_REFERENCE = re.compile(r'"\$ref":"#/definitions/([^"]*)"')
# What a document that is not OpenAPI causes.
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, RecursionError, struct.error)


async def v2_additions(servers: Sequence[ExtensionServer], local: Obj) -> tuple[Obj, Obj]:
    """The servers' paths and definitions. Where two definitions have one name, the local or the first one stays."""
    paths: Obj = {}
    definitions: Obj = {}
    for part in filter(None, await asyncio.gather(*map(_v2_part, servers))):
        paths, definitions = part["paths"] | paths, part["definitions"] | definitions
    return paths, {name: schema for name, schema in sorted(definitions.items()) if name not in local["definitions"]}


def with_additions(local: Obj, paths: Obj, definitions: Obj) -> Obj:
    return {**local, "paths": local["paths"] | paths, "definitions": local["definitions"] | definitions}


def in_protobuf(local: Obj, definitions: Obj) -> bytes:
    return v2_protobuf({"info": local["info"], "paths": {}, "definitions": definitions})


async def _v2_part(server: ExtensionServer) -> Obj | None:
    """The paths of the server's own version, with shared parameters written out, and its definitions."""
    if (document := await server.document("/openapi/v2")) is None:
        return None
    try:
        own = (path for path in document["paths"] if f"{path}/".startswith(f"/apis/{server.api_version}/"))
        paths = {path: _with_parameters(document["paths"][path], document) for path in own}
        definitions = document.get("definitions", {})
        # One missing schema, or one that cannot be encoded, would break kubectl for every kind.
        if missing := set(_REFERENCE.findall(msgspec.json.encode([paths, definitions]).decode())) - definitions.keys():
            raise KeyError(min(missing))
        in_protobuf({"info": {"title": "", "version": ""}}, definitions)
    except _MALFORMED as error:
        log.debug("the OpenAPI v2 document of %s is left out: %r", server.api_version, error)
        return None
    return {"paths": paths, "definitions": definitions} if paths else None


def _with_parameters(described: Obj, document: Obj) -> Obj:
    """Takes a path or an operation."""

    def written_out(parameter: Obj) -> Any:
        return document["parameters"][parameter["$ref"].rpartition("/")[2]] if "$ref" in parameter else parameter

    operations = {key: _with_parameters(part, document) for key, part in described.items() if _is_operation(part)}
    parameters = [*map(written_out, described.get("parameters", ()))]
    return {**described, **operations, **without_empty(parameters=parameters)}


def _is_operation(part: Any) -> bool:
    return isinstance(part, dict) and "responses" in part


async def v3_index(servers: Sequence[ExtensionServer], local: Obj) -> Obj:
    paths = dict(local["paths"])
    for server, url in zip(servers, await asyncio.gather(*map(_v3_url, servers)), strict=True):
        paths = edited(paths, **{f"apis/{server.api_version}": {"serverRelativeURL": url} if url else None})
    return {"paths": paths}


async def _v3_url(server: ExtensionServer) -> str:
    """Of the server's own URL only the hash is kept, so that it cannot send clients elsewhere."""
    path, index = f"apis/{server.api_version}", await server.document("/openapi/v3")
    if isinstance(url := dig(index, "paths", path, "serverRelativeURL"), str):
        return f"/openapi/v3/{path}" + "".join(re.findall(r"\?hash=\w+\Z", url))
    return f"/openapi/v3/{path}" if await v3_from_v2(server) else ""


async def v3_from_v2(server: ExtensionServer) -> Obj | None:
    """The version's v3 document, for a server that has only v2."""
    if await server.document("/openapi/v3") is not None or (part := await _v2_part(server)) is None:
        return None
    try:
        paths = {path: _v3_operation(item) for path, item in part["paths"].items()}
    except _MALFORMED:
        return None
    info = {"title": server.api_version, "version": server.version}
    document = {"openapi": "3.0.0", "info": info, "paths": paths, "components": {"schemas": part["definitions"]}}
    text = msgspec.json.encode(document).replace(b'"$ref":"#/definitions/', b'"$ref":"#/components/schemas/')
    return msgspec.json.decode(text, type=Obj)


def _v3_operation(described: Obj) -> Obj:
    """Takes a path or an operation."""

    def with_content(part: Obj, media_types: Sequence[str]) -> Obj:
        content = {name: {"schema": part["schema"]} for name in media_types} if "schema" in part else None
        return edited(part, content=content, schema=None, name=None, **{"in": None})

    def typed(parameter: Obj) -> Obj:
        schema = {key: parameter[key] for key in ("type", "items", "uniqueItems") if key in parameter}
        return edited(parameter, schema=schema, **dict.fromkeys(schema))

    consumes, produces = (described.get(key) or ["application/json"] for key in ("consumes", "produces"))
    parameters = described.get("parameters", ())
    return edited(
        described,
        **{key: _v3_operation(part) for key, part in described.items() if _is_operation(part)},
        parameters=[typed(entry) for entry in parameters if entry["in"] != "body"] or None,
        requestBody=next((with_content(entry, consumes) for entry in parameters if entry["in"] == "body"), None),
        responses={code: with_content(part, produces) for code, part in described.get("responses", {}).items()} or None,
        **dict.fromkeys(("consumes", "produces", "schemes")),
    )
