"""Reads and edits `status.conditions` (apimachinery's api/meta/conditions.go)."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.objects import Obj, dig


def conditions_of(obj: Obj) -> Sequence[Obj]:
    return dig(obj, "status", "conditions", default=())  # type: ignore[no-any-return]


def find_condition(conditions: Sequence[Obj], type_: str) -> Obj | None:
    for condition in conditions:
        if condition.get("type") == type_:
            return condition
    return None


def condition_is_true(obj: Obj, type_: str) -> bool:
    condition = find_condition(conditions_of(obj), type_)
    return condition is not None and condition.get("status") == "True"


def with_condition(conditions: Sequence[Obj], condition: Obj, now: str) -> list[Obj]:
    """Adds or replaces a condition. `lastTransitionTime` moves only when its status does."""
    old = find_condition(conditions, condition["type"])
    if old is None:
        return [*conditions, {**condition, "lastTransitionTime": now}]
    since = old.get("lastTransitionTime") if old.get("status") == condition["status"] else None
    return [{**condition, "lastTransitionTime": since or now} if other is old else other for other in conditions]


def without_condition(conditions: Sequence[Obj], type_: str) -> list[Obj]:
    return [condition for condition in conditions if condition.get("type") != type_]
