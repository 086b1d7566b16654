"""Compares, merges and prunes objects by their schema (structured-merge-diff's TypedValue)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kubeling._apimachinery.objects import NOTHING, same
from kubeling._apimachinery.text import show, summarize
from kubeling._schema.compiled import DEDUCED, Schema, SchemaType
from kubeling._schema.managedfields import fieldset
from kubeling._schema.managedfields.fieldset import LEAF, FieldSet, canonical_json, difference, is_member, node

_ABSENT: Any = object()
_NESTED = frozenset((dict, list))
_DUPLICATE_KEY = "duplicate entries for key"
_NULL_IN_SET = "without keys has an element that's an explicit null"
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


class _Duplicates(list[Any]):
    """List items with the same key, such as two env variables of one name. They are owned as one value."""


def _item_key(schema: Schema, item: Any) -> str:
    if not schema.keys or type(item) is not dict or not schema.element:
        return "v:" + canonical_json(item).decode()
    values = {}
    for key in schema.keys:
        if key in item:
            values[key] = item[key]
        elif (field := schema.element.fields.get(key)) and (default := field.default) is not None:
            values[key] = default
    return "k:" + canonical_json(values).decode()


def _children(schema: Schema, value: Any) -> Mapping[str, Any]:
    """A value's children by their keys in a field set. An atomic or scalar value has none."""
    if schema.atomic:
        return NOTHING
    if type(value) is dict:
        return {f"f:{key}": child for key, child in value.items()}
    if type(value) is not list or schema.type is not SchemaType.LIST:
        return NOTHING
    children: dict[str, Any] = {}
    for item in value:
        key = _item_key(schema, item)
        if key not in children:
            children[key] = item
        elif type(children[key]) is _Duplicates:
            children[key].append(item)
        else:
            children[key] = _Duplicates([children[key], item])
    return children


def _child_schema(schema: Schema, key: str) -> Schema:
    return (schema.child(key[2:]) if key[0] == "f" else schema.element) or DEDUCED


def _all_fields(schema: Schema, value: Any) -> dict[str, Any]:
    if schema.atomic or not value:
        return LEAF
    fields = {".": LEAF}
    if type(value) is dict:
        named = schema.field_set_keys
        for name, child in value.items():
            key, inner = named.get(name) or (f"f:{name}", schema.child(name) or DEDUCED)
            fields[key] = LEAF if inner.atomic else _all_fields(inner, child)
        return fields
    element = schema.element or DEDUCED
    for key, item in _children(schema, value).items():
        fields[key] = _all_fields(element, item)
    return fields if len(fields) > 1 else LEAF


def compare(schema: Schema, old: Any, new: Any, ignored: FieldSet = None) -> tuple[FieldSet, FieldSet]:
    """The fields that `new` adds or changes, and those that it removes. The leaves of `ignored` are skipped whole."""
    if schema.atomic:
        return (None if same(old, new) else LEAF), None
    before: Mapping[str, Any]
    after: Mapping[str, Any]
    if are_objects := type(old) is dict and type(new) is dict:
        before, after, prefix = old, new, "f:"
    else:
        before, after, prefix = _children(schema, old), _children(schema, new), ""
        if not before and not after:
            return (None if same(old, new) else LEAF), None
    changed, removed = {}, {}
    for name, child in after.items():
        if (previous := before.get(name, _ABSENT)) is child:
            continue
        key = prefix + name
        if (below := ignored.get(key) if ignored else None) is LEAF:
            continue
        if type(child) not in _NESTED and type(previous) not in _NESTED:
            if previous != child or (type(child) is not str and not same(previous, child)):
                changed[key] = LEAF
            continue
        child_schema = schema.child(name) or DEDUCED if are_objects else _child_schema(schema, key)
        if previous is _ABSENT:
            added = _all_fields(child_schema, child)
            inner_changed, inner_removed = difference(added, below, with_descendants=True) if below else added, None
        else:
            inner_changed, inner_removed = compare(child_schema, previous, child, below)
        if inner_changed is not None:
            changed[key] = inner_changed
        if inner_removed is not None:
            removed[key] = inner_removed
    for name in () if before.keys() <= after.keys() else before:
        if name not in after:
            removed[prefix + name] = _all_fields(_child_schema(schema, prefix + name), before[name])
    changed_type = type(old) is not type(new) and old is not None and new is not None
    tracked_removed = difference(removed, ignored, with_descendants=True) if removed else None
    return node(True, changed) if changed_type else changed or None, tracked_removed


