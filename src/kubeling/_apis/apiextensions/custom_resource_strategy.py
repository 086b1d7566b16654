"""The strategy of a custom kind, built from its CustomResourceDefinition."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from kubeling._apimachinery.errors import forbidden
from kubeling._apimachinery.field_errors import ROOT, FieldError, Invalid
from kubeling._apimachinery.jsonpath import JsonPath, JsonPathError
from kubeling._apimachinery.numbers import float_text
from kubeling._apimachinery.objects import Obj, dig, edited, finalizers_of, is_terminating, name_of
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS, Ref, Resource
from kubeling._apimachinery.text import quote
from kubeling._apis.apiextensions.custom_resource_validation import CustomResourceValidator
from kubeling._apis.columns import NAME, Cell, Column, age
from kubeling._apis.strategy import ALL_CONTENT, ScaleSubresource, StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation.metadata import standard_finalizer

_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
_MAX_REPLICAS = 2**31 - 1
_GO_TYPES = {
    str: "string",
    int: "int64",
    float: "float64",
    bool: "bool",
    list: "[]interface {}",
    dict: "map[string]interface {}",
}


def strategy_of(resource: Resource, version: Obj) -> Strategy:
    """`version` is an item of the definition's `spec.versions`."""
    subresources = version.get("subresources", {})
    scale = subresources.get("scale")
    schema = version["schema"]["openAPIV3Schema"]
    validator = CustomResourceValidator(schema, lambda obj: _scale_errors(scale, obj) if scale else ())

    def refuse_while_terminating(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
        definition = None if old else ctx.lister.get(Ref(CUSTOM_RESOURCE_DEFINITIONS, "", str(resource)))
        if definition and is_terminating(definition):
            detail = "create not allowed while custom resource definition is terminating"
            raise forbidden(resource, name_of(new), detail)
        return new

    status = StatusSubresource(
        fixed=("metadata", "spec"),
        unowned=("spec",),
        prepare_for_write=_with_only_status,
        validate_update=(validator.status_errors,),
    )
    fields = (field["jsonPath"].removeprefix(".") for field in version.get("selectableFields", ()))
    return Strategy(
        resource=resource,
        prepare_for_write=refuse_while_terminating,
        generation_follows=ALL_CONTENT,
        standard_finalizers=False,
        validate_create=(lambda obj, _at: validator.errors(obj, None),),
        validate_update=(validator.errors,),
        warnings=_finalizer_warnings,
        subresources=(status,) if "status" in subresources else (),
        scale=_scale(scale) if scale else None,
        columns=(NAME, *map(_column, version.get("additionalPrinterColumns") or [_AGE])),
        selectable_fields={field: field for field in fields},
        allow_unconditional_update=False,
    )


def _with_only_status(new: Obj, old: Obj, _ctx: WriteContext) -> Obj:
    return edited(old, metadata=new["metadata"], status=new.get("status"))


def _finalizer_warnings(new: Obj, old: Obj | None) -> Iterator[str]:
    for finalizer in sorted({*finalizers_of(new)} - {*(finalizers_of(old) if old else ())}):
        if any(standard_finalizer(finalizer, ROOT)):
            advice = "including a path (/) " if "." in finalizer else ""
            yield (
                f"metadata.finalizers: {quote(finalizer)}: prefer a domain-qualified finalizer name {advice}"
                "to avoid accidental conflicts with other finalizer writers"
            )


def _keys(path: str) -> list[str]:
    return path.removeprefix(".").split(".")


def _scale(paths: Obj) -> ScaleSubresource:
    selector = paths.get("labelSelectorPath")
    return ScaleSubresource(
        is_validated=False,
        wanted=paths["specReplicasPath"].removeprefix("."),
        actual=paths["statusReplicasPath"].removeprefix("."),
        selector=lambda obj: dig(obj, *_keys(selector), default="") if selector else "",
    )


def _scale_errors(paths: Obj, obj: Obj) -> Iterator[FieldError]:
    for path in (paths["specReplicasPath"], paths["statusReplicasPath"]):
        if problem := _accessor_error(obj, path, int):
            yield Invalid(path, 0, problem)
        elif (replicas := dig(obj, *_keys(path), default=0)) < 0:
            yield Invalid(path, replicas, "should be a non-negative integer")
        elif replicas > _MAX_REPLICAS:
            yield Invalid(path, replicas, f"should be less than or equal to {_MAX_REPLICAS}")
    if (path := paths.get("labelSelectorPath")) and (problem := _accessor_error(obj, path, str)):
        yield Invalid(path, "", problem)


def _accessor_error(value: Any, path: str, wanted: type) -> str:
    """Why the value at `path` cannot be read as `wanted`, or "" if it can be or is absent."""
    reached = ""
    for key in _keys(path):
        reached += f".{key}"
        if value is None or (type(value) is dict and key not in value):
            return ""
        if type(value) is not dict:
            wanted = dict
            break
        value = value[key]
    if type(value) is wanted:
        return ""
    found, expected = _GO_TYPES.get(type(value), "<nil>"), _GO_TYPES[wanted].replace(" ", "")
    return f"{reached} accessor error: {_go_text(value)} is of the type {found}, expected {expected}"


def _go_text(value: Any) -> str:
    """A JSON value as Go's `%v` prints it."""
    if type(value) is dict:
        return f"map[{' '.join(f'{key}:{_go_text(value[key])}' for key in sorted(value))}]"
    if type(value) is list:
        return f"[{' '.join(map(_go_text, value))}]"
    return "<nil>" if value is None else float_text(value) if type(value) is float else _text(value)


def _column(declared: Obj) -> Column:
    description = f"Custom resource definition column (in JSONPath format): {declared['jsonPath']}"
    return Column(
        declared["name"],
        _cell(declared["jsonPath"], declared["type"]),
        declared["type"],
        declared.get("format", ""),
        declared.get("priority", 0),
        declared.get("description", description),
    )


def _cell(text: str, type_: str) -> Cell:
    try:
        path = JsonPath(text)
    except JsonPathError:
        return lambda _obj, _now: None

    def cell(obj: Obj, now: datetime) -> Any:
        value = next(iter(path.find(obj)), None)
        if value is None:
            return None
        if type_ == "string":
            return _text(value)
        if type_ == "date":
            return _age(value, now) if type(value) is str else None
        if type_ == "boolean":
            return value if type(value) is bool else None
        return (int(value) if type_ == "integer" else value) if type(value) in (int, float) else None

    return cell


def _text(value: Any) -> str:
    return value if type(value) is str else msgspec.json.encode(value).decode()


def _age(timestamp: str, now: datetime) -> str:
    try:
        return age(timestamp, now)
    except ValueError:
        return "<invalid>"
