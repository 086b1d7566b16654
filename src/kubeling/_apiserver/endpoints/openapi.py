"""The OpenAPI documents, which are made when first asked for, and kept until the resources in them change.

Version 3 has a document for each group and version. Version 2 has one for all.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterator
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec

from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._apiserver.endpoints.openapi_v2 import encoded_entries, v2_document, v2_protobuf
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._schema import scheme
from kubeling._schema.descriptions import described_schema

T = TypeVar("T")

_Resources = tuple[ServedResource, ...]
# By the function that made a document, and the path of its group and version, if it has one.
DocumentCache = dict[tuple[Hashable, str], Any]
_BUILT_IN: DocumentCache = {}

_INFO = {"title": "Kubernetes", "version": KUBERNETES_VERSION.rpartition(".")[0]}

_LISTING = (
    "continue fieldSelector labelSelector limit resourceVersion resourceVersionMatch sendInitialEvents timeoutSeconds"
)
_DELETING = (
    "dryRun gracePeriodSeconds ignoreStoreReadErrorWithClusterBreakingPotential orphanDependents propagationPolicy"
)
_WRITING = "dryRun fieldManager fieldValidation"
_PARAMETER_TYPES = {
    **dict.fromkeys(("gracePeriodSeconds", "limit", "timeoutSeconds"), "integer"),
    **dict.fromkeys(("allowWatchBookmarks", "force", "orphanDependents", "sendInitialEvents", "watch"), "boolean"),
    "ignoreStoreReadErrorWithClusterBreakingPotential": "boolean",
}
# For each verb: its method, its action, the start of its operation's name, and its query parameters.
_OPERATIONS = {
    "list": ("get", "list", "list", f"allowWatchBookmarks {_LISTING} watch"),
    "create": ("post", "post", "create", _WRITING),
    "deletecollection": ("delete", "deletecollection", "delete", f"{_LISTING} {_DELETING}"),
    "get": ("get", "get", "read", ""),
    "update": ("put", "put", "replace", _WRITING),
    "patch": ("patch", "patch", "patch", f"{_WRITING} force"),
    "delete": ("delete", "delete", "delete", _DELETING),
}
_SUCCESSES = {"create": (200, 201, 202), "update": (200, 201), "patch": (200, 201), "delete": (200, 202)}
_COLLECTION_VERBS = ("list", "create", "deletecollection")


def serve_openapi(all_resources: ServedResources, cache: DocumentCache, request: HttpRequest) -> HttpResponse | None:
    by_path = {
        f"apis/{group}/{version}" if group else f"api/{version}": tuple(resources.values())
        for group, versions in all_resources.groups.items()
        for version, resources in versions.items()
    }
    for key in [key for key in cache if key[1] and key[1] not in by_path]:
        del cache[key]
    match request.path.strip("/").split("/", 2)[1:]:
        case ["v2"] if "protobuf" in request.headers.first("accept"):
            document = _cached(cache, "", _v2_protobuf, tuple(all_resources))
            return _unless_known(request, *document, "application/octet-stream")
        case ["v2"]:
            return _unless_known(request, *_cached(cache, "", _v2_json, tuple(all_resources)))
        case ["v3"]:
            # A URL without a hash is not cached for good by clients, and needs no document to be built here.
            urls = {path: {"serverRelativeURL": f"/openapi/v3/{path}"} for path in by_path}
            return HttpResponse.of_json({"paths": urls})
        case ["v3", path] if path in by_path:
            return _unless_known(request, *_cached(cache, path, _v3_json, by_path[path]))
    return None


def _unless_known(request: HttpRequest, body: bytes, tag: str, content_type: str = "application/json") -> HttpResponse:
    is_known = request.headers.first("if-none-match") == tag
    return HttpResponse(304 if is_known else 200, b"" if is_known else body, content_type, headers=[("Etag", tag)])


def _tagged(body: bytes) -> tuple[bytes, str]:
    return body, f'"{hashlib.sha256(body).hexdigest()}"'


def _cached(cache: DocumentCache, path: str, make: Callable[[_Resources], T], resources: _Resources) -> T:
    """Clusters share only the documents of built-in kinds, since a custom kind would keep its cluster alive."""
    if all(served.is_shared for served in resources):
        cache = _BUILT_IN
    if cache.get((make, path), [()])[0] != resources:
        cache[make, path] = resources, make(resources)
    document: T = cache[make, path][1]
    return document


def _v2_json(resources: _Resources) -> tuple[bytes, str]:
    built_in, custom = _v2_parts(resources)
    paths, definitions = (built_in[key] | custom[key] for key in ("paths", "definitions"))
    return _tagged(msgspec.json.encode({**built_in, "paths": paths, "definitions": dict(sorted(definitions.items()))}))


def _v2_protobuf(resources: _Resources) -> tuple[bytes, str]:
    built_in = _cached(_BUILT_IN, "", _v2_entries, _built_in(resources))
    return _tagged(v2_protobuf(_v2_parts(resources)[1], built_in))


def _v2_parts(resources: _Resources) -> tuple[Obj, Obj]:
    """The built-in kinds' document and what the others add. The first is most of the work, and is made only once."""
    built_in = _cached(_BUILT_IN, "", _whole_v2, _built_in(resources))
    custom = _whole_v2(tuple(served for served in resources if not served.is_shared))
    added = {name: schema for name, schema in custom["definitions"].items() if name not in built_in["definitions"]}
    return built_in, {**custom, "definitions": added}


