"""What the kinds that make pods from a template have in common."""

from __future__ import annotations

from collections.abc import Callable

from kubeling._core.field_errors import FieldError, Path, Unsupported
from kubeling._core.objects import Obj, dig, with_value
from kubeling._core.selectors import Selector
from kubeling._kinds.columns import Column, derived, selector_text, value_at
from kubeling._kinds.pods.gates import without_gated_fields
from kubeling._kinds.pods.table import container_columns
from kubeling._kinds.printing import printed
from kubeling._kinds.strategy import Occasion, Scale

TEMPLATE_LABELS = ("spec", "template", "metadata", "labels")


def prepare_template(new: Obj, _old: Obj | None, _occasion: Occasion) -> Obj:
    return without_gated_fields(new, ("spec", "template", "spec"))


def without_terminating_count(new: Obj, _old: Obj, _occasion: Occasion) -> Obj:
    """Its feature gate is off."""
    return with_value(new, ("status", "terminatingReplicas"), None)


def labels_from_template(owner: Obj) -> None:
    if "labels" not in owner["metadata"] and (labels := dig(owner, *TEMPLATE_LABELS)):
        owner["metadata"] = {**owner["metadata"], "labels": labels}


def rolling_by_default(**bounds: int | str) -> Callable[[Obj], None]:
    def fill(strategy: Obj) -> None:
        if strategy.setdefault("type", "RollingUpdate") == "RollingUpdate":
            strategy["rollingUpdate"] = bounds | strategy.get("rollingUpdate", {})
        elif "rollingUpdate" in strategy:
            strategy["rollingUpdate"] = dict.fromkeys(bounds, 0) | strategy["rollingUpdate"]

    return fill


def unknown_strategy(strategy: Obj, at: Path, *supported: str) -> FieldError:
    layout = {"Type": "", "RollingUpdate": {"MaxUnavailable": 0, "MaxSurge": 0}}
    return Unsupported(at, printed(strategy, layout), supported)


def count_column(name: str, path: str) -> Column:
    return Column(name, value_at(path, 0), type="integer")


SCALE_BY_SELECTOR = Scale(selector=lambda owner: str(Selector.of(owner["spec"]["selector"])))
CONTAINERS = container_columns("spec.template")
SELECTOR = Column("Selector", derived(lambda owner: selector_text(owner["spec"].get("selector"))), priority=1)
READY = Column("Ready", derived(lambda owner: f"{owner['status'].get('readyReplicas', 0)}/{owner['spec']['replicas']}"))