def stated_fields(schema: Schema, config: Any, *, allow_duplicates: bool = False) -> FieldSet:
    """The fields that an apply configuration sets (ToFieldSet). Raises ValueError if it does not fit the schema."""
    problems: list[str] = []
    fields = _stated(schema, config, (), problems)
    if problems := [problem for problem in problems if not (allow_duplicates and _DUPLICATE_KEY in problem)]:
        raise ValueError(summarize(problems) if len(problems) == 1 else "\n  ".join(["errors:", *problems]))
    return fields


def _stated(schema: Schema, value: Any, at: tuple[str, ...], problems: list[str]) -> FieldSet:
    types, expected = _EXPECTED.get(schema.type, ((), ""))
    if types and value is not None and type(value) not in types:
        problems.append(f"{_path(at)}: expected {expected}, got {show(value)}")
        return None
    if type(value) is list and schema.type is SchemaType.LIST and schema.atomic:
        for index, item in enumerate(value):
            _stated(schema.element or DEDUCED, item, (*at, f"i:{index}"), problems)
    elif type(value) is list and schema.type is SchemaType.LIST and None in value:
        fault = "with keys may not have a null element" if schema.keys else _NULL_IN_SET
        problems.append(f"{_path(at)}: element {value.index(None)}: associative list {fault}")
        return None
    if type(value) is dict and schema.type is SchemaType.OBJECT:
        problems += [f"{_path(at)}.{key}: field not declared in schema" for key in value if not schema.child(key)]
        for key, child in value.items() if schema.atomic else ():
            _stated(schema.child(key) or DEDUCED, child, (*at, f"f:{key}"), problems)
    children = _children(schema, value)
    if not children:
        return None if value == [] and schema.type is SchemaType.LIST and not schema.atomic else LEAF
    fields = {}
    for key, child in children.items():
        if type(child) is _Duplicates:
            problems.append(f"{_path(at)}: {_DUPLICATE_KEY} {_path((key,))}")
            continue
        if key == "k:{}":
            problems.append(f"{_path(at)}: associative list with keys has an element that omits all key fields")
        is_set_item = key[0] == "v" and not schema.keys
        inner = LEAF if is_set_item else _stated(_child_schema(schema, key), child, (*at, key), problems)
        # A list item or a map entry is itself a member of the set. A declared field is only a path to its children.
        if key[0] != "f" or key[2:] not in schema.fields:
            inner = fieldset.union(inner, LEAF)
        if inner is not None:
            fields[key] = inner
    return node(False, fields)


def _path(keys: tuple[str, ...]) -> str:
    return "".join(map(fieldset.path_element, keys))


def merge(schema: Schema, live: Any, config: Any) -> Any:
    if not live or schema.atomic or (config is not None and type(config) is not type(live)):
        return config
    if type(live) is dict:
        merged = dict(live)
        for name, child in (config or NOTHING).items():
            merged[name] = merge(schema.child(name) or DEDUCED, live[name], child) if live.get(name) else child
        return merged
    before, stated = _children(schema, live), _children(schema, config)
    if not before:
        return config
    merged = {key: merge(_child_schema(schema, key), before.get(key), child) for key, child in stated.items()}
    return _interleave(schema, live, merged, [key for key in stated if key in before])


def _interleave(schema: Schema, live: list[Any], stated: dict[str, Any], shared: list[str]) -> list[Any]:
    """Puts the applied items in their order. Each other live item stays ahead of the shared item that it preceded."""
    pending, shared, items = list(reversed(stated)), shared[::-1], []
    for item in live:
        key = _item_key(schema, item)
        if key not in stated:
            items.append(item)
        elif shared and key == shared[-1]:
            shared.pop()
            while (next_key := pending.pop()) != key:
                items.append(stated[next_key])
            items.append(stated[key])
    return [*items, *(stated[key] for key in reversed(pending))]


def without_released(schema: Schema, value: Any, released: dict[str, Any], owned: FieldSet) -> Any:
    """Removes the fields of `released` that are not `owned`. A declared field is owned while any part of it is.

    A list or object that this empties becomes null, as in Kubernetes, even if the configuration sets it as empty.
    """
    children = _children(schema, value)
    if not children:
        return value
    replaced = {}
    for key in released.keys() & children.keys():
        named = key[0] == "f" and key[2:] in schema.fields
        owners = owned.get(key) if owned else None
        if (named or is_member(released[key])) and not (owners is not None and (named or is_member(owners))):
            replaced[key] = _ABSENT
            continue
        child = without_released(_child_schema(schema, key), children[key], released[key], owners)
        if child is not children[key]:
            replaced[key] = child
    if not replaced:
        return value
    if type(value) is dict:
        entries = ((key, replaced.get(f"f:{key}", child)) for key, child in value.items())
        return {key: child for key, child in entries if child is not _ABSENT} or None
    items = (replaced.get(_item_key(schema, item), item) for item in value)
    return [item for item in items if item is not _ABSENT] or None
