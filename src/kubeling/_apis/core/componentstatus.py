"""ComponentStatuses, which are only read."""

from __future__ import annotations

from kubeling._apimachinery.conditions import find_condition
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Resource
from kubeling._apis.columns import NAME, Column, derived
from kubeling._apis.strategy import Strategy


def _health(component: Obj) -> Obj:
    return find_condition(component["conditions"], "Healthy") or {}


COMPONENT_STATUS = Strategy(
    resource=Resource("", "v1", "componentstatuses", "ComponentStatus", False),
    columns=(
        NAME,
        Column("Status", derived(lambda obj: "Healthy" if _health(obj)["status"] == "True" else "Unhealthy")),
        Column("Message", derived(lambda obj: _health(obj).get("message", ""))),
        Column("Error", derived(lambda obj: _health(obj).get("error", ""))),
    ),
)
