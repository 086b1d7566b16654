"""Strategic merge patch: a merge patch whose lists merge by key, with `$` directives to delete, replace and order."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import show
from kubeling._schema.compiled import DEDUCED, Field, Schema
from kubeling._schema.patch.json_patch import PatchError

_ORDER, _DELETE_FROM = "$setElementOrder/", "$deleteFromPrimitiveList/"
_UNKNOWN_FIELD = Field(DEDUCED)

_Identify = Callable[[Any], Hashable]


class DirectiveError(ValueError):
    """A directive is malformed."""


def strategic_patch(shape: Schema, target: Obj, patch: Obj) -> Obj:
    match patch.get("$patch"):
        case "replace":
            return {key: value for key, value in patch.items() if key != "$patch"}
        case "delete":
            return {}
        case None:
            merged = _retained(target, patch)
        case other:
            raise PatchError(f"unknown patch type: {other} in map: {show(patch)}")
    for key, value in patch.items():
        if key.startswith(_DELETE_FROM):
            key = key.removeprefix(_DELETE_FROM)
            if type(merged.get(key)) is list and type(value) is list:
                merged[key] = [each for each in merged[key] if each not in value]
        elif value is None:
            merged.pop(key, None)
        elif key != "$retainKeys" and not key.startswith(_ORDER):
            merged[key] = _merge_value(_field(shape, key), merged.get(key), value)
    for key, order in patch.items():
        if key.startswith(_ORDER):
            key = key.removeprefix(_ORDER)
            if type(order) is not list:
                raise DirectiveError("invalid patch format of setElementOrder list")
            if type(merged.get(key)) is list:
                identify = _identifier(_field(shape, key))
                _check_order(patch.get(key) or [], order, identify)
                merged[key] = _arranged(merged[key], order, target.get(key) or [], identify)
    return merged


def _field(shape: Schema, key: str) -> Field:
    return shape.fields.get(key) or (Field(shape.element) if shape.element else _UNKNOWN_FIELD)


def _retained(target: Obj, patch: Obj) -> Obj:
    if "$retainKeys" not in patch:
        return dict(target)
    kept = patch["$retainKeys"]
    given = (key for key, value in patch.items() if value is not None and not key.startswith("$"))
    if type(kept) is not list or any(key not in kept for key in given):
        raise DirectiveError("invalid patch format of retainKeys")
    return {key: value for key, value in target.items() if key in kept}


def _merge_value(field: Field, current: Any, value: Any) -> Any:
    if type(value) is dict:
        if type(current) is not dict:
            return None if "$patch" in value else strategic_patch(field.schema, {}, value)
        return value if "replace" in field.patch_strategies else strategic_patch(field.schema, current, value)
    if type(value) is not list:
        return value
    if type(current) is not list:
        element = Field(field.schema.element or DEDUCED)
        return [_merge_value(element, None, each) for each in value if _directive(each) is None]
    return _merge_list(field, current, value) if "merge" in field.patch_strategies else value


def _directive(item: Any) -> Any:
    return item.get("$patch") if type(item) is dict else None


def _identifier(field: Field) -> _Identify:
    def identify(item: Any) -> Hashable:
        if field.merge_key:
            if type(item) is not dict or field.merge_key not in item:
                raise PatchError(f"map: {show(item)} does not contain declared merge key: {field.merge_key}")
            item = item[field.merge_key]
        return show(item) if type(item) in (dict, list) else item

    return identify


def _merge_list(field: Field, current: list[Any], patch: list[Any]) -> list[Any]:
    identify, directives = _identifier(field), [_directive(each) for each in patch]
    if unknown := [each for each in directives if each not in (None, "delete", "replace")]:
        raise PatchError(f"unknown patch type: {unknown[0]} in a list")
    items = [each for each in patch if _directive(each) is None]
    if "replace" in directives:
        return items
    deleted = {identify(each) for each in patch if _directive(each) == "delete"}
    survivors = [each for each in current if identify(each) not in deleted]
    merged, positions = list(survivors), _positions(survivors, identify)
    for item in items:
        position = positions.setdefault(identify(item), len(merged))
        if position == len(merged):
            # Kubernetes adds a new item as it is, without carrying out its nulls and directives.
            merged.append(item)
        elif field.merge_key:
            merged[position] = strategic_patch(field.schema.element or DEDUCED, merged[position], item)
    return _arranged(merged, items, survivors, identify)


def _positions(items: list[Any], identify: _Identify) -> dict[Hashable, int]:
    """Where each identity first appears."""
    return {identify(item): index for index, item in reversed(list(enumerate(items)))}


def _check_order(patch: Any, order: list[Any], identify: _Identify) -> None:
    remaining = map(identify, order)
    items = [each for each in patch if _directive(each) is None] if type(patch) is list else []
    if order and not all(identify(each) in remaining for each in items):
        raise PatchError(
            f"The order in patch list:\n{show(patch)}\n doesn't match setElementOrder list:\n{show(order)}\n"
        )


def _arranged(items: list[Any], order: list[Any], before: list[Any], identify: _Identify) -> list[Any]:
    """The items that `order` names, in that order. Any other goes ahead of the first one that it used to precede."""
    wanted, previous = _positions(order, identify), _positions(before, identify)
    named = sorted((each for each in items if identify(each) in wanted), key=lambda each: wanted[identify(each)])
    others = [each for each in reversed(items) if identify(each) not in wanted]
    arranged = []
    for item in named:
        while others and previous.get(identify(others[-1]), len(before)) < previous.get(identify(item), -1):
            arranged.append(others.pop())
        arranged.append(item)
    return [*arranged, *reversed(others)]
