"""Structural schemas: their extension keywords, their traversal, and the OpenAPI schemas published for them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from kubeling._apimachinery.field_errors import ROOT, Path
from kubeling._apimachinery.objects import Obj, edited
from kubeling._apimachinery.resources import Resource
from kubeling._schema import scheme

EMBEDDED = "x-kubernetes-embedded-resource"
INT_OR_STRING = "x-kubernetes-int-or-string"
LIST_KEYS = "x-kubernetes-list-map-keys"
LIST_TYPE = "x-kubernetes-list-type"
MAP_TYPE = "x-kubernetes-map-type"
PRESERVE_UNKNOWN_FIELDS = "x-kubernetes-preserve-unknown-fields"
RULES = "x-kubernetes-validations"

INT_OR_STRING_ANY_OF = [{"type": "integer"}, {"type": "string"}]
# The field that Kubernetes names in an error about the whole object.
NO_FIELD = "<nil>"

# Every resource has these, whatever its schema says.
RESOURCE_FIELDS = ("apiVersion", "kind", "metadata")

_SINGLE_SCHEMAS = ("additionalProperties", "items", "not")
_SCHEMA_LISTS = ("anyOf", "allOf", "oneOf")
_PATH_TOKEN = re.compile(r"'.*?(?:(?<!\\)'|\Z)|[.\[\]]|[^.\[\]]+", re.DOTALL)
_ESCAPES = dict(zip("abfnrtv'\\", "\a\b\f\n\r\t\v'\\", strict=True))


def subschema(schema: Obj, key: str) -> Obj | None:
    """The schema under `items` or `additionalProperties`. None if that is absent, a list or a boolean."""
    child = schema.get(key)
    return child if type(child) is dict else None


def field_schema(schema: Obj, name: str) -> Obj | None:
    child: Obj | None = schema.get("properties", {}).get(name)
    return subschema(schema, "additionalProperties") if child is None else child


def children(schema: Obj, at: Path) -> Iterator[tuple[Obj, Path]]:
    for name, child in schema.get("properties", {}).items():
        yield child, (at / "properties").key(name)
    for key in ("additionalProperties", "items"):
        if (child := subschema(schema, key)) is not None:
            yield child, at / key


def junctors(schema: Obj, at: Path) -> Iterator[tuple[Obj, Path]]:
    """The schemas under `anyOf`, `allOf`, `oneOf` and `not`, which Kubernetes calls logical junctors."""
    for key in _SCHEMA_LISTS:
        for index, child in enumerate(schema.get(key, ())):
            yield child, at / key / index
    if "not" in schema:
        yield schema["not"], at / "not"


def descendants(schema: Obj) -> Iterator[Obj]:
    """The schema, and every one within it."""
    pending = [schema]
    while pending:
        yield (node := pending.pop())
        within = [*node.get("properties", {}).values(), *(node.get(key) for key in _SINGLE_SCHEMAS)]
        within += (child for key in _SCHEMA_LISTS for child in node.get(key, ()))
        pending += (child for child in reversed(within) if type(child) is dict)


def with_children(schema: Obj, change: Callable[[Obj], Obj]) -> Obj:
    """A copy in which `change` is applied to the schema of every field and item."""
    result = dict(schema)
    if "properties" in schema:
        result["properties"] = {name: change(child) for name, child in schema["properties"].items()}
    for key in ("additionalProperties", "items"):
        if child := subschema(schema, key):
            result[key] = change(child)
    return result


def with_resource_fields(schema: Obj, metadata: Obj, *, is_resource: bool = True) -> Obj:
    """A copy in which the resource, and each one embedded in it, declares its type and this `metadata`."""
    result = with_children(schema, lambda child: with_resource_fields(child, metadata, is_resource=False))
    if is_resource or schema.get(EMBEDDED):
        text = {"type": "string"}
        result["properties"] = {**result.get("properties", {}), "apiVersion": text, "kind": text, "metadata": metadata}
    return result


def resolve_field_path(text: str, schema: Obj, *, brackets: bool = True) -> tuple[Path, Obj]:
    """Follows a path such as `.labels['a.b']` to its `Path` and its schema. Raises ValueError."""
    tokens, at = _PATH_TOKEN.findall(text)[::-1], ROOT
    while tokens:
        opening = tokens.pop()
        if opening not in (".", "["):
            raise ValueError(f"expected [ or . but got: {opening}")
        if opening == "[" and not brackets:
            raise ValueError("array notation is not allowed")
        if not tokens:
            raise ValueError("unexpected end of JSON path")
        name = tokens.pop()
        if opening == "[":
            if not re.fullmatch(r"'([^\\]|\\[abfnrtv'\\])*'", name) or not tokens or tokens.pop() != "]":
                raise ValueError("expected a single quoted string in brackets")
            name = re.sub(r"\\(.)", lambda escape: _ESCAPES[escape[1]], name[1:-1])
        if (child := field_schema(schema, name)) is None:
            raise ValueError("does not refer to a valid field")
        at, schema = at / name if "properties" in schema else at.key(name), child
    return at, schema


def _reference(name: str) -> Obj:
    return {"$ref": f"#/components/schemas/{name}"}


def complete_schema(schema: Obj) -> Obj:
    return with_resource_fields(schema, {"allOf": [_reference(scheme.OBJECT_META)]})


def published_schemas(resource: Resource, list_kind: str, schema: Obj) -> Iterator[tuple[str, Obj]]:
    prefix = ".".join([*reversed(resource.group.split(".")), resource.version])

    def named(kind: str, content: Obj) -> tuple[str, Obj]:
        kinds = [{"group": resource.group, "kind": kind, "version": resource.version}]
        return f"{prefix}.{kind}", {**content, "x-kubernetes-group-version-kind": kinds}

    yield named(resource.kind, _unfolded(complete_schema(schema)))
    items = {"type": "array", "items": _reference(f"{prefix}.{resource.kind}")}
    listing = {"description": f"{list_kind} is a list of {resource.kind}", "type": "object", "required": ["items"]}
    metadata = {"allOf": [_reference(f"{scheme.META}ListMeta")]}
    yield named(list_kind, with_resource_fields({**listing, "properties": {"items": items}}, metadata))


def _unfolded(schema: Obj) -> Obj:
    """Adds the plain OpenAPI keywords that the `x-kubernetes-` extensions imply, and drops examples and links."""
    result = edited(with_children(schema, _unfolded), example=None, externalDocs=None)
    if schema.get(EMBEDDED):
        result["required"] = list(dict.fromkeys([*schema.get("required", ()), "kind", "apiVersion"]))
    declared = (part.get("anyOf") for part in (schema, *schema.get("allOf", ())))
    if schema.get(INT_OR_STRING) and INT_OR_STRING_ANY_OF not in declared:
        if "anyOf" in schema:
            result["allOf"] = [{"anyOf": INT_OR_STRING_ANY_OF}, *schema.get("allOf", ())]
        else:
            result["anyOf"] = INT_OR_STRING_ANY_OF
    return result
