"""The scheduling.k8s.io group: PriorityClasses."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Path
from kubeling._apimachinery.objects import Obj, name_of
from kubeling._apimachinery.resources import PRIORITY_CLASSES
from kubeling._apis.columns import AGE, NAME, Column, value_at
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator, immutable, one_of, required, updates_forbidden

_SYSTEM_PRIORITIES = {"system-node-critical": 2_000_001_000, "system-cluster-critical": 2_000_000_000}
_HIGHEST_FOR_USERS = 1_000_000_000


def _system_class_problem(priority: Obj) -> str:
    name = name_of(priority)
    if name not in _SYSTEM_PRIORITIES:
        return f"{name} is not a known system priority class"
    if priority["value"] != _SYSTEM_PRIORITIES[name]:
        return f"value of {name} PriorityClass must be {_SYSTEM_PRIORITIES[name]}"
    return f"globalDefault of {name} PriorityClass must be false" if priority.get("globalDefault") else ""


def _reserved_names_and_values(priority: Obj, _at: Path) -> Iterator[FieldError]:
    if not name_of(priority).startswith("system-"):
        if priority["value"] > _HIGHEST_FOR_USERS:
            yield Forbidden("value", f"maximum allowed value of a user defined priority is {_HIGHEST_FOR_USERS}")
    elif problem := _system_class_problem(priority):
        reserved = "priority class names with 'system-' prefix are reserved for system use only"
        yield Forbidden("metadata.name", f"{reserved}. error: {problem}")


PRIORITY_CLASS = Strategy(
    resource=PRIORITY_CLASSES,
    defaults={"PriorityClass": {"preemptionPolicy": "PreemptLowerPriority"}},
    generation_follows=("value",),
    validate_create=(
        _reserved_names_and_values,
        FieldValidator("preemptionPolicy", required, one_of("PreemptLowerPriority", "Never")),
    ),
    validate_update=(updates_forbidden("may not be changed in an update.", "value"), immutable("preemptionPolicy")),
    columns=(
        NAME,
        Column("Value", value_at("value", 0), type="integer"),
        Column("Global-Default", value_at("globalDefault", False), type="boolean"),
        AGE,
        Column("PreemptionPolicy", value_at("preemptionPolicy")),
    ),
)
