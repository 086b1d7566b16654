"""Validates a CustomResourceDefinition's schema: its keywords, then its structure, defaults and CEL rules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apis.apiextensions.structural_validation import default_errors, must_be, structure_errors
from kubeling._apis.validation.fields import holds, never, one_of
from kubeling._schema.serializer.json_text import check_depth
from kubeling._schema.structural.schema import (
    EMBEDDED,
    LIST_KEYS,
    LIST_TYPE,
    MAP_TYPE,
    PRESERVE_UNKNOWN_FIELDS,
    RESOURCE_FIELDS,
    RULES,
    children,
    descendants,
    junctors,
    subschema,
)

_TYPES = ("array", "boolean", "integer", "number", "object", "string")
_UNSUPPORTED = ("id", "additionalItems", "patternProperties", "definitions", "dependencies", "$ref")
# The keywords that the root may have when the status subresource is enabled.
_WITH_STATUS = (
    *("description", "type", "format", "title", "maximum", "exclusiveMaximum", "minimum", "exclusiveMinimum"),
    *("maxLength", "minLength", "pattern", "maxItems", "minItems", "uniqueItems", "multipleOf", "required"),
    *("items", "properties", "externalDocs", "example"),
)

_KEYWORDS = {
    **{keyword: never(f"{keyword} is not supported") for keyword in _UNSUPPORTED},
    "uniqueItems": never("uniqueItems cannot be set to true since the runtime complexity becomes quadratic"),
    "additionalProperties": holds(lambda value: type(value) in (bool, dict), "boolean or JSON schema expected"),
    PRESERVE_UNKNOWN_FIELDS: holds(bool, "must be true or undefined"),
    MAP_TYPE: one_of("atomic", "granular"),
    LIST_TYPE: one_of("atomic", "set", "map"),
}


class _SchemaLocation(NamedTuple):
    """Where a node is in a schema, as far as that restricts its keywords."""

    is_root: bool = False
    is_in_metadata: bool = False
    # If defaults are forbidden here, the words for this place in the message.
    without_defaults: str = ""


def schema_errors(schema: Obj, at: Path, *, has_status: bool) -> list[FieldError]:
    """Structure, defaults and CEL rules are each validated only if the stage before has passed."""
    try:
        check_depth(schema)
    except ValueError as error:
        return [Forbidden(at, str(error))]
    errors = list(_root_errors(schema, at, has_status))
    nodes = list(descendants(schema))
    is_representable = not any(map(_is_unrepresentable, nodes))
    structural_errors = (structure_errors(schema, at) or list(default_errors(schema, at))) if is_representable else []
    misused = list(_usage_errors(schema, at, _SchemaLocation(is_root=True)))
    errors += structural_errors + misused
    if any(RULES in node for node in nodes):
        from kubeling._apis.apiextensions.cel_validation import expression_errors

        errors += expression_errors(schema, at, misused, compiles=is_representable and not structural_errors)
    if not errors and not is_representable:
        errors.append(Invalid(at, "", "OpenAPIV3Schema 'schema' is not supported"))
    return errors


def _is_unrepresentable(node: Obj) -> bool:
    """Whether a node has a keyword that a structural schema cannot represent."""
    is_unsupported = any(node.get(keyword) for keyword in ("$schema", *_UNSUPPORTED)) or "additionalItems" in node
    return is_unsupported or node.get(PRESERVE_UNKNOWN_FIELDS) is False or _has_tuple(node)


def _has_tuple(node: Obj) -> bool:
    return type(node.get("items")) is list and bool(node["items"])


def _root_errors(schema: Obj, at: Path, has_status: bool) -> Iterator[FieldError]:
    if has_status:
        when = "at the root of the schema if the status subresource is enabled"
        if schema.get("type", "object") != "object":
            yield Invalid(at / "type", schema["type"], f'only "object" is allowed as the type {when}')
        elif schema.keys() - {*_WITH_STATUS, PRESERVE_UNKNOWN_FIELDS, RULES}:
            allowed = " ".join(keyword[0].upper() + keyword[1:] for keyword in _WITH_STATUS)
            yield Invalid(at, schema, f"only [{allowed} XPreserveUnknownFields XValidations] fields are allowed {when}")
    if schema.get("nullable"):
        yield Forbidden(at / "nullable", "nullable cannot be true at the root")


def _usage_errors(node: Obj, at: Path, location: _SchemaLocation) -> Iterator[FieldError]:
    if node.get("type", "object") not in _TYPES:
        yield NotSupported(at / "type", node["type"], _TYPES)
        if node["type"] == "null":
            yield Forbidden(at / "type", "type cannot be set to null, use nullable as an alternative")
    for keyword, value in node.items():
        if keyword in _KEYWORDS:
            yield from _KEYWORDS[keyword](value, at / keyword)
    if location.without_defaults and "default" in node:
        yield Forbidden(at / "default", f"must not be set {location.without_defaults}")
    if location.is_in_metadata and EMBEDDED in node:
        yield Forbidden(at / EMBEDDED, "must not be used inside of resource meta")
    if _has_tuple(node):
        yield Forbidden(at / "items", "items must be a schema object and not an array")
    if "properties" in node and node.get("additionalProperties", True) is not True:
        yield Forbidden(at / "additionalProperties", "additionalProperties and properties are mutual exclusive")
    if MAP_TYPE in node:
        yield from must_be(node, "type", "object", at, f"{MAP_TYPE} is specified")
    if LIST_TYPE in node or LIST_KEYS in node:
        yield from _list_errors(node, at)
    defined = ((child, (at / "definitions").key(name)) for name, child in node.get("definitions", {}).items())
    for child, path in (*children(node, at), *junctors(node, at), *defined):
        yield from _usage_errors(child, path, _location_of(path.removeprefix(at), node, location))


def _location_of(step: str, parent: Obj, location: _SchemaLocation) -> _SchemaLocation:
    if location.is_in_metadata and step == ".additionalProperties":
        return _SchemaLocation(False, True, "inside additionalProperties applying to object metadata")
    if (location.is_root or EMBEDDED in parent) and (name := step.removeprefix(".properties[")[:-1]) in RESOURCE_FIELDS:
        return _SchemaLocation(False, True, f"in top-level {name}" if location.is_root else location.without_defaults)
    return location._replace(is_root=False) if location.is_root else location


def _list_errors(node: Obj, at: Path) -> Iterator[FieldError]:
    list_type, items = node.get(LIST_TYPE), subschema(node, "items")
    if list_type is not None:
        yield from must_be(node, "type", "array", at, f"{LIST_TYPE} is specified")
    if LIST_KEYS in node:
        yield from must_be(node, LIST_TYPE, "map", at, f"{LIST_KEYS} is non-empty")
    if list_type in ("set", "map") and items and items.get("nullable"):
        yield Forbidden(at / "items.nullable", f"cannot be nullable when {LIST_TYPE} is {list_type}")
    if list_type == "set" and items and node.get("type") == "array":
        keyword, usual = (LIST_TYPE, "atomic") if items.get("type") == "array" else (MAP_TYPE, "granular")
        if items.get("type") in ("array", "object") and items.get(keyword, usual) != "atomic":
            detail = f"must be atomic as item of a list with {LIST_TYPE}=set"
            yield Invalid(at / "items" / keyword, items.get(LIST_TYPE), detail)
    if list_type == "map":
        if LIST_KEYS not in node:
            yield Required(at / LIST_KEYS, f"must not be empty if {LIST_TYPE} is map")
        if "items" not in node:
            yield Required(at / "items", f"must have a schema if {LIST_TYPE} is map")
        elif items is None:
            yield Invalid(at / "items", node["items"], f"must only have a single schema if {LIST_TYPE} is map")
        else:
            yield from _key_errors(node.get(LIST_KEYS, []), items, at)


def _key_errors(keys: list[str], items: Obj, at: Path) -> Iterator[FieldError]:
    properties, when = items.get("properties", {}), f"if parent array's {LIST_TYPE} is map"
    is_object = items.get("type") == "object"
    if not is_object:
        yield Invalid(at / "items.type", items.get("type", ""), f"must be object {when}")
    if is_object and not properties.keys() >= set(keys):
        yield Invalid(at / LIST_KEYS, keys, "entries must all be names of item properties")
    if is_object and len(set(keys)) < len(keys):
        yield Invalid(at / LIST_KEYS, keys, "must not contain duplicate entries")
    for key in filter(properties.__contains__, keys):
        field, here, since = properties[key], (at / "items.properties").key(key), f"this property is in {LIST_KEYS}"
        if is_object and field.get("type") in ("array", "object"):
            yield Invalid(here / "type", "object", f"must be a scalar type {when}")
        if key not in items.get("required", ()) and "default" not in field:
            yield Required(here / "default", f"{since}, so it must have a default or be a required property")
        if field.get("nullable"):
            yield Forbidden(here / "nullable", f"{since}, so it cannot be nullable")
