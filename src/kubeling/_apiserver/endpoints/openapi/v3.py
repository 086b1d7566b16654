"""OpenAPI v3: a document for each group and version."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import Any

from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._apiserver.endpoints.openapi.descriptions import described
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._schema import scheme

INFO = {"title": "Kubernetes", "version": KUBERNETES_VERSION.rpartition(".")[0]}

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


def document(resources: Iterable[ServedResource]) -> Obj:
    paths: dict[str, Obj] = {}
    own: dict[str, Obj] = {}
    for served in resources:
        schemas = _schemas_of(served)
        own |= schemas
        for path, method, operation in _operations(served, *schemas):
            paths.setdefault(path, {"parameters": _path_parameters(path)})[method] = operation
    return {"openapi": "3.0.0", "info": INFO, "paths": paths, "components": {"schemas": _with_referenced(own, paths)}}


def _schemas_of(served: ServedResource) -> dict[str, Obj]:
    return {name: schema if served.is_custom else described(name, schema) for name, schema in served.openapi_schemas()}


def _with_referenced(schemas: dict[str, Obj], paths: Obj) -> dict[str, Obj]:
    """Adds every built-in schema that the schemas or the paths refer to."""
    included, pending = dict(schemas), [*_references(schemas), *_references(paths)]
    while pending:
        if (name := pending.pop()) not in included:
            included[name] = described(name, scheme.schema(name))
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
        yield path, *_operation(served, served.entry, verb, list_schema if verb == "list" else schema, path)
        if verb == "list" and resource.namespaced:
            path = f"{root}/{resource.plural}"
            yield path, *_operation(served, served.entry, verb, list_schema, path)
    for name, entry in served.subresources.items():
        api_version = f"{entry['group']}/{entry['version']}" if "group" in entry else resource.api_version
        body = schema if entry["kind"] == resource.kind else scheme.schema_name(api_version, entry["kind"])
        if body and not entry["kind"].endswith("Options"):
            path = f"{collection}/{{name}}/{name}"
            yield from ((path, *_operation(served, entry, verb, body, path)) for verb in entry["verbs"])


def _operation(served: ServedResource, entry: Obj, verb: str, schema: str, path: str) -> tuple[str, Obj]:
    method, action, prefix, parameters = _OPERATIONS[verb]
    group, version, _, kind, namespaced = served.resource
    words = [*(group.removesuffix(".k8s.io") or "core").replace("-", ".").split("."), version]
    scope, suffix = ("Namespaced", "") if "{namespace}" in path else ("", "ForAllNamespaces" * namespaced)
    subresource = entry["name"].partition("/")[2].capitalize()
    scope = "Collection" * (verb == "deletecollection") + scope
    name = f"{prefix}{''.join(map(str.capitalize, words))}{scope}{kind}{subresource}{suffix}"
    answer = _content(f"{scheme.META}Status" if method == "delete" else schema, "application/json", "application/yaml")
    successes = map(HTTPStatus, _SUCCESSES.get(verb, (200,)))
    if method == "patch":
        body = {**_content(f"{scheme.META}Patch", *served.patch_types), "required": True}
    elif method == "delete":
        body = _content(f"{scheme.META}DeleteOptions", "*/*")
    else:
        body = {} if method == "get" else {**_content(schema, "*/*"), "required": True}
    return method, {
        "tags": [f"{words[0]}{''.join(map(str.capitalize, words[1:-1]))}_{version}"],
        "operationId": name,
        **without_empty(
            parameters=[_parameter(parameter, "query") for parameter in sorted(parameters.split())], requestBody=body
        ),
        "responses": {
            **{str(code.value): {"description": code.phrase, **answer} for code in successes},
            "401": {"description": "Unauthorized"},
        },
        "x-kubernetes-action": action,
        "x-kubernetes-group-version-kind": {
            "group": entry.get("group", group),
            "version": entry.get("version", version),
            "kind": entry["kind"],
        },
    }


def _content(schema: str, *media_types: str) -> Obj:
    return {
        "content": {
            str(media_type): {"schema": {"$ref": f"#/components/schemas/{schema}"}} for media_type in media_types
        }
    }


def _parameter(name: str, place: str) -> Obj:
    schema = {"type": _PARAMETER_TYPES.get(name, "string"), "uniqueItems": True}
    return {"name": name, "in": place, **without_empty(required=place == "path"), "schema": schema}


def _path_parameters(path: str) -> list[Obj]:
    named = [_parameter(name, "path") for name in ("name", "namespace") if f"{{{name}}}" in path]
    return [*named, _parameter("pretty", "query")]
