"""Sets of field paths (fieldpath.Set), kept in their wire form, `FieldsV1`, so that a write never converts them.

A set is a tree. Its keys are `f:name` for a field, `k:{…}` for a list item by its keys, and `v:…` for one by its value.
A node with no children is a member; one with children is a member if it also has the key `.`. The empty set is None.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec

from kubeling._apimachinery.text import show

FieldSet: TypeAlias = dict[str, Any] | None

LEAF: dict[str, Any] = {}
canonical_json = msgspec.json.Encoder(order="sorted").encode
_decode_branches = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def node(member: bool, children: dict[str, Any]) -> FieldSet:
    if not children:
        return LEAF if member else None
    return {".": LEAF, **children} if member else children


def is_member(fields: dict[str, Any]) -> bool:
    return not fields or "." in fields


def of_paths(paths: Iterable[str]) -> FieldSet:
    """From dotted field names, such as `spec.replicas`."""
    fields: FieldSet = None
    for path in paths:
        branch = LEAF
        for name in reversed(path.split(".")):
            branch = {f"f:{name}": branch}
        fields = union(fields, branch)
    return fields


def union(left: FieldSet, right: FieldSet) -> FieldSet:
    if left is None or right is None or left is right:
        return right if left is None else left
    merged = {**left, **right}
    for key, child in right.items():
        if key in left:
            merged[key] = union(left[key], child)
    return {".": LEAF, **merged} if merged and not (left and right) else merged


def intersection(left: FieldSet, right: FieldSet) -> FieldSet:
    if left is None or right is None:
        return None
    shared = ((key, intersection(left[key], right[key])) for key in right if key in left and key != ".")
    return node(is_member(left) and is_member(right), {key: child for key, child in shared if child is not None})


def difference(left: FieldSet, right: FieldSet, *, with_descendants: bool = False) -> FieldSet:
    """The members of `left` that are not in `right`. Returns `left` itself if nothing is removed."""
    if left is None or right is None:
        return left
    if is_member(right) and (with_descendants or not left):
        return None
    result = left
    for key in right or ".":
        if key in left:
            child = difference(left[key], right.get(key, LEAF), with_descendants=with_descendants)
            if child is not left[key]:
                result = dict(left) if result is left else result
                if child is None:
                    del result[key]
                else:
                    result[key] = child
    if result is left:
        return left
    return None if not result else LEAF if result.keys() == {"."} else result


def paths(fields: FieldSet, prefix: str = "") -> Iterator[str]:
    """The members as conflict messages name them: `.spec.containers[name="app"].image`."""
    children = sorted((key, child) for key, child in (fields or {}).items() if key != ".")
    yield from (prefix + path_element(key) for key, child in children if is_member(child))
    for key, child in children:
        yield from paths(child, prefix + path_element(key))


def path_element(key: str) -> str:
    match key[0]:
        case "f":
            return f".{key[2:]}"
        case "k":
            return f"[{','.join(f'{name}={show(value)}' for name, value in msgspec.json.decode(key[2:]).items())}]"
        case "v":
            return f"[={key[2:]}]"
    return f"[{key[2:]}]"


def normalized(fields: Any) -> dict[str, Any]:
    """A set that a client sent, with its keys in canonical JSON. Raises ValueError."""
    if type(fields) is not dict:
        raise ValueError("a field set is an object")
    children = {_normal_key(key): normalized(child) for key, child in fields.items() if key != "."}
    return node("." in fields, children) or LEAF


def _normal_key(key: str) -> str:
    if key.startswith(("f:", "i:")):
        return key
    try:
        value = msgspec.json.decode(key[2:])
    except msgspec.DecodeError:
        raise ValueError(f"not a path element: {key!r}") from None
    if not key.startswith("v:") and not (key.startswith("k:") and type(value) is dict):
        raise ValueError(f"not a path element: {key!r}")
    return key[:2] + canonical_json(value).decode()


def interned(fields: dict[str, Any]) -> dict[str, Any]:
    """One shared, sorted copy of equal sets, which saves memory when many pods come from one template."""
    text = canonical_json(fields)
    return _shared(text) if len(text) < 16_384 else fields


@lru_cache(maxsize=1024)
def _shared(text: bytes) -> dict[str, Any]:
    """Branches are shared too. A pod's status has its address in one key, and the rest would take 4 KB for each pod."""
    fields = {}
    for key, branch in _decode_branches(text).items():
        fields[key] = _shared(bytes(branch))
    return fields
