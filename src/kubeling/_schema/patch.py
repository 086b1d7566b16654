"""JSON Patch (RFC 6902), JSON Merge Patch (RFC 7386) and strategic merge patch, as Kubernetes applies them.

None changes its input, and the result shares what the patch did not touch.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import msgspec

from kubeling._apimachinery.objects import Obj, same
from kubeling._apimachinery.text import show
from kubeling._schema.compiled import DEDUCED, Field, Schema

MAX_OPERATIONS = 10_000
# A few `copy` operations can double an object again and again.
_MAX_COPIED_BYTES = 3 * 1024 * 1024
_ORDER, _DELETE_FROM = "$setElementOrder/", "$deleteFromPrimitiveList/"
_UNKNOWN_FIELD = Field(DEDUCED)

_KeyOf = Callable[[Any], Hashable]


class PatchError(ValueError):
    """The patch is well formed, but does not fit the object."""


def merge_patch(target: Any, patch: Any) -> Any:
    """Unlike RFC 7386, Kubernetes drops null members from the objects inside a list too."""
    if type(patch) is list:
        return [merge_patch(None, item) for item in patch]
    if type(patch) is not dict:
        return patch
    merged = dict(target) if type(target) is dict else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def json_patch(target: Any, operations: Sequence[Obj]) -> Any:
    copied = 0
    for operation in operations:
        path, value = _pointer(operation, "path"), operation.get("value")
        match operation.get("op"):
            case "add":
                target = _edit(target, path, _add, value)
            case "remove":
                target = _edit(target, path, _remove, None)
            case "replace":
                target = _edit(target, path, _replace, value)
            case "move":
                source = _pointer(operation, "from")
                value = _get(target, source)
                target = _edit(_edit(target, source, _remove, None), path, _add, value)
            case "copy":
                value = _get(target, _pointer(operation, "from"))
                if (copied := copied + len(msgspec.json.encode(value))) > _MAX_COPIED_BYTES:
                    raise PatchError(f"the size increase from copy operations exceeds the limit {_MAX_COPIED_BYTES}")
                target = _edit(target, path, _add, value)
            case "test":
                if not same(_get(target, path), value):
                    raise PatchError(f"testing value {operation['path']} failed: test failed")
            case other:
                raise PatchError(f"Unexpected kind: {other}")
    return target


def _pointer(operation: Obj, key: str) -> list[str]:
    text = operation.get(key)
    if not isinstance(text, str) or (text and "/" not in text):
        raise PatchError(f"operation has no valid {key} field")
    return [part.replace("~1", "/").replace("~0", "~") for part in text.split("/")[1:]]


def _index(items: list[Any], part: str, extra: int = 0) -> int:
    """A negative index counts from the end."""
    size = len(items) + extra
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", part) or not -size <= int(part) < size:
        raise PatchError(f"Unable to access invalid index: {part}")
    return int(part) % size


def _get(value: Any, path: Sequence[str]) -> Any:
    """A missing last key reads as null."""
    for part in path:
        if type(value) not in (dict, list):
            raise PatchError(f"doc is missing path: /{'/'.join(path)}")
        value = value.get(part) if type(value) is dict else value[_index(value, part)]
    return value


def _edit(target: Any, path: Sequence[str], change: Callable[[Any, str, Any], None], value: Any) -> Any:
    if not path:
        if change is _remove:
            raise PatchError("the whole document cannot be removed")
        return value
    if type(target) not in (dict, list):
        raise PatchError(f"doc is missing path: {path[0]}")
    copy = target.copy()
    if len(path) == 1:
        change(copy, path[0], value)
    else:
        _replace(copy, path[0], _edit(_get(target, path[:1]), path[1:], change, value))
    return copy


def _add(container: Any, part: str, value: Any) -> None:
    if type(container) is dict:
        container[part] = value
    else:
        container.insert(len(container) if part == "-" else _index(container, part, extra=1), value)


def _replace(container: Any, part: str, value: Any) -> None:
    container[part if type(container) is dict else _index(container, part)] = value


def _remove(container: Any, part: str, _value: None) -> None:
    if type(container) is dict and part not in container:
        raise PatchError(f"Unable to remove nonexistent key: {part}")
    del container[part if type(container) is dict else _index(container, part)]


class DirectiveError(ValueError):
    """A directive of a strategic merge patch is malformed."""


def strategic_patch(schema: Schema, target: Obj, patch: Obj) -> Obj:
    """A merge patch whose lists merge by key, with `$` directives to delete, replace and order."""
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
                merged[key] = [item for item in merged[key] if item not in value]
        elif value is None:
            merged.pop(key, None)
        elif key != "$retainKeys" and not key.startswith(_ORDER):
            merged[key] = _merge_value(_field(schema, key), merged.get(key), value)
    for key, order in patch.items():
        if key.startswith(_ORDER):
            key = key.removeprefix(_ORDER)
            if type(order) is not list:
                raise DirectiveError("invalid patch format of setElementOrder list")
            if type(merged.get(key)) is list:
                key_of = _merge_key_getter(_field(schema, key))
                _check_order(patch.get(key) or [], order, key_of)
                merged[key] = _reordered(merged[key], order, target.get(key) or [], key_of)
    return merged


def _field(schema: Schema, key: str) -> Field:
    return schema.fields.get(key) or (Field(schema.element) if schema.element else _UNKNOWN_FIELD)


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
        return [_merge_value(element, None, item) for item in value if _directive(item) is None]
    return _merge_list(field, current, value) if "merge" in field.patch_strategies else value


def _directive(item: Any) -> Any:
    return item.get("$patch") if type(item) is dict else None


def _merge_key_getter(field: Field) -> _KeyOf:
    def key_of(item: Any) -> Hashable:
        if field.merge_key:
            if type(item) is not dict or field.merge_key not in item:
                raise PatchError(f"map: {show(item)} does not contain declared merge key: {field.merge_key}")
            item = item[field.merge_key]
        return show(item) if type(item) in (dict, list) else item

    return key_of


def _merge_list(field: Field, current: list[Any], patch: list[Any]) -> list[Any]:
    key_of, directives = _merge_key_getter(field), [_directive(item) for item in patch]
    if unknown := [directive for directive in directives if directive not in (None, "delete", "replace")]:
        raise PatchError(f"unknown patch type: {unknown[0]} in a list")
    items = [item for item in patch if _directive(item) is None]
    if "replace" in directives:
        return items
    deleted = {key_of(item) for item in patch if _directive(item) == "delete"}
    remaining = [item for item in current if key_of(item) not in deleted]
    merged, positions = list(remaining), _positions(remaining, key_of)
    for item in items:
        position = positions.setdefault(key_of(item), len(merged))
        if position == len(merged):
            # Kubernetes adds a new item as it is, without carrying out its nulls and directives.
            merged.append(item)
        elif field.merge_key:
            merged[position] = strategic_patch(field.schema.element or DEDUCED, merged[position], item)
    return _reordered(merged, items, remaining, key_of)


def _positions(items: list[Any], key_of: _KeyOf) -> dict[Hashable, int]:
    """The index at which each merge key first appears."""
    return {key_of(item): index for index, item in reversed(list(enumerate(items)))}


def _check_order(patch: Any, order: list[Any], key_of: _KeyOf) -> None:
    remaining = map(key_of, order)
    items = [item for item in patch if _directive(item) is None] if type(patch) is list else []
    if order and not all(key_of(item) in remaining for item in items):
        message = f"The order in patch list:\n{show(patch)}\n doesn't match setElementOrder list:\n{show(order)}\n"
        raise PatchError(message)


def _reordered(items: list[Any], order: list[Any], before: list[Any], key_of: _KeyOf) -> list[Any]:
    """Sorts the items that `order` names. Any other item goes ahead of the first named one that it preceded."""
    wanted, previous = _positions(order, key_of), _positions(before, key_of)
    named = sorted((item for item in items if key_of(item) in wanted), key=lambda item: wanted[key_of(item)])
    others = [item for item in reversed(items) if key_of(item) not in wanted]
    reordered = []
    for item in named:
        while others and previous.get(key_of(others[-1]), len(before)) < previous.get(key_of(item), -1):
            reordered.append(others.pop())
        reordered.append(item)
    return [*reordered, *reversed(others)]
