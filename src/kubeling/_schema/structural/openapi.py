"""Builds the OpenAPI schemas that are published for a custom resource."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Resource
from kubeling._schema import scheme
from kubeling._schema.structural.schema import (
    EMBEDDED,
    INT_OR_STRING,
    INT_OR_STRING_ANY_OF,
    OBJECT_META,
    with_children,
    with_resource_fields,
)

_KINDS = "x-kubernetes-group-version-kind"


def _reference(name: str) -> Obj:
    return {"$ref": f"#/components/schemas/{name}"}


def complete_schema(schema: Obj) -> Obj:
    return with_resource_fields(schema, {"allOf": [_reference(OBJECT_META)]})


def published_schemas(resource: Resource, list_kind: str, schema: Obj) -> Iterator[tuple[str, Obj]]:
    prefix = ".".join([*reversed(resource.group.split(".")), resource.version])

    def named(kind: str, content: Obj) -> tuple[str, Obj]:
        kinds = [{"group": resource.group, "kind": kind, "version": resource.version}]
        return f"{prefix}.{kind}", {**content, _KINDS: kinds}

    yield named(resource.kind, _unfolded(complete_schema(schema)))
    items = {"type": "array", "items": _reference(f"{prefix}.{resource.kind}")}
    listing = {"description": f"{list_kind} is a list of {resource.kind}", "type": "object", "required": ["items"]}
    metadata = {"allOf": [_reference(f"{scheme.META}ListMeta")]}
    yield named(list_kind, with_resource_fields({**listing, "properties": {"items": items}}, metadata))


def _unfolded(schema: Obj) -> Obj:
    """Adds the plain OpenAPI keywords that the `x-kubernetes-` extensions imply."""
    result = with_children(schema, _unfolded)
    if schema.get(EMBEDDED):
        result["required"] = list(dict.fromkeys([*schema.get("required", ()), "kind", "apiVersion"]))
    if schema.get(INT_OR_STRING) and INT_OR_STRING_ANY_OF not in [
        part.get("anyOf") for part in (schema, *schema.get("allOf", ()))
    ]:
        if "anyOf" in schema:
            result["allOf"] = [{"anyOf": INT_OR_STRING_ANY_OF}, *schema.get("allOf", ())]
        else:
            result["anyOf"] = INT_OR_STRING_ANY_OF
    return result
