"""Validates a CustomResourceDefinition's schema: its keywords, then its structure, defaults and CEL rules.

A schema must be structural: it gives every value a type outside `anyOf` and the other junctors.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from kubeling._apimachinery.field_errors import ROOT, FieldError, Forbidden, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import summarize
from kubeling._apis.apiextensions.custom_resource_validation import ExtensionValidator, resource_errors
from kubeling._apis.validation.fields import holds, never, one_of
from kubeling._schema.serializer.json_text import check_depth
from kubeling._schema.structural import patterns
from kubeling._schema.structural.prune_default import Coercer, ResourceFieldError
from kubeling._schema.structural.schema import (
    EMBEDDED,
    INT_OR_STRING,
    INT_OR_STRING_ANY_OF,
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
from kubeling._schema.structural.validation import Validator
from kubeling._schema.structural.walk import CorrelatedValue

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
    structural_errors = _structure_errors(schema, at) if is_representable else []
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
        yield from _must_be(node, "type", "object", at, f"{MAP_TYPE} is specified")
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
        yield from _must_be(node, "type", "array", at, f"{LIST_TYPE} is specified")
    if LIST_KEYS in node:
        yield from _must_be(node, LIST_TYPE, "map", at, f"{LIST_KEYS} is non-empty")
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


# The keywords that are forbidden inside a junctor, each with the message's word for "not set".
_NOT_IN_JUNCTORS = {
    **dict.fromkeys(("type", "title", "description", LIST_KEYS, RULES), "empty"),
    **dict.fromkeys(("additionalProperties", "default", LIST_TYPE, MAP_TYPE), "undefined"),
    **dict.fromkeys(("nullable", PRESERVE_UNKNOWN_FIELDS, EMBEDDED, INT_OR_STRING), "false"),
}
_ROOT, _ITEM, _FIELD = "at the root", "for specified array items", "for specified object fields"


def _structure_errors(schema: Obj, at: Path) -> list[FieldError]:
    """Validates the structure and, if it is sound, the defaults."""
    errors = list(_node_errors(schema, at, _ROOT))
    for junctor, path in junctors(schema, at):
        errors += _undeclared(junctor, path, schema, at)
    return sorted(errors, key=str) or list(_defaults_within({**schema, EMBEDDED: True}, at, ()))


def _must_be(node: Obj, keyword: str, wanted: str, at: Path, when: str) -> Iterator[FieldError]:
    detail = f"must be {wanted} if {when}"
    if keyword not in node:
        yield Required(at / keyword, detail)
    elif node[keyword] != wanted:
        yield Invalid(at / keyword, node[keyword], detail)


def _node_errors(node: Obj, at: Path, where: str) -> Iterator[FieldError]:
    if node.get("type") == "array" and subschema(node, "items") is None:
        yield Required(at / "items", "must be specified")
    if EMBEDDED in node:
        yield from _embedding_errors(node, at)
    elif "type" not in node and INT_OR_STRING not in node and PRESERVE_UNKNOWN_FIELDS not in node:
        yield Required(at / "type", f"must not be empty {where}")
    if INT_OR_STRING in node:
        clashes = (keyword for keyword in (PRESERVE_UNKNOWN_FIELDS, EMBEDDED) if keyword in node)
        yield from (Invalid(at / keyword, True, f"must be false if {INT_OR_STRING} is true") for keyword in clashes)
    if where is _ROOT:
        yield from _root_structure_errors(node, at)
    if where is _ROOT or EMBEDDED in node:
        for name, wanted in (("apiVersion", "string"), ("kind", "string"), ("metadata", "object")):
            if (found := node.get("properties", {}).get(name, {"type": wanted}).get("type", "")) != wanted:
                yield Invalid((at / "properties").key(name) / "type", found, f"must be {wanted}")
    yield from _constraint_errors(_without_int_or_string(node), at)
    for child, path in children(node, at):
        yield from _node_errors(child, path, _ITEM if path.endswith(".items") else _FIELD)


def _embedding_errors(node: Obj, at: Path) -> Iterator[FieldError]:
    yield from _must_be(node, "type", "object", at, f"{EMBEDDED} is true")
    if "additionalProperties" in node:
        yield Forbidden(at / "additionalProperties", f"must not be used if {EMBEDDED} is set")
    if PRESERVE_UNKNOWN_FIELDS not in node and "properties" not in node:
        yield Required(at / "properties", f"must not be empty if {EMBEDDED} is true without {PRESERVE_UNKNOWN_FIELDS}")


def _root_structure_errors(root: Obj, at: Path) -> Iterator[FieldError]:
    if "additionalProperties" in root:
        yield Forbidden(at / "additionalProperties", "must not be used at the root")
    if root.get("type", "object") != "object":
        yield Invalid(at / "type", root["type"], "must be object at the root")
    metadata = root.get("properties", {}).get("metadata", {})
    keywords = metadata.keys() - {"type", "default", "properties", "example", "externalDocs", "dependencies"}
    if keywords or metadata.get("properties", {}).keys() - {"name", "generateName"}:
        detail = "must not specify anything other than name and generateName, but metadata is implicitly specified"
        yield Forbidden((at / "properties").key("metadata"), detail)


def _without_int_or_string(node: Obj) -> Obj:
    """Removes the two spellings of "integer or string", which are the only types that a junctor may name."""
    if node.get("anyOf") == INT_OR_STRING_ANY_OF:
        node = {**node, "anyOf": []}
    if "allOf" in node and node["allOf"][0].get("anyOf") == INT_OR_STRING_ANY_OF:
        node = {**node, "allOf": [{**node["allOf"][0], "anyOf": []}, *node["allOf"][1:]]}
    return node


def _constraint_errors(node: Obj, at: Path) -> Iterator[FieldError]:
    if "pattern" in node:
        try:
            patterns.compiled(node["pattern"])
        except patterns.PatternError as error:
            yield Invalid(at / "pattern", node["pattern"], f"must be a valid regular expression, but isn't: {error}")
    for junctor, path in junctors(node, at):
        yield from _junctor_errors(junctor, path)


def _junctor_errors(node: Obj, at: Path) -> Iterator[FieldError]:
    for keyword in node.keys() & _NOT_IN_JUNCTORS:
        yield Forbidden(at / keyword, f"must be {_NOT_IN_JUNCTORS[keyword]} to be structural")
    if "metadata" in node.get("properties", ()):
        yield Forbidden((at / "properties").key("metadata"), "must not be specified in a nested context")
    yield from _constraint_errors(node, at)
    for child, path in children(node, at):
        if not path.endswith(".additionalProperties"):
            yield from _junctor_errors(child, path)


def _undeclared(constraint: Obj, constraint_at: Path, node: Obj | None, at: Path) -> Iterator[FieldError]:
    """A field that a junctor at the root constrains must be declared outside the junctor too."""
    if node is None:
        yield Required(at, f"because it is defined in {constraint_at}")
        return
    for junctor, path in junctors(constraint, constraint_at):
        yield from _undeclared(junctor, path, node, at)
    declared = {path: child for child, path in children(node, at)}
    for child, path in children(constraint, constraint_at):
        if not path.endswith(".additionalProperties"):
            declared_at = Path(at + path.removeprefix(constraint_at))
            yield from _undeclared(child, path, declared.get(declared_at), declared_at)


# The path from a resource to a value in its type or metadata. None stands for an item of a list.
_Steps = tuple[str | None, ...]


def _defaults_within(node: Obj, at: Path, steps: _Steps) -> Iterator[FieldError]:
    """Kubernetes does not look inside `additionalProperties`."""
    steps = () if EMBEDDED in node else steps
    if "default" in node:
        yield from _default_errors(node, node["default"], at / "default", steps)
    if items := subschema(node, "items"):
        yield from _defaults_within(items, at / "items", steps and (*steps, None))
    for name, field in node.get("properties", {}).items():
        is_meta = steps or (EMBEDDED in node and name in RESOURCE_FIELDS)
        yield from _defaults_within(field, (at / "properties").key(name), (*steps, name) if is_meta else ())


def _default_errors(node: Obj, default: Any, at: Path, steps: _Steps) -> Iterator[FieldError]:
    validator = ExtensionValidator(node)
    if steps:
        if problem := _metadata_problem(default, steps):
            yield Invalid(at, default, f"must result in valid metadata: {problem}")
            return
        embedded = []
    else:
        try:
            coerced = Coercer(node, defaults=False).coerce(default)
        except ResourceFieldError as error:
            yield FieldError(at / error.cause.field, error.cause.reason, error.cause.message)
            return
        except ValueError as error:
            yield Invalid(at / "metadata", default, str(error))
            return
        if any("metadata." not in path for path in coerced.unknown_fields):
            yield Invalid(at, default, "must not have unknown fields")
        embedded = validator.embedded_errors(coerced.object, at)
    # A default must be valid both on a create and on an update that leaves it unchanged.
    yield from (
        embedded
        or Validator(node, for_defaults=True).errors(default, at)
        or validator.rule_errors(default, at, CorrelatedValue(node, default, default), ratchets=False)
        or validator.rule_errors(default, at, None)
    )


def _metadata_problem(value: Any, steps: _Steps) -> str:
    for step in reversed(steps):
        value = [value] if step is None else {step: value}
    try:
        resource = Coercer({}, is_resource=True).coerce({"apiVersion": "v1", "kind": "Any", **value}).object
    except ValueError as error:
        return str(error)
    errors = list(resource_errors(resource, ROOT))
    return summarize(map(str, errors)) if errors else ""
