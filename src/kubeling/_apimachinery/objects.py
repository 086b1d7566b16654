"""API objects as plain JSON in wire spelling.

An object is frozen once it is stored: an edit copies the changed path and shares the rest.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeVar, cast

import msgspec

Obj = dict[str, Any]
T = TypeVar("T")

NOTHING: Mapping[str, Any] = MappingProxyType({})


def dig(value: Any, *path: str, default: Any = None) -> Any:
    """The value at a path of keys, or `default` where the path ends early or holds null."""
    for key in path:
        if type(value) is not dict:
            return default
        value = value.get(key)
    return default if value is None else value


def value_of(value: Any, path: Sequence[str]) -> Any:
    """As `dig`, for a path that is held in a variable. It costs half as much as unpacking one."""
    for key in path:
        if type(value) is not dict:
            return None
        value = value.get(key)
    return value


def edited(obj: Obj, /, **fields: Any) -> Obj:
    """A copy with these fields replaced. None removes a field."""
    result = {**obj, **fields}
    for key, value in fields.items():
        if value is None:
            del result[key]
    return result


def with_value(obj: Obj, path: Sequence[str], value: Any) -> Obj:
    """`obj` with `value` at `path`; None removes it. If nothing changes, this is `obj` itself."""
    key, current = path[0], obj.get(path[0])
    if len(path) > 1:
        inner = current if type(current) is dict else {}
        value = with_value(inner, path[1:], value)
        if value is inner:
            return obj
    return obj if value is current else edited(obj, **{key: value})


def with_metadata(obj: Obj, **fields: Any) -> Obj:
    return {**obj, "metadata": edited(obj["metadata"], **fields)}


def without_empty(**fields: Any) -> Obj:
    """An object of the fields that are not null, zero or empty, as Go's `omitempty` leaves them."""
    return {key: value for key, value in fields.items() if value}


def same(left: Any, right: Any) -> bool:
    """JSON equality, in which `true` differs from 1."""
    return left is right or (left == right and _booleans_agree(left, right))


def _booleans_agree(left: Any, right: Any) -> bool:
    if type(left) is dict:
        for key, value in left.items():
            if value is not right[key] and type(value) is not str and not _booleans_agree(value, right[key]):
                return False
        return True
    if type(left) is list:
        return all(one is other or _booleans_agree(one, other) for one, other in zip(left, right, strict=True))
    return (type(left) is bool) == (type(right) is bool)


def added_items(new: Iterable[Obj] | None, old: Iterable[Obj] | None) -> list[Obj]:
    """The items of a list that it does not share with its earlier version."""
    shared = set(map(id, old or ()))
    return [item for item in new or () if id(item) not in shared]


def deep_copy(value: T) -> T:
    """A copy that the caller may change."""
    return cast(T, msgspec.to_builtins(value))


def name_of(obj: Obj) -> str:
    return obj["metadata"].get("name", "")  # type: ignore[no-any-return]


def namespace_of(obj: Obj) -> str:
    return obj["metadata"].get("namespace", "")  # type: ignore[no-any-return]


def uid_of(obj: Obj) -> str:
    return obj["metadata"].get("uid", "")  # type: ignore[no-any-return]


def version_of(obj: Obj) -> str:
    return obj["metadata"].get("resourceVersion", "")  # type: ignore[no-any-return]


def generation_of(obj: Obj) -> int:
    return obj["metadata"].get("generation", 0)  # type: ignore[no-any-return]


def labels_of(obj: Obj) -> Mapping[str, str]:
    return obj["metadata"].get("labels") or NOTHING


def annotations_of(obj: Obj) -> Mapping[str, str]:
    return obj["metadata"].get("annotations") or NOTHING


def finalizers_of(obj: Obj) -> Sequence[str]:
    return obj["metadata"].get("finalizers") or ()


def owners_of(obj: Obj) -> Sequence[Obj]:
    return obj["metadata"].get("ownerReferences") or ()


def controller_of(obj: Obj) -> Obj | None:
    """The owner reference that is marked as the controller (metav1.GetControllerOf)."""
    for owner in obj["metadata"].get("ownerReferences") or ():
        if owner.get("controller"):
            return owner  # type: ignore[no-any-return]
    return None


def is_terminating(obj: Obj) -> bool:
    return "deletionTimestamp" in obj["metadata"]
