"""The vocabulary of structural schemas, and how one is walked."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from kubeling._apimachinery.field_errors import ROOT, Path
from kubeling._apimachinery.objects import Obj
from kubeling._schema import scheme

EMBEDDED = "x-kubernetes-embedded-resource"
INT_OR_STRING = "x-kubernetes-int-or-string"
LIST_KEYS = "x-kubernetes-list-map-keys"
LIST_TYPE = "x-kubernetes-list-type"
MAP_TYPE = "x-kubernetes-map-type"
PRESERVE_UNKNOWN_FIELDS = "x-kubernetes-preserve-unknown-fields"
RULES = "x-kubernetes-validations"

# What `anyOf` holds for a value that is an integer or a string.
INT_OR_STRING_ANY_OF = [{"type": "integer"}, {"type": "string"}]
# How Kubernetes names the whole object, where it is the field in error.
NO_FIELD = "<nil>"

OBJECT_META = f"{scheme.META}ObjectMeta"
# Every resource has these, whatever its schema says.
RESOURCE_FIELDS = ("apiVersion", "kind", "metadata")

_SINGLE_SCHEMAS = ("additionalProperties", "items", "not")
_SCHEMA_LISTS = ("anyOf", "allOf", "oneOf")
_PATH_TOKEN = re.compile(r"'.*?(?:(?<!\\)'|\Z)|[.\[\]]|[^.\[\]]+", re.DOTALL)
_ESCAPES = dict(zip("abfnrtv'\\", "\a\b\f\n\r\t\v'\\", strict=True))


def subschema(schema: Obj, key: str) -> Obj | None:
    """The schema under `items` or `additionalProperties`, which may also hold a list or a boolean."""
    found = schema.get(key)
    return found if type(found) is dict else None


def field_schema(schema: Obj, name: str) -> Obj | None:
    found: Obj | None = schema.get("properties", {}).get(name)
    return subschema(schema, "additionalProperties") if found is None else found


def children(schema: Obj, at: Path) -> Iterator[tuple[Obj, Path]]:
    for name, each in schema.get("properties", {}).items():
        yield each, (at / "properties").key(name)
    for key in ("additionalProperties", "items"):
        if (each := subschema(schema, key)) is not None:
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
        if each := subschema(schema, key):
            result[key] = change(each)
    return result


def with_resource_fields(schema: Obj, metadata: Obj, *, is_resource: bool = True) -> Obj:
    """A copy in which the resource, and each one embedded in it, declares its type and this `metadata`."""
    result = with_children(schema, lambda each: with_resource_fields(each, metadata, is_resource=False))
    if is_resource or schema.get(EMBEDDED):
        text = {"type": "string"}
        result["properties"] = {**result.get("properties", {}), "apiVersion": text, "kind": text, "metadata": metadata}
    return result


def resolve_field_path(text: str, schema: Obj, *, brackets: bool = True) -> tuple[Path, Obj]:
    """The path as errors spell it, and the schema at its end. Raises ValueError."""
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
        if (found := field_schema(schema, name)) is None:
            raise ValueError("does not refer to a valid field")
        at, schema = at / name if "properties" in schema else at.key(name), found
    return at, schema
