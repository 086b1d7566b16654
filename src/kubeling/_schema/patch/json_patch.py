"""JSON Patch (RFC 6902) and JSON Merge Patch (RFC 7386), with Kubernetes' departures from them.

Neither changes its input, and the result shares what the patch did not touch.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from kubeling._apimachinery.objects import Obj, same

MAX_OPERATIONS = 10_000
# A few `copy` operations can double an object again and again.
_MAX_COPIED_BYTES = 3 * 1024 * 1024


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
