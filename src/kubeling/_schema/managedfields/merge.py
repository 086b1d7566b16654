"""Objects as trees of ownable fields: which fields one states, which differ between two, and how two merge."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kubeling._apimachinery.objects import NOTHING, Obj, same
from kubeling._apimachinery.text import show, summarize
from kubeling._schema.compiled import DEDUCED, Schema, SchemaType
from kubeling._schema.managedfields import fieldset
from kubeling._schema.managedfields.fieldset import LEAF, FieldSet, canonical_json, difference, is_member, node

_ABSENT: Any = object()
_NUMERIC = ((int, float), "numeric (int or float)")
_EXPECTED: Mapping[SchemaType, tuple[tuple[type, ...], str]] = {
    SchemaType.OBJECT: ((dict,), "map"),
    SchemaType.LIST: ((list,), "list"),
    SchemaType.STRING: ((str,), "string"),
    SchemaType.BOOLEAN: ((bool,), "boolean"),
    SchemaType.INT32: _NUMERIC,
    SchemaType.INT64: _NUMERIC,
    SchemaType.NUMBER: _NUMERIC,
}


class _Repeated(list[Any]):
    """Items of one list that share a key, as two variables of one name do. They are owned as one value."""


def _item_key(shape: Schema, item: Any) -> str:
    if not shape.keys or type(item) is not dict or not shape.element:
        return "v:" + canonical_json(item).decode()
    if len(shape.keys) == 1 and (value := item.get(shape.keys[0])) is not None:
        return "k:" + canonical_json({shape.keys[0]: value}).decode()
    fields = shape.element.fields
    values = ((key, item.get(key, fields[key].default if key in fields else None)) for key in shape.keys)
    return "k:" + canonical_json({key: value for key, value in values if value is not None}).decode()


def _parts(shape: Schema, value: Any) -> Mapping[str, Any]:
    """A value's children by their keys in a field set. An atomic or scalar value has none."""
    if shape.atomic:
        return NOTHING
    if type(value) is dict:
        return {f"f:{key}": child for key, child in value.items()}
    if type(value) is not list or shape.type is not SchemaType.LIST:
        return NOTHING
    parts: dict[str, Any] = {}
    for item in value:
        key = _item_key(shape, item)
        if key not in parts:
            parts[key] = item
        elif type(parts[key]) is _Repeated:
            parts[key].append(item)
        else:
            parts[key] = _Repeated([parts[key], item])
    return parts


def _part_shape(shape: Schema, key: str) -> Schema:
    return (shape.child(key[2:]) if key[0] == "f" else shape.element) or DEDUCED


def _everything(shape: Schema, value: Any) -> dict[str, Any]:
    if shape.atomic or not value:
        return LEAF
    fields = {".": LEAF}
    if type(value) is dict:
        for key, child in value.items():
            fields[f"f:{key}"] = LEAF if type(child) is str else _everything(shape.child(key) or DEDUCED, child)
        return fields
    for key, item in _parts(shape, value).items():
        fields[key] = _everything(shape.element or DEDUCED, item)
    return fields if len(fields) > 1 else LEAF


def compare(shape: Schema, old: Any, new: Any, ignored: FieldSet = None) -> tuple[FieldSet, FieldSet]:
    """The fields that `new` adds or changes, and those that it removes, but for the `ignored` and all below them."""
    if type(old) is dict and type(new) is dict and not shape.atomic:
        return _compare_objects(shape, old, new, ignored or NOTHING)
    changed, removed = _compare_parts(shape, old, new)
    if ignored:
        return difference(changed, ignored, with_descendants=True), difference(removed, ignored, with_descendants=True)
    return changed, removed


def _compare_objects(shape: Schema, old: Obj, new: Obj, ignored: Mapping[str, Any]) -> tuple[FieldSet, FieldSet]:
    """Most of every write's comparison happens here, so it builds nothing for a field that is unchanged."""
    changed, removed = {}, {}
    for name, child in new.items():
        previous = old.get(name, _ABSENT)
        if previous is child or (below := ignored.get(key := f"f:{name}")) == LEAF:
            continue
        if type(child) is str and (previous is _ABSENT or type(previous) is str):
            if previous != child:
                changed[key] = LEAF
            continue
        inner = shape.child(name) or DEDUCED
        if previous is _ABSENT:
            inner_changed, inner_removed = _all_but(below, inner, child), None
        else:
            inner_changed, inner_removed = compare(inner, previous, child, below)
        if inner_changed is not None:
            changed[key] = inner_changed
        if inner_removed is not None:
            removed[key] = inner_removed
    for name in old.keys() - new.keys():
        if (gone := _all_but(ignored.get(f"f:{name}"), shape.child(name) or DEDUCED, old[name])) is not None:
            removed[f"f:{name}"] = gone
    return changed or None, removed or None


def _all_but(ignored: FieldSet, shape: Schema, value: Any) -> FieldSet:
    everything = _everything(shape, value)
    return everything if ignored is None else difference(everything, ignored, with_descendants=True)