def _built_in(resources: _Resources) -> _Resources:
    return tuple(served for served in resources if served.is_shared)


def _whole_v2(resources: _Resources) -> Obj:
    return v2_document(_v3_document(resources))


def _v2_entries(built_in: _Resources) -> tuple[bytes, bytes]:
    return encoded_entries(_v2_parts(built_in)[0])


def _v3_json(resources: _Resources) -> tuple[bytes, str]:
    return _tagged(msgspec.json.encode(_v3_document(resources)))


def _v3_document(resources: _Resources) -> Obj:
    paths: dict[str, Obj] = {}
    own: dict[str, Obj] = {}
    for served in resources:
        schemas = dict(served.openapi_schemas())
        own |= schemas
        for path, method, operation in _operations(served, *schemas):
            paths.setdefault(path, {"parameters": _path_parameters(path)})[method] = operation
    return {"openapi": "3.0.0", "info": _INFO, "paths": paths, "components": {"schemas": _with_referenced(own, paths)}}


def _with_referenced(schemas: dict[str, Obj], paths: Obj) -> dict[str, Obj]:
    """Adds every built-in schema that the schemas or the paths refer to."""
    included, pending = dict(schemas), [*_references(schemas), *_references(paths)]
    while pending:
        if (name := pending.pop()) not in included:
            included[name] = described_schema(name)
            pending += _references(included[name])
    return dict(sorted(included.items()))


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("$ref"), str):
            yield value["$ref"].rpartition("/")[2]
        for key, child in value.items():
            # These hold a user's data, in which `$ref` is only a word.
            if key not in ("default", "enum", "example"):
                yield from _references([*child.values()] if key == "properties" else child)
    elif isinstance(value, list):
        for child in value:
            yield from _references(child)


def _operations(served: ServedResource, schema: str, list_schema: str = "") -> Iterator[tuple[str, str, Obj]]:
    resource = served.resource
    root = f"/apis/{resource.api_version}" if resource.group else "/api/v1"
    collection = f"{root}{'/namespaces/{namespace}' if resource.namespaced else ''}/{resource.plural}"
    for verb in (candidate for candidate in _OPERATIONS if candidate in served.verbs):
        path = collection if verb in _COLLECTION_VERBS else f"{collection}/{{name}}"
        yield path, *_operation(served, "", verb, list_schema if verb == "list" else schema, path)
        if verb == "list" and resource.namespaced:
            path = f"{root}/{resource.plural}"
            yield path, *_operation(served, "", verb, list_schema, path)
    for name, entry in served.subresources.items():
        api_version = f"{entry['group']}/{entry['version']}" if "group" in entry else resource.api_version
        body = schema if entry["kind"] == resource.kind else scheme.schema_name(api_version, entry["kind"])
        if body and not entry["kind"].endswith("Options"):
            path = f"{collection}/{{name}}/{name}"
            yield from ((path, *_operation(served, name, verb, body, path)) for verb in entry["verbs"])


def _operation(served: ServedResource, subresource: str, verb: str, schema: str, path: str) -> tuple[str, Obj]:
    method, action, prefix, parameters = _OPERATIONS[verb]
    group, version, _, kind, namespaced = served.resource
    words = [*(group.removesuffix(".k8s.io") or "core").replace("-", ".").split("."), version]
    scope, suffix = ("Namespaced", "") if "{namespace}" in path else ("", "ForAllNamespaces" * namespaced)
    scope = "Collection" * (verb == "deletecollection") + scope
    name = f"{prefix}{''.join(map(str.capitalize, words))}{scope}{kind}{subresource.capitalize()}{suffix}"
    answer = _content(f"{scheme.META}Status" if method == "delete" else schema, "application/json", "application/yaml")
    successes = map(HTTPStatus, _SUCCESSES.get(verb, (200,)))
    if method == "patch":
        body = {**_content(f"{scheme.META}Patch", *served.patch_types), "required": True}
    elif method == "delete":
        body = _content(f"{scheme.META}DeleteOptions", "*/*")
    else:
        body = {} if method == "get" else {**_content(schema, "*/*"), "required": True}
    query = [_parameter(parameter, "query") for parameter in sorted(parameters.split())]
    return method, {
        "tags": [f"{words[0]}{''.join(map(str.capitalize, words[1:-1]))}_{version}"],
        "operationId": name,
        **without_empty(parameters=query, requestBody=body),
        "responses": {
            **{str(code.value): {"description": code.phrase, **answer} for code in successes},
            "401": {"description": "Unauthorized"},
        },
        "x-kubernetes-action": action,
        "x-kubernetes-group-version-kind": served.kind_of(subresource),
    }


def _content(schema: str, *media_types: str) -> Obj:
    reference = {"schema": {"$ref": f"#/components/schemas/{schema}"}}
    return {"content": dict.fromkeys(map(str, media_types), reference)}


def _parameter(name: str, place: str) -> Obj:
    schema = {"type": _PARAMETER_TYPES.get(name, "string"), "uniqueItems": True}
    return {"name": name, "in": place, **without_empty(required=place == "path"), "schema": schema}


def _path_parameters(path: str) -> list[Obj]:
    named = [_parameter(name, "path") for name in ("name", "namespace") if f"{{{name}}}" in path]
    return [*named, _parameter("pretty", "query")]
