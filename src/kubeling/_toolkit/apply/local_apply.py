"""Works out the result of an apply where the server cannot be asked. Field sets stand in for the kind's schema."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec

from kubeling._apimachinery.objects import Obj, same


def merged(live: Any, manifest: Any, ours: Obj, theirs: Obj) -> Any:
    """`live` with the manifest's values, and without the fields of `ours` that neither it nor `theirs` has."""
    if isinstance(live, dict) and isinstance(manifest, dict):
        return _merged_map(live, manifest, ours, theirs)
    if isinstance(live, list) and isinstance(manifest, list) and (ours.keys() | theirs.keys()) - {"."}:
        return _merged_list(live, manifest, ours, theirs)
    return manifest


def merge_patch(old: Obj, new: Obj) -> Obj:
    """The JSON merge patch that turns `old` into `new`."""
    patch: Obj = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if inner := merge_patch(old[key], value):
                patch[key] = inner
        elif key not in old or not same(old[key], value):
            patch[key] = value
    return patch


def item_key(item: Any, keys: Iterable[str]) -> str | None:
    """The key of a field set that stands for this item of a list."""
    for key in keys:
        form, _, text = key.partition(":")
        if form == "v" and msgspec.json.decode(text) == item:
            return key
        if form == "k" and isinstance(item, dict):
            # A manifest may leave out a part of the key that has a default. Only that of a port's protocol is known.
            given = {**item, "protocol": item.get("protocol") or "TCP"}
            parts = {name: value for name, value in msgspec.json.decode(text).items() if name in given}
            if parts and all(given[name] == value for name, value in parts.items()):
                return key
    return None


def _merged_map(live: Obj, manifest: Obj, ours: Obj, theirs: Obj) -> Obj:
    result = {}
    for name in {**live, **manifest}:
        key, wanted = f"f:{name}", manifest.get(name)
        if wanted is not None:
            # A map that is owned with no children is atomic, or was applied empty. A selector is always atomic.
            is_leaf = not ours.get(key) and not theirs.get(key) and (key in ours or key in theirs)
            is_atomic = is_leaf and (wanted or name.lower().endswith("selector"))
            result[name] = wanted if is_atomic else merged(live.get(name), wanted, *_below(key, ours, theirs))
        elif name in live and (key not in ours or key in theirs):
            result[name] = _remainder(live[name], *_below(key, ours, theirs))
    return result


def _merged_list(live: list[Any], manifest: list[Any], ours: Obj, theirs: Obj) -> list[Any]:
    keys = [*ours, *theirs]
    if names := next((msgspec.json.decode(key[2:]) for key in keys if key.startswith("k:")), None):
        # An item that nobody owns yet has a key made of the same fields as the others' keys.
        parts = ({name: item[name] for name in names if name in item} for item in live if isinstance(item, dict))
        keys += [f"k:{msgspec.json.encode(part).decode()}" for part in parts]
    others = {item_key(item, keys) or f"unowned {index}": item for index, item in enumerate(live)}
    result = []
    for item in manifest:
        key = item_key(item, keys) or ""
        result.append(merged(others.pop(key, None), item, *_below(key, ours, theirs)))
    kept = (key for key in others if (key not in ours or key in theirs) and others[key] not in result)
    return result + [_remainder(others[key], *_below(key, ours, theirs)) for key in kept]


def _remainder(live: Any, ours: Obj, theirs: Obj) -> Any:
    return merged(live, type(live)(), ours, theirs) if ours and isinstance(live, dict | list) else live


def _below(key: str, ours: Obj, theirs: Obj) -> tuple[Obj, Obj]:
    return ours.get(key, {}), theirs.get(key, {})
