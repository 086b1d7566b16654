"""The vocabulary of structural schemas, and how one is walked."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from kubeling._apimachinery.field_errors import Path
from kubeling._apimachinery.objects import Obj
from kubeling._schema import scheme

EMBEDDED = "x-kubernetes-embedded-resource"
INT_OR_STRING = "x-kubernetes-int-or-string"
LIST_KEYS = "x-kubernetes-list-map-keys"
LIST_TYPE = "x-kubernetes-list-type"
MAP_TYPE = "x-kubernetes-map-type"
PRESERVES = "x-kubernetes-preserve-unknown-fields"
RULES = "x-kubernetes-validations"

# What `anyOf` holds for a value that is an integer or a string.
EITHER = [{"type": "integer"}, {"type": "string"}]
# How Kubernetes names the whole object, where it is the field in error.
NO_FIELD = "<nil>"

OBJECT_META = f"{scheme.META}ObjectMeta"
# Every resource has these, whatever its schema says.
RESOURCE_FIELDS = ("apiVersion", "kind", "metadata")

_SINGLE_SCHEMAS = ("additionalProperties", "items", "not")
_SCHEMA_LISTS = ("anyOf", "allOf", "oneOf")


def inner(schema: Obj, key: str) -> Obj | None:
    """The schema under `items` or `additionalProperties`, which may also hold a list or a boolean."""
    found = schema.get(key)
    return found if type(found) is dict else None


def field_schema(schema: Obj, name: str) -> Obj | None:
    found: Obj | None = schema.get("properties", {}).get(name)
    return inner(schema, "additionalProperties") if found is None else found


def children(schema: Obj, at: Path) -> Iterator[tuple[Obj, Path]]:
    for name, each in schema.get("properties", {}).items():
        yield each, (at / "properties").key(name)
    for key in ("additionalProperties", "items"):
        if (each := inner(schema, key)) is not None:
            yield each, at / key


def junctors(schema: Obj, at: Path) -> Iterator[tuple[Obj, Path]]:
    """The schemas that say more about the same value."""
    for key in _SCHEMA_LISTS:
        for index, each in enumerate(schema.get(key, ())):
            yield each, at / key / index
    if "not" in schema:
        yield schema["not"], at / "not"


def descendants(schema: Obj) -> Iterator[Obj]:
    """The schema, and every one within it."""
    pending = [schema]
    while pending:
        yield (node := pending.pop())
        within = [*node.get("properties", {}).values(), *(node.get(key) for key in _SINGLE_SCHEMAS)]
        within += (each for key in _SCHEMA_LISTS for each in node.get(key, ()))
        pending += (each for each in reversed(within) if type(each) is dict)


def with_children(schema: Obj, change: Callable[[Obj], Obj]) -> Obj:
    """A copy in which the schema of every field and item is changed."""
    result = dict(schema)
    if "properties" in schema:
        result["properties"] = {name: change(each) for name, each in schema["properties"].items()}
    for key in ("additionalProperties", "items"):
        if each := inner(schema, key):
            result[key] = change(each)
    return result


def with_resource_fields(schema: Obj, metadata: Obj, *, is_resource: bool = True) -> Obj:
    """A copy in which the resource, and each one embedded in it, declares its type and this `metadata`."""
    result = with_children(schema, lambda each: with_resource_fields(each, metadata, is_resource=False))
    if is_resource or schema.get(EMBEDDED):
        text = {"type": "string"}
        result["properties"] = {**result.get("properties", {}), "apiVersion": text, "kind": text, "metadata": metadata}
    return result