def _compare_parts(shape: Schema, old: Any, new: Any) -> tuple[FieldSet, FieldSet]:
    before, after = _parts(shape, old), _parts(shape, new)
    if not before and not after:
        return (None if same(old, new) else LEAF), None
    changed, removed = {}, {}
    for key, child in after.items():
        previous = before.get(key, _ABSENT)
        if previous is _ABSENT:
            changed[key] = _everything(_part_shape(shape, key), child)
        elif previous is not child:
            inner_changed, inner_removed = compare(_part_shape(shape, key), previous, child)
            if inner_changed is not None:
                changed[key] = inner_changed
            if inner_removed is not None:
                removed[key] = inner_removed
    for key in before.keys() - after.keys():
        removed[key] = _everything(_part_shape(shape, key), before[key])
    retyped = old is not None and new is not None and type(old) is not type(new)
    return node(retyped, changed), node(False, removed)


def stated_fields(shape: Schema, config: Any) -> FieldSet:
    """The fields that an applied configuration has an opinion on. Raises ValueError if it does not fit the shape."""
    problems: list[str] = []
    fields = _stated(shape, config, (), problems)
    if problems:
        raise ValueError(summarize(problems) if len(problems) == 1 else "\n  ".join(["errors:", *problems]))
    return fields


def _stated(shape: Schema, value: Any, at: tuple[str, ...], problems: list[str]) -> FieldSet:
    types, expected = _EXPECTED.get(shape.type, ((), ""))
    if types and value is not None and type(value) not in types:
        problems.append(f"{_path(at)}: expected {expected}, got {show(value)}")
        return None
    if type(value) is list and shape.type is SchemaType.LIST and shape.atomic:
        for index, item in enumerate(value):
            _stated(shape.element or DEDUCED, item, (*at, f"i:{index}"), problems)
    if type(value) is dict and shape.type is SchemaType.OBJECT:
        problems += [f"{_path(at)}.{key}: field not declared in schema" for key in value if not shape.child(key)]
    parts = _parts(shape, value)
    if not parts:
        return None if value == [] and shape.type is SchemaType.LIST and not shape.atomic else LEAF
    fields = {}
    for key, child in parts.items():
        if type(child) is _Repeated:
            problems.append(f"{_path(at)}: duplicate entries for key {_path((key,))}")
            continue
        if key == "k:{}":
            problems.append(f"{_path(at)}: associative list with keys has an element that omits all key fields")
        inner = (
            LEAF if key[0] == "v" and not shape.keys else _stated(_part_shape(shape, key), child, (*at, key), problems)
        )
        # A named struct is only a path to its fields. An item or a map's entry is itself stated.
        if key[0] != "f" or key[2:] not in shape.fields:
            inner = fieldset.union(inner, LEAF)
        if inner is not None:
            fields[key] = inner
    return node(False, fields)


def _path(keys: tuple[str, ...]) -> str:
    return "".join(map(fieldset.step, keys))


def merge(shape: Schema, live: Any, config: Any) -> Any:
    if not live or shape.atomic or (config is not None and type(config) is not type(live)):
        return config
    if type(live) is dict:
        merged = dict(live)
        for name, child in (config or NOTHING).items():
            merged[name] = merge(shape.child(name) or DEDUCED, live[name], child) if live.get(name) else child
        return merged
    before, stated = _parts(shape, live), _parts(shape, config)
    if not before:
        return config
    merged = {key: merge(_part_shape(shape, key), before.get(key), child) for key, child in stated.items()}
    return _interleave(shape, live, merged, [key for key in stated if key in before])


def _interleave(shape: Schema, live: list[Any], stated: dict[str, Any], shared: list[str]) -> list[Any]:
    """Stated items in their stated order. The others stay ahead of the shared item that they preceded."""
    pending, shared, items = list(reversed(stated)), shared[::-1], []
    for item in live:
        key = _item_key(shape, item)
        if key not in stated:
            items.append(item)
        elif shared and key == shared[-1]:
            shared.pop()
            while (next_key := pending.pop()) != key:
                items.append(stated[next_key])
            items.append(stated[key])
    return [*items, *(stated[key] for key in reversed(pending))]


def without_released(shape: Schema, value: Any, released: dict[str, Any], owned: FieldSet) -> Any:
    """Removes the fields of `released` that are not `owned`. A named struct is owned while any part of it is.

    What this empties becomes null, as in Kubernetes, even if the configuration states it as empty.
    """
    parts = _parts(shape, value)
    if not parts:
        return value
    replaced = {}
    for key in released.keys() & parts.keys():
        named = key[0] == "f" and key[2:] in shape.fields
        owners = owned.get(key) if owned else None
        if (named or is_member(released[key])) and not (owners is not None and (named or is_member(owners))):
            replaced[key] = _ABSENT
        elif (child := without_released(_part_shape(shape, key), parts[key], released[key], owners)) is not parts[key]:
            replaced[key] = child
    if not replaced:
        return value
    if type(value) is dict:
        entries = ((key, replaced.get(f"f:{key}", child)) for key, child in value.items())
        return {key: child for key, child in entries if child is not _ABSENT} or None
    items = (replaced.get(_item_key(shape, item), item) for item in value)
    return [item for item in items if item is not _ABSENT] or None
