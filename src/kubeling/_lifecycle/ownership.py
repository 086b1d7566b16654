"""Reads and rewrites `managedFields`: the server's record of who set each field."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import msgspec

from kubeling._core.objects import Obj, dig

UNDO_MANAGER = "kubeling-undo"
KUBECTL_MANAGERS = frozenset(("kubectl", "kubectl-client-side-apply", "kubectl-last-applied"))


def entries_of(obj: Obj) -> list[Obj]:
    """Those of the object itself, not of a subresource."""
    return [each for each in obj["metadata"].get("managedFields") or () if not each.get("subresource")]


def appliers_of(obj: Obj, *path: str) -> set[str]:
    """The managers that set this field by applying a manifest."""
    keys = [f"f:{each}" for each in path]
    return {
        each.get("manager", "")
        for each in entries_of(obj)
        if is_apply(each) and dig(each, "fieldsV1", *keys) is not None
    }


def is_apply(entry: Obj) -> bool:
    return entry.get("operation") == "Apply" or entry.get("manager") == "kubectl-client-side-apply"


def is_rollback(entry: Obj) -> bool:
    """Ours, or `kubectl rollout undo`: no other command of kubectl's writes a template under its bare name."""
    if entry.get("operation") != "Update":
        return False
    by_kubectl = entry.get("manager") == "kubectl" and dig(entry, "fieldsV1", "f:spec", "f:template") is not None
    return by_kubectl or entry.get("manager") == UNDO_MANAGER


def inheriting(obj: Obj, manager: str, inherited: Sequence[Obj]) -> list[Obj]:
    """The object's entries as if `manager` had applied the inherited ones' fields, which it may then drop."""
    own = [each for each in entries_of(obj) if (each.get("manager"), each.get("operation")) == (manager, "Apply")]
    merged = [*own, *inherited]
    heir = {**merged[0], "manager": manager, "operation": "Apply", "fieldsV1": fields_of(merged)}
    return [heir, *(each for each in obj["metadata"]["managedFields"] if each not in merged)]


def fields_of(entries: Sequence[Obj]) -> Obj:
    return reduce(_union, (each.get("fieldsV1") or {} for each in entries), {})


def _union(left: Obj, right: Obj) -> Obj:
    merged = {**left, **right}
    for key in left.keys() & right.keys():
        # An empty set stands for the field itself, which is spelled "." once it has children.
        itself: Obj = {".": {}} if bool(left[key]) != bool(right[key]) else {}
        merged[key] = {**itself, **_union(left[key], right[key])}
    return merged


def without_fields(value: Any, dropped: Obj, kept: Obj) -> Any:
    """`value` without the fields that are in `dropped` and not in `kept`."""
    for key, below in dropped.items():
        place = _place(value, key)
        if place is None:
            continue
        value = value.copy()
        if key not in kept and (not below or "." in below):
            del value[place]
        else:
            value[place] = without_fields(value[place], below, kept.get(key, {}))
    return value


def _place(value: Any, key: str) -> Any:
    form, _, text = key.partition(":")
    if form == "f" and isinstance(value, dict):
        return text if text in value else None
    if form in ("k", "v") and isinstance(value, list):
        wanted = msgspec.json.decode(text)
        for index, item in enumerate(value):
            if item == wanted or (form == "k" and all(dig(item, name) == part for name, part in wanted.items())):
                return index
    return None
