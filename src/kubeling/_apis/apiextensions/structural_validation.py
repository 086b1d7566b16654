"""Validates that a schema is structural, and that its defaults fit it.

A structural schema gives every value a type outside `anyOf` and the other junctors.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kubeling._apimachinery.field_errors import ROOT, FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import summarize
from kubeling._apis.apiextensions.custom_resource_validation import ExtensionValidator, resource_errors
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
    junctors,
    subschema,
)
from kubeling._schema.structural.validation import Validator
from kubeling._schema.structural.walk import CorrelatedValue

# The keywords that are forbidden inside a junctor, each with the message's word for "not set".
_NOT_IN_JUNCTORS = {
    **dict.fromkeys(("type", "title", "description", LIST_KEYS, RULES), "empty"),
    **dict.fromkeys(("additionalProperties", "default", LIST_TYPE, MAP_TYPE), "undefined"),
    **dict.fromkeys(("nullable", PRESERVE_UNKNOWN_FIELDS, EMBEDDED, INT_OR_STRING), "false"),
}
_ROOT, _ITEM, _FIELD = "at the root", "for specified array items", "for specified object fields"


def structure_errors(schema: Obj, at: Path) -> list[FieldError]:
    errors = list(_node_errors(schema, at, _ROOT))
    for junctor, path in junctors(schema, at):
        errors += _undeclared(junctor, path, schema, at)
    return sorted(errors, key=str)


def must_be(node: Obj, keyword: str, wanted: str, at: Path, when: str) -> Iterator[FieldError]:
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
        yield from _root_errors(node, at)
    if where is _ROOT or EMBEDDED in node:
        for name, wanted in (("apiVersion", "string"), ("kind", "string"), ("metadata", "object")):
            if (found := node.get("properties", {}).get(name, {"type": wanted}).get("type", "")) != wanted:
                yield Invalid((at / "properties").key(name) / "type", found, f"must be {wanted}")
    yield from _constraint_errors(_without_int_or_string(node), at)
    for child, path in children(node, at):
        yield from _node_errors(child, path, _ITEM if path.endswith(".items") else _FIELD)


def _embedding_errors(node: Obj, at: Path) -> Iterator[FieldError]:
    yield from must_be(node, "type", "object", at, f"{EMBEDDED} is true")
    if "additionalProperties" in node:
        yield Forbidden(at / "additionalProperties", f"must not be used if {EMBEDDED} is set")
    if PRESERVE_UNKNOWN_FIELDS not in node and "properties" not in node:
        yield Required(at / "properties", f"must not be empty if {EMBEDDED} is true without {PRESERVE_UNKNOWN_FIELDS}")


def _root_errors(root: Obj, at: Path) -> Iterator[FieldError]:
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


def default_errors(schema: Obj, at: Path) -> Iterator[FieldError]:
    return _defaults_within({**schema, EMBEDDED: True}, at, ())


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
