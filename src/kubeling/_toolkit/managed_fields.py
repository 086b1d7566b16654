"""Reads and rewrites `managedFields`: the server's record of who set each field."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from kubeling._apimachinery.objects import Obj, dig

UNDO_MANAGER = "kubeling-undo"
STOP_MANAGER = "kubeling-stop"
SCALE_MANAGER = "kubeling-scale"
ROLLOUT_MANAGER = "kubeling-rollout"
KUBECTL_MANAGERS = frozenset(("kubectl", "kubectl-client-side-apply", "kubectl-last-applied"))
# The replicas that a workload had before a stop.
STOPPED_REPLICAS = "kubeling.dev/stopped-replicas"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def entries_of(obj: Obj) -> list[Obj]:
    """The entries for the object itself, without those for its subresources."""
    return [entry for entry in obj["metadata"].get("managedFields") or () if not entry.get("subresource")]


def entries_with(obj: Obj, *path: str) -> list[Obj]:
    """The entries that own the field at this path, or something within it."""
    keys = [f"f:{name}" for name in path]
    return [entry for entry in entries_of(obj) if dig(entry, "fieldsV1", *keys) is not None]


def appliers_of(obj: Obj, *path: str) -> set[str]:
    """The managers that set this field by applying a manifest."""
    return {entry.get("manager", "") for entry in entries_with(obj, *path) if is_apply(entry)}


def is_apply(entry: Obj) -> bool:
    return entry.get("operation") == "Apply" or entry.get("manager") == "kubectl-client-side-apply"


def is_temporary(entry: Obj) -> bool:
    """True for the writes that last only until the next apply: a rollback, and a stop that did not finish."""
    if entry.get("operation") != "Update":
        return False
    # No command of kubectl's but `rollout undo` writes a template under its bare name.
    by_kubectl = entry.get("manager") == "kubectl" and dig(entry, "fieldsV1", "f:spec", "f:template") is not None
    return by_kubectl or entry.get("manager") in (UNDO_MANAGER, STOP_MANAGER)


def client_side_entries(obj: Obj) -> list[Obj]:
    """The entries of a client-side apply. Whoever wrote kubectl's record of the last manifest made one."""
    recorders = entries_with(obj, "metadata", "annotations", LAST_APPLIED)
    return [
        entry
        for entry in entries_of(obj)
        if entry.get("manager") in ("kubectl-client-side-apply", "kubectl-last-applied")
        or (entry.get("operation") == "Update" and entry in recorders)
    ]


def fields_of(entries: Sequence[Obj]) -> Obj:
    """The union of the entries' field sets."""
    return reduce(union, (entry.get("fieldsV1") or {} for entry in entries), {})


def field_set(keys: Sequence[str]) -> Obj:
    """The set of the one field that these keys, such as `f:spec`, lead to."""
    return {keys[0]: field_set(keys[1:])} if keys else {}


def union(left: Obj, right: Obj) -> Obj:
    merged = {**left, **right}
    for key in left.keys() & right.keys():
        # An empty set stands for the field itself, which is spelled "." once it has children.
        itself: Obj = {".": {}} if bool(left[key]) != bool(right[key]) else {}
        merged[key] = {**itself, **union(left[key], right[key])}
    return merged


def difference(fields: Obj, removed: Obj) -> Obj:
    """`fields` without those that `removed` ends at, and without all that is within them."""
    rest = {key: below for key, below in fields.items() if key not in removed}
    for key in fields.keys() & removed.keys():
        if removed[key] and ((below := difference(fields[key], removed[key])) or not fields[key]):
            rest[key] = below
    return rest
